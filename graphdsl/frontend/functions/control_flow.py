"""What loops, branches and calls pass to their functions, and what they make of the results."""

from __future__ import annotations

from collections.abc import Sequence

from graphdsl.diagnostics import DiagnosticError, quoted, suggest
from graphdsl.frontend import operands
from graphdsl.frontend.functions.bodies import Body, Callee, Parameter, captured_by
from graphdsl.frontend.functions.calls import Call
from graphdsl.frontend.program import AlreadyReported, Located, OperandSite, try_each
from graphdsl.ir import dtypes
from graphdsl.ir.dtypes import DType
from graphdsl.ir.graph import Dims


def widened(one: Dims, other: Dims) -> Dims:
    """Returns the narrowest shape that covers both."""
    if one is None or other is None or len(one) != len(other):
        return None
    return tuple(a if a == b else None for a, b in zip(one, other, strict=True))


def compile_bodies(
    call: Call, callees: Sequence[Callee], parameters: Sequence[Parameter]
) -> list[Body]:
    """Compiles every function before giving up, since their errors are independent."""
    return try_each(lambda callee: Body(call.scope, callee, parameters), callees)


def _fail(body: Body, mistake: DiagnosticError, site: OperandSite | None = None) -> AlreadyReported:
    return body.state.program.reported(mistake, (site or body.site).origin)


def loop(call: Call) -> None:
    """Compiles a loop. TensorFlow assumes that it keeps its shapes, so they widen until it does."""
    (step,), tests = call.callees["body"], call.callees.get("cond", [])
    counter = [Parameter(None, dtypes.INT32, (), call.site)] if call.op.name == "For" else []
    state = call.pass_on("input", [step, *tests], len(counter), _changed_by(step, len(counter)))
    while True:
        body, *conditions = compile_bodies(call, [step, *tests], counter + state)
        labels = add_next_state(body, state, len(counter))
        for condition in conditions:
            if len(condition.outputs) != 1:
                message = f"a loop's condition has one output, not {len(condition.outputs)}"
                raise _fail(condition, DiagnosticError("wrong-count", message))
            condition.add_result(*next(iter(condition.outputs.values())))
            condition.check()
        results = zip(state, body.check(), strict=True)
        wider = [item._replace(dims=widened(item.dims, dims)) for item, dims in results]
        if all(new.dims == old.dims for new, old in zip(wider, state, strict=True)):
            break
        state = wider
    captured = captured_by([body, *conditions])
    call.capture("input", captured)
    call.set_functions("body", [body.finish(captured, labels, returns_captured=True)])
    call.set_functions("cond", [condition.finish(captured, ["more"]) for condition in conditions])
    call.set_shapes([item.dims for item in state] + [()] * len(captured))
    call.names = {label: port for port, label in enumerate(labels)}
    call.variables = {port: item.variable for port, item in enumerate(state) if item.variable}


def _changed_by(step: Callee, first: int) -> set[str | int]:
    """Returns the names and positions of the loop variables that the body gives a new value."""
    spec = step.definition.spec
    written = spec.outputs
    if not isinstance(written, dict):
        written = {name: name for name in written or spec.nodes}
    inputs = list(spec.inputs)[first:]
    names = [name for name, value in written.items() if value != name or name not in inputs]
    positions = [i for i, value in enumerate(written.values()) if inputs[i : i + 1] != [value]]
    return {*names, *positions}


def add_next_state(
    body: Body, state: Sequence[Parameter], first: int = 0, with_others: bool = False
) -> list[str]:
    """Gives the body a result for each variable of the state, and returns their names.

    The state starts at argument `first`. `with_others` lets the body have further outputs.
    """
    subject, outputs = quoted(body.target.definition.name), body.outputs
    labels = [item.name for item in state if item.name is not None]
    if len(labels) < len(state):
        labels = list(outputs)[: len(state) if with_others else None]
        if len(labels) != len(state):
            found = f"{subject} has {len(labels)} outputs"
            message = f"the loop has {len(state)} variables, but {found}"
            hint: str | None = "give the arguments by name to pass the rest through"
            raise _fail(body, DiagnosticError("wrong-count", message, hint))
        _refuse_swap(body, list(body.target.definition.spec.inputs)[first:][: len(state)], labels)
    for name in [] if with_others else sorted(outputs.keys() - set(labels)):
        message = f"{subject} gives {quoted(name)}, which is not one of the loop's variables"
        hint = suggest(name, labels, "variables")
        mistake = DiagnosticError("unknown-name", message, hint, key=True)
        raise _fail(body, mistake, outputs[name][1])
    for label, item, arg in zip(labels, state, body.args[first:], strict=False):
        operand, site = outputs.get(label, (arg, item.site))
        result = body.add_result(operand, site, item.dtype)
        if result.dtype.base is not item.dtype:
            message = f"{quoted(label)} starts as {item.dtype}, but {subject} gives {result.dtype}"
            see = (("it starts at", item.site.origin),)
            raise _fail(body, DiagnosticError("dtype-mismatch", message, see=see), site)
    return labels


def _refuse_swap(body: Body, inputs: list[str], outputs: list[str]) -> None:
    if inputs != outputs and sorted(inputs) == sorted(outputs):
        message = f"the outputs {', '.join(outputs)} feed the inputs {', '.join(inputs)}, in order"
        hint = "a list of arguments binds by position; give a mapping to bind by name"
        mistake = DiagnosticError("swapped-variables", message, hint)
        body.state.program.report.refuse(mistake, body.site.origin, ())


def branches(call: Call) -> None:
    """Compiles functions that all take the node's arguments, and whose results are its outputs."""
    callees = [callee for group in call.callees.values() for callee in group]
    (field,) = call.arguments
    bodies = compile_bodies(call, callees, call.pass_on(field, callees))
    same_names = all(body.outputs.keys() == bodies[0].outputs.keys() for body in bodies)
    by_name = not call.ordered or (same_names and not call.arguments[field] and len(bodies) > 1)
    call.ordered = not by_name
    labels = sorted(bodies[0].outputs) if by_name else list(bodies[0].outputs)
    for body in bodies:
        names_differ = by_name and len(labels) > 1 and body.outputs.keys() != set(labels)
        if names_differ or len(body.outputs) != len(labels):
            wanted, found = (", ".join(names) or "nothing" for names in (labels, body.outputs))
            message = f"every branch must give {wanted}, but this gives {found}"
            raise _fail(body, DiagnosticError("wrong-count", message))
    order = labels if by_name and same_names else None
    rows = [[body.outputs[name] for name in order or body.outputs] for body in bodies]
    columns = zip(*rows, strict=True)
    kinds = [_add_column(bodies, *pair) for pair in zip(columns, labels, strict=True)]
    shapes = bodies[0].check()
    for body in bodies[1:]:
        shapes = list(map(widened, shapes, body.check()))
    captured = captured_by(bodies)
    call.capture(field, captured)
    finished = iter([body.finish(captured, labels) for body in bodies])
    for name, group in call.callees.items():
        call.set_functions(name, [next(finished) for _ in group])
    call.set_dtypes("Tout", kinds)
    call.set_shapes(shapes)
    call.names = {label: port for port, label in enumerate(labels)}


def _add_column(bodies: Sequence[Body], column: Sequence[Located], label: str) -> DType:
    """Adds one result to every branch. A literal takes the dtype that another branch gives."""
    first, place = next((item for item in column if item[0].dtype), column[0])
    dtype = operands.own_dtype(bodies[0].state, first)
    for body, (operand, site) in zip(bodies, column, strict=True):
        if (found := body.add_result(operand, site, dtype).dtype.base) is not dtype:
            message = f"{quoted(label)} is {found} in this branch, but {dtype} in another"
            see = (("the other is at", place.origin),)
            raise _fail(body, DiagnosticError("dtype-mismatch", message, see=see), site)
    return dtype
