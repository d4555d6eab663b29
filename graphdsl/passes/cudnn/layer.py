"""One layer: for each direction, a loop over time and a loop back."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import starmap
from typing import NamedTuple

from graphdsl.passes.cudnn.cells import CELLS, History, Weights
from graphdsl.passes.cudnn.geometry import Geometry
from graphdsl.passes.loops import scan
from graphdsl.passes.rewriter import Rewriter, Size, Value


@dataclass(frozen=True)
class Batch:
    """The sequences of one call. Every tensor over time is [steps, size, width]."""

    w: Rewriter
    steps: Size
    size: Size
    input_width: Size
    lengths: Value | None  # None if every sequence is known to fill all steps
    live: Value | None  # [steps, size, 1]: whether a step is part of its sequence

    def flat(self, value: Value, width: Size) -> Value:
        return self.w.reshape(value, self.steps * self.size, width)

    def unflat(self, value: Value, width: Size) -> Value:
        return self.w.reshape(value, self.steps, self.size, width)

    def masked(self, value: Value) -> Value:
        """Returns the value with zeros for the padding, even where that held NaN."""
        return value if self.live is None else self.w.op("SelectV2", self.live, value, 0)

    def held(self, step: Value, new: list[Value], old: list[Value]) -> list[Value]:
        """Returns `new`, but `old` in the padding, so the reverse direction needs no reversal."""
        if self.lengths is None:
            return new
        live = self.w.op("Less", step, self.lengths)
        return [self.w.op("Select", live, *pair) for pair in zip(new, old, strict=True)]


class Share(NamedTuple):
    """One layer's part of `params` and of the initial states, or the gradient of that part."""

    matrices: Value
    biases: Value
    states: list[Value]  # h, and c for an LSTM, as [directions, batch, width]


class Layer:
    """Adds the forward pass at once. `back` may be called only if `for_gradient` is set."""

    def __init__(
        self,
        w: Rewriter,
        geometry: Geometry,
        batch: Batch,
        x: Value,
        share: Share,
        first: bool,
        for_gradient: bool,
    ) -> None:
        self._w, self._geometry, self._batch, self._first = w, geometry, batch, first
        self._width = batch.input_width if first else geometry.output_width
        self._x = batch.flat(x, self._width)
        count = geometry.directions
        states = self._by_direction(share.states)
        weights = map(self._unpacked, *(w.split(flat, count, 0) for flat in share[:2]))
        self._passes = [
            _Pass(w, geometry, batch, self._x, own, states[index], index == 1, for_gradient)
            for index, own in enumerate(weights)
        ]
        self.output = batch.masked(w.concat([item.outputs for item in self._passes], -1))
        self.states = self._stacked([item.last for item in self._passes])

    def back(self, d_output: Value, d_states: list[Value]) -> tuple[Value, Share]:
        """Returns the gradients of the layer's input and of its share."""
        w = self._w
        d_outputs = w.split(d_output, self._geometry.directions, -1)
        given = zip(self._passes, d_outputs, self._by_direction(d_states), strict=True)
        d_xs, d_weights, d_firsts = zip(*starmap(_Pass.back, given), strict=True)
        matrices, biases = [], []
        for own in d_weights:
            matrices += self._packed(own)
            biases += [own.input_bias, own.recurrent_bias]
        share = Share(w.concat(matrices, 0), w.concat(biases, 0), self._stacked(list(d_firsts)))
        return self._batch.unflat(sum(d_xs[1:], d_xs[0]), self._width), share

    def _by_direction(self, states: list[Value]) -> list[list[Value]]:
        parts = [self._w.ops("Unpack", state, num=self._geometry.directions) for state in states]
        return [list(own) for own in zip(*parts, strict=True)]

    def _stacked(self, states: list[list[Value]]) -> list[Value]:
        return [self._w.op("Pack", list(parts)) for parts in zip(*states, strict=True)]

    def _unpacked(self, matrices: Value, biases: Value) -> Weights:
        """Returns the weights, with an identity for a matrix that `params` does not hold."""
        w, geometry = self._w, self._geometry
        rows, columns = geometry.gate_width, geometry.columns(self._first)
        stored = w.cut(matrices, geometry.matrix_sizes(self._first))
        for_input, projection = w.reshape(stored[0], rows, columns), None
        if self._may_skip:
            for_input = self._with_identity(for_input, rows, self._width - columns, 1)
        if geometry.projection != 0:
            projection = w.reshape(stored[2], geometry.projection, geometry.units)
            if isinstance(geometry.projection, Value):
                missing = geometry.state_width - geometry.projection
                projection = self._with_identity(projection, missing, geometry.units, 0)
        recurrent = w.reshape(stored[1], rows, geometry.state_width)
        return Weights(for_input, recurrent, projection, *w.split(biases, 2, 0))

    def _packed(self, weights: Weights) -> list[Value]:
        """Returns the matrices, flat, without what `_unpacked` added."""
        w, geometry = self._w, self._geometry
        for_input, projection = weights.input, weights.projection
        if self._may_skip:
            for_input = w.cut(for_input, [geometry.first_width, -1], 1)[0]
        if projection and isinstance(geometry.projection, Value):
            projection = w.cut(projection, [geometry.projection, -1])[0]
        return [w.reshape(part, -1) for part in (for_input, weights.recurrent, projection) if part]

    @property
    def _may_skip(self) -> bool:
        return self._first and self._geometry.first_width != self._width

    def _with_identity(self, matrix: Value, rows: Size, columns: Size, axis: int) -> Value:
        """Returns `matrix` joined to an identity for each gate. One of the two is empty."""
        w = self._w
        unit = w.op("FloorMod", w.op("Range", 0, w.tensor(rows), 1), self._geometry.units)
        identity = w.op("OneHot", unit, columns, w.constant(1, matrix.dtype), 0)
        return w.concat([matrix, identity], axis)


class _Pass:
    """One direction of one layer."""

    def __init__(
        self,
        w: Rewriter,
        geometry: Geometry,
        batch: Batch,
        x: Value,
        weights: Weights,
        first: list[Value],
        backwards: bool,
        for_gradient: bool,
    ) -> None:
        self._w, self._geometry, self._batch = w, geometry, batch
        self._x, self._first, self._backwards = x, first, backwards
        cell = self._cell = CELLS[w.node.attrs["rnn_mode"]](w, weights)
        count, self._a = cell.parts_of_a, []
        parts = w.split(weights.input, count, 0), w.split(cell.bias(), count, 0)
        for matrix, bias in zip(*parts, strict=True):
            part = w.op("BiasAdd", w.op("MatMul", x, matrix, transpose_b=True), bias)
            self._a.append(batch.unflat(part, geometry.gate_width // count))
        widths = geometry.state_widths if for_gradient else [geometry.state_width]
        widths += [geometry.gate_width] if for_gradient and cell.keeps_gates else []

        def step(t: Value, state: list[Value], a: list[Value]) -> tuple[list[Value], list[Value]]:
            new, kept = cell.step(a, state)
            new = batch.held(t, new, state)
            return new, (new + kept)[: len(widths)]

        shapes = [[batch.size, width] for width in widths]
        self.last, self._kept = scan(w, step, batch.steps, first, self._a, shapes, backwards)
        self.outputs = self._kept[0]

    def back(self, d_outputs: Value, d_last: list[Value]) -> tuple[Value, Weights, list[Value]]:
        """Returns the gradients of the flat input, of the weights and of the first state."""
        w, geometry, batch, cell = self._w, self._geometry, self._batch, self._cell
        after, kept = self._kept[: len(d_last)], self._kept[len(d_last) :]
        before = list(map(self._shifted, self._first, after))
        sequences = [d_outputs, *cell.factors(History(self._a, before, after, kept))]
        widths = [geometry.gate_width] + ([geometry.state_width] if cell.needs_d_h else [])

        def step(t: Value, d: list[Value], at: list[Value]) -> tuple[list[Value], list[Value]]:
            d_h = d[0] + at[0]
            earlier, d_gates = cell.step_back([d_h, *d[1:]], at[1:])
            return batch.held(t, earlier, d), [d_gates, d_h][: len(widths)]

        shapes = [[batch.size, width] for width in widths]
        d_first, found = scan(w, step, batch.steps, d_last, sequences, shapes, not self._backwards)
        found = [batch.masked(value) for value in found]
        d_q, d_h = found[0], found[-1]
        d_a = cell.d_a(d_q, d_h)
        flat_d_q = batch.flat(d_q, geometry.gate_width)
        flat_d_a = flat_d_q if d_a is d_q else batch.flat(d_a, geometry.gate_width)

        def d_matrix(d_product: Value, operand: Value) -> Value:
            return w.op("MatMul", d_product, operand, transpose_a=True)

        d_projection = None
        if projected := cell.projected():
            flat_d_h = batch.flat(d_h, geometry.state_width)
            d_projection = d_matrix(flat_d_h, batch.flat(projected, geometry.units))
        d_bias = w.op("BiasAddGrad", flat_d_q)
        d_weights = Weights(
            d_matrix(flat_d_a, self._x),
            d_matrix(flat_d_q, batch.flat(before[0], geometry.state_width)),
            d_projection,
            d_bias if d_a is d_q else w.op("BiasAddGrad", flat_d_a),
            d_bias,
        )
        return w.op("MatMul", flat_d_a, cell.weights.input), d_weights, d_first

    def _shifted(self, first: Value, after: Value) -> Value:
        """Returns the state before each step, from the state after each."""
        w, rest = self._w, self._batch.steps - 1
        start = w.op("ExpandDims", first, 0)
        if self._backwards:
            return w.concat([w.cut(after, [1, rest])[1], start], 0)
        return w.concat([start, w.cut(after, [rest, 1])[0]], 0)
