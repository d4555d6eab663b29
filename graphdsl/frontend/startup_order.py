"""Making the nodes under `init` wait until the variables that they use have their first values.

`init` runs all that it waits for at once, so an assignment there could be overwritten.
"""

from __future__ import annotations

from dataclasses import replace

from graphdsl.ir.model import Model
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
    if any(not affected.isdisjoint(request.results) for request in model.gradients):
        return  # a gradient is derived later, under its own name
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
