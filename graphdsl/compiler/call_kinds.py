"""What each kind of op passes to its functions, and what it makes of their results."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from graphdsl import dtypes, registry
from graphdsl.compiler import functions, operands
from graphdsl.compiler.program import Broken, Operand, Value, VariableValue
from graphdsl.diagnostics import Mistake, quoted, suggest
from graphdsl.dtypes import DType
from graphdsl.ir import Dims, Ref
from graphdsl.schema import sections

if TYPE_CHECKING:
    from graphdsl.compiler.calls import Call
    from graphdsl.compiler.functions import Body, Callee, Parameter

_TAKE_ELEMENTS = ("f", "predicate", "key_func", "shard_func", "map_func")
_KEEP_ELEMENTS = ("Filter", "TakeWhile", "Snapshot")
_MAP_ELEMENTS = (
    "MapDataset",
    "ExperimentalMapDataset",
    "ParallelMapDataset",
    "ParallelMapDatasetV2",
)


def for_op(op: registry.Op) -> Callable[[Call], None]:
    name = op.name.removeprefix("Stateless").removeprefix("Stateful")
    if name in ("While", "For"):
        return _loop
    return (
        _branches
        if name in ("If", "Case", "PartitionedCall", "RemoteCall", "TPUPartitionedCall")
        else _other
    )


def widened(one: Dims, other: Dims) -> Dims:
    """The narrowest shape that covers both."""
    if one is None or other is None or len(one) != len(other):
        return None
    return tuple(a if a == b else None for a, b in zip(one, other, strict=True))


def _bodies(call: Call, callees: Sequence[Callee], parameters: Sequence[Parameter]) -> list[Body]:
    """Each function's mistakes are its own, so all are compiled before giving up."""
    bodies = []
    for callee in callees:
        try:
            bodies.append(functions.Body(call.scope, callee, parameters))
        except Broken:
            continue
    if len(bodies) < len(callees):
        raise Broken
    return bodies


def _fail(body: Body, mistake: Mistake, site: operands.Site | None = None) -> Broken:
    body.unit.program.fail(mistake, (site or body.site).origin)
    return Broken()


def _loop(call: Call) -> None:
    """TensorFlow assumes that a loop keeps its shapes, so they are widened here until it does."""
    (step,), tests = call.callees["body"], call.callees.get("cond", [])
    counter = (
        [functions.Parameter(None, dtypes.INT32, (), call.site)] if call.op.name == "For" else []
    )
    state = call.pass_on("input", [step, *tests], len(counter), _changed_by(step, len(counter)))
    while True:
        body, *conditions = _bodies(call, [step, *tests], counter + state)
        labels = _add_next_state(body, state, body.args[len(counter) :])
        for condition in conditions:
            if len(condition.outputs) != 1:
                message = f"a loop's condition has one output, not {len(condition.outputs)}"
                raise _fail(condition, Mistake("wrong-count", message))
            condition.add_result(*next(iter(condition.outputs.values())))
            condition.check()
        wider = [
            item._replace(dims=widened(item.dims, dims))
            for item, dims in zip(state, body.check(), strict=True)
        ]
        if all(new.dims == old.dims for new, old in zip(wider, state, strict=True)):
            break
        state = wider
    captured = functions.captured_by([body, *conditions])
    call.capture("input", captured)
    call.set_functions("body", [body.finish(captured, labels, returns_captured=True)])
    call.set_functions("cond", [condition.finish(captured, ["more"]) for condition in conditions])
    call.set_shapes([item.dims for item in state] + [()] * len(captured))
    call.names = {label: port for port, label in enumerate(labels)}
    call.variables = {port: item.variable for port, item in enumerate(state) if item.variable}


def _changed_by(step: Callee, first: int) -> set[str | int]:
    """The names and positions of the loop variables for which the body gives a new value."""
    spec = step.definition.spec
    written = (
        spec.outputs
        if isinstance(spec.outputs, dict)
        else {name: name for name in spec.outputs or spec.nodes}
    )
    inputs = list(spec.inputs)[first:]
    by_name = {name for name, value in written.items() if value != name or name not in inputs}
    return {
        *by_name,
        *(i for i, value in enumerate(written.values()) if inputs[i : i + 1] != [value]),
    }


def _add_next_state(
    body: Body, state: Sequence[Parameter], args: Sequence[Value | VariableValue]
) -> list[str]:
    """Gives the body a result for each loop variable, and returns their names."""
    subject, outputs = quoted(body.target.definition.name), body.outputs
    labels = [item.name for item in state if item.name is not None]
    if len(labels) < len(state):
        labels = list(outputs)
        if len(labels) != len(state):
            message = (
                f"the loop has {len(state)} variables, but {subject} has {len(labels)} outputs"
            )
            raise _fail(
                body,
                Mistake(
                    "wrong-count", message, "give the arguments by name to pass the rest through"
                ),
            )
    for name in outputs.keys() - set(labels):
        message = f"{subject} gives {quoted(name)}, which is not one of the loop's variables"
        raise _fail(
            body,
            Mistake("unknown-name", message, suggest(name, labels, "variables"), key=True),
            outputs[name][1],
        )
    for label, item, arg in zip(labels, state, args, strict=True):
        operand, site = outputs.get(label, (arg, item.site))
        result = body.add_result(operand, site, item.dtype)
        if result.dtype.base is not item.dtype:
            message = f"{quoted(label)} starts as {item.dtype}, but {subject} gives {result.dtype}"
            raise _fail(
                body,
                Mistake("dtype-mismatch", message, see=(("it starts at", item.site.origin),)),
                site,
            )
    return labels


def _branches(call: Call) -> None:
    """Functions that all take the node's arguments, and whose results are its outputs."""
    callees = [callee for group in call.callees.values() for callee in group]
    (field,) = call.arguments
    bodies = _bodies(call, callees, call.pass_on(field, callees))
    same_names = all(body.outputs.keys() == bodies[0].outputs.keys() for body in bodies)
    by_name = not call.ordered or (same_names and not call.arguments[field] and len(bodies) > 1)
    call.ordered = not by_name
    labels = sorted(bodies[0].outputs) if by_name else list(bodies[0].outputs)
    for body in bodies:
        names_differ = by_name and len(labels) > 1 and body.outputs.keys() != set(labels)
        if names_differ or len(body.outputs) != len(labels):
            wanted, found = (", ".join(names) or "nothing" for names in (labels, body.outputs))
            message = f"every branch must give {wanted}, but this gives {found}"
            raise _fail(body, Mistake("wrong-count", message))
    rows = [
        [b.outputs[n] for n in labels] if by_name and same_names else list(b.outputs.values())
        for b in bodies
    ]
    kinds = [
        _add_column(bodies, [row[port] for row in rows], label) for port, label in enumerate(labels)
    ]
    shapes = bodies[0].check()
    for body in bodies[1:]:
        shapes = list(map(widened, shapes, body.check()))
    captured = functions.captured_by(bodies)
    call.capture(field, captured)
    finished = iter([body.finish(captured, labels) for body in bodies])
    for name, group in call.callees.items():
        call.set_functions(name, [next(finished) for _ in group])
    call.set_dtypes("Tout", kinds)
    call.set_shapes(shapes)
    call.names = {label: port for port, label in enumerate(labels)}


def _add_column(
    bodies: Sequence[Body], column: Sequence[tuple[Operand, operands.Site]], label: str
) -> DType:
    """Adds one result to every branch. A literal takes the dtype that another branch gives."""
    first, place = next((item for item in column if item[0].dtype), column[0])
    dtype = operands.own_dtype(bodies[0].unit, first)
    for body, (operand, site) in zip(bodies, column, strict=True):
        if (found := body.add_result(operand, site, dtype).dtype.base) is not dtype:
            message = f"{quoted(label)} is {found} in this branch, but {dtype} in another"
            raise _fail(
                body,
                Mistake("dtype-mismatch", message, see=(("the other is at", place.origin),)),
                site,
            )
    return dtype


def _other(call: Call) -> None:
    """The dataset ops and the rest: a function takes what the op gives it, then its own extras."""
    op = call.op
    passed: set[str | None] = set()
    for name, callees in call.callees.items():
        spellings = (
            "other_arguments",
            f"{name}_other_arguments",
            f"{name}_other_args",
            "captured_inputs",
            "captured_tensors",
        )
        field = next((arg for arg in spellings if arg in call.arguments), None)
        if len(callees) > 1 and field:
            raise Mistake(
                "unsupported", f"the functions of {op.name} cannot be written as subgraphs"
            )
        refs = []
        for callee in callees:
            leading = _leading(call, name, callee, field, passed)
            parameters = leading + (call.pass_on(field, [callee], len(leading)) if field else [])
            passed.add(field)
            (body,) = _bodies(call, [callee], parameters)
            kinds = [body.add_result(*output).dtype.base for output in body.outputs.values()]
            shapes, captured = body.check(), functions.captured_by([body])
            call.capture(field, captured)
            refs.append(body.finish(captured, list(body.outputs)))
            _describe_results(call, body, leading, kinds, shapes)
        call.set_functions(name, refs)
    for field in call.arguments.keys() - passed:
        call.pass_on(field, [])
    call.ordered = True


def _leading(
    call: Call, name: str, callee: Callee, field: str | None, passed: set[str | None]
) -> list[Parameter]:
    """What the op itself passes: a loop's state, a dataset's elements, or what is declared."""
    found: list[Parameter] = []
    for state in {"initial_state", "in_tensors", "arguments"} & call.arguments.keys():
        passed.add(state)
        # These may differ in shape from one call to the next.
        found += [item._replace(dims=None) for item in call.pass_on(state, [callee])]
    source = getattr(call.node, "input_dataset", None)
    if name in _TAKE_ELEMENTS and (elements := _elements(call, source)):
        return found + elements
    extras = call.arguments.get(field or "", [])
    declared = [
        e
        for n, e in callee.definition.spec.inputs.items()
        if n not in {key for key, _, _ in extras}
    ]
    for entry in declared[len(found) : len(declared) - sum(key is None for key, _, _ in extras)]:
        dtype = dtypes.BY_NAME.get(entry.dtype or "") if isinstance(entry, sections.Input) else None
        if dtype is None:
            message = f"the inputs of {quoted(callee.definition.name)} need dtypes here"
            raise Mistake(
                "missing-field",
                message,
                f"they do not follow from {call.op.name}'s inputs",
                at=(name,),
            )
        dims = (
            None
            if not isinstance(entry.shape, list)
            else tuple(d if type(d) is int else None for d in entry.shape)
        )
        found.append(functions.Parameter(None, dtype, dims, callee.site))
    return found


def _elements(call: Call, source: object) -> list[Parameter]:
    """The components of the input dataset's elements, where the node that makes it lists them."""
    scope = call.scope
    value = scope.plain.get(source) if isinstance(source, str) else None
    ref = value.ref if value else Ref(f"{call.site.name}/input_dataset")
    attrs = scope.unit.graph.nodes[ref.node].attrs if ref.node in scope.unit.graph.nodes else {}
    kinds, shapes = (
        attrs.get("output_types") or attrs.get("Toutput_types", ()),
        attrs.get("output_shapes", ()),
    )
    site = call.site.inner("input_dataset")
    return [
        functions.Parameter(None, dtype, shape.dims, site)
        for dtype, shape in zip(kinds, shapes, strict=False)
    ]


def _describe_results(
    call: Call, body: Body, leading: Sequence[Parameter], kinds: list[DType], shapes: list[Dims]
) -> None:
    name = call.op.name
    if name in _MAP_ELEMENTS or name in ("ReduceDataset", "BatchFunction", "MapDefun"):
        call.set_dtypes("Tout" if "Tout" in call.op.attrs else "output_types", kinds)
        if "output_shapes" in call.op.attrs:
            call.set_shapes(shapes)
    elif any(word in name for word in _KEEP_ELEMENTS) and body.site.name.endswith("/predicate"):
        call.attrs.setdefault("output_types", tuple(item.dtype for item in leading))
        call.set_shapes([item.dims for item in leading])
