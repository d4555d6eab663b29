"""What a GPU kernel refuses, though the op is valid and its CPU kernel runs it."""

from __future__ import annotations

from collections.abc import Callable

from graphdsl.rules import checks, devices
from graphdsl.rules.context import Rule, RuleContext, Table

_PIN = "pin it with `device: /CPU:0`"


def _refused(
    field: str, what: str, applies: Callable[[RuleContext], object], cure: str = _PIN
) -> Rule:
    def rule(n: RuleContext) -> None:
        if devices.target(n) == "gpu" and applies(n):
            raise devices.not_on("gpu", n, field, what, cure)

    return rule


def _has_weights(n: RuleContext) -> bool:
    return bool(checks.product(*n.dims("weights")))


def _cannot_broadcast(n: RuleContext) -> bool:
    pairs = zip(n.dims("x")[::-1], n.dims("y")[::-1], strict=False)
    return any(checks.differ(a, b) and 1 not in (a, b) for a, b in pairs)


def _is_inference_with_channels_first(n: RuleContext) -> bool:
    return not n.attrs["is_training"] and n.attrs["data_format"] in ("NCHW", "NCDHW")


def _is_integer_beyond_plain(n: RuleContext) -> bool:
    if n.attrs["T"].kind != "int":
        return False
    return n.attrs["data_format"] != "NHWC" or n.size("input", 3) != n.size("filter", 2)


RULES: Table = {
    "Conv2D": [
        _refused(
            "op",
            "takes integers only in NHWC and without groups",
            _is_integer_beyond_plain,
            "cast to float32",
        )
    ],
    "Conv2DBackpropInput Conv2DBackpropFilter": [
        _refused(
            "use_cudnn_on_gpu",
            "needs cuDNN",
            lambda n: not n.attrs["use_cudnn_on_gpu"],
            "leave it out",
        )
    ],
    "LRN LRNGrad": [
        _refused("beta", "needs a beta of at least 0.01", lambda n: n.attrs["beta"] < 0.01),
        _refused("bias", "needs a bias of at least 1e-5", lambda n: n.attrs["bias"] < 1e-5),
        _refused(
            "depth_radius",
            "needs a depth_radius from 1 to 7",
            lambda n: not 1 <= n.attrs["depth_radius"] <= 7,
        ),
    ],
    "FusedBatchNormGrad FusedBatchNormGradV2 FusedBatchNormGradV3": [
        _refused(
            "is_training",
            "takes channels first only in training",
            _is_inference_with_channels_first,
            "transpose to channels last",
        )
    ],
    "Bincount DenseBincount": [
        _refused("weights", "takes no weights", _has_weights, f"use UnsortedSegmentSum, or {_PIN}")
    ],
    "Equal NotEqual": [
        _refused("incompatible_shape_error", "needs shapes that broadcast", _cannot_broadcast)
    ],
    "TridiagonalSolve": [
        _refused(
            "perturb_singular",
            "cannot perturb a singular matrix",
            lambda n: n.attrs["perturb_singular"],
        )
    ],
}
