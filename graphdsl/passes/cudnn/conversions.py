"""The size of `params`, and its conversion from and to lists of matrices and biases."""

from __future__ import annotations

import math

from graphdsl.diagnostics import DiagnosticError
from graphdsl.passes.cudnn.geometry import Geometry, make_geometry
from graphdsl.passes.rewriter import Rewriter, Size


def params_size(w: Rewriter) -> None:
    w.finish([w.cast(w.vector([_geometry(w).size]), w.node.attrs["S"])])


def to_params(w: Rewriter) -> None:
    geometry = _geometry(w)
    pieces = zip(w.inputs["weights"] + w.inputs["biases"], _shapes(w, geometry), strict=True)
    # Like the kernel, this asks of each piece only the right number of elements.
    flat = w.concat([w.reshape(piece, math.prod(shape)) for piece, shape in pieces], 0)
    w.finish([w.reshape(flat, geometry.size)])


def to_canonical(w: Rewriter) -> None:
    geometry = _geometry(w)
    shapes = _shapes(w, geometry)
    flat = w.reshape(w.input("params"), geometry.size)
    pieces = w.cut(flat, [math.prod(shape) for shape in shapes])
    w.finish([w.reshape(piece, *shape) for piece, shape in zip(pieces, shapes, strict=True)])


def _geometry(w: Rewriter) -> Geometry:
    layers, units, width = (_scalar(w, name) for name in ("num_layers", "num_units", "input_size"))
    return make_geometry(w, layers, units, w.node.attrs.get("num_proj", 0), width, units)


def _scalar(w: Rewriter, name: str) -> Size:
    known = w.input_value(name)
    if known is not None and known.size == 1:
        return int(known.item())
    return w.op("Squeeze", w.reshape(w.input(name), 1))


def _shapes(w: Rewriter, geometry: Geometry) -> list[list[Size]]:
    """Returns the shape of every matrix, then every bias. The lists' lengths give the layers."""
    attrs, gates, units = w.node.attrs, geometry.gates, geometry.units
    matrices = attrs.get("num_params") or attrs["num_params_weights"]
    biases = attrs.get("num_params") or attrs["num_params_biases"]
    count, rest = divmod(biases, 2 * gates)
    if rest or count % geometry.directions or matrices not in (biases, biases + count):
        message = f"{matrices} weights and {biases} biases do not make whole layers of {w.node.op}"
        hint = f"each direction of each layer has {2 * gates} of both, "
        hint += "and one more weight if it has a projection"
        raise DiagnosticError("cannot-lower", message, hint)
    shapes: list[list[Size]] = []
    for index in range(count):
        shapes += [[units, geometry.columns(first=index < geometry.directions)]] * gates
        shapes += [[units, geometry.state_width]] * gates
        shapes += [[geometry.projection, units]] if matrices > biases else []
    return shapes + [[units]] * biases
