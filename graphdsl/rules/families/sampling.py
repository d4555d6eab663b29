"""Random tensors and candidate samplers."""

from __future__ import annotations

from contextlib import suppress
from itertools import zip_longest

from graphdsl.ir.graph import show_dims
from graphdsl.rules import checks
from graphdsl.rules.context import NotStatic, RuleContext, Table

_BOUNDED = (
    "RandomUniformInt StatelessRandomUniformInt StatelessRandomUniformIntV2 StatefulUniformInt"
)
_KEYED = (
    "StatelessRandomUniformV2 StatelessRandomNormalV2 StatelessTruncatedNormalV2 "
    "StatelessRandomUniformIntV2 StatelessRandomUniformFullIntV2 StatelessRandomGammaV3"
)
_PER_PARAMETER = (
    "StatelessRandomGammaV2 StatelessRandomGammaV3 StatelessRandomPoisson StatelessRandomBinomial "
    "StatefulRandomBinomial StatelessParameterizedTruncatedNormal"
)
_PARAMETERS = ("alpha", "lam", "counts", "probs", "means", "stddevs", "minvals", "maxvals")
_SHAPED = (
    "RandomUniform RandomStandardNormal TruncatedNormal ParameterizedTruncatedNormal RandomGamma "
    "RandomPoissonV2 RandomUniformInt NonDeterministicInts StatelessRandomUniform "
    "StatelessRandomNormal StatelessTruncatedNormal StatelessRandomUniformInt "
    "StatelessRandomUniformFullInt StatelessRandomGammaV2 StatelessRandomPoisson "
    "StatelessRandomBinomial StatelessParameterizedTruncatedNormal StatefulUniform "
    "StatefulUniformInt StatefulUniformFullInt StatefulStandardNormalV2 StatefulTruncatedNormal "
    f"StatefulRandomBinomial {_KEYED}"
)
_SAMPLERS = (
    "UniformCandidateSampler LogUniformCandidateSampler LearnedUnigramCandidateSampler "
    "FixedUnigramCandidateSampler ThreadUnsafeUnigramCandidateSampler"
)
_PHILOX, _AUTOMATIC = 1, 3


def _algorithm(n: RuleContext) -> None:
    if n.number("alg") not in (_PHILOX, _AUTOMATIC):
        message = f"{n.subject('alg')} must be 1 (Philox) or 3 (automatic), unless XLA compiles it"
        raise n.error("out-of-range", "alg", message)
    if n.size("counter", 0) < 2:
        raise checks.wrong_shape(n, "counter", "hold two numbers")


def _ends_with_parameters(n: RuleContext) -> None:
    shape, fields = n.spelled_shape("shape"), [field for field in _PARAMETERS if n.has(field)]
    axes = zip_longest(*(reversed(n.dims(field)) for field in fields), fillvalue=1)
    # The parameters are broadcast together first.
    wanted = [[size for size in sizes if size != 1] or [1] for sizes in axes]
    pairs = zip(reversed(shape), wanted, strict=False)
    fit = not any(checks.differ(size, other) for size, sizes in pairs for other in sizes)
    if 0 not in shape and (len(wanted) > len(shape) or not fit):
        theirs = ", ".join(n.shaped(field) for field in fields if n.dims(field))
        message = f"shape is {show_dims(shape)}, but must end in that of the parameters: {theirs}"
        raise n.error("wrong-shape", "shape", message)


def _draws_something(n: RuleContext) -> bool:
    with suppress(NotStatic):
        return 0 not in n.partial("shape")
    return True


def _positive_spread(n: RuleContext) -> None:
    field = n.first("stdevs", "stddevs")
    if min(n.numbers(field), default=1) <= 0:
        raise n.error("out-of-range", field, f"{n.subject(field)} must be positive")


def _true_classes(n: RuleContext) -> None:
    checks.expect(n, "true_classes", (None, n.attrs["num_true"]), "batch, num_true")
    classes = n.value("true_classes")
    checks.expect_indices(n, "true_classes", classes, n.attrs["range_max"], "range_max")


RULES: Table = {
    _SHAPED: [checks.sizes("shape")],
    _BOUNDED: [checks.when(_draws_something, checks.ordered("minval", "maxval"))],
    _KEYED: [_algorithm],
    _PER_PARAMETER: [_ends_with_parameters],
    "ParameterizedTruncatedNormal StatelessParameterizedTruncatedNormal": [
        checks.when(_draws_something, _positive_spread),
        checks.when(_draws_something, checks.ordered("minvals", "maxvals")),
    ],
    "Multinomial StatelessMultinomial": [
        checks.sizes("num_samples"),
        checks.not_empty("logits", slice(1, None)),
    ],
    _SAMPLERS: [
        _true_classes,
        checks.if_set("unique", checks.ordered("num_sampled", "range_max", strictly=False)),
    ],
}
