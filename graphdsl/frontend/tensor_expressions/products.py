"""Matrix products: `@` and einsum."""

from __future__ import annotations

import re
from collections.abc import Callable

from graphdsl.diagnostics import DiagnosticError, counted, quoted
from graphdsl.frontend.tensor_expressions.emitter import Emitter
from graphdsl.frontend.tensor_expressions.terms import Term, described

_LABELS = r"[a-zA-Z]*(?:\.\.\.)?[a-zA-Z]*"
_EQUATION = re.compile(rf"((?:(?>{_LABELS}),)*(?>{_LABELS}))(?:->({_LABELS}))?")


def matmul(e: Emitter, x: Term, y: Term) -> Term:
    """Multiplies as NumPy does. A tensor of unknown rank is taken for a stack of matrices."""
    (x, flips_x), (y, flips_y) = _untransposed(e, x), _untransposed(e, y)
    x, y = e.alike(x, y)
    left, right = (None if dims is None else len(dims) for dims in (e.dims(x), e.dims(y)))
    if 0 in (left, right):
        raise DiagnosticError("shape-mismatch", f"{e.subject} does not take a scalar", "write *")
    added = []
    if left == 1:
        x, left, added = e.op("ExpandDims", x, 0), 2, [-2]
    if right == 1:
        y, right, added = e.op("ExpandDims", y, 1), 2, [*added, -1]
    if left == right == 2:
        product = e.op("MatMul", x, y, transpose_a=flips_x, transpose_b=flips_y)
    else:
        product = e.op("BatchMatMulV2", x, y, adj_x=flips_x, adj_y=flips_y)
    return e.op("Squeeze", product, axis=added) if added else product


def _untransposed(e: Emitter, term: Term) -> tuple[Term, bool]:
    """Undoes `.T`, for the product to do. BatchMatMulV2 would conjugate complex numbers too."""
    source = getattr(term, "transposes", None)
    is_real = source is not None and e.own_dtype(source).kind != "complex"
    return (source, True) if is_real else (term, False)


def einsum(e: Emitter, subscripts: Term, *operands: Term) -> Term:
    """The op takes two operands at most, so more are multiplied from left to right."""
    found = isinstance(subscripts, str) and _EQUATION.fullmatch(subscripts.replace(" ", ""))
    if not found:
        message = f'expected an equation such as "ij,jk->ik", found {described(subscripts)}'
        raise DiagnosticError("invalid-value", message, at=("subscripts",))
    labels, result = found[1].split(","), found[2]
    if len(labels) != len(operands):
        wanted = counted(len(labels), "tensor")
        message = f"{quoted(subscripts)} is for {wanted}, not {len(operands)}"
        raise DiagnosticError("wrong-count", message, at=("subscripts",))
    if result is None:
        once = sorted(c for c in found[1] if c.isalpha() and found[1].count(c) == 1)
        result = ("..." if "..." in found[1] else "") + "".join(once)
    terms: list[Term] = e.alike(*operands)
    while len(terms) > 2:
        pair, later = "".join(labels[:2]), "".join([*labels[2:], result])
        kept = "".join(dict.fromkeys(c for c in pair if c.isalpha() and c in later))
        kept = ("..." if "..." in pair else "") + kept
        terms[:2] = [e.op("Einsum", terms[:2], equation=f"{labels[0]},{labels[1]}->{kept}")]
        labels[:2] = [kept]
    return e.op("Einsum", terms, equation=f"{','.join(labels)}->{result}")


FUNCTIONS: dict[str, Callable[..., Term]] = {"matmul": matmul, "einsum": einsum}
