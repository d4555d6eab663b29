"""Elementwise arithmetic and quantisation."""

from __future__ import annotations

from graphdsl.rules import checks
from graphdsl.rules.context import RuleContext, Table

_FAKE_QUANTS = " ".join(
    f"FakeQuantWithMinMax{kind} FakeQuantWithMinMax{kind}Gradient"
    for kind in ("Args", "Vars", "VarsPerChannel")
)


def _zero_divisor(n: RuleContext) -> None:
    if n.attrs["T"].kind == "int" and not n.value("y").all() and not checks.is_empty(n, "x"):
        raise n.error("out-of-range", "y", f"{n.op} divides integers by zero")


def _negative_exponent(n: RuleContext) -> None:
    if n.attrs["T"].kind == "int" and (n.value("y") < 0).any() and not checks.is_empty(n, "x"):
        message = f"an integer cannot be raised to a negative power, here {n.value('y').min()}"
        raise n.error("out-of-range", "y", message, "Cast x to a float first")


def _same_size(n: RuleContext) -> None:
    """Checks that y and dy have as many elements, which is all that these kernels compare."""
    if checks.differ(checks.product(*n.dims("y")), checks.product(*n.dims("dy"))):
        checks.expect(n, "dy", n.dims("y"), "like y", "this op does not broadcast")


def _accumulated(n: RuleContext) -> None:
    shapes = [dims for dims in map(n.known_dims, n.inputs["inputs"]) if dims is not None]
    if not all(checks.fits(dims, shapes[0]) for dims in shapes):
        raise n.error("wrong-shape", "inputs", f"the inputs of {n.op} must all have one shape")


def _quantized_bits(n: RuleContext) -> None:
    checks.within("num_bits", 1, 61 if n.attrs["signed_input"] else 62)(n)


def _rounding(n: RuleContext) -> None:
    if n.attrs["round_mode"] == "HALF_TO_EVEN" and n.attrs["mode"] != "SCALED":
        message = f"{n.op} rounds HALF_TO_EVEN only with `mode: SCALED`"
        raise n.error("conflicting-attributes", "round_mode", message)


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
        checks.if_set("range_given", checks.ordered("input_min", "input_max", strictly=False)),
    ],
    "QuantizeV2": [_rounding, checks.ordered("min_range", "max_range", strictly=False)],
}
