"""What converters take of a graph's structure: inputs, constants, loops and branches.

No case of one node shows this, so `tools/consumers/structure.yaml` holds it to the real ones.
"""

from __future__ import annotations

from graphdsl.consumers.consumer import Consumer
from graphdsl.consumers.tables import Limit
from graphdsl.engine.shape_inference import ShapeInference
from graphdsl.ir.graph import Node, TensorId
from graphdsl.registry.traits import LOOP_OPS

IF_OPS = frozenset({"If", "StatelessIf"})
_SOURCES = frozenset({"Const", "Placeholder", "PlaceholderWithDefault"})
STRUCTURE = LOOP_OPS | IF_OPS | _SOURCES | {"NoOp", "Identity"}


def limit(consumer: Consumer, node: Node, shapes: ShapeInference) -> Limit | None:
    if consumer.name == "opencv":
        if node.op in LOOP_OPS | IF_OPS | {"PlaceholderWithDefault"}:
            return Limit()
        if node.op == "Placeholder" and len(shapes.shape(TensorId(node.name)) or ()) < 2:
            return Limit(("a rank that is unknown or below 2",), "unreliable")
    if node.op in IF_OPS and node.attrs["Tcond"].kind != "bool":
        return Limit((f"Tcond={node.attrs['Tcond']}",), "untried")
    return consumer.untried_dtype(node)
