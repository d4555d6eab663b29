"""Running one node on constants, to learn whether its kernel accepts them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

from graphdsl import emit, registry
from graphdsl.diagnostics import NOWHERE
from graphdsl.edit.assembler import Assembler
from graphdsl.engine.capi import TensorFlowError
from graphdsl.engine.messages import gist
from graphdsl.engine.session import Options, Session
from graphdsl.ir.graph import Graph, Node, Tensor, Versions

_NAME = "tried"


def failure(node: Node, inputs: Sequence[Tensor]) -> str | None:
    """Returns the CPU kernel's complaint, or None. The op must be pure, and must not abort."""
    graph = Graph(Versions(registry.GRAPH_VERSION))
    constants = tuple(map(Assembler(graph, "", NOWHERE).constant, inputs))
    attrs = {name: node.attrs[name] for name in registry.get(node.op).attrs}
    graph.nodes[_NAME] = Node(_NAME, node.op, constants, attrs)
    return _run(emit.to_bytes(graph))


@lru_cache(maxsize=64)
def _run(graph_def: bytes) -> str | None:
    try:
        with Session.open(graph_def, Options()) as session:
            session.prepare([], [], [_NAME])([])
    except TensorFlowError as error:
        return gist(error.message)
    return None
