"""A functional While that walks along the first axis of some tensors."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from graphdsl.edit.assembler import Assembler
from graphdsl.ir.dtypes import DType
from graphdsl.ir.graph import Function, FunctionRef, Result, TensorId
from graphdsl.ir.names import free_name
from graphdsl.passes.rewriter import InsertionPoint, Rewriter, Size, Value
from graphdsl.passes.xla import LOWERED

# From the position, the state and one item of each sequence, to the next state and what to keep.
Step = Callable[[Value, list[Value], list[Value]], tuple[list[Value], list[Value]]]


def scan(
    w: Rewriter,
    step: Step,
    count: Size,
    state: Sequence[Value],
    sequences: Sequence[Value],
    kept_shapes: Sequence[Sequence[Size]],
    backwards: bool = False,
) -> tuple[list[Value], list[Value]]:
    """Adds the loop. Returns the last state and each step's kept values, stacked, in one dtype."""
    dtype = state[0].dtype
    limit, last = w.tensor(count), w.tensor(count - 1) if backwards else None
    shapes = [w.vector(shape) for shape in kept_shapes]
    lists = [w.op("TensorListReserve", shape, limit, element_dtype=dtype) for shape in shapes]
    # TensorFlow's gradient of While takes the first two for a counter and its limit.
    carried = [w.constant(0), limit, *state, *lists]

    body = _open_scope(w)
    args = [Value(w, body, tensor) for tensor in _arguments(body, [v.dtype for v in carried])]
    counter, old_state, old_lists = args[0], args[2 : 2 + len(state)], args[2 + len(state) :]
    position = counter if last is None else last - counter
    # Unlike a gather, this slice can share its sequence's memory.
    at = w.op("ExpandDims", position, 0)
    items = [w.op("StridedSlice", s, at, at, [1], shrink_axis_mask=1) for s in sequences]
    new_state, kept = step(position, old_state, items)
    pairs = zip(old_lists, kept, strict=True)
    new_lists = [w.op("TensorListSetItem", old, position, item) for old, item in pairs]
    results = w.local([counter + 1, args[1], *new_state, *new_lists])
    w.scopes.pop()

    inputs = [*carried, *body.captured]
    passed = list(body.captured.values())
    outputs = w.ops(
        "StatelessWhile",
        inputs,
        body=_define(
            w, "body", body, [*(arg.tensor for arg in args), *passed], [*results, *passed]
        ),
        cond=_condition(w, [value.dtype for value in inputs]),
        # As for tf.while_loop: only a loop that is inlined gets oneDNN's kernels and is pruned.
        _lower_using_switch_merge=True,
    )[2:]
    stacked = [
        w.op("TensorListStack", full, shape, element_dtype=dtype)
        for full, shape in zip(outputs[len(state) :], shapes, strict=False)
    ]
    return outputs[: len(state)], stacked


def _open_scope(w: Rewriter) -> InsertionPoint:
    w.scopes.append(
        InsertionPoint(Assembler(replace(w.site.editor.body, nodes={}), "", w.node.origin))
    )
    return w.scopes[-1]


def _arguments(scope: InsertionPoint, kinds: Sequence[DType]) -> list[TensorId]:
    return [scope.assembler.placeholder(kind, None, f"arg_{i}") for i, kind in enumerate(kinds)]


def _condition(w: Rewriter, kinds: Sequence[DType]) -> FunctionRef:
    scope = _open_scope(w)
    w.scopes.pop()
    args = _arguments(scope, kinds)
    return _define(w, "cond", scope, args, [scope.assembler.add("Less", args[0], args[1])])


def _define(
    w: Rewriter,
    role: str,
    scope: InsertionPoint,
    args: Sequence[TensorId],
    results: Sequence[TensorId],
) -> FunctionRef:
    functions = w.site.editor.body.functions
    # The count of functions makes the name new at the first try, however many nodes share a name.
    stem = f"{LOWERED}{re.sub('[^A-Za-z0-9]', '_', w.node.name)}_{role}_{len(functions)}"
    name = free_name(stem, functions)
    assembler = scope.assembler
    outputs = [
        Result(f"out_{i}", assembler.dtype(tensor), tensor) for i, tensor in enumerate(results)
    ]
    w.site.editor.add_function(
        Function(name, [tensor.node for tensor in args], assembler.graph.nodes, outputs)
    )
    return FunctionRef(name)
