"""Where a variable's value lies in someone else's file, as a spec's `weights` section says."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from graphdsl.diagnostics import Origin
from graphdsl.ir.graph import Array


class Cell(NamedTuple):
    """What a recurrent layer computes. `mode` is the `rnn_mode` of the cuDNN ops."""

    mode: str
    directions: int
    projection: int = 0


class Role(NamedTuple):
    """What a variable is: the `part` of a std layer such as `dense`, or `params` of `cudnn`."""

    layer: str
    part: str
    cell: Cell | None = None


class TorchModule(NamedTuple):
    """The arrays of the PyTorch module `prefix`, rearranged for a variable's role."""

    origin: Origin
    prefix: str
    role: Role
    layer: int = 0  # of a recurrent module
    is_whole: bool = True  # no other entry fills a part of the layer, so no array may be left over


class Formula(NamedTuple):
    """An expression of the named arrays. `compute` raises SpecError if it does not suit them."""

    origin: Origin
    arrays: tuple[str, ...]
    compute: Callable[[Sequence[Array]], Array]
    role: Role | None = None


WeightSource = TorchModule | Formula
