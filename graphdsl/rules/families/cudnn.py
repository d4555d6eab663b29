"""The CudnnRNN family. Its kernels check little, and never the length of `params`."""

from __future__ import annotations

from typing import NamedTuple

from graphdsl.diagnostics import quoted
from graphdsl.ir import dtypes
from graphdsl.ir.graph import TensorId, show_dims
from graphdsl.rules import checks
from graphdsl.rules.checks import differ, expect, expect_rank, first_known
from graphdsl.rules.context import NotStatic, RuleContext, Sizes, Table

_FORWARD_OF = {
    "CudnnRNNBackprop": "CudnnRNN",
    "CudnnRNNBackpropV2": "CudnnRNNV2",
    "CudnnRNNBackpropV3": "CudnnRNNV3",
}
_FORWARD, _BACKPROP = " ".join(_FORWARD_OF.values()), " ".join(_FORWARD_OF)
_PACK = "CudnnRNNCanonicalToParams CudnnRNNCanonicalToParamsV2"
_UNPACK = "CudnnRNNParamsToCanonical CudnnRNNParamsToCanonicalV2"
_GATES = {"rnn_relu": 1, "rnn_tanh": 1, "gru": 3, "lstm": 4}


class _Network(NamedTuple):
    gates: int
    layers: int
    directions: int
    width: int  # of the input
    cell: int
    projection: int  # 0 without one
    skips_input: bool

    @classmethod
    def of(cls, n: RuleContext) -> _Network:
        if n.has("num_layers"):
            layers, cell, width = map(n.number, ("num_layers", "num_units", "input_size"))
            compared = cell
        else:
            tensors = _Tensors.of(n)
            if tensors.states is None or tensors.cell is None or tensors.width is None:
                raise NotStatic
            layers, cell, width = tensors.states // _directions(n), tensors.cell, tensors.width
            compared = _projection(n) or cell
        if min(layers, cell, width) < 1 or _projection(n) > cell:
            raise NotStatic
        mode = n.attrs["input_mode"]
        skips = mode == "skip_input" or (mode == "auto_select" and width == compared)
        if skips and width != cell:
            widths = f"it is {width} wide and the cell {cell}"
            message = f"{mode} adds the input to each gate, but {widths}"
            raise n.error("wrong-shape", "input_mode", message, "use linear_input")
        projection = _projection(n) % cell  # one as wide as the cell is none
        gates = _GATES[n.attrs["rnn_mode"]]
        return cls(gates, layers, _directions(n), width, cell, projection, skips)

    def input_width(self, layer: int) -> int:
        if layer:
            return self.directions * (self.projection or self.cell)
        return 0 if self.skips_input else self.width

    def matrices(self, layer: int) -> list[tuple[int, int]]:
        """Returns the shapes of a layer's weight matrices, for one direction."""
        recurrent = [(self.cell, self.projection or self.cell)] * self.gates
        projection = [(self.projection, self.cell)] if self.projection else []
        return [(self.cell, self.input_width(layer))] * self.gates + recurrent + projection

    def parts(self) -> dict[str, int]:
        """Returns the number of values in each part of `params`."""
        count, rows = self.layers * self.directions, self.gates * self.cell
        inputs = self.input_width(0) + (self.layers - 1) * self.input_width(1)
        return {
            "input weights": self.directions * rows * inputs,
            "recurrent weights": count * rows * (self.projection or self.cell),
            "projection weights": count * self.projection * self.cell,
            "biases": count * 2 * rows,
        }

    def __str__(self) -> str:
        counts = {"layer": self.layers, "direction": self.directions, "gate": self.gates}
        parts = [f"{count} {word}{'' if count == 1 else 's'}" for word, count in counts.items()]
        return f"{', '.join(parts)}, input width {self.width} and {self.cell} units"


class _Tensors(NamedTuple):
    """The sizes that a forward or backprop op takes from its inputs, which agree."""

    steps: int | None
    batch: int | None
    width: int | None
    states: int | None  # layers times directions
    output: int | None  # of one direction
    cell: int | None

    @classmethod
    def of(cls, n: RuleContext) -> _Tensors:
        steps, batch, width = _swapped(n, expect_rank(n, "input", 3))
        states, rows, output = _swapped(n, expect_rank(n, "input_h", 3))
        legend = ", ".join(_swapped(n, ("layers × directions", "batch", "units")))
        if differ(batch, rows):
            hint = "its first two axes are the wrong way round" if states == batch else None
            if "time_major" not in n.attrs or n.attrs["time_major"]:
                hint = hint or "input is read as time, batch, features"
            expect(n, "input_h", _swapped(n, (None, batch, output)), legend, hint)
        if states is not None and (not states or states % _directions(n)):
            demand = f"hold a state for each layer and direction ({legend})"
            raise checks.wrong_shape(n, "input_h", demand, "a bidirectional layer has two")
        batch, cell = first_known(batch, rows), output
        if _is_lstm(n):
            if _projection(n):
                expect(n, "input_h", (None, None, _projection(n)), "its width is num_proj")
                output, cell = _projection(n), None
            expect(n, "input_c", _swapped(n, (states, batch, cell)), legend)
            layers, _, units = _swapped(n, expect_rank(n, "input_c", 3))
            states, cell = first_known(states, layers), first_known(cell, units)
        return cls(steps, batch, width, states, first_known(output, cell), cell)


def _swapped(n: RuleContext, items: tuple[checks.T, ...]) -> tuple[checks.T, ...]:
    """Converts from the op's layout to the time-major one, or back."""
    return items if n.attrs.get("time_major", True) else (items[1], items[0], items[2])


def _directions(n: RuleContext) -> int:
    return 2 if n.attrs["direction"] == "bidirectional" else 1


def _is_lstm(n: RuleContext) -> bool:
    return bool(n.attrs["rnn_mode"] == "lstm")


def _projection(n: RuleContext) -> int:
    return max(n.attrs.get("num_proj", 0), 0) if _is_lstm(n) else 0


def _layers(n: RuleContext) -> int | None:
    if n.has("num_layers"):
        return n.number("num_layers")
    states = _Tensors.of(n).states
    return states and states // _directions(n)


def _dropout(n: RuleContext) -> None:
    dropout = n.attrs["dropout"]
    if not 0 <= dropout < 1:
        message = f"{n.subject('dropout')} must be at least 0 and below 1, not {dropout:g}"
        raise n.error("out-of-range", "dropout", message, "it is the share of values to drop")
    if dropout and n.op in _FORWARD_OF.values() and _layers(n) == 1:
        message = "dropout acts only between layers, and there is one layer"
        raise n.warning("no-effect", "dropout", message, "drop values of the output instead")


def _auto_select(n: RuleContext) -> None:
    if n.attrs["input_mode"] == "auto_select":
        message = "auto_select drops the input weights whenever the input is as wide as the state"
        raise n.warning("auto-select", "input_mode", message, "write linear_input or skip_input")


def _projection_width(n: RuleContext) -> None:
    width = n.attrs.get("num_proj", 0)
    if width <= 0:
        return
    if not _is_lstm(n):
        message = f"num_proj needs rnn_mode lstm, not {n.attrs['rnn_mode']}"
        raise n.error("conflicting-attributes", "num_proj", message)
    cell = n.number("num_units") if n.has("num_units") else _Tensors.of(n).cell
    if cell and width > cell > 0:
        message = f"{n.subject('num_proj')} is {width}, but cannot exceed the cell's {cell} units"
        raise n.error("out-of-range", "num_proj", message)
    if cell and width == cell:
        message = f"num_proj equals the cell's {cell} units, so nothing is projected"
        raise n.warning("no-effect", "num_proj", message, "leave it out")


def _params_length(n: RuleContext) -> None:
    network = _Network.of(n)
    parts, (length,) = network.parts(), expect_rank(n, "params", 1)
    if differ(length, size := sum(parts.values())):
        made_up = " + ".join(f"{count} {name}" for name, count in parts.items() if count)
        message = f"{n.subject('params')} holds {length} values, but must hold {size}: {made_up}"
        hint = f"that is for {network}, with two biases for each gate"
        raise n.error("wrong-params-length", "params", message, hint)


def _steps(n: RuleContext) -> None:
    if _Tensors.of(n).steps == 0:
        raise checks.wrong_shape(n, "input", "have at least one step")


def _lengths(n: RuleContext) -> None:
    tensors, field = _Tensors.of(n), "sequence_lengths"
    expect(n, field, (tensors.batch,), "a length for each row of the batch")
    checks.within(field, 0)(n)
    lengths = n.numbers(field)
    if tensors.steps and max(lengths, default=0) > tensors.steps:
        message = f"{n.subject(field)} holds {max(lengths)}, but input has {tensors.steps} steps"
        raise n.error("out-of-range", field, message)


def _batch_major_states(n: RuleContext) -> None:
    tensors = _Tensors.of(n)
    if n.attrs["time_major"] or (tensors.states or 1) == 1 or tensors.batch == 1:
        return
    states = (TensorId(n.node.name, port) for port in ((1, 2) if _is_lstm(n) else (1,)))
    if any(n.body.is_used(tensor, {*_FORWARD_OF, "Reshape"}) for tensor in states):
        message = "the states are shaped batch first, but their values lie layer first"
        hint = "Reshape them (do not Transpose) to [layers × directions, batch, units]"
        raise n.warning("state-order", "time_major", message, hint)


def _backprop_shapes(n: RuleContext) -> None:
    t = _Tensors.of(n)
    shapes: dict[str, Sizes] = {
        "output": (t.steps, t.batch, checks.product(_directions(n), t.output)),
        "output_h": (t.states, t.batch, t.output),
    }
    if _is_lstm(n):
        shapes["output_c"] = (t.states, t.batch, t.cell)
    for name, dims in shapes.items():
        for field in (name, f"{name}_backprop"):
            expect(n, field, _swapped(n, dims), f"like the forward op's {name}")


def _pairing(n: RuleContext) -> None:
    states = ("output_h", "output_c") if _is_lstm(n) else ("output_h",)
    saved = ("reserve_space", "host_reserved", "output", *states)
    forward = checks.forward_op(n, saved, _FORWARD_OF.values())
    name = quoted(forward.node.name)
    if forward.op != _FORWARD_OF[n.op]:
        right = next(op for op, other in _FORWARD_OF.items() if other == forward.op)
        message = f"{n.op} goes with {_FORWARD_OF[n.op]}, but {name} is a {forward.op}"
        raise n.error("wrong-pairing", "op", message, f"use {right}")
    if not forward.attrs["is_training"]:
        message = f"{name} is not training, so it keeps nothing for {n.op}"
        hint = f"set `is_training: true` on {name}"
        raise n.error("wrong-pairing", "reserve_space", message, hint)
    names = ["rnn_mode", "input_mode", "direction", "dropout", "num_proj", "time_major"]
    checks.expect_same_attrs(n, forward, [*names, "seed", "seed2"] if n.attrs["dropout"] else names)


def _canonical_counts(n: RuleContext) -> _Network:
    network = _Network.of(n)
    count = network.layers * network.directions
    wanted = {"weights": count * len(network.matrices(0)), "biases": count * 2 * network.gates}
    for kind, number in wanted.items():
        attr = n.first(f"num_params_{kind}", "num_params")
        if n.attrs[attr] != number:
            message = f"{n.op} has {n.attrs[attr]} {kind}, but there are {number} for {network}"
            hint = "each gate has one for the input and one for the state, in each direction"
            raise n.error("wrong-params-length", kind if n.has(kind) else attr, message, hint)
    return network


def _canonical_shapes(n: RuleContext) -> None:
    network = _canonical_counts(n)
    layers = (layer for layer in range(network.layers) for _ in range(network.directions))
    matrices: list[Sizes] = [dims for layer in layers for dims in network.matrices(layer)]
    biases: list[Sizes] = [(network.cell,)] * len(n.inputs["biases"])
    for field, shapes in (("weights", matrices), ("biases", biases)):
        for index, (tensor, wanted) in enumerate(zip(n.inputs[field], shapes, strict=True)):
            dims = n.known_dims(tensor)
            if dims is None:
                continue
            mismatch = f"{show_dims(dims)}, not {show_dims(wanted)}"
            message = f"item {index} of {field} has the shape {mismatch}"
            if differ(checks.product(*dims), checks.product(*wanted)):
                raise n.error("wrong-shape", field, message)
            if dims == wanted[::-1] != wanted and 1 not in wanted:
                raise n.error("wrong-shape", field, message, "transpose it: a row is one unit")


def _gpu_kernel(n: RuleContext) -> None:
    """Reports what the GPU kernel fails at, in a graph that is not rewritten for a device."""
    if n.body.device == "cpu" or n.body.will_rewrite(n.node, n.body.device):
        return
    field, fault = _gpu_fault(n)
    message, hint = f"the GPU kernel of {n.op} {fault}", "build with --device gpu or --device cpu"
    if n.body.device is None:
        raise n.warning("needs-device", field, message, f"{hint}, which rewrite it")
    raise n.error("unsupported-on-device", field, message)


def _gpu_fault(n: RuleContext) -> tuple[str, str]:
    """Returns the field to blame, and what the kernel does."""
    if "Canonical" in n.op:
        return "op", "miscounts the biases, and aborts"
    if n.op in _FORWARD_OF:
        if n.attrs["T"] is dtypes.BFLOAT16:
            return "op", "loses the reserve space in bfloat16"
        if sum(use.node.op in _FORWARD_OF for use in n.body.uses.of(n.tensor("reserve_space"))) > 1:
            return "reserve_space", "overwrites the reserve space, which another op reads too"
    elif _projection(n) and _Network.of(n).projection:
        return "num_proj", "refuses a state that is narrower than the cell"
    elif 0 in n.numbers("sequence_lengths"):
        return "sequence_lengths", "is reported to fail on a sequence of length 0"
    raise NotStatic


RULES: Table = {
    f"{_FORWARD} {_BACKPROP} {_PACK} {_UNPACK} CudnnRNNParamsSize": [
        checks.scalar("num_layers num_units input_size"),
        checks.sizes("num_layers num_units input_size", 1),
        checks.within("num_proj", 0),
        _dropout,
        _projection_width,
        _auto_select,
    ],
    # A wrong pairing explains the wrong shapes that follow from it, so it comes first.
    _BACKPROP: [checks.in_turn(_pairing, _params_length, _steps, _lengths, _backprop_shapes)],
    f"{_FORWARD} {_UNPACK}": [_params_length],
    _FORWARD: [_steps],
    "CudnnRNNV3": [_lengths, _batch_major_states],
    "CudnnRNNParamsSize": [_Network.of],
    _PACK: [_canonical_shapes],
    _UNPACK: [_canonical_counts],
    f"{_FORWARD} {_BACKPROP} {_PACK} {_UNPACK}": [_gpu_kernel],
}
