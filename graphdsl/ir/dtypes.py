"""TensorFlow's element types: their names, numbers and NumPy counterparts."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    import numpy as np

Kind = Literal["float", "int", "complex", "bool", "string", "quantized", "handle"]
_REFERENCE_OFFSET = 100


class DType:
    """One element type. There is one object for each, so compare with `is`."""

    __slots__ = ("base", "kind", "name", "number", "size")

    def __init__(self, name: str, number: int, kind: Kind, size: int, base: DType | None) -> None:
        self.name, self.number, self.kind, self.size = name, number, kind, size
        self.base: DType = base or self  # differs only for a reference type, such as float32_ref

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return by_number, (self.number,)

    @property
    def is_reference(self) -> bool:
        return self.base is not self

    @property
    def reference(self) -> DType:
        return _BY_NUMBER[self.base.number + _REFERENCE_OFFSET]

    @property
    def numpy(self) -> np.dtype[Any]:
        return _numpy_dtype(self.base)


_BY_NUMBER: dict[int, DType] = {}
BY_NAME: dict[str, DType] = {}


def _define(name: str, number: int, kind: Kind, size: int) -> DType:
    plain = DType(name, number, kind, size, None)
    for dtype in (plain, DType(f"{name}_ref", number + _REFERENCE_OFFSET, kind, size, plain)):
        _BY_NUMBER[dtype.number] = BY_NAME[dtype.name] = dtype
    return plain


INVALID = _define("invalid", 0, "handle", 0)
FLOAT32 = _define("float32", 1, "float", 4)
FLOAT64 = _define("float64", 2, "float", 8)
INT32 = _define("int32", 3, "int", 4)
UINT8 = _define("uint8", 4, "int", 1)
_define("int16", 5, "int", 2)
INT8 = _define("int8", 6, "int", 1)
STRING = _define("string", 7, "string", 0)
COMPLEX64 = _define("complex64", 8, "complex", 8)
INT64 = _define("int64", 9, "int", 8)
BOOL = _define("bool", 10, "bool", 1)
_define("qint8", 11, "quantized", 1)
_define("quint8", 12, "quantized", 1)
_define("qint32", 13, "quantized", 4)
BFLOAT16 = _define("bfloat16", 14, "float", 2)
_define("qint16", 15, "quantized", 2)
_define("quint16", 16, "quantized", 2)
_define("uint16", 17, "int", 2)
COMPLEX128 = _define("complex128", 18, "complex", 16)
FLOAT16 = _define("float16", 19, "float", 2)
RESOURCE = _define("resource", 20, "handle", 0)
VARIANT = _define("variant", 21, "handle", 0)
_define("uint32", 22, "int", 4)
UINT64 = _define("uint64", 23, "int", 8)
_define("float8_e5m2", 24, "float", 1)
_define("float8_e4m3fn", 25, "float", 1)
_define("float8_e4m3fnuz", 26, "float", 1)
_define("float8_e4m3b11fnuz", 27, "float", 1)
_define("float8_e5m2fnuz", 28, "float", 1)
_define("int4", 29, "int", 1)
_define("uint4", 30, "int", 1)
_define("int2", 31, "int", 1)
_define("uint2", 32, "int", 1)
_define("float4_e2m1fn", 33, "float", 1)

NAMES = tuple(d.name for d in _BY_NUMBER.values() if not d.is_reference and d is not INVALID)
ALIASES = {"float": "float32", "double": "float64", "half": "float16"}


def by_number(number: int) -> DType:
    """Returns the dtype of a DataType number. Raises KeyError for an unknown one."""
    return _BY_NUMBER[number]


def parse(text: str) -> DType | None:
    """Reads `float32`, `float`, `DT_FLOAT` or `tf.float32`, in any letter case."""
    if text in BY_NAME:
        return BY_NAME[text]
    name = text.strip().lower().removeprefix("tf.").removeprefix("dt_")
    base = name.removesuffix("_ref")
    return BY_NAME.get(ALIASES.get(base, base) + name[len(base) :])


@cache
def _numpy_dtype(dtype: DType) -> np.dtype[Any]:
    import numpy as np

    if dtype.kind in ("string", "handle"):
        return np.dtype(object)
    name = dtype.name.removeprefix("q")
    if name in np.sctypeDict:
        return np.dtype(name)
    import ml_dtypes

    found: np.dtype[Any] = np.dtype(getattr(ml_dtypes, name))
    return found


def from_numpy(dtype: np.dtype[Any]) -> DType | None:
    return STRING if dtype.kind in "OSUT" else BY_NAME.get(dtype.name)
