"""One step of each kind of cell, and its derivative.

A step sees `a`, the input's product with the gates' matrices, which is made before the loop, whole
or in parts. The backward pass is linear in the incoming gradient, so its `factors` are made before
its loop too, for all steps at once. Gates lie side by side on the last axis.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import NamedTuple

from graphdsl.passes.rewriter import Rewriter, Value


class Weights(NamedTuple):
    """The weights of one direction of a layer, or their gradients. Matrix rows index outputs."""

    input: Value
    recurrent: Value
    projection: Value | None
    input_bias: Value
    recurrent_bias: Value


class History(NamedTuple):
    """What the backward pass needs of every step, as [steps, batch, width]."""

    a: list[Value]
    before: list[Value]  # the states
    after: list[Value]
    kept: list[Value]


class Cell(ABC):
    parts_of_a = 1
    keeps_gates = True  # whether a step has something for `History.kept`
    needs_d_h = False  # whether the gradient of every step's `h` is needed after the backward loop

    def __init__(self, w: Rewriter, weights: Weights) -> None:
        self.w, self.weights = w, weights
        # Once, since a product that transposes is slower at every step.
        self._recurrent = w.op("Transpose", weights.recurrent, [1, 0])

    def bias(self) -> Value:
        """Returns what can be added to `a` before the loop."""
        return self.weights.input_bias + self.weights.recurrent_bias

    def recur(self, h: Value) -> Value:
        return self.w.op("MatMul", h, self._recurrent)

    def recur_back(self, d_gates: Value) -> Value:
        return self.w.op("MatMul", d_gates, self.weights.recurrent)

    @abstractmethod
    def step(self, a: list[Value], state: list[Value]) -> tuple[list[Value], list[Value]]:
        """Returns the next state, and what to keep."""

    @abstractmethod
    def factors(self, history: History) -> list[Value]: ...

    @abstractmethod
    def step_back(self, d_state: list[Value], factors: list[Value]) -> tuple[list[Value], Value]:
        """Returns the gradients of the earlier state and of the recurrent product."""

    def d_a(self, d_recurrent: Value, d_h: Value) -> Value:
        """Returns the gradient of `a` at every step. Known once `factors` has run."""
        return d_recurrent

    def projected(self) -> Value | None:
        """Returns the projection's input at every step. Known once `factors` has run."""
        return None


class Plain(Cell):
    keeps_gates = False

    @property
    def _is_relu(self) -> bool:
        return bool(self.w.node.attrs["rnn_mode"] == "rnn_relu")

    def step(self, a: list[Value], state: list[Value]) -> tuple[list[Value], list[Value]]:
        return [self.w.op("Relu" if self._is_relu else "Tanh", self.recur(state[0]) + a[0])], []

    def factors(self, history: History) -> list[Value]:
        return history.after

    def step_back(self, d_state: list[Value], factors: list[Value]) -> tuple[list[Value], Value]:
        (d_h,), (h,) = d_state, factors
        d_gate = self.w.op("ReluGrad", d_h, h) if self._is_relu else self.w.op("TanhGrad", h, d_h)
        return [self.recur_back(d_gate)], d_gate


class Lstm(Cell):
    def __init__(self, w: Rewriter, weights: Weights) -> None:
        super().__init__(w, weights)
        self.needs_d_h = weights.projection is not None

    def _gates(self, summed: Value) -> list[Value]:
        kinds = ("Sigmoid", "Sigmoid", "Tanh", "Sigmoid")
        parts = self.w.split(summed, 4, -1)
        return [self.w.op(kind, part) for kind, part in zip(kinds, parts, strict=True)]

    def step(self, a: list[Value], state: list[Value]) -> tuple[list[Value], list[Value]]:
        h, c = state
        summed = self.recur(h) + a[0]
        i, f, g, o = self._gates(summed)
        c = f * c + i * g
        h = o * self.w.op("Tanh", c)
        if self.weights.projection:
            h = self.w.op("MatMul", h, self.weights.projection, transpose_b=True)
        return [h, c], [summed]

    def factors(self, history: History) -> list[Value]:
        op = self.w.op
        i, f, g, o = self._gates(history.kept[0])
        squashed = op("Tanh", history.after[1])
        self._output_parts = o, squashed
        slopes = [
            op("SigmoidGrad", i, g),
            op("SigmoidGrad", f, history.before[1]),
            op("TanhGrad", g, i),
            op("SigmoidGrad", o, squashed),
        ]
        return [self.w.concat(slopes, -1), op("TanhGrad", squashed, o), f]

    def step_back(self, d_state: list[Value], factors: list[Value]) -> tuple[list[Value], Value]:
        (d_h, d_c), (slopes, h_by_c, f) = d_state, factors
        if self.weights.projection:
            d_h = self.w.op("MatMul", d_h, self.weights.projection)
        d_c = d_c + d_h * h_by_c
        d_gates = self.w.concat([d_c, d_c, d_c, d_h], -1) * slopes
        return [self.recur_back(d_gates), d_c * f], d_gates

    def projected(self) -> Value | None:
        return self._output_parts[0] * self._output_parts[1] if self.weights.projection else None


class Gru(Cell):
    """The reset gate scales the candidate's recurrent bias, so that one stays in the loop."""

    parts_of_a = 3  # which saves splitting it at every step
    needs_d_h = True

    def __init__(self, w: Rewriter, weights: Weights) -> None:
        super().__init__(w, weights)
        *self._gate_biases, self._candidate_bias = w.split(weights.recurrent_bias, 3, 0)

    def bias(self) -> Value:
        zeros = self.w.op("ZerosLike", self._candidate_bias)
        return self.weights.input_bias + self.w.concat([*self._gate_biases, zeros], 0)

    def _gates(self, a: list[Value], q: Value) -> list[Value]:
        op = self.w.op
        (a_r, a_z, a_n), (q_r, q_z, q_n) = a, self.w.split(q, 3, -1)
        r, z = op("Sigmoid", q_r + a_r), op("Sigmoid", q_z + a_z)
        q_n = op("BiasAdd", q_n, self._candidate_bias)
        return [r, z, op("Tanh", r * q_n + a_n), q_n]

    def step(self, a: list[Value], state: list[Value]) -> tuple[list[Value], list[Value]]:
        (h,) = state
        q = self.recur(h)
        _, z, n, _ = self._gates(a, q)
        return [n + z * (h - n)], [q]

    def factors(self, history: History) -> list[Value]:
        op = self.w.op
        r, z, n, q_n = self._gates(history.a, history.kept[0])
        self._h_by_n = op("TanhGrad", n, 1 - z)
        slopes = [
            op("SigmoidGrad", r, self._h_by_n * q_n),
            op("SigmoidGrad", z, history.before[0] - n),
            self._h_by_n * r,
        ]
        return [self.w.concat(slopes, -1), z]

    def step_back(self, d_state: list[Value], factors: list[Value]) -> tuple[list[Value], Value]:
        (d_h,), (slopes, z) = d_state, factors
        d_q = self.w.concat([d_h, d_h, d_h], -1) * slopes
        return [self.recur_back(d_q) + d_h * z], d_q

    def d_a(self, d_recurrent: Value, d_h: Value) -> Value:
        d_r, d_z, _ = self.w.split(d_recurrent, 3, -1)
        return self.w.concat([d_r, d_z, d_h * self._h_by_n], -1)


CELLS: dict[str, type[Cell]] = {"rnn_relu": Plain, "rnn_tanh": Plain, "lstm": Lstm, "gru": Gru}
