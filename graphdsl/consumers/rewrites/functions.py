"""Activations and elementary functions by others, accurate near 0 and far out."""

from __future__ import annotations

from functools import partial

from graphdsl.consumers.rewrites.site import Rewrite, Site, rewrites
from graphdsl.passes.rewriter import Value

TABLE: list[Rewrite] = []
rewrite = partial(rewrites, TABLE)

_ERF_COEFFICIENTS = (
    1.12837926, 0.102769676, -0.00019473956, -0.000615145288,
    8.43707846e-05, -4.54114686e-06, -5.29290309e-08, 1.57895268e-08, -4.63367317e-10,
)  # fmt: skip
_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772


def _real(w: Site) -> Value:
    w.require_floats()
    return w.args[0]


@rewrite("Relu Relu6")
def rectifier(w: Site) -> Value:
    x = w.op("Maximum", w.args[0], 0)
    return x if w.node.op == "Relu" else w.op("Minimum", x, 6)


@rewrite("LeakyRelu")
def leaky_rectifier(w: Site) -> Value:
    x = _real(w)
    return w.op("Relu", x) + w.op("Relu", x * -1) * -float(w.attrs["alpha"])


@rewrite("Elu Selu")
def exponential_unit(w: Site) -> Value:
    x = _real(w)
    scale, alpha = (1, 1) if w.node.op == "Elu" else (_SELU_SCALE, _SELU_ALPHA)
    return (w.op("Relu", x) + w.op("Expm1", w.op("Relu", x * -1) * -1) * alpha) * scale


@rewrite("Softplus")
def softplus(w: Site) -> Value:
    x = _real(w)
    return w.op("Relu", x) + w.op("Log1p", w.op("Exp", w.op("Abs", x) * -1))


@rewrite("Softsign")
def softsign(w: Site) -> Value:
    x = _real(w)
    return w.divide(x, w.op("Abs", x) + 1)


@rewrite("Tanh")
def by_sigmoid(w: Site) -> Value:
    return w.op("Sigmoid", _real(w) * 2) * 2 - 1


@rewrite("Rsqrt")
def reciprocal_root(w: Site) -> Value:
    return w.op("Reciprocal", w.op("Sqrt", _real(w)))


@rewrite("Expm1")
def exponential_less_one(w: Site) -> Value:
    x = _real(w)
    return w.op("Tanh", x * 0.5) * (w.op("Exp", x) + 1)


@rewrite("Log1p")
def logarithm_of_one_more(w: Site) -> Value:
    """Takes back what was lost in rounding 1 + x, by the logarithm's derivative."""
    x = _real(w)
    near = w.op("Minimum", w.op("Maximum", x, -0.5), 1)  # elsewhere nothing that matters is lost
    rounded = near + 1
    # A Maximum that changes nothing keeps an optimiser from cancelling the ones.
    lost = near - (w.op("Maximum", rounded, 0) - 1)
    return w.op("Log", x + 1) + w.divide(lost, rounded)


@rewrite("Sinh")
def hyperbolic_sine(w: Site) -> Value:
    x = _real(w)
    return w.op("Tanh", x) * w.op("Cosh", x)


@rewrite("Cosh")
def hyperbolic_cosine(w: Site) -> Value:
    x = _real(w)
    return (w.op("Exp", x) + w.op("Exp", x * -1)) * 0.5


@rewrite("Tan")
def tangent(w: Site) -> Value:
    x = _real(w)
    return w.divide(w.op("Sin", x), w.op("Cos", x))


@rewrite("Asin Acos Atan")
def by_angle_of_a_point(w: Site) -> Value:
    w.require_ops("Atan2")
    x = _real(w)
    if w.node.op == "Atan":
        return w.op("Atan2", x, w.op("OnesLike", x))
    other = w.op("Sqrt", (1 - x) * (x + 1))
    return w.op("Atan2", x, other) if w.node.op == "Asin" else w.op("Atan2", other, x)


@rewrite("Atanh")
def inverse_hyperbolic_tangent(w: Site) -> Value:
    x = _real(w)
    return (w.op("Log1p", x) - w.op("Log1p", x * -1)) * 0.5


@rewrite("Asinh")
def inverse_hyperbolic_sine(w: Site) -> Value:
    x = _real(w)
    size = w.op("Abs", x)
    inverse = w.op("Reciprocal", size)
    more = w.divide(size, inverse + w.op("Sqrt", inverse * inverse + 1))
    return w.op("Sign", x) * w.op("Log1p", size + more)


@rewrite("Acosh")
def inverse_hyperbolic_cosine(w: Site) -> Value:
    x = _real(w)
    return w.op("Log1p", (x - 1) + w.op("Sqrt", x - 1) * w.op("Sqrt", x + 1))


@rewrite("Erf")
def error_function(w: Site) -> Value:
    """Writes tanh(x p(x²)), with a polynomial fitted so that it is right to float32's rounding."""
    w.require(w.dtype.kind == "float" and w.dtype.size == 4)
    x = w.op("Minimum", w.op("Maximum", w.args[0], -4), 4)  # from where it rounds to 1
    square, (*lower, highest) = x * x, _ERF_COEFFICIENTS
    polynomial = square * highest + lower.pop()
    for coefficient in reversed(lower):
        polynomial = polynomial * square + coefficient
    return w.op("Tanh", polynomial * x)


@rewrite("Erfc")
def complementary_error_function(w: Site) -> Value:
    return 1 - w.op("Erf", _real(w))


@rewrite("ReluGrad Relu6Grad")
def rectifier_gradient(w: Site) -> Value:
    gradient, x = w.args
    is_open = w.op("Greater", x, 0)
    if w.node.op == "Relu6Grad":
        is_open = w.op("LogicalAnd", is_open, w.op("Less", x, 6))
    return gradient * w.cast(is_open, x.dtype)


@rewrite("EluGrad SoftplusGrad")
def unit_gradient(w: Site) -> Value:
    gradient, x = w.args
    if w.node.op == "SoftplusGrad":
        return gradient * w.op("Sigmoid", x)
    return gradient * (w.op("Minimum", x, 0) + 1)


@rewrite("RsqrtGrad SigmoidGrad SqrtGrad TanhGrad")
def gradient_from_result(w: Site) -> Value:
    y, gradient = _real(w), w.args[1]
    if w.node.op == "SqrtGrad":
        return w.divide(gradient * 0.5, y)
    if w.node.op == "RsqrtGrad":
        return gradient * y * y * y * -0.5
    return gradient * (y * (1 - y) if w.node.op == "SigmoidGrad" else 1 - y * y)
