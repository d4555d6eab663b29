"""The sizes of a cuDNN network, and how they divide its flat `params`."""

from __future__ import annotations

from dataclasses import dataclass

from graphdsl.ir import dtypes
from graphdsl.ir.graph import Attrs
from graphdsl.passes.rewriter import Rewriter, Size

_GATES = {"rnn_relu": 1, "rnn_tanh": 1, "gru": 3, "lstm": 4}


@dataclass(frozen=True)
class Geometry:
    """`params` holds the matrices of every layer and direction, and then all their biases."""

    gates: int
    directions: int
    layers: Size
    units: Size
    projection: Size  # the rows of the projection matrix; 0 without one
    state_width: Size  # of `input_h`: the projection's, or else `units`
    first_width: Size  # the columns of the first layer's input matrices; 0 where they are skipped

    @property
    def gate_width(self) -> Size:
        return self.gates * self.units

    @property
    def output_width(self) -> Size:
        return self.directions * self.state_width

    @property
    def state_widths(self) -> list[Size]:
        """The widths of h, and of c if there is one."""
        return [self.state_width, self.units][: 2 if self.gates == _GATES["lstm"] else 1]

    def columns(self, first: bool) -> Size:
        return self.first_width if first else self.output_width

    def matrix_sizes(self, first: bool) -> list[Size]:
        """Returns the sizes of one direction's input, recurrent and projection matrices."""
        rows = self.gate_width
        return [rows * self.columns(first), rows * self.state_width, self.projection * self.units]

    def layer_matrices(self, first: bool) -> Size:
        return self.directions * sum(self.matrix_sizes(first))

    @property
    def layer_biases(self) -> Size:
        return 2 * self.directions * self.gate_width

    @property
    def size(self) -> Size:
        upper = (self.layers - 1) * self.layer_matrices(first=False)
        return self.layer_matrices(first=True) + upper + self.layers * self.layer_biases


def direction_count(attrs: Attrs) -> int:
    return 2 if attrs["direction"] == "bidirectional" else 1


def make_geometry(
    w: Rewriter, layers: Size, units: Size, num_proj: int, input_width: Size, auto_skip_width: Size
) -> Geometry:
    """Returns the node's geometry. `auto_select` skips an input as wide as `auto_skip_width`."""
    attrs = w.node.attrs
    # A projection as wide as the cell is none.
    projection = num_proj and num_proj * _differs(w, num_proj, units)
    first_width = 0 if attrs["input_mode"] == "skip_input" else input_width
    if attrs["input_mode"] == "auto_select":
        first_width = input_width * _differs(w, input_width, auto_skip_width)
    gates, directions = _GATES[attrs["rnn_mode"]], direction_count(attrs)
    return Geometry(gates, directions, layers, units, projection, num_proj or units, first_width)


def _differs(w: Rewriter, one: Size, other: Size) -> Size:
    """Returns 1 if the sizes differ, and otherwise 0."""
    if isinstance(one, int) and isinstance(other, int):
        return int(one != other)
    return w.cast(w.op("NotEqual", one, other), dtypes.INT32)
