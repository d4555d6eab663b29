"""`use` and `repeat`: copying a subgraph in under a node's name."""

from __future__ import annotations

from itertools import islice
from typing import Any

from graphdsl.diagnostics import DiagnosticError, quoted
from graphdsl.diagnostics.waivers import is_waived
from graphdsl.frontend import operands, outputs, sharing, subgraphs
from graphdsl.frontend.program import (
    Binding,
    Definition,
    Located,
    Operand,
    OperandSite,
    Unchained,
    Value,
    VariableValue,
    try_each,
    under,
)
from graphdsl.frontend.scope import Scope
from graphdsl.schema import nodes
from graphdsl.support import limits

Tensors = dict[str, Located]


def _definition(scope: Scope, node: nodes.Use, owner: str) -> Definition:
    name = scope.params.field(node, "use", owner)
    with under("use"):
        return subgraphs.find(scope, name)


def given_inputs(scope: Scope, node: nodes.Use, owner: str) -> list[tuple[str, Any]]:
    """Returns the fields that hold references."""
    spec = _definition(scope, node, owner).spec
    wanted = spec.inputs.keys() | ({"share"} - spec.params.keys())
    return sorted(item for item in (node.model_extra or {}).items() if item[0] in wanted)


def add_use(scope: Scope, node: nodes.Use, site: OperandSite) -> Binding:
    owner, graph_nodes = scope.full_path(site.name), scope.body.graph.nodes
    definition = _definition(scope, node, owner)
    fields, allow = dict(node.model_extra or {}), None
    if "allow" not in (*definition.spec.params, *definition.spec.inputs):
        with under("allow"):
            allow = nodes.read_names(scope.params.static(fields.pop("allow", None), owner))
    is_own = "share" in (*definition.spec.params, *definition.spec.inputs)
    share = None if is_own else fields.pop("share", None)
    written, params = subgraphs.split_fields(definition, fields)
    count = scope.params.field(node, "repeat", owner)
    with under("share"):
        among_copies = share is not None and sharing.share(scope, share, definition, count, site)
    scope.program.uses[owner] = (definition.spec, count is not None)
    given = _read_inputs(scope, written, site)
    before = len(graph_nodes)
    with scope.body.waiving(allow or ()):
        if count is None:
            results = subgraphs.fill(subgraphs.open_copy(scope, definition, params, site), given)
        else:
            results = _repeat(scope, definition, given, params, count, site, among_copies)
    if site.context.after:
        results = {name: _waiting(scope, name, *results[name], site) for name in sorted(results)}
    added = list(islice(reversed(graph_nodes.values()), len(graph_nodes) - before))
    binding = outputs.by_name(scope, site.name, {name: item for name, (item, _) in results.items()})
    return binding._replace(control=tuple({*binding.control, *_last_to_run(scope, added)}))


def _waiting(
    scope: Scope, name: str, operand: Operand, at: OperandSite, use: OperandSite
) -> Located:
    """Adds the use's control inputs to an output that lacks them, such as an input passed on."""
    body, after = scope.body, use.context.after
    producer = body.graph.nodes[operand.tensor.node] if isinstance(operand, Value) else None
    if producer and set(after) <= set(producer.control_inputs):
        return operand, at
    site = OperandSite(f"{use.name}/waiting/{name}", at.origin)
    value = operands.settle(body, operand, site.inner("input")._replace(origin=at.origin))
    tensor = body.assembler("", at.origin).add("Identity", value[0], name=site.name, after=after)
    if isinstance(value, Value):
        return Value(tensor, value.dtype.base), site
    return VariableValue(tensor, value.variable), site


def _read_inputs(scope: Scope, written: dict[str, Any], site: OperandSite) -> Tensors:
    def read(name: str) -> tuple[str, Located]:
        place = site.inner(name)
        return name, (operands.read_one(scope, written[name], place), place)

    return dict(try_each(read, sorted(written)))


def _last_to_run(scope: Scope, added: list[Any]) -> set[str]:
    """Returns a copy's last nodes with side effects. `after` waits for these and its outputs."""
    model = scope.program.model
    needed = {name for node in added for name in node.predecessors()}
    last = (n for n in added if n.name not in needed and n.name not in model.initializers)
    outside_variables = (n for n in last if n.name.rpartition("/")[0] not in model.variables)
    return {node.name for node in outside_variables if scope.body.changes_state(node)}


def _repeat(
    scope: Scope,
    definition: Definition,
    given: Tensors,
    params: dict[str, Any],
    count: int,
    site: OperandSite,
    is_shared: bool,
) -> Tensors:
    program, declared, known = scope.program, definition.spec.inputs, scope.params.values
    results = _passed_through(definition, given) if count == 0 else {}
    unchained: dict[str, set[str]] = {}
    for index in range(count):
        place, before = site._replace(name=f"{site.name}/{index}"), program.nodes_left
        program.uses[scope.full_path(place.name)] = (definition.spec, False)
        if is_shared and index:
            first = (f"{scope.full_path(site.name)}/0/", site.origin.at("share"))
            program.shared[f"{scope.full_path(place.name)}/"] = first
        outer = {"index": known["index"]} if "index" in known else {}
        known["index"] = index
        try:
            copy = subgraphs.open_copy(scope, definition, params, place)
        finally:
            del known["index"]
            known |= outer
        inputs = {n: (v, place.inner(n)._replace(origin=at.origin)) for n, (v, at) in given.items()}
        results = subgraphs.fill(copy, inputs)
        tensors_by_name = {name: item for name, (item, _) in results.items()}
        scope.body.bindings[place.name] = outputs.by_name(scope, place.name, tensors_by_name)
        if program.nodes_left == before:
            program.nodes_left -= 1  # a copy with no nodes takes time too
        if index == 0 and (before - program.nodes_left) * (count - 1) > program.nodes_left:
            message = f"these copies would have more than {limits.NODES:,} nodes"
            raise DiagnosticError("limit", message, at=("repeat",))
        if index < count - 1 and results and declared and not results.keys() & declared.keys():
            tensors = (item[0] for item, _ in results.values() if isinstance(item, Value))
            unchained[f"{place.name}/"] = {tensor.node for tensor in tensors}
        # Later copies read the nodes that the first made for its constants, not new ones.
        for name, (_, at) in given.items():
            if isinstance(value := copy.bindings[name].tensors[0], Value | VariableValue):
                given[name] = (value, at)
        for name in results.keys() & declared.keys():
            given[name] = (results[name][0], given[name][1] if name in given else site)
    if unchained and not is_waived("copies-not-chained"):
        message = f"no output of {quoted(definition.name)} is named like an input, "
        message += "so no copy feeds the next, and only the last is read"
        hint = f"to chain them, write outputs: {{{min(declared)}: ...}}"
        mistake = DiagnosticError("copies-not-chained", message, hint, at=("repeat",))
        program.unchained.append(Unchained(mistake, site.origin, scope.body, unchained))
    return results


def _passed_through(definition: Definition, given: Tensors) -> Tensors:
    names = list(definition.spec.outputs or ())
    if not names or any(name not in given for name in names):
        subject = quoted(definition.name)
        message = f"with no copy of {subject}, each output needs an input of its name"
        raise DiagnosticError("too-small", message, at=("repeat",))
    return {name: given[name] for name in names}
