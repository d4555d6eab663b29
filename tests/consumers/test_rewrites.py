"""Each rewrite gives the values that TensorFlow's eager kernels give for the node it replaces."""

from contextlib import suppress
from dataclasses import replace
from functools import cache, partial

import numpy as np
import pytest

from graphdsl import pipeline
from graphdsl.consumers import facts, rewrites
from graphdsl.consumers.consumer import SNAPSHOT, Consumer
from graphdsl.consumers.rewrites.site import Declined, Site
from graphdsl.consumers.tables import Limit
from graphdsl.diagnostics import SpecError
from graphdsl.passes.patterns import Pattern, apply_patterns
from graphdsl.passes.rewriter import Value
from tests.passes.contract import checked
from tools.consumers import drawing, real
from tools.consumers.cases import FEEDS, Case, Unfit
from tools.consumers.recipes import RECIPES

# Where a rewrite for any op is tried.
SOME_OPS = [
    "Abs", "ArgMax", "ConcatV2", "Equal", "GatherV2", "Pack", "Shape", "Split", "Squeeze", "Sum",
    "Unique",
]  # fmt: skip


def _gru(c, op):
    given = [c.shaped(shape, "unit") for shape in ([2, 3], [2, 4], [7, 8], [7, 4], [8], [4])]
    c.add(op, *given, *(c.shaped([2, 4], "unit") for _ in range(4 * (op != "GRUBlockCell"))))


def _lstm(c, op):
    shapes = ([2, 3], [2, 4], [2, 4], [7, 16], [4], [4], [4], [16])
    attrs = {"use_peephole": c.chance(), "cell_clip": c.choice((-1.0, 0.5)), "forget_bias": 0.5}
    c.add(op, *(c.shaped(shape, "unit") for shape in shapes), **attrs)


def _norm_with_averages(c, op):
    x, parts = c.shaped([2, 3, 2, 2], constant=0), [c.shaped([2], "positive") for _ in range(4)]
    c.add(op, x, *parts, exponential_avg_factor=c.choice((1.0, 0.25)), ports=3)


def _norm_gradient(c, op):
    x, training = c.shaped([2, 3, 2, 2], constant=0), c.chance()
    saved = [c.feed([f(v, axis=(0, 1, 2)) for v in x.values]) for f in (np.mean, np.var)]
    saved += [c.shaped([])] * (op == "FusedBatchNormGradV3")
    c.add(op, c.shaped(x.shape), x, c.shaped([2]), *saved, is_training=training, ports=3)


def _pool_gradient(c, op):
    x = c.feed([c.numbers.permutation(16).reshape(1, 4, 4, 1).astype("f") for _ in range(FEEDS)])
    pooled = c.feed([v.reshape(1, 2, 2, 2, 2, 1).max((2, 4)) for v in x.values])
    gradient = c.shaped((pooled if op == "MaxPoolGradV2" else x).shape)
    window = [c.constant(np.array([1, 2, 2, 1], "int32")) for _ in range(2)]
    c.add(op, x, pooled, gradient, *window, padding="VALID")


def _any_convolution(c, op):
    count = c.choice((2, 3))
    x, filters = c.shaped([1, *[4] * count, 2], constant=0), c.weights([*[2] * count, 2, 3])
    c.add(op, x, filters, strides=[1] * (count + 2), padding="SAME")


def _diagonal(c, op):
    x, k = c.shaped([2, 3, 3], constant=0), c.setting(0, "int32")
    if "Set" in op:
        c.add(op, x, c.shaped([2, 3]), k)
    else:
        sizes = [c.setting(-1, "int32") for _ in range(2 * ("Part" not in op))]
        c.add(op, x, k, *sizes, c.setting(0, c.dtype))


def _with_one_pixel(c, op):
    if c.chance():
        return RECIPES[op](c, op)
    operands = [c.shaped(shape, constant=0) for shape in ([2, 3, 4, 2], [2, 1, 1, 2])]
    return c.add(op, *c.random.sample(operands, 2))


MORE_RECIPES = {
    "Add AddV2 Sub": _with_one_pixel,
    "GRUBlockCell GRUBlockCellGrad": _gru,
    "LSTMBlockCell": _lstm,
    "FusedBatchNorm FusedBatchNormV2": _norm_with_averages,
    "FusedBatchNormGrad FusedBatchNormGradV2 FusedBatchNormGradV3": _norm_gradient,
    "MaxPoolGradV2 MaxPoolGradGradV2": _pool_gradient,
    "Conv": _any_convolution,
    "MatrixDiagV2 MatrixDiagPartV2 MatrixSetDiagV2": _diagonal,
    "MatrixDiagV3 MatrixDiagPartV3 MatrixSetDiagV3": _diagonal,
    "SqrtGrad": lambda c, op: c.add(op, x := c.tensor(domain="positive"), c.shaped(x.shape)),
    "TensorScatterSub": RECIPES["TensorScatterAdd"],
    "CheckNumericsV2": RECIPES["CheckNumerics"],
}
DRAWN = RECIPES | {op: draw for ops, draw in MORE_RECIPES.items() for op in ops.split()}


@cache
def drawn(op, number):
    """Returns a case and its model. Every third is in another dtype than the op's first."""
    kinds = drawing.dtypes_of(op)
    case = Case(f"{op} {number}", kinds[0] if number % 3 else kinds[number // 3 % len(kinds)])
    with suppress(Unfit, ValueError, OverflowError, SpecError):
        DRAWN[op](case, op)
        return (case, drawing.built(case)) if case.feeds()[0] else None
    return None


def forced(model, write):
    """Returns the model with its node rewritten, whatever a consumer takes, or None if declined."""

    def rewrite(w):
        of_attributes = facts.attribute_facts(w.node)
        for known in (of_attributes, of_attributes | facts.operand_facts(w.node, w.site.inference)):
            site = Site(w, Consumer.named(SNAPSHOT), Limit(tuple(known)))
            with suppress(Declined):
                outputs = write(site)
                return site.finish([outputs] if isinstance(outputs, Value) else outputs)
        return None

    pattern = Pattern(frozenset({model.graph.nodes["n0"].op}), rewrite, lambda n: n.name == "n0")
    result = checked(partial(apply_patterns, patterns=[pattern]), model)
    return result if result.graph.nodes["n0"].op in ("Identity", "IdentityN") else None


def values_of(model, feeds):
    with pipeline.open_session(replace(model, lowered_for="cpu"), "cpu", once=True) as runner:
        return [runner.run(feed) for feed in feeds]


@pytest.mark.parametrize("rewrite", rewrites.TABLE, ids=lambda rewrite: rewrite.write.__name__)
def test_a_rewrite_is_exact(rewrite):
    ops, total = sorted(DRAWN.keys() & (rewrite.ops or SOME_OPS)), 0
    for op in ops:
        count = 0
        numbers = range(12 if len(ops) > 8 else 40)
        for case, model in filter(None, (drawn(op, number) for number in numbers)):
            if result := forced(model, rewrite.write):
                found = values_of(result, case.feeds())
                for values, expected in zip(found, case.expected(), strict=True):
                    for name, wanted in expected.items():
                        assert values[name].dtype == wanted.dtype, case.spec()
                        assert real.agrees(values[name], wanted), case.spec()
                if (count := count + 1) >= max(2, 8 // len(ops)):
                    break
        total += count
    assert total, "no case was rewritten"


def test_every_op_with_a_rewrite_is_drawn():
    ops = {op for rewrite in rewrites.TABLE for op in rewrite.ops or ()}
    assert ops - DRAWN.keys() == {"StatelessCase"}  # which test_builds.py has


EXTREMES = [0, 1e-30, 1e-10, 1e-4, 0.3, 0.49999997, 0.5, 0.999, 1, 1.001, 2.5, 3.5, 9, 30, 80, 1e20]


@pytest.mark.parametrize(
    "op",
    [
        "Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Ceil", "Cosh", "Elu", "Erf", "Expm1",
        "IsFinite", "IsInf", "IsNan", "Log1p", "Round", "Rsqrt", "Selu", "Sign", "Sinh",
        "Softplus", "Softsign", "Tan",
    ],
)  # fmt: skip
def test_a_function_stays_accurate_near_zero_and_far_out(tf, op):
    x = np.array([*EXTREMES, *(-v for v in EXTREMES[1:]), np.nan], "float32")
    x = np.append(x, np.float32([np.inf, -np.inf])) if op.startswith("Is") else x
    case = Case(op)
    case.add(op, case.feed([np.full(x.shape, 1.0 if op == "Acosh" else 0.5, "float32")] * FEEDS))
    (write,) = (
        r.write for r in rewrites.TABLE if op in (r.ops or ()) and r not in rewrites.forms.TABLE
    )
    (found,) = values_of(forced(drawing.built(case), write), [{"x0": x}])
    name = "features" if op in ("Elu", "Selu", "Softplus", "Softsign") else "x"
    wanted = getattr(tf.raw_ops, op)(**{name: x.astype("float64")}).numpy()
    with np.errstate(over="ignore"):
        np.testing.assert_allclose(found["n0"], wanted.astype(found["n0"].dtype), 2e-6, 1e-20)
