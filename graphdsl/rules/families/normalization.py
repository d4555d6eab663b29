"""Fused batch norm, its gradients, and local response normalisation."""

from __future__ import annotations

from graphdsl.diagnostics import quoted
from graphdsl.rules import checks, devices, windows
from graphdsl.rules.context import RuleContext, Table

_FORWARD = "FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3"
_GRADIENTS = "FusedBatchNormGrad FusedBatchNormGradV2 FusedBatchNormGradV3"
_RESERVES = ("reserve_space_1", "reserve_space_2")
_BATCH_VARIANCE, _FIRST_RESERVE = 2, 3  # among a forward op's outputs


def _negative_epsilon(n: RuleContext) -> None:
    if n.attrs["epsilon"] < 0:
        message = f"{n.subject('epsilon')} is negative, so a steady channel gives NaN"
        raise n.error("negative-epsilon", "epsilon", message)


def _statistics_for_gradient(n: RuleContext) -> None:
    sources = {field: n.source(field) for field in _RESERVES}
    sources = {field: item for field, item in sources.items() if item[0].op in _FORWARD.split()}
    for field, (forward, port) in sources.items():
        name = quoted(forward.node.name)
        if port >= _FIRST_RESERVE:
            checks.forward_op(n, [field], [forward.op])
            checks.expect_same_attrs(n, forward, ("is_training", "epsilon", "data_format"))
            if not n.attrs["is_training"]:
                message = f"outside training, the reserve outputs of {name} hold no statistics"
                hint = "give the mean and the variance themselves as the first two reserve spaces"
                raise n.error("wrong-pairing", field, message, hint)
            if {devices.target(n), devices.target(forward)} == {"cpu", "gpu"}:
                message = f"{name} runs on another kind of device, which saves other values"
                raise n.error("wrong-pairing", "device", message, "give both the same device")
        elif n.attrs["is_training"] and _BATCH_VARIANCE in (port, 1 + _RESERVES.index(field)):
            # The batch mean is what reserve_space_1 holds, but batch_variance is unbiased.
            checks.forward_op(n, [field], [forward.op])


RULES: Table = {
    _FORWARD: [checks.rank("mean variance", 1), _negative_epsilon],
    _GRADIENTS: [
        checks.shaped_like("x", "y_backprop"),
        _statistics_for_gradient,
        checks.when(lambda n: not n.attrs["is_training"], windows.channels_last_on_cpu),
    ],
    "LRN LRNGrad": [checks.within("depth_radius", 0)],
}
