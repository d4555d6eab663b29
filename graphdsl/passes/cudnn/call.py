"""The inputs and outputs of one forward or backprop op: their sizes, layouts and checks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from graphdsl.diagnostics import DiagnosticError
from graphdsl.ir.devices import DeviceSpec
from graphdsl.ir.dtypes import DType
from graphdsl.passes.cudnn.geometry import direction_count, make_geometry
from graphdsl.passes.cudnn.layer import Batch
from graphdsl.passes.rewriter import Rewriter, Size, Value

FORWARD_OPS = ("CudnnRNN", "CudnnRNNV2", "CudnnRNNV3")
BACKPROP_OPS = ("CudnnRNNBackprop", "CudnnRNNBackpropV2", "CudnnRNNBackpropV3")
RESERVE_PORT = 3


def checked(w: Rewriter, value: Value, conditions: Sequence[Value], *message: str | Size) -> Value:
    """Returns `value`, once the conditions have been seen to hold at run time."""
    data = [_text(w, part) if isinstance(part, str) else w.tensor(part) for part in message]
    # An Assert for each: a comparison of int32 stays on the host, but All would wait for a GPU.
    asserts = [w.op("Assert", holds, data, summarize=16) for holds in conditions]
    return w.op("Identity", value, after=[item.tensor.node for item in asserts])


def _text(w: Rewriter, text: str) -> Value:
    """Returns a string constant, which cannot share the node's pin to a GPU."""
    value, editor = w.constant(text), w.site.editor
    if spec := DeviceSpec.parse(w.node.device):
        editor.update(replace(editor.body.nodes[value.tensor.node], device=spec.without_gpu()))
    return value


class Call:
    """The sizes and layouts of one node. Values are taken time-major and as `dtype`."""

    def __init__(self, w: Rewriter, dtype: DType) -> None:
        self._w, attrs = w, w.node.attrs
        self.is_lstm = attrs["rnn_mode"] == "lstm"
        self._time_major = attrs.get("time_major", True)
        self.dtype = dtype
        lead, across = (0, 1) if self._time_major else (1, 0)
        states = ["input_h", "input_c"] if self.is_lstm else ["input_h"]
        self.steps = self._size(["input"], lead)
        self.batch_size = self._size(["input", *states], across)
        self.state_count = self._size(states, lead)
        self.input_width = self._size(["input"], 2)

        projection = attrs.get("num_proj", 0) if self.is_lstm else 0
        units = self._size(["input_c"] if projection else states, 2)
        layers = self.state_count // direction_count(attrs)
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

    def params(self) -> Value:
        """Returns `params`, checked at run time where its length is not known to be right."""
        w, geometry = self._w, self.geometry
        params, size = w.cast(w.input("params"), self.dtype), geometry.size
        if w.input_shape("params") != (size,):
            length = w.op("Size", params)
            message = ("params has", length, "values, but the other inputs call for", size)
            params = checked(w, params, [w.op("Equal", length, size)], *message)
        if geometry.first_width != self.input_width and self.input_width != geometry.units:
            # The first layer has either a column for each input, or none and one input to a unit.
            widths = w.vector([geometry.first_width, geometry.units])
            fits = w.op("Equal", w.op("Min", w.op("Abs", widths - self.input_width), 0), 0)
            params = checked(w, params, [fits], "skip_input needs an input as wide as the cell")
        return params

    def batch(self) -> Batch:
        """Returns the sequences' sizes, with lengths that are checked at run time."""
        w, steps, size = self._w, self.steps, self.batch_size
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
        lengths = checked(w, lengths, conditions, *message)
        positions = w.reshape(w.op("Range", 0, w.tensor(steps), 1), steps, 1, 1)
        live = w.op("Less", positions, w.reshape(lengths, size, 1))
        return Batch(w, steps, size, self.input_width, lengths, live)

    def _swapped(self, value: Value) -> Value:
        return value if self._time_major else self._w.op("Transpose", value, [1, 0, 2])

    def take_sequence(self, name: str, width: Size) -> Value:
        value = self._swapped(self._w.cast(self._w.input(name), self.dtype))
        return self._w.reshape(value, self.steps, self.batch_size, width)

    def give_sequence(self, value: Value, width: Size) -> Value:
        value = self._w.reshape(value, self.steps, self.batch_size, width)
        return self._w.cast(self._swapped(value), self._w.node.attrs["T"])

    def take_states(self, *names: str) -> list[Value]:
        """Returns the states, only reshaped in either layout: cuDNN is handed the bytes as is."""
        w, sizes = self._w, (self.state_count, self.batch_size)
        pairs = zip(names, self.geometry.state_widths, strict=False)
        return [w.reshape(w.cast(w.input(n), self.dtype), *sizes, width) for n, width in pairs]

    def give_states(self, values: list[Value]) -> list[Value]:
        w, sizes = self._w, [self.state_count, self.batch_size][:: 1 if self._time_major else -1]
        pairs = zip(values, self.geometry.state_widths, strict=True)
        return [w.reshape(w.cast(v, w.node.attrs["T"]), *sizes, width) for v, width in pairs]
