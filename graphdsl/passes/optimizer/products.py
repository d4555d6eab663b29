"""Turning an Einsum, or a batch of products with one matrix, into the product that is fastest.

On a CPU, Einsum misses the tuned float32 kernels, and BatchMatMulV2 makes many small products where
one large one would do.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from graphdsl.ir import dtypes
from graphdsl.ir.graph import Node
from graphdsl.passes.optimizer.body import Body
from graphdsl.passes.optimizer.transposes import permutation
from graphdsl.passes.rewriter import RewriteContext, Rewriter, Value

_Labels = list[str]


class _Contraction(NamedTuple):
    """The labels of the operands' axes, and of the result's."""

    left: _Labels
    right: _Labels
    result: _Labels


def use_matmul(body: Body) -> int:
    count = sum(_take_transpose(node, body) for node in body.free_nodes({"MatMul"}))
    for node in body.free_nodes({"Einsum", "BatchMatMulV2"}):
        if node.attrs["T"] is dtypes.FLOAT32 and (labels := _labels(node, body)):
            site = RewriteContext(body.editor, body.inference, body.editor.uses, {})
            count += _rewrite(Rewriter(site, node), labels, body)
    return count


def _take_transpose(node: Node, body: Body) -> bool:
    """Has a MatMul transpose its second matrix by itself, which needs no copy."""
    producer = body.nodes[node.inputs[1].node]
    if permutation(producer, body) != (1, 0):
        return False
    attrs = node.attrs | {"transpose_b": not node.attrs["transpose_b"]}
    body.editor.update(replace(node, inputs=(node.inputs[0], producer.inputs[0]), attrs=attrs))
    return True


def _labels(node: Node, body: Body) -> _Contraction | None:
    shapes = [body.shape(tensor) for tensor in node.inputs]
    if node.op == "Einsum":
        equation = node.attrs["equation"].replace(" ", "")
    elif node.attrs["adj_x"] or len(shapes[1] or ()) != 2:
        return None
    else:
        equation = "...ik,jk->...ij" if node.attrs["adj_y"] else "...ik,kj->...ij"
    operands, _, result = equation.replace("...", ".").partition("->")
    if len(texts := operands.split(",")) != 2:
        return None
    counts = []
    for text, dims in zip(texts, shapes, strict=True):
        if "." in text and dims is None:
            return None
        counts.append(len(dims or ()) - len(text) + 1 if "." in text else 0)
    if 0 not in counts and counts[0] != counts[1]:
        return None

    def expanded(text: str, count: int) -> _Labels:
        return [c for letter in text for c in (map(str, range(count)) if letter == "." else letter)]

    found = _Contraction(*map(expanded, (*texts, result), (*counts, max(counts))))
    appearances = [label for labels in found for label in labels]
    is_plain = all(len(set(labels)) == len(labels) for labels in found)
    return found if is_plain and all(appearances.count(x) > 1 for x in appearances) else None


def _rewrite(rewriter: Rewriter, labels: _Contraction, body: Body) -> bool:
    left, right, result = labels
    batch = [x for x in result if x in left and x in right]
    summed = [x for x in left if x not in result]
    rows, columns = ([x for x in own if x in result and x not in batch] for own in (left, right))
    if not (summed and rows and columns):
        return False
    node, is_flat = rewriter.node, len(summed) == len(rows) == len(columns) == 1
    sizes = dict(zip(right, body.shape(node.inputs[1]) or [None] * len(right), strict=True))
    if not is_flat and (batch or not all(sizes.values())):
        return False
    a, b = (value for values in rewriter.inputs.values() for value in values)
    is_turned = [x for x in right if x not in batch] == columns + summed
    a = _arranged(a, left, batch + rows + summed)
    b = _arranged(b, right, batch + (columns + summed if is_turned else summed + columns))
    if batch:
        product = rewriter.op("BatchMatMulV2", a, b, adj_y=is_turned)
    elif is_flat:
        product = rewriter.op("MatMul", a, b, transpose_b=is_turned)
    else:
        known = dict(zip(left, body.shape(node.inputs[0]) or [None] * len(left), strict=True))
        inner, outer = ([sizes[x] or 0 for x in group] for group in (summed, columns))
        product = _flattened(a, b, [known[x] for x in rows], math.prod(inner), outer, is_turned)
    rewriter.finish([_arranged(product, batch + rows + columns, result)])
    return True


def _flattened(
    a: Value, b: Value, rows: Sequence[int | None], depth: int, columns: list[int], is_turned: bool
) -> Value:
    rewriter, width = a.rewriter, math.prod(columns)
    matrix = rewriter.reshape(b, *((width, depth) if is_turned else (depth, width)))
    product = rewriter.op("MatMul", rewriter.reshape(a, -1, depth), matrix, transpose_b=is_turned)
    if rows.count(None) <= (0 not in rows):
        return rewriter.reshape(product, *(-1 if size is None else size for size in rows), *columns)
    leading = rewriter.op("Slice", rewriter.op("Shape", a), [0], [len(rows)])
    return rewriter.op("Reshape", product, rewriter.concat([leading, rewriter.vector(columns)], 0))


def _arranged(value: Value, labels: _Labels, wanted: _Labels) -> Value:
    if labels == wanted:
        return value
    return value.rewriter.op("Transpose", value, [labels.index(label) for label in wanted])
