"""Finding where open sizes of different dimensions meet. One may be 1, and then it is broadcast."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from graphdsl import registry
from graphdsl.consumers import opencv
from graphdsl.consumers.consumer import Consumer
from graphdsl.consumers.facts import attribute_facts, operand_facts
from graphdsl.consumers.tables import Limit
from graphdsl.engine.dimension_names import DimensionNames
from graphdsl.engine.shape_inference import ShapeInference
from graphdsl.ir.graph import Node
from graphdsl.ir.model import Model

MAY_DIFFER = "open sizes that may differ"
_OF_BROADCASTING = {
    "some broadcasting", "broadcasting of more than a scalar", "broadcast batches",
    *(f"broadcast {name}" for name in "xy"),
    *(f"{name} broadcast along its own axes" for name in "xy"),
    *(f"{name} broadcast from more than a scalar" for name in "xy"),
}  # fmt: skip


def illegal_nodes(
    consumer: Consumer, model: Model, shapes: ShapeInference
) -> Iterator[tuple[Node, ShapeInference, Limit]]:
    """Yields each node of the main graph that may have to broadcast, and then would not work."""
    names = DimensionNames(_with_every_size_named(model), shapes)
    for node in model.graph.nodes.values():
        if len(node.inputs) == 2 and _cannot_broadcast(consumer, node, shapes):
            x, y = (reversed(names.shape(tensor) or ()) for tensor in node.inputs)
            pairs = zip(x, y, strict=False)
            if any(
                isinstance(m, str) and n not in (m, 1, None) for p in pairs for m, n in (p, p[::-1])
            ):
                yield node, shapes, Limit((MAY_DIFFER,), "unreliable")


def _cannot_broadcast(consumer: Consumer, node: Node, shapes: ShapeInference) -> bool:
    if consumer.name == "opencv":
        return node.op in opencv.ARITHMETIC
    limits = consumer.measured.limits(node.op) if consumer.measured else ()
    limits = [limit for limit in limits if _OF_BROADCASTING.intersection(limit.facts)]
    if not limits or registry.named_inputs(node).keys() != {"x", "y"}:
        return False
    known = attribute_facts(node) | operand_facts(node, shapes) | _OF_BROADCASTING
    return any(known.issuperset(limit.facts) for limit in limits)


def _with_every_size_named(model: Model) -> Model:
    inputs = dict(model.inputs)
    for key, item in inputs.items():
        if item.dims:
            dims = tuple(f"{key}[{i}]" if n is None else n for i, n in enumerate(item.dims))
            inputs[key] = item._replace(dims=dims)
    return replace(model, inputs=inputs)
