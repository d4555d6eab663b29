"""Random draws in training that follow from the epoch and the step, so that a run can be resumed.

A stateful op keeps its place in its stream inside the session, where no weights file can hold it.
"""

from __future__ import annotations

import zlib
from dataclasses import replace

import numpy as np

from graphdsl.edit.editor import GraphEditor
from graphdsl.ir import dtypes
from graphdsl.ir.graph import Array, Graph, Node
from graphdsl.ir.model import Model, Purpose
from graphdsl.ir.traversal import upstream
from graphdsl.registry.traits import Trait, traits

POSITION = "graphdsl.train/position"

_STATELESS = {
    "RandomUniform": "StatelessRandomUniform",
    "RandomUniformInt": "StatelessRandomUniformInt",
    "RandomStandardNormal": "StatelessRandomNormal",
    "TruncatedNormal": "StatelessTruncatedNormal",
}


def position(epoch: int, step: int) -> dict[str, Array]:
    return {POSITION: np.array([0, epoch << 32 | step], np.int64)}


def with_positioned_draws(model: Model) -> Model:
    """Returns the model with the common draws of its steps made stateless, seeded by `POSITION`."""
    nodes = model.graph.nodes
    names = upstream(nodes, model.roots(Purpose.TRAIN)) - upstream(nodes, model.startup_roots())
    draws = [node for name, node in nodes.items() if name in names and node.op in _STATELESS]
    editor = GraphEditor(model.graph, keep_order=False)
    if not draws or editor.has_frames:
        return model
    where = editor.assembler(Node(POSITION, "NoOp", origin=model.origin))
    fed = where.placeholder(dtypes.INT64, (2,), POSITION)
    for node in draws:
        assembler, (shape, *bounds) = (
            editor.assembler(node),
            editor.inputs(editor.body.nodes[node.name]),
        )
        # As with stateful ops, two of one seed draw alike, and two of none do not.
        seeds = node.attrs.get("seed", 0), node.attrs.get("seed2", 0)
        own = zlib.crc32(str(seeds if any(seeds) else node.name).encode())
        seed = assembler.add("AddV2", fed, assembler.constant([own, 0], dtypes.INT64))
        kind = {} if bounds else {"dtype": node.attrs["dtype"]}
        drawn = assembler.add(_STATELESS[node.op], shape, seed, *bounds, **kind)
        editor.replace_node(editor.body.nodes[node.name], [drawn])
    return model.with_graph(*editor.finish())


def reseeded(model: Model, epoch: int) -> Model:
    """Returns the model with other seeds, for this epoch, in the stateful draws that are left.

    Such are those in a function, and a cuDNN op's dropout. With none, it is the same model.
    """
    graph: Graph = model.graph
    starting = upstream(graph.nodes, model.startup_roots())

    def changed(nodes: dict[str, Node], is_main: bool) -> dict[str, Node]:
        return {
            name: replace(node, attrs=node.attrs | {"seed2": node.attrs.get("seed2", 0) + epoch})
            for name, node in nodes.items()
            if _is_seeded_draw(node) and not (is_main and name in starting)
        }

    main = changed(graph.nodes, True)
    functions = {
        name: replace(function, nodes=function.nodes | found)
        for name, function in graph.functions.items()
        if (found := changed(function.nodes, False))
    }
    if not (main or functions):
        return model
    return model.with_graph(
        replace(graph, nodes=graph.nodes | main, functions=graph.functions | functions)
    )


def _is_seeded_draw(node: Node) -> bool:
    is_seeded = node.attrs.get("seed") or node.attrs.get("seed2")
    return bool(is_seeded and (node.attrs.get("dropout") or Trait.RANDOM in traits(node.op)))
