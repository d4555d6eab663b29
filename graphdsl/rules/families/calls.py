"""Calls of functions: the arguments must fit the signature, and the body must work on them.

A body is checked on its own for the shapes that it declares. Here it is checked again for each
call that knows more, and what fails only then is the call's mistake.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from graphdsl import emit, registry
from graphdsl.analysis.calls import result_functions
from graphdsl.diagnostics import quoted
from graphdsl.engine.rejections import body_inference, body_rejections
from graphdsl.ir import dtypes
from graphdsl.ir.dtypes import DType
from graphdsl.ir.graph import (
    Attrs,
    AttrVariable,
    Dims,
    Function,
    FunctionRef,
    Graph,
    Node,
    Shape,
    Tensor,
    TensorId,
    show_dims,
)
from graphdsl.ir.traversal import topological_order, upstream
from graphdsl.ir.uses import Uses
from graphdsl.registry.traits import (
    BRANCH_OPS,
    CALL_OPS,
    LOOP_OPS,
    RESULT_ATTRS,
    SWITCH_OPS,
    source_of,
)
from graphdsl.rules import checks
from graphdsl.rules.context import Finding, NotStatic, Rule, RuleContext

_OVER_ELEMENTS = (
    "FilterDataset", "FlatMapDataset", "InterleaveDataset", "MapAndBatchDataset", "MapDataset",
    "ParallelFilterDataset", "ParallelInterleaveDatasetV4", "ParallelMapDataset",
    "ParallelMapDatasetV2", "TakeWhileDataset",
)  # fmt: skip
OPS = frozenset({*RESULT_ATTRS, *_OVER_ELEMENTS, "For", "RemoteCall"})

_DEEPEST = 16  # calls within calls
_MOST_NUMBERS = 64  # in a constant that is passed on by value
# A rewrite for a device sees only the declared shapes, so it cannot be judged by the call's.
_OF_DEVICES = ("needs-device", "no-kernel", "unsupported-on-device")

RulesFor = Callable[[str], list[Rule]]


class _Argument(NamedTuple):
    """What is known of one argument. A handle has the shape of the variable that it `holds`."""

    dtype: DType
    dims: Dims
    holds: DType | None = None
    numbers: tuple[int, ...] | None = None

    def __str__(self) -> str:
        shape = f"{self.holds or self.dtype}{show_dims(self.dims)}"
        if self.numbers is not None:
            return f"{shape} = {list(self.numbers) if self.dims else self.numbers[0]}"
        return f"a variable of {shape}" if self.holds else shape


def rule(rules_for: RulesFor) -> Rule:
    """Returns the rule for a call. `rules_for` gives those for the nodes of the body."""
    return partial(_call, rules_for)


def _call(rules_for: RulesFor, n: RuleContext) -> None:
    field, given = _arguments(n)
    for ref, may_run in _callees(n):
        if (function := n.body.model.graph.functions.get(ref.name)) is None:
            continue
        if len(given) != len(function.args):
            count = f"has {len(function.args)} inputs, but is passed {len(given)} arguments"
            raise n.error("wrong-count", field, f"{quoted(ref.name)} {count}")
        function = _instantiated(function, dict(ref.attrs))
        declared = [_declared(function.nodes[name]) for name in function.args]
        known = list(map(partial(_merged, n, field, function), function.args, declared, given))
        _check_results(n, function)
        is_entered = ref.name in n.body.callers or len(n.body.callers) == _DEEPEST
        if may_run and not is_entered and (known != declared or function.generics):
            _check_body(rules_for, n, field, ref, function, known)
        if n.op in CALL_OPS or n.op not in OPS:
            graph = n.body.model.graph
            n.body.call_results[n.node.name] = partial(_result_dims, graph, function, known)


def _arguments(n: RuleContext) -> tuple[str, list[_Argument]]:
    """Returns the field that holds the arguments, and all that the functions are passed."""
    if n.op not in OPS:
        return "", [_argument(n, tensor, True) for tensor in n.node.inputs]
    field = next(arg.name for arg in registry.get(n.op).inputs if arg.types_attr)
    # A loop changes its values, and a branch may be there to guard against them.
    is_settled = n.op not in (*LOOP_OPS, "For") and (
        n.op not in BRANCH_OPS or _taken(n) is not None
    )
    given = [_argument(n, tensor, is_settled) for tensor in n.inputs[field]]
    if n.op == "For":
        return field, [_Argument(dtypes.INT32, ()), *given]
    if n.op in _OVER_ELEMENTS:
        source = n.source("input_dataset")[0]
        kinds = source.attrs[source.first("output_types", "Toutput_types")]
        shapes = source.attrs.get("output_shapes", ())
        shapes = shapes if len(shapes) == len(kinds) else [Shape(None)] * len(kinds)
        elements = [_Argument(kind, shape.dims) for kind, shape in zip(kinds, shapes, strict=True)]
        return n.first("f", "predicate"), elements + given
    return field, given


def _argument(n: RuleContext, tensor: TensorId, with_value: bool) -> _Argument:
    dtype, dims = n.dtype(tensor).base, n.known_dims(tensor)
    if dtype is dtypes.RESOURCE:
        source = n.source(tensor)[0]
        holds = source.attrs["dtype"] if source.op == "VarHandleOp" else _held(source.attrs)
        return _Argument(dtype, dims if holds else None, holds)
    if dims is None:
        producer, port = source_of(n.body.nodes, tensor)
        dims = n.body.call_results[producer](port) if producer in n.body.call_results else None
    size = None if dims is None else checks.product(*dims)
    if with_value and dtype.kind in ("int", "bool") and size and size <= _MOST_NUMBERS:
        with suppress(NotStatic):
            return _Argument(dtype, dims, None, tuple(n.value(tensor).reshape(-1).tolist()))
    return _Argument(dtype, dims)


def _result_dims(graph: Graph, function: Function, known: list[_Argument], port: int) -> Dims:
    inference = body_inference(_specialized(graph, function, known))
    return inference.known_shape(function.results[port].tensor)


def _held(attrs: Attrs) -> DType | None:
    kinds = attrs.get("_handle_dtypes", ())
    return kinds[0] if len(kinds) == len(attrs.get("_handle_shapes", ())) == 1 else None


def _callees(n: RuleContext) -> Iterator[tuple[FunctionRef, bool]]:
    """Yields each function of the node, and False for a branch that is surely not taken."""
    if n.op not in OPS:
        yield FunctionRef(n.op, tuple(n.attrs.items())), True
        return
    keys = [key for key, attr in registry.get(n.op).attrs.items() if "func" in attr.kind]
    values = [n.attrs[key] for key in keys]
    refs = [ref for value in values for ref in (value if type(value) is tuple else (value,))]
    taken = _taken(n) if n.op in BRANCH_OPS else None
    yield from ((ref, taken in (None, index)) for index, ref in enumerate(refs))


def _taken(n: RuleContext) -> int | None:
    """Returns the position of the branch that runs, if that is known."""
    with suppress(NotStatic):
        if n.has("branch_index"):
            index, last = n.number("branch_index"), len(n.attrs["branches"]) - 1
            return index if 0 <= index <= last else last
        value = n.value("cond")
        return 0 if (value.size if value.ndim else value.item()) else 1
    return None


def _instantiated(function: Function, given: Attrs) -> Function:
    """Returns the function with the call's values for its generic attributes."""
    if not function.generics:
        return function

    def concrete(value: Any) -> Any:
        if isinstance(value, FunctionRef):
            return FunctionRef(value.name, tuple((k, concrete(v)) for k, v in value.attrs))
        if not isinstance(value, AttrVariable):
            return value
        declaration = function.generics.get(value.name)
        found = given.get(value.name, declaration and declaration.default)
        is_dtype = declaration is not None and declaration.kind == "type"
        if found is None or isinstance(found, AttrVariable) or is_dtype != isinstance(found, DType):
            raise NotStatic
        return found

    nodes = {
        name: replace(node, attrs={key: concrete(value) for key, value in node.attrs.items()})
        for name, node in function.nodes.items()
    }
    results = [result._replace(dtype=concrete(result.dtype)) for result in function.results]
    return replace(function, nodes=nodes, results=results)


def _declared(arg: Node) -> _Argument:
    dtype = arg.attrs["dtype"].base
    if dtype is dtypes.RESOURCE:
        holds = _held(arg.attrs)
        return _Argument(dtype, arg.attrs["_handle_shapes"][0].dims if holds else None, holds)
    recorded = arg.attrs.get("_output_shapes")
    is_recorded = type(recorded) is tuple and recorded and isinstance(recorded[0], Shape)
    return _Argument(dtype, (recorded[0] if is_recorded else arg.attrs["shape"]).dims)  # type: ignore[index]


def _merged(
    n: RuleContext, field: str, function: Function, name: str, own: _Argument, given: _Argument
) -> _Argument:
    """Checks an argument against its declaration, and returns what the two say together."""
    message = f"{name} of {quoted(function.name)} must be {own}, but is passed {given}"
    if own.dtype is not given.dtype or (own.holds and given.holds and own.holds is not given.holds):
        raise n.error("dtype-mismatch", field, message)
    dims = given.dims if own.dims is None else own.dims
    if own.dims is not None and given.dims is not None:
        if not checks.fits(given.dims, own.dims):
            raise n.error("shape-mismatch", field, message)
        dims = tuple(map(checks.first_known, given.dims, own.dims))
    return given._replace(dims=dims, holds=given.holds or own.holds)


def _check_results(n: RuleContext, function: Function) -> None:
    graph = n.body.inference.graph
    if n.op not in RESULT_ATTRS or all(
        f.name != function.name for f in result_functions(n.node, graph)
    ):
        return
    field = "body" if n.op in LOOP_OPS else "Tout"
    wanted, found = list(registry.output_types(n.node, graph)), [r.dtype for r in function.results]
    if wanted != found:
        message = f"{n.op} needs the results {wanted}, but {quoted(function.name)} gives {found}"
        if len(wanted) != len(found):
            raise n.error("wrong-count", field, message)
        raise n.error("dtype-mismatch", field, message)


def _check_body(
    rules_for: RulesFor,
    n: RuleContext,
    field: str,
    ref: FunctionRef,
    function: Function,
    known: list[_Argument],
) -> None:
    generic = tuple((k, emit.attr_key(v)) for k, v in ref.attrs if k in function.generics)

    def failures(arguments: list[_Argument]) -> list[Finding]:
        key, seen = (function.name, generic, *arguments), n.body.calls_checked
        if key not in seen:
            body = _specialized(n.body.model.graph, function, arguments)
            seen[key] = list(_failures(rules_for, n, function.name, body))
        return seen[key]

    found = failures(known)
    if found and not function.generics:
        anyway = failures([_declared(function.nodes[name]) for name in function.args])
        found = [item for item in found if all(item.node.name != old.node.name for old in anyway)]
    if found:
        first, shown = found[0], zip(function.args, known, strict=True)
        place = f"{quoted(function.name)} fails at {quoted(first.node.name)}"
        hint = ", ".join(f"{name} is {argument}" for name, argument in shown)
        raise n.error(first.code, field, f"with these arguments, {place}: {first.message}", hint)


def _specialized(graph: Graph, function: Function, arguments: list[_Argument]) -> Graph:
    """Returns, as a graph on these arguments, the nodes that surely run and have sure shapes."""
    nodes = function.nodes
    unsure = {name for name, node in nodes.items() if _decides_at_run_time(node)}
    kept = upstream(nodes, function.roots()) - Uses(nodes).downstream(unsure, control=True)
    body = {
        name: node if any(node.functions()) else _without_shapes(node)
        for name, node in nodes.items()
        if name in kept
    }
    body |= {
        name: _as_node(name, item) for name, item in zip(function.args, arguments, strict=True)
    }
    return replace(graph, nodes=body)


def _decides_at_run_time(node: Node) -> bool:
    return node.op in SWITCH_OPS or (node.op in LOOP_OPS and not node.attrs.get("output_shapes"))


def _without_shapes(node: Node) -> Node:
    """Drops the recorded shapes, which bind no kernel."""
    return replace(node, attrs={k: v for k, v in node.attrs.items() if k != "_output_shapes"})


def _as_node(name: str, item: _Argument) -> Node:
    if item.numbers is not None:
        flat = Tensor.of(item.numbers, item.dtype)
        value = Tensor(item.dtype, item.dims, flat.values)  # type: ignore[arg-type]
        return Node(name, "Const", (), {"dtype": item.dtype, "value": value})
    attrs: Attrs = {"dtype": item.dtype, "shape": Shape(() if item.holds else item.dims)}
    if item.holds:
        attrs |= {"_handle_dtypes": (item.holds,), "_handle_shapes": (Shape(item.dims),)}
    return Node(name, "Placeholder", (), attrs)


def _failures(rules_for: RulesFor, n: RuleContext, name: str, graph: Graph) -> Iterator[Finding]:
    inference = body_inference(graph)
    body = replace(n.body, inference=inference, device=None, callers=(*n.body.callers, name))
    for node, code, told in body_rejections(graph, inference):
        if code not in node.allow:
            yield Finding(node, "error", code, "", told.diagnostics[0].message, None)
    for node in topological_order(graph.nodes):
        if node.op in graph.functions:
            rules = [rule(rules_for)]
        elif (op := registry.find(node.op)) and op.attrs.keys() <= node.attrs.keys():
            rules = rules_for(node.op)
        else:
            continue
        if rules and inference.accepts(node.name) and not node.attrs.get("_XlaMustCompile"):
            for found in RuleContext(node, body).apply(rules):
                if found.severity == "error" and found.code not in (*node.allow, *_OF_DEVICES):
                    yield found
