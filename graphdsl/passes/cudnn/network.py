"""The stack of layers, with dropout between them."""

from __future__ import annotations

from collections.abc import Sequence

from graphdsl.ir import dtypes
from graphdsl.passes.cudnn.geometry import Geometry
from graphdsl.passes.cudnn.layer import Batch, Layer, Share
from graphdsl.passes.loops import scan
from graphdsl.passes.rewriter import Rewriter, Size, Value

_MOST_WRITTEN_OUT = 16
_PHILOX = 1

# XLA ignores seeds and draws other numbers, which could give the backward pass a different mask.
WITHOUT_XLA = {"_XlaCompile": False}


class Network:
    """Adds the forward pass at once. States are [layers * directions, batch, width].

    Layers are written out one by one where they are known to be few. Otherwise those above the
    first are a loop, whose backward pass computes each layer again.
    """

    def __init__(
        self,
        w: Rewriter,
        geometry: Geometry,
        batch: Batch,
        x: Value,
        params: Value,
        states: list[Value],
        dropout_key: Value | None,
        for_gradient: bool,
    ) -> None:
        self.w, self.geometry, self.batch, self._key = w, geometry, batch, dropout_key
        layers = geometry.layers
        # The layers of each group: one, or all that the loop runs.
        self._groups: Sequence[Size]
        if isinstance(layers, int) and layers <= _MOST_WRITTEN_OUT:
            self._groups = [1] * layers
        else:
            self._groups = [1, w.tensor(layers - 1)]
        self._shares = self._divided(params, states)
        self._layers: list[Layer] = []
        finals = []
        for index, (count, share) in enumerate(zip(self._groups, self._shares, strict=True)):
            if isinstance(count, int):
                x = self._dropped(x, index) if index else x
                self._layers.append(Layer(w, geometry, batch, x, share, not index, for_gradient))
                x, last = self._layers[-1].output, self._layers[-1].states
            else:
                x, last = self._loop(x, share, count, for_gradient)
            finals.append(last)
        self.output = x
        self.states = [w.concat(parts, 0) for parts in zip(*finals, strict=True)]

    def back(self, d_output: Value, d_states: list[Value]) -> tuple[Value, Value, list[Value]]:
        """Returns the gradients of the input, of `params` and of the initial states."""
        w, d_x = self.w, d_output
        d_lasts = self._states_by_group(d_states)
        shares: list[Share] = []
        for index, count in reversed(list(enumerate(self._groups))):
            if isinstance(count, int):
                d_x, share = self._layers[index].back(d_x, d_lasts[index])
                d_x = self._dropped(d_x, index) if index else d_x
            else:
                d_x, share = self._loop_back(d_x, d_lasts[index], count)
            shares.insert(0, share)
        matrices, biases, states = zip(*shares, strict=True)
        d_firsts = [w.concat(parts, 0) for parts in zip(*states, strict=True)]
        return d_x, w.concat(matrices + biases, 0), d_firsts

    def _divided(self, params: Value, states: list[Value]) -> list[Share]:
        geometry, groups = self.geometry, self._groups
        sizes = [count * geometry.layer_matrices(not index) for index, count in enumerate(groups)]
        parts = self.w.cut(params, sizes + [count * geometry.layer_biases for count in groups])
        return list(map(Share, parts, parts[len(groups) :], self._states_by_group(states)))

    def _states_by_group(self, states: list[Value]) -> list[list[Value]]:
        sizes = [count * self.geometry.directions for count in self._groups]
        parts = [self.w.cut(state, sizes) for state in states]
        return [list(own) for own in zip(*parts, strict=True)]

    def _dropped(self, x: Value, layer: Size) -> Value:
        """Applies the dropout mask of a layer above the first to its input, or to the gradient."""
        if self._key is None:
            return x
        w, rate = self.w, self.w.node.attrs["dropout"]
        counter = w.cast(w.vector([0, layer]), dtypes.UINT64)
        shape = w.vector(self._sequence_shape)
        draws = w.op("StatelessRandomUniformV2", shape, self._key, counter, _PHILOX, **WITHOUT_XLA)
        scale = 1 / (1 - rate) if rate < 1 else 0
        return w.op("SelectV2", w.op("GreaterEqual", draws, rate), x * scale, 0)

    @property
    def _sequence_shape(self) -> list[Size]:
        return [self.batch.steps, self.batch.size, self.geometry.output_width]

    @property
    def _share_shapes(self) -> list[list[Size]]:
        """The shapes of the tensors in the share of one layer above the first."""
        geometry = self.geometry
        states = [[geometry.directions, self.batch.size, width] for width in geometry.state_widths]
        return [[geometry.layer_matrices(first=False)], [geometry.layer_biases], *states]

    def _by_layer(self, values: list[Value], count: Value) -> list[Value]:
        """Returns the last tensors of a share, or all of them, with a first axis for the layer."""
        pairs = zip(values, self._share_shapes[-len(values) :], strict=True)
        return [self.w.reshape(value, count, *shape) for value, shape in pairs]

    def _joined(self, values: list[Value], count: Value) -> list[Value]:
        """Undoes `_by_layer`."""
        pairs = zip(values, self._share_shapes[-len(values) :], strict=True)
        return [self.w.reshape(value, count * size, *rest) for value, (size, *rest) in pairs]

    def _upper_layer(self, x: Value, items: list[Value], for_gradient: bool) -> Layer:
        share = Share(items[0], items[1], items[2:])
        return Layer(self.w, self.geometry, self.batch, x, share, False, for_gradient)

    def _loop(
        self, x: Value, share: Share, count: Value, for_gradient: bool
    ) -> tuple[Value, list[Value]]:
        def step(i: Value, below: list[Value], at: list[Value]) -> tuple[list[Value], list[Value]]:
            x = self._dropped(below[0], i + 1)
            layer = self._upper_layer(x, at, for_gradient=False)
            return [layer.output], [*layer.states, x] if for_gradient else layer.states

        self._loop_shares = self._by_layer([share.matrices, share.biases, *share.states], count)
        shapes = self._share_shapes[2:] + ([self._sequence_shape] if for_gradient else [])
        (output,), kept = scan(self.w, step, count, [x], self._loop_shares, shapes)
        self._loop_inputs = kept[len(share.states) :]
        return output, self._joined(kept[: len(share.states)], count)

    def _loop_back(self, d_x: Value, d_last: list[Value], count: Value) -> tuple[Value, Share]:
        def step(i: Value, above: list[Value], at: list[Value]) -> tuple[list[Value], list[Value]]:
            layer = self._upper_layer(at[0], at[1 : -len(d_last)], for_gradient=True)
            d_x, share = layer.back(above[0], at[-len(d_last) :])
            return [self._dropped(d_x, i + 1)], [share.matrices, share.biases, *share.states]

        sequences = [*self._loop_inputs, *self._loop_shares, *self._by_layer(d_last, count)]
        (d_x,), kept = scan(self.w, step, count, [d_x], sequences, self._share_shapes, True)
        matrices, biases, *states = self._joined(kept, count)
        return d_x, Share(matrices, biases, states)
