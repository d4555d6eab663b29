"""Making a signature's inputs and outputs all that a standalone graph shows its callers."""

from __future__ import annotations

from dataclasses import replace

from graphdsl.edit.assembler import Assembler
from graphdsl.edit.inlining import forwarding
from graphdsl.edit.renaming import renamed
from graphdsl.ir import dtypes
from graphdsl.ir.graph import Node
from graphdsl.ir.model import Model, Purpose
from graphdsl.ir.names import NODE_NAME, NameGenerator, plain_name
from graphdsl.passes.manager import PassContext


def fix_defaults(model: Model, context: PassContext) -> Model:
    """Fixes each Placeholder that is no input at its default. Text stays, as it may be a path."""
    fed = model.preserved().union(model.roots(Purpose.SERVE))

    def fixed(node: Node) -> Node:
        is_open = node.op == "PlaceholderWithDefault" and node.name not in fed
        if is_open and node.attrs["dtype"] is not dtypes.STRING:
            return forwarding(node, node.inputs, [node.attrs["dtype"]])
        return node

    nodes = {name: fixed(node) for name, node in model.graph.nodes.items()}
    return (
        model
        if nodes == model.graph.nodes
        else replace(model, graph=replace(model.graph, nodes=nodes))
    )


def name_after_signature(model: Model, context: PassContext) -> Model:
    """Gives the inputs and outputs of the one signature its names, and moves others aside."""
    ((key, signature),) = model.signatures.items()
    graph, outputs, wanted = model.graph.copy(), {}, NameGenerator(model.init_ops)
    changes = {i.tensor.node: wanted.fresh(_node_name(n)) for n, i in signature.inputs.items()}
    for name, tensor in signature.outputs.items():
        outputs[name] = tensor
        if tensor != (name, 0) or tensor.node in changes:
            origin = graph.nodes[tensor.node].origin
            outputs[name] = Assembler(graph, tensor.node, origin).add("Identity", tensor)
        changes[outputs[name].node] = wanted.fresh(_node_name(name))
    taken = set(changes.values())
    spare = NameGenerator(graph.nodes, taken)
    changes |= {
        name: spare.fresh(name) for name in sorted(taken & graph.nodes.keys() - changes.keys())
    }
    signatures = {key: signature._replace(outputs=outputs)}
    return renamed(replace(model, graph=graph, outputs=outputs, signatures=signatures), changes)


def _node_name(key: str) -> str:
    return key if NODE_NAME.fullmatch(key) else plain_name(key)
