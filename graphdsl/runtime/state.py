"""What a model's variables and tables hold once it has started."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import numpy as np

from graphdsl.analysis.resources import table_op
from graphdsl.edit.assembler import Assembler
from graphdsl.ir.graph import Array, Node, TensorId
from graphdsl.ir.model import Model
from graphdsl.registry.traits import VARIABLE_OPS
from graphdsl.runtime.confined import open_confined

DENSE_TABLE_OPS = ("MutableDenseHashTable", "MutableDenseHashTableV2")


def read_state(
    model: Model, resources: Iterable[Node], weights: Mapping[str, Array] | None = None
) -> dict[str, list[Array]]:
    """Returns each table's keys and values, and the value of each variable that has one."""
    graph = model.graph.copy()
    assembler = Assembler(graph, "graphdsl.state", model.origin)
    reads: dict[str, list[TensorId]] = {}
    tests: dict[str, TensorId] = {}
    for node in resources:
        handle = TensorId(node.name)
        if node.op == "VarHandleOp":
            tests[node.name] = assembler.add("VarIsInitializedOp", handle)
            reads[node.name] = [assembler.add("ReadVariableOp", handle, dtype=node.attrs["dtype"])]
        elif node.op in VARIABLE_OPS:
            tests[node.name] = assembler.add("IsVariableInitialized", handle)
            reads[node.name] = [assembler.add("Identity", handle)]
        else:
            kinds = {"Tkeys": node.attrs["key_dtype"], "Tvalues": node.attrs["value_dtype"]}
            export = assembler.add(table_op("Export", node), handle, **kinds)
            # A dense table's inputs are its empty and deleted keys.
            reads[node.name] = [*assembler.outputs(export), *node.inputs]
    roots = [tensor.node for tensors in (*reads.values(), tests.values()) for tensor in tensors]
    with open_confined(model.with_graph(graph), roots, weights) as runner:
        results = runner.call({}, list(tests.values())) if tests else []
        restored = dict(zip(tests, results, strict=True))
        reads = {name: tensors for name, tensors in reads.items() if restored.get(name, True)}
        wanted = [tensor for tensors in reads.values() for tensor in tensors]
        values = iter(runner.call({}, wanted) if wanted else ())
    state = {name: [next(values) for _ in tensors] for name, tensors in reads.items()}
    dense = [graph.nodes[name] for name in state if graph.nodes[name].op in DENSE_TABLE_OPS]
    return state | {table.name: _entries(table, *state[table.name]) for table in dense}


def _entries(table: Node, keys: Array, values: Array, *markers: Array) -> list[Array]:
    """Returns a dense table's entries. It exports every bucket, flat, and marks the unused ones."""
    used = np.all([(keys != marker.reshape(-1)).any(axis=1) for marker in markers], axis=0)
    count, value_dims = int(used.sum()), table.attrs["value_shape"].dims or ()
    return [keys[used].reshape(count, *markers[0].shape), values[used].reshape(count, *value_dims)]
