"""The forward and backprop ops: their inputs into a `Network`, and its results into their outputs.

A backprop op reads its forward op's intermediate values if it is sure to have that op beside it,
and otherwise computes them again. So `reserve_space` holds only the key of the dropout masks.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

from graphdsl import registry
from graphdsl.diagnostics import DiagnosticError
from graphdsl.ir import dtypes
from graphdsl.ir.graph import Node, TensorId
from graphdsl.passes.cudnn.geometry import direction_count, make_geometry
from graphdsl.passes.cudnn.layer import Batch
from graphdsl.passes.cudnn.network import WITHOUT_XLA, Network
from graphdsl.passes.rewriter import RewriteContext, Rewriter, Size, Value

FORWARD_OPS = ("CudnnRNN", "CudnnRNNV2", "CudnnRNNV3")
BACKPROP_OPS = ("CudnnRNNBackprop", "CudnnRNNBackpropV2", "CudnnRNNBackpropV3")

_RESERVE_PORT = 3
_KEY_BYTES = 8  # one to an element of reserve_space: even bfloat16 holds a byte exactly
_NETWORK_INPUTS = ("input", "input_h", "input_c", "params", "sequence_lengths")
_NETWORK_ATTRS = ("rnn_mode", "input_mode", "direction", "dropout", "num_proj", "time_major")


def forward(w: Rewriter) -> None:
    node, call, dtype = w.node, _Call(w), w.node.attrs["T"]
    training = node.attrs["is_training"]
    key = _fresh_key(w) if training and call.has_dropout else None
    uses = w.site.uses.of(TensorId(node.name, _RESERVE_PORT)) if training else ()
    for_gradient = any(_are_a_pair(w.site, node, use.node) for use in uses)
    network = call.network(key, for_gradient)
    if for_gradient:
        w.site.shared[node.name] = network
    outputs = [call.give_sequence(network.output, call.geometry.output_width)]
    outputs += call.give_states(network.states)
    no_cell_state = w.constant(0, dtype)  # unused by an LSTM, but it numbers the next Const
    outputs += [] if call.is_lstm else [no_cell_state]
    unused = [0] * _KEY_BYTES if training else 0
    outputs.append(w.cast(key, dtype) if key else w.constant(unused, dtype))
    if node.op != "CudnnRNN":
        tuned = training and node.op == "CudnnRNNV2"
        outputs.append(w.constant([0, 0] if tuned else 0, dtypes.INT8))
    w.finish(outputs)


def backprop(w: Rewriter) -> None:
    call = _Call(w)
    site, producer = w.site, registry.named_inputs(w.node)["reserve_space"][0].node
    if producer in site.shared and _are_a_pair(site, site.editor.original.nodes[producer], w.node):
        network = site.shared[producer]
        network.w.continue_as(w)
    else:
        network = call.network(_reserved_key(w) if call.has_dropout else None, for_gradient=True)
    d_output = call.take_sequence("output_backprop", call.geometry.output_width)
    d_states = call.take_states("output_h_backprop", "output_c_backprop")
    d_x, d_params, d_firsts = network.back(d_output, d_states)
    outputs = [call.give_sequence(d_x, call.input_width), *call.give_states(d_firsts)]
    if not call.is_lstm:
        outputs.append(w.op("ZerosLike", w.input("input_c")))
    outputs.append(w.reshape(w.cast(d_params, w.node.attrs["T"]), call.params_length))
    w.finish(outputs, wait=False)  # the inputs that it leaves unread are the forward op's


def _are_a_pair(site: RewriteContext, node: Node, consumer: Node) -> bool:
    """True if `consumer` is a backprop op that can share the forward `node`'s values.

    With dropout it never can: a `reserve_space` that is fed must still choose the masks.
    """
    if consumer.op not in BACKPROP_OPS or node.attrs["dropout"] or site.editor.has_frames:
        return False
    ours, theirs = registry.named_inputs(node), registry.named_inputs(consumer)
    return (
        node.device == consumer.device
        and all(ours.get(name) == theirs.get(name) for name in _NETWORK_INPUTS)
        and all(node.attrs.get(name) == consumer.attrs.get(name) for name in _NETWORK_ATTRS)
    )


def _fresh_key(w: Rewriter) -> Value:
    """Returns new bytes at each call, in an order that the seeds fix."""
    seed, seed2 = (w.node.attrs[name] % 2**32 for name in ("seed", "seed2"))
    # To cuDNN two zeros are a seed like any other; to this op they would ask for a random one.
    seed += 2**32
    return w.op("RandomUniformInt", [_KEY_BYTES], 0, 256, seed=seed, seed2=seed2, **WITHOUT_XLA)


def _reserved_key(w: Rewriter) -> Value:
    message = "with dropout, reserve_space must come from the forward op, as it runs on a CPU"
    dims = w.input_shape("reserve_space")
    if dims not in (None, (None,), (_KEY_BYTES,)):
        hint = f"there it holds {_KEY_BYTES} numbers; to feed them, leave its shape open"
        raise DiagnosticError("cannot-lower", message, hint, at=("reserve_space",))
    reserve = w.cast(w.input("reserve_space"), dtypes.INT32)
    reserve = _checked(w, reserve, [w.op("Equal", w.op("Size", reserve), _KEY_BYTES)], message)
    return w.reshape(reserve, _KEY_BYTES)


def _checked(w: Rewriter, value: Value, conditions: Sequence[Value], *message: str | Size) -> Value:
    """Returns `value`, once the conditions have been seen to hold at run time."""
    holds = w.op("All", w.op("Pack", list(conditions)), 0)
    failure = w.op("Assert", holds, list(message), summarize=16)
    return w.op("Identity", value, after=[failure.tensor.node])


class _Call:
    """The sizes and layouts of one node. Inside, time comes first and 16 bits are widened to 32."""

    def __init__(self, w: Rewriter) -> None:
        self._w, attrs = w, w.node.attrs
        self.is_lstm = attrs["rnn_mode"] == "lstm"
        self._time_major = attrs.get("time_major", True)
        self._dtype = dtypes.FLOAT64 if attrs["T"] is dtypes.FLOAT64 else dtypes.FLOAT32
        lead, across = (0, 1) if self._time_major else (1, 0)
        states = ["input_h", "input_c"] if self.is_lstm else ["input_h"]
        self._steps = self._size(["input"], lead)
        self._batch_size = self._size(["input", *states], across)
        self._state_count = self._size(states, lead)
        self.input_width = self._size(["input"], 2)

        projection = attrs.get("num_proj", 0) if self.is_lstm else 0
        units = self._size(["input_c"] if projection else states, 2)
        layers = self._state_count // direction_count(attrs)
        state_width = projection or units
        self.geometry = make_geometry(w, layers, units, projection, self.input_width, state_width)
        if layers == 0:
            message = "input_h holds no whole layer"
            hint = "it needs a state for each direction of each layer"
            raise DiagnosticError("cannot-lower", message, hint, at=("input_h",))
        self.has_dropout = attrs["dropout"] > 0 and layers != 1

    def _size(self, names: Sequence[str], axis: int) -> Size:
        """Returns the size that these inputs share on one of their three axes."""
        for name in names:
            dims = self._w.input_shape(name)
            if dims and len(dims) == 3 and (size := dims[axis]) is not None:
                return size
        return self._w.ops("Unpack", self._w.op("Shape", self._w.input(names[0])), num=3)[axis]

    @cached_property
    def params_length(self) -> Size:
        dims = self._w.input_shape("params")
        return dims[0] if dims and dims[0] else self.geometry.size

    def network(self, key_bytes: Value | None, for_gradient: bool) -> Network:
        w, batch, key = self._w, self._batch(), None
        if key_bytes:
            row = w.reshape(w.cast(key_bytes, dtypes.UINT8), 1, _KEY_BYTES)
            key = w.op("Bitcast", row, type=dtypes.UINT64)
        x = batch.masked(self.take_sequence("input", self.input_width))
        states = self.take_states("input_h", "input_c")
        return Network(w, self.geometry, batch, x, self._params(), states, key, for_gradient)

    def _params(self) -> Value:
        w, geometry = self._w, self.geometry
        params, size = w.cast(w.input("params"), self._dtype), geometry.size
        if w.input_shape("params") != (size,):
            length = w.op("Size", params)
            message = ("params has", length, "values, but the other inputs call for", size)
            params = _checked(w, params, [w.op("Equal", length, size)], *message)
        if geometry.first_width != self.input_width and self.input_width != geometry.units:
            # The first layer has either a column for each input, or none and one input to a unit.
            widths = w.vector([geometry.first_width, geometry.units])
            fits = w.op("Any", w.op("Equal", widths, self.input_width), 0)
            params = _checked(w, params, [fits], "skip_input needs an input as wide as the cell")
        return params

    def _batch(self) -> Batch:
        w, steps, size = self._w, self._steps, self._batch_size
        if "sequence_lengths" not in w.inputs:
            return Batch(w, steps, size, self.input_width, None, None)
        known = w.input_value("sequence_lengths")
        if known is not None and known.shape == (size,) and set(known.tolist()) == {steps}:
            return Batch(w, steps, size, self.input_width, None, None)
        lengths = w.input("sequence_lengths")
        conditions = [
            w.op("Equal", w.op("Size", lengths), size),
            w.op("GreaterEqual", w.op("Min", lengths, 0), 0),
            w.op("LessEqual", w.op("Max", lengths, 0), steps),
        ]
        message = ("sequence_lengths is", lengths, "but must be", size, "numbers from 0 to", steps)
        lengths = _checked(w, lengths, conditions, *message)
        positions = w.reshape(w.op("Range", 0, w.tensor(steps), 1), steps, 1, 1)
        live = w.op("Less", positions, w.reshape(lengths, size, 1))
        return Batch(w, steps, size, self.input_width, lengths, live)

    def _swapped(self, value: Value) -> Value:
        return value if self._time_major else self._w.op("Transpose", value, [1, 0, 2])

    def take_sequence(self, name: str, width: Size) -> Value:
        value = self._swapped(self._w.cast(self._w.input(name), self._dtype))
        return self._w.reshape(value, self._steps, self._batch_size, width)

    def give_sequence(self, value: Value, width: Size) -> Value:
        value = self._w.reshape(value, self._steps, self._batch_size, width)
        return self._w.cast(self._swapped(value), self._w.node.attrs["T"])

    def take_states(self, *names: str) -> list[Value]:
        """Returns the states, only reshaped in either layout: cuDNN is handed the bytes as is."""
        w, sizes = self._w, (self._state_count, self._batch_size)
        pairs = zip(names, self.geometry.state_widths, strict=False)
        return [w.reshape(w.cast(w.input(n), self._dtype), *sizes, width) for n, width in pairs]

    def give_states(self, values: list[Value]) -> list[Value]:
        w, sizes = self._w, [self._state_count, self._batch_size][:: 1 if self._time_major else -1]
        pairs = zip(values, self.geometry.state_widths, strict=True)
        return [w.reshape(w.cast(v, w.node.attrs["T"]), *sizes, width) for v, width in pairs]
