"""Linear algebra and Fourier transforms."""

from __future__ import annotations

from graphdsl.ir import dtypes
from graphdsl.rules import checks
from graphdsl.rules.context import RuleContext, Table

_REAL_FFTS = "RFFT RFFT2D RFFT3D IRFFT IRFFT2D IRFFT3D"


def _band(n: RuleContext, field: str) -> None:
    count, size = n.number(field), n.size("input", -2 if field == "num_lower" else -1)
    if count > size:
        message = f"{n.subject(field)} is {count}, but {n.shaped('input')}"
        raise n.error("out-of-range", field, message, "-1 keeps the whole triangle")


def _new_diagonal(n: RuleContext) -> None:
    *batch, rows, columns = n.dims("input")
    band = n.numbers("k")
    if rows is not None and columns is not None and band:
        length = min(rows + min(band[-1], 0), columns - max(band[0], 0))
        count = [band[-1] - band[0] + 1] if band[-1] != band[0] else []
        checks.expect(n, "diagonal", (*batch, *count, length), "the diagonals that k names")


def _fft_length(n: RuleContext) -> None:
    lengths = n.numbers("fft_length")
    needed = [*lengths[:-1], lengths[-1] // 2 + 1] if n.op.startswith("I") else lengths
    for size, length in zip(reversed(n.dims("input")), reversed(needed), strict=False):
        if size and size < length:
            message = f"fft_length {lengths} needs {length} values, but {n.shaped('input')}"
            raise n.error("wrong-shape", "fft_length", message, "Pad the input: this op does not")


def _fft_precision(n: RuleContext) -> None:
    real, other = n.attrs["Treal"], n.attrs["Tcomplex"]
    if (real is dtypes.FLOAT64) != (other.name == "complex128"):
        field = "Treal" if n.op.startswith("I") else "Tcomplex"
        hint = "float32 goes with complex64, and float64 with complex128"
        raise n.error("no-kernel", field, f"{n.op} cannot mix {real} and {other}", hint)


def _eigenvalue_dtype(n: RuleContext) -> None:
    wanted = "complex128" if n.attrs["T"].name in ("float64", "complex128") else "complex64"
    if n.attrs["Tout"].name != wanted:
        message = f"the eigenvalues of a {n.attrs['T']} matrix are {wanted}"
        raise n.error("no-kernel", "Tout", message)


def _pivoting(n: RuleContext) -> None:
    if n.attrs["perturb_singular"] and not n.attrs["partial_pivoting"]:
        message = f"{n.subject('perturb_singular')} needs partial_pivoting"
        raise n.error("conflicting-attributes", "perturb_singular", message)


def _invertible(n: RuleContext, field: str) -> None:
    """Checks for a row or column of zeros. Rounding decides most other singular matrices."""
    matrices = n.value(field) != 0
    if matrices.size and not (matrices.any(-1).all() and matrices.any(-2).all()):
        message = f"{n.subject(field)} has a row or column of zeros, so it has no inverse"
        raise n.error("out-of-range", field, message)


RULES: Table = {
    "MatrixInverse MatrixSolve": [checks.each("input matrix", _invertible)],
    "CholeskyGrad": [checks.shaped_like("l", "grad")],
    "BandedTriangularSolve": [checks.not_empty("matrix rhs")],
    "Eig": [_eigenvalue_dtype],
    "TridiagonalSolve": [_pivoting],
    "MatrixSolveLs": [checks.within("l2_regularizer", 0)],
    "MatrixBandPart": [
        checks.min_rank("input", 2),
        checks.scalar("num_lower num_upper"),
        checks.each("num_lower num_upper", _band),
    ],
    "MatrixSetDiagV2 MatrixSetDiagV3": [
        checks.when(lambda n: len(n.dims("input")) > 1, _new_diagonal)
    ],
    _REAL_FFTS: [
        _fft_precision,
        checks.unless_empty("input", checks.sizes("fft_length", 1)),  # a length of 0 aborts
        checks.sizes("fft_length"),
        _fft_length,
    ],
}
