"""Making the nodes under `init` wait until the variables that they use have their first values.

`init` runs all that it waits for at once, so an assignment there could be overwritten.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from graphdsl.ir.graph import TensorId
from graphdsl.ir.model import Gradient, Model
from graphdsl.ir.names import NameGenerator, with_node_names
from graphdsl.ir.traversal import upstream
from graphdsl.ir.uses import Uses


def wait_for_variables(model: Model) -> None:
    """Adds the control inputs. A node that others need too is copied: it must not reset them."""
    nodes = model.graph.nodes
    starting = upstream(nodes, model.initializers)
    variables = [variable for name, variable in model.variables.items() if name in starting]
    if not variables:
        return
    uses, waits = Uses(nodes), dict[str, list[str]]()
    for variable in variables:
        ordered = {variable.assign} | uses.downstream([variable.assign], control=True)
        for node in uses.consumers(variable.name, control=False):
            if node.name in starting and node.name not in ordered:
                waits.setdefault(node.name, []).append(variable.assign)
    affected = (waits.keys() | uses.downstream(waits, control=True)) & starting
    others = [*(nodes.keys() - starting), *(tensor.node for tensor in model.outputs.values())]
    shared = upstream(nodes, [*others, *(variable.value.node for variable in variables)])
    fresh = NameGenerator(nodes).fresh
    names = {name: name for name in nodes}
    names |= {name: fresh(f"init/{name}") for name in sorted(affected & shared)}
    for name in [name for name in nodes if name in affected]:
        node = with_node_names(nodes[name], names)
        after = (*node.control_inputs, *waits.get(name, ()))
        nodes[node.name] = replace(node, control_inputs=after)
    model.initializers = [names[name] for name in model.initializers]
    model.gradients = [new for old in model.gradients for new in _split(old, affected, names)]


def _split(request: Gradient, affected: set[str], names: dict[str, str]) -> Iterator[Gradient]:
    """Yields the request for the nodes that keep their inputs, and one for those that wait."""

    def moved(tensor: TensorId) -> TensorId:
        return tensor._replace(node=names[tensor.node])

    pairs = list(zip(request.wrt, request.results, strict=True))
    kept = [(wrt, name) for wrt, name in pairs if name not in affected or names[name] != name]
    waiting = [(moved(wrt), names[name]) for wrt, name in pairs if name in affected]
    if kept:
        yield request._replace(wrt=tuple(w for w, _ in kept), results=tuple(n for _, n in kept))
    if waiting:
        yield request._replace(
            name=f"init/{request.name}" if kept else request.name,
            of=moved(request.of),
            upstream=request.upstream and moved(request.upstream),
            wrt=tuple(wrt for wrt, _ in waiting),
            results=tuple(name for _, name in waiting),
        )
