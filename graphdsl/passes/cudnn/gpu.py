"""The forward and backprop ops as the one kind of call that cuDNN 9 is known to get right.

That is a V3 op, batch-major, not in bfloat16, with at least one row and one step in each row.
TensorFlow keeps the padding mode of a node's first call for every later one of the same length,
and only in a batch-major call is that mode the same whatever the batch.

A pair may lie in two functions that know different sizes. So what cuDNN is handed never depends on
what is known at build time: only nodes that would change nothing are left out.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from graphdsl import registry
from graphdsl.ir import dtypes
from graphdsl.ir.dtypes import DType
from graphdsl.ir.graph import Node
from graphdsl.passes.cudnn.call import RESERVE_PORT, Call
from graphdsl.passes.cudnn.reserve import Access, access
from graphdsl.passes.rewriter import Rewriter, Size, Value
from graphdsl.registry.traits import source_of

# Marks an op that this module wrote, since a graph may be built for a GPU more than once.
_GUARDED = "_graphdsl_guarded"
_FORWARD, _BACKPROP = "CudnnRNNV3", "CudnnRNNBackpropV3"
_SWAP = [1, 0, 2]


def suits_cudnn(node: Node) -> bool:
    """False for a projection: TensorFlow refuses a state that is narrower than the cell."""
    return not node.attrs.get("num_proj")


def forward(w: Rewriter) -> None:
    node = w.node
    if node.attrs.get(_GUARDED):
        return
    guard = _Guard(w)
    call, dtype, training = guard.call, node.attrs["T"], node.attrs["is_training"]
    output, h, c, reserve, host_reserved = _add(w, _FORWARD, guard.network_inputs)
    outputs = [guard.give_sequence(output, call.geometry.output_width)]
    outputs += guard.give_states([h, c], guard.initial_states)
    outputs += [] if call.is_lstm else [w.constant(0, dtype)]
    outputs.append(_as_bytes_of(w, reserve, dtype) if training else w.constant(0, dtype))
    if node.op != "CudnnRNN":
        is_tuned = training and node.op == "CudnnRNNV2"
        outputs.append(w.constant([0, 0], dtypes.INT8) if is_tuned else host_reserved)
    w.finish(outputs)


def backprop(w: Rewriter) -> None:
    node, how = w.node, access(w.site, w.node)
    if node.attrs.get(_GUARDED):
        if how is not Access.OWN:
            inputs = _with_own_reserve(w, {name: v[0] for name, v in w.inputs.items()}, how)
            w.site.editor.update(replace(node, inputs=tuple(v.tensor for v in inputs.values())))
        return
    guard = _Guard(w)
    call, dtype = guard.call, node.attrs["T"]
    d_states = call.take_states("output_h_backprop", "output_c_backprop")
    inputs = guard.network_inputs | {
        "output": guard.take_sequence("output", call.geometry.output_width),
        **guard.take_states("output_{}", call.take_states("output_h", "output_c")),
        "output_backprop": guard.take_sequence("output_backprop", call.geometry.output_width),
        **guard.take_states("output_{}_backprop", [guard.for_live_rows(d, 0) for d in d_states]),
        "reserve_space": _as_bytes_of(w, w.input("reserve_space"), call.dtype),
        "host_reserved": _host_reserved(w),
    }
    if call.dtype is not dtype and how is Access.OWN:
        how = Access.COPY  # past a Bitcast, the next build could not tell that it is its own
    d_x, d_h, d_c, d_params = _add(w, _BACKPROP, _with_own_reserve(w, inputs, how))
    outputs = [guard.give_sequence(d_x, call.input_width)]
    outputs += guard.give_states([d_h, d_c], d_states)
    outputs += [] if call.is_lstm else [w.op("ZerosLike", w.input("input_c"))]
    w.finish([*outputs, w.cast(d_params, dtype)], wait=False)


def _add(w: Rewriter, op: str, inputs: dict[str, Value]) -> list[Value]:
    """Adds a V3 op with the node's settings. One that a backprop op asks for is in training."""
    signature = registry.get(op)
    attrs = {k: v for k, v in w.node.attrs.items() if k in signature.attrs and k != "T"}
    attrs |= {"time_major": False, _GUARDED: True}
    return w.ops(op, *(inputs[arg.name] for arg in signature.inputs), **attrs)


def _with_own_reserve(w: Rewriter, inputs: dict[str, Value], how: Access) -> dict[str, Value]:
    """Returns a backprop op's inputs, with a reserve space that it is free to overwrite."""
    if how is Access.COPY:
        return inputs | {"reserve_space": w.op("DeepCopy", inputs["reserve_space"])}
    if how is Access.FORWARD_AGAIN:  # both ops are stateful, so Grappler merges neither
        names = (arg.name for arg in registry.get(_FORWARD).outputs)
        return inputs | dict(zip(names, _add(w, _FORWARD, inputs), strict=True))
    return inputs


def _host_reserved(w: Rewriter) -> Value:
    """Returns a value for an input that V3 never reads. The forward op's is on the host already."""
    reserve, nodes = w.input("reserve_space"), w.site.editor.body.nodes
    source = source_of(nodes, reserve.tensor)
    if (nodes[source.node].op, source.port) == (_FORWARD, RESERVE_PORT) and not w.is_gated:
        return replace(reserve, tensor=source._replace(port=RESERVE_PORT + 1))
    return w.constant(0, dtypes.INT8)


def _as_bytes_of(w: Rewriter, reserve: Value, dtype: DType) -> Value:
    """Returns the reserve space with its bytes unchanged, between float32 and bfloat16."""
    if reserve.dtype is dtype:
        return reserve
    items = w.reshape(reserve, -1, 2) if reserve.dtype is dtypes.BFLOAT16 else reserve
    return w.reshape(w.op("Bitcast", items, type=dtype), -1)


class _Guard:
    """Converts between a node's tensors and cuDNN's.

    A row of length 0 is run for one step of zeros, and an empty batch as one such row. What comes
    of that step is dropped, as is whatever cuDNN leaves in the padding.
    """

    def __init__(self, w: Rewriter) -> None:
        dtype = w.node.attrs["T"]
        call = Call(w, dtypes.FLOAT32 if dtype is dtypes.BFLOAT16 else dtype)
        self._w, self.call, self._batch = w, call, call.batch()
        self._rows, self._steps = map(self._at_least_one, (call.batch_size, call.steps))
        self._live_rows: Value | None = None
        if lengths := self._batch.lengths:
            self._live_rows = w.reshape(w.op("Greater", lengths, 0), call.batch_size, 1)
            lengths = w.op("Maximum", self._padded(lengths, [call.batch_size], [self._rows]), 1)
        else:
            if self._steps != call.steps:
                self._live_rows = w.op("Greater", w.tensor(call.steps), 0)
            lengths = w.op("Fill", w.vector([self._rows]), w.tensor(self._steps))
        self.initial_states = call.take_states("input_h", "input_c")
        self.network_inputs = {
            "input": self.take_sequence("input", call.input_width),
            **self.take_states("input_{}", self.initial_states),
            "params": call.params(),
            "sequence_lengths": lengths,
        }

    def take_sequence(self, name: str, width: Size) -> Value:
        call = self.call
        value = self._batch.masked(call.take_sequence(name, width))
        sizes = [call.steps, call.batch_size, width]
        value = self._padded(value, sizes, [self._steps, self._rows, width])
        return self._w.op("Transpose", value, _SWAP)

    def give_sequence(self, value: Value, width: Size) -> Value:
        call, sizes = self.call, [self._steps, self._rows, width]
        value = self._w.op("Transpose", value, _SWAP)
        value = self._cut(value, sizes, [call.steps, call.batch_size, width])
        return call.give_sequence(self._batch.masked(value), width)

    def take_states(self, pattern: str, values: Sequence[Value]) -> dict[str, Value]:
        """Returns h and c by name, only reshaped: cuDNN reads them layer first in either layout."""
        w, call, count, found = self._w, self.call, self.call.state_count, {}
        for letter, value, width in zip("hc", values, call.geometry.state_widths, strict=False):
            value = self._padded(value, [count, call.batch_size, width], [count, self._rows, width])
            found[pattern.format(letter)] = w.reshape(value, self._rows, count, width)
        return found if call.is_lstm else found | {pattern.format("c"): w.constant(0, call.dtype)}

    def give_states(self, values: Sequence[Value], given: Sequence[Value]) -> list[Value]:
        """Returns the states as the node's outputs. A row of length 0 keeps those `given`."""
        call, count, found = self.call, self.call.state_count, []
        for value, old, width in zip(values, given, call.geometry.state_widths, strict=False):
            sizes = [count, self._rows, width]
            value = self._w.reshape(value, *sizes)
            value = self._cut(value, sizes, [count, call.batch_size, width])
            found.append(self.for_live_rows(value, old))
        return call.give_states(found)

    def for_live_rows(self, state: Value, otherwise: Value | int) -> Value:
        if self._live_rows is None:
            return state
        return self._w.op("SelectV2", self._live_rows, state, otherwise)

    def _at_least_one(self, size: Size) -> Size:
        return max(size, 1) if isinstance(size, int) else self._w.op("Maximum", size, 1)

    # Where the sizes turn out to be equal, neither Pad nor Slice copies anything.

    def _padded(self, value: Value, sizes: list[Size], larger: list[Size]) -> Value:
        if sizes == larger:
            return value
        w = self._w
        extra = [0 if new == old else new - old for old, new in zip(sizes, larger, strict=True)]
        amounts = w.vector([amount for after in extra for amount in (0, after)])
        return w.op("Pad", value, w.reshape(amounts, len(sizes), 2))

    def _cut(self, value: Value, sizes: list[Size], smaller: list[Size]) -> Value:
        if sizes == smaller:
            return value
        return self._w.op("Slice", value, [0] * len(sizes), self._w.vector(smaller))
