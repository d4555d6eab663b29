"""Making the copies that change one shared variable do so one after another.

Left alone, each would start from the same old value, as two batch norms with one moving mean would.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import reduce
from operator import or_
from typing import NamedTuple

from graphdsl.frontend.program import BodyState, VariableValue
from graphdsl.ir.graph import Node
from graphdsl.ir.model import Model
from graphdsl.ir.traversal import reachable, topological_order, upstream
from graphdsl.ir.uses import Uses
from graphdsl.registry.traits import Trait, ops_with

_WRITING_OPS = ops_with(Trait.WRITES_STATE) - ops_with(Trait.OPTIMIZES)


class _Update(NamedTuple):
    """One copy's change to the variable."""

    writes: list[str]
    accesses: list[str]  # the writes, and the copy's reads that lead to them


def order_in_function(body: BodyState) -> None:
    """Orders a function's updates, and notes which variables a call of it changes."""
    uses = Uses(body.graph.nodes)
    changed = [name for name in body.captured if _writes(body, uses, _value(body, name))]
    body.program.changed_by_calls.update(changed)
    if not body.program.shared_variables.isdisjoint(changed):
        _order(body, ())


def order_in_main(body: BodyState, model: Model) -> None:
    """Orders the updates, without making one step or signature run those of another."""
    if not body.program.shared_variables:
        return
    results = [signature.outputs for signature in model.signatures.values()] or [model.outputs]
    runs = [[tensor.node for tensor in outputs.values()] for outputs in results]
    groups = [name for name, node in body.graph.nodes.items() if node.op == "NoOp"]  # run by name
    _order(body, runs + [[name] for name in {*model.steps, *model.initializers, *groups}])


def _order(body: BodyState, runs: Sequence[Iterable[str]]) -> None:
    nodes, uses = body.graph.nodes, Uses(body.graph.nodes)
    shared = body.program.shared_variables
    values = [
        _value(body, name) for name in sorted(shared) if body.is_root or name in body.captured
    ]
    found = [(value, _updates(body, uses, value)) for value in values]
    if not (found := [(value, updates) for value, updates in found if len(updates) > 1]):
        return
    needed_by = _runs_needing(list(topological_order(nodes)), runs)
    place = {name: index for index, name in enumerate(nodes)}
    is_reordered = False  # until then every new edge leads forwards, and so closes no cycle
    for value, each in found:
        masks = {u.writes[0]: reduce(or_, (needed_by[name] for name in u.writes)) for u in each}
        compiled = sorted(each, key=lambda update: place[update.writes[0]])
        updates = sorted(compiled, key=lambda update: -masks[update.writes[0]].bit_count())
        is_reordered |= updates != compiled
        is_chain = True
        for index, update in enumerate(updates):
            _read_afresh(body, value, update)
            if not index:
                continue
            before = updates[index - 1].writes
            adds_work = masks[update.writes[0]] & ~masks[before[0]]
            if adds_work or (is_reordered and upstream(nodes, before) & {*update.accesses}):
                is_chain = False
            else:
                _wait(body, update.accesses, before)
        for update in () if is_chain else updates:
            _lock(body, value, update)


def _value(body: BodyState, name: str) -> VariableValue:
    model = body.program.model
    return body.variable(model.variables[name], model.origin)


def _runs_needing(ordered: Sequence[Node], runs: Sequence[Iterable[str]]) -> dict[str, int]:
    """Returns for each node a bit for each of the runs that needs it."""
    masks = dict.fromkeys((node.name for node in ordered), 0)
    for index, roots in enumerate(runs):
        for name in roots:
            masks[name] |= 1 << index
    for node in reversed(ordered):
        for name in masks.keys() & node.predecessors():
            masks[name] |= masks[node.name]
    return masks


def _writes(body: BodyState, uses: Uses, value: VariableValue) -> list[Node]:
    variable = value.variable
    by_calls = variable.name in body.program.changed_by_calls
    return [
        node
        for node in uses.consumers(value.handle.node, control=False)
        if node.name != variable.assign
        and (node.op in _WRITING_OPS or (by_calls and any(node.functions())))
    ]


def _updates(body: BodyState, uses: Uses, value: VariableValue) -> list[_Update]:
    nodes, prefixes = body.graph.nodes, body.copies.get(value.variable.name, set())
    by_copy: dict[str, list[str]] = {}
    for node in _writes(body, uses, value):
        outer = (node.name[:end] for end in range(len(node.name), -1, -1))
        prefix = next(filter(prefixes.__contains__, outer), None)
        if any(node.functions()):
            by_copy[node.name] = [node.name]
        elif prefix is not None:
            by_copy.setdefault(prefix, []).append(node.name)

    def update(prefix: str, writes: list[str]) -> _Update:
        inner = tuple(other for other in prefixes if other != prefix and other.startswith(prefix))

        def own_predecessors(name: str) -> list[str]:
            found = (n for n in nodes[name].predecessors() if n.startswith(prefix))
            return [n for n in found if not n.startswith(inner) and n not in sources]

        own = reachable(writes, own_predecessors) if prefix in prefixes else writes
        return _Update(writes, [n for n in own if sources & {t.node for t in nodes[n].inputs}])

    sources = {value.handle.node, (value.shared_read or value.handle).node}
    return [update(prefix, writes) for prefix, writes in by_copy.items()]


def _read_afresh(body: BodyState, value: VariableValue, update: _Update) -> None:
    """Gives the update reads of its own, in place of the one that the whole graph has."""
    nodes = body.graph.nodes
    for index, node in enumerate(nodes[name] for name in update.accesses):
        if value.shared_read in node.inputs:
            assembler = body.assembler(node.name, node.origin)
            read = assembler.add("ReadVariableOp", value.handle, dtype=value.dtype)
            inputs = tuple(
                read if tensor == value.shared_read else tensor for tensor in node.inputs
            )
            nodes[node.name] = replace(node, inputs=inputs)
            update.accesses[index] = read.node
    update.accesses.extend(name for name in update.writes if name not in update.accesses)


def _wait(body: BodyState, names: Iterable[str], after: Iterable[str]) -> None:
    nodes = body.graph.nodes
    for node in [nodes[name] for name in names]:
        control_inputs = tuple(dict.fromkeys((*node.control_inputs, *after)))
        nodes[node.name] = replace(node, control_inputs=control_inputs)


def _lock(body: BodyState, value: VariableValue, update: _Update) -> None:
    """Holds a mutex round the update. It is taken last, so its holder waits for no other update."""
    nodes, uses, first = body.graph.nodes, Uses(body.graph.nodes), update.writes[0]
    inside = uses.downstream(update.accesses, control=True) & upstream(nodes, update.writes)
    inside.update(update.accesses)
    needs = {other for name in inside for other in nodes[name].predecessors()} - inside
    waiting = {node.name for name in update.writes for node in uses.consumers(name, control=True)}
    add = body.assembler(first, nodes[first].origin).add
    lock = add("MutexLock", add("MutexV2", shared_name=value.variable.name), after=sorted(needs))
    _wait(body, update.accesses, [lock.node])
    _wait(body, waiting - inside, [add("ConsumeMutexLock", lock, after=update.writes).node])
