"""`use` and `repeat`: copying a subgraph in under a node's name."""

from __future__ import annotations

from itertools import islice
from typing import Any

from graphdsl.diagnostics import DiagnosticError, quoted
from graphdsl.frontend import operands, outputs, subgraphs
from graphdsl.frontend.program import (
    AlreadyReported,
    Binding,
    Definition,
    Operand,
    OperandSite,
    Value,
    VariableValue,
)
from graphdsl.frontend.scope import Scope
from graphdsl.schema import nodes
from graphdsl.support import limits

Tensors = dict[str, tuple[Operand, OperandSite]]


def _definition(scope: Scope, node: nodes.Use, owner: str) -> Definition:
    name = scope.params.field(node, "use", owner)
    try:
        return subgraphs.find(scope, name)
    except DiagnosticError as mistake:
        raise mistake.under("use") from None


def given_inputs(scope: Scope, node: nodes.Use, owner: str) -> list[tuple[str, Any]]:
    declared = _definition(scope, node, owner).spec.inputs
    return sorted(item for item in (node.model_extra or {}).items() if item[0] in declared)


def add_use(scope: Scope, node: nodes.Use, site: OperandSite) -> Binding:
    owner, graph_nodes = scope.full_path(site.name), scope.body.graph.nodes
    definition = _definition(scope, node, owner)
    written, params = subgraphs.split_fields(definition, node.model_extra or {})
    count = scope.params.field(node, "repeat", owner)
    given = _read_inputs(scope, written, site)
    before = len(graph_nodes)
    if count is None:
        copy = subgraphs.open_copy(
            scope, definition, subgraphs.param_values(scope, params, owner), site
        )
        results = subgraphs.fill(copy, given)
    else:
        results = _repeat(scope, definition, given, params, count, site)
    if site.context.after:
        results = {
            name: _waiting(scope, name, *item, site) for name, item in sorted(results.items())
        }
    added = list(islice(reversed(graph_nodes.values()), len(graph_nodes) - before))
    binding = outputs.by_name(scope, site.name, {name: item for name, (item, _) in results.items()})
    return binding._replace(control=tuple({*binding.control, *_last_to_run(scope, added)}))


def _waiting(
    scope: Scope, name: str, operand: Operand, at: OperandSite, use: OperandSite
) -> tuple[Operand, OperandSite]:
    """An output that no node of the copy computes, such as an input passed on, must wait too."""
    body, after = scope.body, use.context.after
    if isinstance(operand, Value) and set(after) <= set(
        body.graph.nodes[operand.tensor.node].control_inputs
    ):
        return operand, at
    site = OperandSite(f"{use.name}/waiting/{name}", at.origin)
    value = operands.settle(body, operand, site.inner("input")._replace(origin=at.origin))
    tensor = body.assembler("", at.origin).add("Identity", value[0], name=site.name, after=after)
    return Value(tensor, value.dtype.base) if isinstance(value, Value) else VariableValue(
        tensor, value.variable
    ), site


def _read_inputs(scope: Scope, written: dict[str, Any], site: OperandSite) -> Tensors:
    given, broken = {}, False
    for name in sorted(written):
        try:
            given[name] = (
                operands.read_one(scope, written[name], site.inner(name)),
                site.inner(name),
            )
        except AlreadyReported:
            broken = True
    if broken:
        raise AlreadyReported
    return given


def _last_to_run(scope: Scope, added: list[Any]) -> set[str]:
    """To run after a copy is to run after its outputs, and after what it does besides."""
    model = scope.program.model
    needed = {name for node in added for name in node.predecessors()}
    return {
        node.name
        for node in added
        if node.name not in needed
        and node.name not in model.initializers
        and node.name.rpartition("/")[0] not in model.variables
        and scope.body.changes_state(node)
    }


def _repeat(
    scope: Scope,
    definition: Definition,
    given: Tensors,
    params: dict[str, Any],
    count: int,
    site: OperandSite,
) -> Tensors:
    program, declared, known = scope.program, definition.spec.inputs, scope.params.values
    results = _passed_through(definition, given) if count == 0 else {}
    for index in range(count):
        place, room = site._replace(name=f"{site.name}/{index}"), program.room
        outer = {"index": known["index"]} if "index" in known else {}
        known["index"] = index
        try:
            values = subgraphs.param_values(scope, params, scope.full_path(place.name))
            copy = subgraphs.open_copy(scope, definition, values, place)
        finally:
            del known["index"]
            known |= outer
        places = {
            name: place.inner(name)._replace(origin=at.origin) for name, (_, at) in given.items()
        }
        results = subgraphs.fill(copy, {name: (given[name][0], places[name]) for name in given})
        program.room -= program.room == room  # a copy with no nodes takes time too
        if index == 0 and (room - program.room) * (count - 1) > program.room:
            raise DiagnosticError(
                "limit", f"these copies would have more than {limits.NODES:,} nodes", at=("repeat",)
            )
        if index == 1 and results and declared and not results.keys() & declared.keys():
            message = f"no output of {quoted(definition.name)} is named like an input"
            hint = (
                f"so no copy feeds the next. To chain them, write outputs: {{{min(declared)}: ...}}"
            )
            program.report.warning("copies-not-chained", site.origin.at("repeat"), message, hint)
        # Later copies read the nodes that the first made for its constants, not new ones.
        kept = {name: copy.bindings[name].tensors[0] for name in given}
        given = {
            n: (v if isinstance(v, Value | VariableValue) else given[n][0], given[n][1])
            for n, v in kept.items()
        }
        for name in results.keys() & declared.keys():
            given[name] = (results[name][0], given[name][1] if name in given else site)
    return results


def _passed_through(definition: Definition, given: Tensors) -> Tensors:
    names = list(definition.spec.outputs or ())
    if not names or any(name not in given for name in names):
        message = (
            f"with no copy of {quoted(definition.name)}, each output needs an input of its name"
        )
        raise DiagnosticError("too-small", message, at=("repeat",))
    return {name: given[name] for name in names}
