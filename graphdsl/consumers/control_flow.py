"""What converters take of a graph's structure: inputs, constants, loops and branches.

No case of one node shows this, so `tools/consumers/structure.yaml` holds each row to the real one.
"""

from __future__ import annotations

from graphdsl.consumers.consumer import Consumer
from graphdsl.consumers.tables import Limit
from graphdsl.engine.shape_inference import ShapeInference
from graphdsl.ir.graph import Node
from graphdsl.registry.traits import LOOP_OPS

IF_OPS = frozenset({"If", "StatelessIf"})
STRUCTURE = LOOP_OPS | IF_OPS | {"Const", "Placeholder", "PlaceholderWithDefault", "NoOp", "Identity"}


def limit(consumer: Consumer, node: Node, shapes: ShapeInference) -> Limit | None:
    if node.op in LOOP_OPS | IF_OPS and consumer.name == "opencv":
        return Limit()
    return consumer.untried_dtype(node)
