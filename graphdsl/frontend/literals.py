"""Constants: reading them as written or from files, choosing their dtype, and making the node."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from graphdsl import emit
from graphdsl.diagnostics import DiagnosticError, Origin, SpecError, quoted
from graphdsl.formats import array_files
from graphdsl.frontend.program import (
    FAILURES,
    Binding,
    BodyState,
    Declared,
    Literal,
    OperandSite,
    Value,
    under,
)
from graphdsl.frontend.scope import Scope
from graphdsl.ir import arrays, dtypes
from graphdsl.ir.dtypes import DType
from graphdsl.ir.graph import Node, Tensor, TensorId, show_dims
from graphdsl.schema import scalars, tensors
from graphdsl.support import files, limits

# For an op that does not take a constant's own dtype, the next best, by its kind.
_WIDER = ("float32", "float64", "float16", "bfloat16", "complex64", "complex128")
_FALLBACKS = {
    "int": ("int32", "int64", *_WIDER, "uint8", "int8", "int16", "uint16", "uint32", "uint64"),
    "float": _WIDER,
    "complex": _WIDER[-2:],
}
_KIND_RANKS = {"int": 1, "float": 2, "complex": 3}


def read_literal(scope: Scope, written: tensors.Tensor, owner: str) -> Literal:
    """Reads a constant, from its file if it has one. `owner` is the full path of its node."""
    tensor = _resolved(scope, written, owner)
    dtype = None if tensor.dtype is None else dtypes.BY_NAME[tensor.dtype]
    shape = None if tensor.shape is None else known_shape(tensor.shape)
    if tensor.asset is not None:
        folder = scope.definition.folder
        with under("asset"):
            path = scope.program.named_file(scope.definition, tensor.asset).absolute()
        if "\0" in tensor.asset or not path.is_file():
            message = f"the asset {quoted(tensor.asset)} is not a file"
            raise DiagnosticError("cannot-read", message, f"looked in {folder}", at=("asset",))
        return Literal(str(path), dtypes.STRING, shape, asset=path)
    value = tensor.value if tensor.file is None else _file_value(scope, tensor.file, tensor.key)
    return Literal(value, dtype, shape, bool(tensor.compact))


def is_from_file(scope: Scope, written: tensors.Tensor, owner: str) -> bool:
    with suppress(*FAILURES):  # reported where it is read
        return _resolved(scope, written, owner).value is None
    return False


def _resolved(scope: Scope, written: tensors.Tensor, owner: str) -> tensors.Tensor:
    tensor = scope.params.resolve(written, owner)
    if isinstance(tensor.value, dict) and isinstance(written.value, str):
        return _resolved(scope, tensors.read_tensor(tensor.value), owner)
    return tensor


def _file_value(scope: Scope, file: str, key: str | None) -> Any:
    try:
        path = scope.program.named_file(scope.definition, file)
        if path.suffix.lower() == ".txt":
            return _lines(path, key)
        return array_files.read_array(path, key, scope.program.choices.arrays)
    except DiagnosticError as mistake:
        mistake.at = mistake.at or ("file",)
        raise


def _lines(path: Path, key: str | None) -> Any:
    """Returns a text file's lines. Blank ones count, since a line's number may be its meaning."""
    if key is not None:
        raise DiagnosticError("invalid-file", "a text file has no keys", at=("key",))
    try:
        text = files.decode(files.read_bytes(path, limits.FILE_BYTES))
    except UnicodeDecodeError as error:
        message = f"{quoted(path.name)} is not {error.encoding.upper()} text"
        raise DiagnosticError("encoding", message, "save it as UTF-8") from None
    except SpecError as error:
        first = error.diagnostics[0]
        raise DiagnosticError(first.code, f"{quoted(path.name)}: {first.message}") from None
    lines = re.split(r"\r\n|\n|\r", text)
    return np.array(lines if lines[-1] else lines[:-1], np.dtypes.StringDType())


def known_shape(shape: Any) -> tuple[int, ...]:
    for axis, size in enumerate(shape):
        if not isinstance(size, int):
            is_name = size and size[0] != "."
            hint = f"to use a param or a dimension, write ${size}" if is_name else None
            message = f"every size must be known here, but this one is {quoted(size)}"
            raise DiagnosticError("invalid-shape", message, hint, at=("shape", axis))
    if math.prod(size or 1 for size in shape) >= 2**63:
        raise DiagnosticError("limit", "this shape has more than 2**63 elements", at=("shape",))
    return tuple(shape)


def choose_dtype(
    body: BodyState,
    literals: Iterable[Literal],
    allowed: tuple[DType, ...] = (),
    default: DType | None = None,
) -> DType:
    """Returns the dtype for constants that must agree, when nothing else decides it."""
    best, best_rank = default or dtypes.FLOAT32, (-1, False, 0)
    for literal in literals:
        dtype = _settled_dtype(body, literal)
        is_settled = dtype is not None and (not allowed or dtype in allowed)
        if dtype is None or not is_settled:
            dtype = _unsettled_dtype(literal.value, default)
        if (rank := (_KIND_RANKS.get(dtype.kind, 0), is_settled, dtype.size)) > best_rank:
            best, best_rank = dtype, rank
    if not allowed or best in allowed:
        return best
    options = (dtypes.BY_NAME[name] for name in _FALLBACKS.get(best.kind, ()))
    return next((dtype for dtype in options if dtype in allowed), allowed[0])


def _unsettled_dtype(value: Any, default: DType | None) -> DType:
    """Returns the op's default if the value is of its kind, as in TensorFlow; else its own."""
    natural = arrays.natural_dtype(value)
    if default is None or isinstance(value, np.ndarray):
        return natural
    suits = natural.kind == default.kind or (natural.kind, default.kind) == ("int", "float")
    return default if suits or (isinstance(value, list) and not value) else natural


def _settled_dtype(body: BodyState, literal: Literal) -> DType | None:
    if literal.declared is None:
        return None
    chosen = body.program.choices.constant_dtypes.get(literal.declared.path)
    return chosen[0] if chosen else literal.declared.node_dtype


def to_tensor(literal: Literal, dtype: DType) -> Tensor:
    value, shape = literal.value, literal.shape
    nbytes = value.size * dtype.size if isinstance(value, np.ndarray) else 0
    if nbytes > limits.GRAPH_BYTES and not literal.compact:
        size = files.human_size(nbytes)
        message = f"this constant would take {size}, but a GraphDef holds under 2 GiB"
        raise DiagnosticError("graph-too-large", message, emit.TOO_LARGE_HINT)
    if dtype.kind == "handle" and isinstance(value, list) and not value:
        return Tensor(dtype, shape or (), np.empty(0, object))
    try:
        array = arrays.convert(value, dtype)
    except DiagnosticError as mistake:
        mistake.at, mistake.hint = ("value",), scalars.typing_hint(value) or mistake.hint
        raise
    shape = array.shape if shape is None else shape
    count = math.prod(shape)
    is_flat = array.ndim == 1 and (array.size == count or (literal.compact and array.size < count))
    if array.shape != shape and array.size != 1 and not is_flat:
        message = f"the value has the shape {show_dims(array.shape)}, not {show_dims(shape)}"
        hint = "give all the values, or one to fill the shape"
        raise DiagnosticError("invalid-shape", message, hint, at=("shape",))
    return Tensor(dtype, shape, array.reshape(-1)[:count], literal.compact)


def materialize(
    body: BodyState, literal: Literal, dtype: DType, name: str, origin: Origin
) -> Value:
    """Returns the Const of a literal, with the dtype that its consumer needs."""
    if literal.declared is None:
        return _add(body, literal, dtype, name, origin)
    declared, chosen = literal.declared, body.program.choices.constant_dtypes
    if declared.path in chosen and chosen[declared.path][0] is not dtype:
        other, consumer = chosen[declared.path]
        message = f"{quoted(declared.name)} is needed as {dtype} here, and as {other} elsewhere"
        hint = "a constant has one dtype: write its `dtype`, and Cast it or add a second constant"
        see = ((f"needed as {other} at", consumer), ("declared at", declared.origin))
        raise DiagnosticError("dtype-mismatch", message, hint, see=see)
    if declared.node_dtype is None:
        try:
            _add(body, literal, dtype, declared.name, declared.origin)
        except DiagnosticError as mistake:
            if origin != declared.origin:
                mistake.at, mistake.see = (), (*mistake.see, ("declared at", declared.origin))
            raise
        declared.node_dtype = dtype
    elif declared.node_dtype is not dtype:
        chosen[declared.path] = (dtype, origin)
        body.program.stale = True
    return Value(TensorId(declared.name), dtype)


def _add(body: BodyState, literal: Literal, dtype: DType, name: str, origin: Origin) -> Value:
    value, known = literal.value, body.program.tensors
    if type(value) in (int, float, bool) and literal.shape is None and not literal.compact:
        # Equal scalars share a Tensor, so that it is converted and encoded once.
        key = (type(value), value or repr(value), dtype)
        tensor = known.get(key) or known.setdefault(key, to_tensor(literal, dtype))
    else:
        tensor = to_tensor(literal, dtype)
    if literal.asset is not None:
        note_asset(body, name, literal)
    body.add(Node(name, "Const", (), {"dtype": dtype, "value": tensor}, origin=origin))
    return Value(TensorId(name), dtype)


def note_asset(body: BodyState, name: str, literal: Literal) -> None:
    if not body.is_root:
        hint = "write it outside, and pass it in as an argument"
        raise DiagnosticError("unsupported", "an asset cannot be written inside a function", hint)
    assert literal.asset is not None
    body.program.model.assets[name] = literal.asset


def bind_literal(scope: Scope, literal: Literal, site: OperandSite) -> Binding:
    """Binds a constant. A typed one becomes a node at once; an untyped one waits for a consumer."""
    if literal.dtype is not None:
        value = materialize(scope.body, literal, literal.dtype, site.name, site.origin)
        return Binding([value], (site.name,))
    choose_dtype(scope.body, [literal])  # finds a ragged or mixed value on its own line
    literal.declared = Declared(site.name, scope.full_path(site.name), site.origin)
    scope.body.untyped.append(literal)
    return Binding([literal], (site.name,), {"output": 0})
