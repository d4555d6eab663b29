"""Elementwise arithmetic, quantisation, linear algebra and Fourier transforms."""

from __future__ import annotations

from graphdsl import dtypes
from graphdsl.rules import checks
from graphdsl.rules.site import Site, Table

_FAKE_QUANTS = " ".join(
    f"FakeQuantWithMinMax{kind} FakeQuantWithMinMax{kind}Gradient"
    for kind in ("Args", "Vars", "VarsPerChannel")
)
_REAL_FFTS = "RFFT RFFT2D RFFT3D IRFFT IRFFT2D IRFFT3D"


def _zero_divisor(n: Site) -> None:
    if n.attrs["T"].kind == "int" and not n.value("y").all() and not checks.is_empty(n, "x"):
        raise n.error("out-of-range", "y", f"{n.op} divides integers by zero")


def _negative_exponent(n: Site) -> None:
    if n.attrs["T"].kind == "int" and (n.value("y") < 0).any() and not checks.is_empty(n, "x"):
        message = f"an integer cannot be raised to a negative power, here {n.value('y').min()}"
        raise n.error("out-of-range", "y", message, "Cast x to a float first")


def _same_size(n: Site) -> None:
    """These kernels compare only the number of elements."""
    if checks.differ(checks.product(*n.dims("y")), checks.product(*n.dims("dy"))):
        checks.expect(n, "dy", n.dims("y"), "like y", "this op does not broadcast")


def _accumulated(n: Site) -> None:
    shapes = [dims for dims in map(n.known_dims, n.inputs["inputs"]) if dims is not None]
    if not all(checks.fits(dims, shapes[0]) for dims in shapes):
        raise n.error("wrong-shape", "inputs", f"the inputs of {n.op} must all have one shape")


def _quantized_bits(n: Site) -> None:
    checks.within("num_bits", 1, 61 if n.attrs["signed_input"] else 62)(n)


def _band(n: Site, field: str) -> None:
    count, size = n.number(field), n.size("input", -2 if field == "num_lower" else -1)
    if count > size:
        message = f"{n.subject(field)} is {count}, but {n.shaped('input')}"
        raise n.error("out-of-range", field, message, "-1 keeps the whole triangle")


def _new_diagonal(n: Site) -> None:
    *batch, rows, columns = n.dims("input")
    band = n.numbers("k")
    if rows is not None and columns is not None and band:
        length = min(rows + min(band[-1], 0), columns - max(band[0], 0))
        count = [band[-1] - band[0] + 1] * (band[-1] != band[0])
        checks.expect(n, "diagonal", (*batch, *count, length), "the diagonals that k names")


def _fft_length(n: Site) -> None:
    lengths = n.numbers("fft_length")
    needed = [*lengths[:-1], lengths[-1] // 2 + 1] if n.op.startswith("I") else lengths
    for size, length in zip(reversed(n.dims("input")), reversed(needed), strict=False):
        if size and size < length:
            message = f"fft_length {lengths} needs {length} values, but {n.shaped('input')}"
            raise n.error("wrong-shape", "fft_length", message, "Pad the input: this op does not")


def _fft_precision(n: Site) -> None:
    real, other = n.attrs["Treal"], n.attrs["Tcomplex"]
    if (real is dtypes.FLOAT64) != (other.name == "complex128"):
        field = "Treal" if n.op.startswith("I") else "Tcomplex"
        hint = "float32 goes with complex64, and float64 with complex128"
        raise n.error("no-kernel", field, f"{n.op} cannot mix {real} and {other}", hint)


RULES: Table = {
    "Div FloorDiv TruncateDiv Mod FloorMod TruncateMod": [_zero_divisor],
    "Pow": [_negative_exponent],
    "ClipByValue": [checks.shaped_like("t", "clip_value_min clip_value_max", or_scalar=True)],
    "TanhGrad SigmoidGrad SqrtGrad RsqrtGrad ReciprocalGrad InvGrad": [_same_size],
    "AccumulateNV2": [_accumulated],
    _FAKE_QUANTS: [checks.within("num_bits", 2, 16)],
    "FakeQuantWithMinMaxArgs FakeQuantWithMinMaxArgsGradient": [checks.ordered("min", "max")],
    "QuantizeAndDequantizeV2 QuantizeAndDequantizeV3 QuantizeAndDequantizeV4": [
        _quantized_bits,
        checks.when(
            lambda n: n.attrs["range_given"],
            checks.ordered("input_min", "input_max", strictly=False),
        ),
    ],
    "MatrixSolveLs": [checks.within("l2_regularizer", 0)],
    "MatrixBandPart": [
        checks.min_rank("input", 2),
        checks.scalar("num_lower num_upper"),
        checks.each("num_lower num_upper", _band),
    ],
    "MatrixSetDiagV2 MatrixSetDiagV3": [
        checks.when(lambda n: len(n.dims("input")) > 1, _new_diagonal)
    ],
    _REAL_FFTS: [_fft_precision, checks.sizes("fft_length"), _fft_length],
    "IRFFT IRFFT2D IRFFT3D": [checks.unless_empty("input", checks.sizes("fft_length", 1))],
}
