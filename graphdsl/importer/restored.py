"""What a SavedModel's checkpoint holds for its variables and tables, by running its own restore."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from graphdsl.edit.assembler import Assembler
from graphdsl.edit.prune import prune
from graphdsl.engine.session import Options
from graphdsl.formats.meta_graph import VARIABLE_OPS
from graphdsl.ir.graph import Array, Node, TensorId
from graphdsl.ir.model import Model, Startup
from graphdsl.proto import pool
from graphdsl.runtime.running import Runner

DENSE_TABLE = "MutableDenseHashTable"
TABLE_OPS = ("MutableHashTable", DENSE_TABLE)


def table_op(verb: str, table: Node) -> str:
    """The op that exports or fills this table: older tables have ops of their own."""
    return f"LookupTable{verb}" + ("V2" if table.op.endswith("V2") else "")


def read_state(model: Model, restore: Startup, holders: Iterable[Node]) -> dict[str, list[Array]]:
    """A variable's value, or a table's keys and values. What is not restored is left out."""
    graph = model.graph.copy()
    nodes = Assembler(graph, "graphdsl.state", model.origin)
    reads: dict[str, list[TensorId]] = {}
    tests: dict[str, TensorId] = {}
    for holder in holders:
        tensor, attrs = TensorId(holder.name), holder.attrs
        if holder.op == "VarHandleOp":
            tests[holder.name] = nodes.add("VarIsInitializedOp", tensor)
            reads[holder.name] = [nodes.add("ReadVariableOp", tensor, dtype=attrs["dtype"])]
        elif holder.op in VARIABLE_OPS:
            tests[holder.name] = nodes.add("IsVariableInitialized", tensor)
            reads[holder.name] = [nodes.add("Identity", tensor)]
        else:
            kinds = {"Tkeys": attrs["key_dtype"], "Tvalues": attrs["value_dtype"]}
            reads[holder.name] = nodes.outputs(
                nodes.add(table_op("Export", holder), tensor, **kinds)
            )
            reads[holder.name] += holder.inputs  # a dense table's empty and deleted keys
    roots = [
        tensor.node
        for tensors in (*reads.values(), tests.values(), restore.feeds)
        for tensor in tensors
    ]
    reader = replace(model, graph=prune(graph, [restore.target, *roots]), startup=[restore])
    with Runner(reader, Options()) as runner:
        answers = runner.call({}, list(tests.values())) if tests else []
        restored = dict(zip(tests, answers, strict=True))
        reads = {name: tensors for name, tensors in reads.items() if restored.get(name, True)}
        wanted = [tensor for tensors in reads.values() for tensor in tensors]
        values = iter(runner.call({}, wanted) if wanted else ())
    state = {name: [next(values) for _ in tensors] for name, tensors in reads.items()}
    return {
        name: _entries(graph.nodes[name], *found)
        if graph.nodes[name].op.startswith(DENSE_TABLE)
        else found
        for name, found in state.items()
    }


def _entries(table: Node, keys: Array, values: Array, *markers: Array) -> list[Array]:
    """A dense table exports all its buckets, each flattened, with a marker in those not in use."""
    used = np.all([(keys != marker.reshape(-1)).any(axis=1) for marker in markers], axis=0)
    count, value_dims = int(used.sum()), table.attrs["value_shape"].dims or ()
    return [keys[used].reshape(count, *markers[0].shape), values[used].reshape(count, *value_dims)]


def untrainable(meta: Any) -> set[str]:
    """The names, of nodes or shared, of the variables that training should leave alone."""
    saved = [node.variable for node in meta.object_graph_def.nodes if node.HasField("variable")]

    def collected(key: str) -> set[str]:
        items = meta.collection_def[key].bytes_list.value if key in meta.collection_def else ()
        names = (pool.message("VariableDef").FromString(item).variable_name for item in items)
        return {name.removesuffix(":0") for name in names}

    fixed = collected("variables") - collected("trainable_variables")
    return fixed | {variable.name for variable in saved if not variable.trainable}
