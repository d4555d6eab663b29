"""An export's state: written by TensorFlow's own SaveV2, and the nodes that restore it."""

from __future__ import annotations

import os
import shutil
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from graphdsl.analysis.file_access import path_variables
from graphdsl.analysis.resources import assignment, find_resources, shared_name, table_op
from graphdsl.diagnostics import RunError, quoted, spec_error
from graphdsl.edit.assembler import Assembler
from graphdsl.edit.large_constants import as_variables
from graphdsl.ir import dtypes
from graphdsl.ir.dtypes import DType
from graphdsl.ir.graph import Array, Graph, Node, TensorId
from graphdsl.ir.model import Model, Restore
from graphdsl.ir.traversal import upstream
from graphdsl.ir.uses import Uses
from graphdsl.passes.state import starting_plainly
from graphdsl.registry.traits import STORED_OPS, VARIABLE_OPS
from graphdsl.runtime.confined import open_confined
from graphdsl.runtime.running import Runner
from graphdsl.serving.signatures import needed_by_any
from graphdsl.support.checkpoints import checkpoint_files

# Nodes that an export adds are named under this.
PREFIX = "export"

# How an export restores its checkpoint, and the variables that it restores.
Saver = tuple[Restore, list[Node]]


def write(model: Model, graph: Graph, weights: Mapping[str, Array], prefix: Path) -> Saver | None:
    """Starts the model, saves the state that `graph` has, and adds its restoring to `graph`."""
    if model.restore and not model.restore.has_values and not weights:
        name = model.restore.prefix.name
        message = f"the model has variables, but its checkpoint {name}.index is missing"
        raise spec_error("no-values", message, "give one with --weights", model.origin)
    if model.restore and model.restore.op in graph.nodes:
        if weights or not Path(f"{model.restore.prefix}.index").is_file():
            message = "this checkpoint has more than variables and tables, so it must be copied"
            hint = "only a V2 checkpoint can be, and --weights cannot change it"
            raise spec_error("no-values", message, hint, model.origin)
        return _copy(model.restore, graph, prefix)
    if model.restore:
        handles, optional = _restored_state(model, graph)
        model = replace(model, init_ops=[], initializers=[])
    else:
        handles, optional = _lasting_variables(model, graph), set()
    _require_values(_inner_variables(graph))
    saving = Assembler(model.graph.copy(), PREFIX, model.origin)
    known, feeds = _move_constants(graph, saving)
    known |= _initial_values(model, handles, weights)
    started = [node for node in handles if node not in known]
    tests = {node: _is_initialized(saving, node) for node in started if node.op in VARIABLE_OPS}
    contents = {node: _contents(saving, node) for node in started}
    contents |= {node: {node.name: tensor} for node, tensor in known.items()}
    roots = [t.node for tensors in contents.values() for t in tensors.values()]
    roots += (tensor.node for tensor in tests.values())
    # Which variables a SavedModel restores is known only once it has.
    if optional:
        with open_confined(replace(model, graph=saving.graph), roots, weights) as runner:
            empty = _empty(runner, tests)
        contents = {
            n: found for n, found in contents.items() if n not in optional or n not in empty
        }
        tests = {node: test for node, test in tests.items() if node in contents}
    if not contents:
        return None
    stored = {name: tensor for tensors in contents.values() for name, tensor in tensors.items()}
    save = saving.add("SaveV2", os.fsencode(prefix), [*stored], [""] * len(stored), stored.values())
    with open_confined(replace(model, graph=saving.graph), [*roots, save.node], weights) as runner:
        _require_values(_empty(runner, tests))
        prefix.parent.mkdir()
        run_writer(runner, save.node, feeds)
    kinds = {
        node: {k: saving.dtype(t) for k, t in found.items()} for node, found in contents.items()
    }
    return _add_restore(Assembler(graph, PREFIX, model.origin), kinds, prefix), [*tests, *known]


def _move_constants(
    graph: Graph, saving: Assembler
) -> tuple[dict[Node, TensorId], dict[TensorId, Array]]:
    """Makes large constants variables. Returns the tensor to save for each, and their feeds."""
    changed, moved = as_variables(graph, saving.graph.nodes)
    if moved:
        graph.nodes.clear()
        graph.nodes.update(changed.nodes)
        graph.functions = changed.functions
    fed = {handle: saving.placeholder(value.dtype, value.shape) for handle, value in moved.values()}
    return fed, {fed[handle]: value.array() for handle, value in moved.values()}


def _initial_values(
    model: Model, handles: list[Node], weights: Mapping[str, Array]
) -> dict[Node, TensorId]:
    """Returns the variables that end start-up with their `init`, and so need not be assigned."""
    plain = starting_plainly(model) - weights.keys()
    return {node: model.variables[node.name].initial for node in handles if node.name in plain}


def run_writer(runner: Runner, node: str, feeds: Mapping[TensorId, Any] = {}) -> None:
    """Runs a node that writes one of the export's files. Raises OSError, as any write would."""
    try:
        runner.call(feeds, [], [node])
    except RunError as error:
        raise OSError(error.diagnostics[0].message.rpartition("; ")[2]) from None


def _copy(restore: Restore, graph: Graph, prefix: Path) -> Saver:
    """Copies a SavedModel's checkpoint and keeps its saver, which restores what ours cannot."""
    prefix.parent.mkdir()
    for file in checkpoint_files(restore.prefix):
        shutil.copyfile(file, f"{prefix}{file.name.removeprefix(restore.prefix.name)}")
    return restore, [node for node in graph.nodes.values() if node.op in VARIABLE_OPS]


def _restored_state(model: Model, graph: Graph) -> tuple[list[Node], set[Node]]:
    """Returns the handles of what `graph` needs of a checkpoint, and those that it also sets."""
    assert model.restore is not None
    restored = upstream(model.graph.nodes, [model.restore.op])
    outside = (node for node in model.graph.nodes.values() if node.name in restored)
    savers = {(node.op, shared_name(node)): node for node in outside if node.op in STORED_OPS}
    handles, optional = [], set()
    for state in find_resources(graph, lambda node: node.op in STORED_OPS):
        saver = savers.get((state.handle.op, shared_name(state.handle)))
        is_outside = graph.nodes.get(state.handle.name) is state.handle
        handle = state.handle if is_outside else saver
        is_set = bool(state.initializers()) or state.handle.op not in VARIABLE_OPS
        if handle is not None and (saver or not is_set):
            handles.append(graph.nodes.setdefault(handle.name, handle))
            optional |= {handle} if is_set and handle.op in VARIABLE_OPS else set()
    return handles, optional


def _contents(assembler: Assembler, handle: Node) -> dict[str, TensorId]:
    """Returns the tensors that hold a variable or a table, by their names in the checkpoint."""
    if handle.op in VARIABLE_OPS:
        return {handle.name: read(assembler, handle)}
    kinds = {"Tkeys": handle.attrs["key_dtype"], "Tvalues": handle.attrs["value_dtype"]}
    keys = assembler.add(table_op("Export", handle), TensorId(handle.name), **kinds)
    return {f"{handle.name}:keys": keys, f"{handle.name}:values": TensorId(keys.node, 1)}


def _empty(runner: Runner, tests: Mapping[Node, TensorId]) -> list[Node]:
    states = runner.call({}, [*tests.values()]) if tests else []
    return [node for node, is_ready in zip(tests, states, strict=True) if not is_ready]


def read(assembler: Assembler, variable: Node) -> TensorId:
    if variable.op == "VarHandleOp":
        return assembler.add(
            "ReadVariableOp", TensorId(variable.name), dtype=variable.attrs["dtype"]
        )
    return assembler.add("Identity", TensorId(variable.name))


def _lasting_variables(model: Model, graph: Graph) -> list[Node]:
    """Returns the variables to save: not scratch ones, which get their value in each request."""
    steps = [node for node in graph.nodes.values() if node.op in ("AssignVariableOp", "Assign")]
    if not model.init_is_known:
        # Before a table is filled, a file's path may be assigned. A weight's first value may not.
        live = needed_by_any(graph, model)
        steps = [n for n in steps if n.name in live or dtypes.STRING in n.attrs.values()]
    assigned = {node.inputs[0].node for node in steps}
    if model.is_imported:  # in any other spec, the rule never-filled has seen to this
        assigned -= _read_first(model, graph)
    started = upstream(model.graph.nodes, model.init_ops)
    paths = path_variables(model)
    variables = (node for node in graph.nodes.values() if node.op in VARIABLE_OPS)
    variables = (node for node in variables if shared_name(node) not in paths)
    return [node for node in variables if node.name in started or node.name not in assigned]


def _read_first(model: Model, graph: Graph) -> set[str]:
    """Returns the variables that a request may read before it, or loading, has assigned them."""
    live, loading = needed_by_any(graph, model), upstream(graph.nodes, model.initializers)
    uses = Uses(graph.nodes)
    return {
        variable.handle.name
        for variable in find_resources(graph, lambda node: node.op in VARIABLE_OPS)
        if loading.isdisjoint(access.entry for access in variable.initializers())
        and not variable.is_set_first(uses, live)
    }


def _inner_variables(graph: Graph) -> list[Node]:
    """Returns the variables that only functions have a handle to, and that nothing assigns."""
    variables = (
        find_resources(graph, lambda node: node.op in VARIABLE_OPS) if graph.functions else []
    )
    inner = (v for v in variables if graph.nodes.get(v.handle.name) is not v.handle)
    return [
        variable.handle for variable in inner if variable.readers() and not variable.initializers()
    ]


def _is_initialized(assembler: Assembler, variable: Node) -> TensorId:
    op = "VarIsInitializedOp" if variable.op == "VarHandleOp" else "IsVariableInitialized"
    return assembler.add(op, TensorId(variable.name))


def _require_values(empty: list[Node]) -> None:
    if empty:
        others = f" and {len(empty) - 1} more have" if empty[1:] else " has"
        message = f"the variable {quoted(empty[0].name)}{others} no value to export"
        hint = "a GraphDef holds no weights unless it is frozen: give its checkpoint with "
        hint += "--weights. In a spec, declare it under `variables`."
        raise spec_error("no-values", message, hint, empty[0].origin)


def _add_restore(
    assembler: Assembler, stored: Mapping[Node, Mapping[str, DType]], prefix: Path
) -> Restore:
    kinds = {name: dtype for parts in stored.values() for name, dtype in parts.items()}
    path = assembler.constant("", dtypes.STRING, assembler.fresh_name("checkpoint"))
    first = assembler.add("RestoreV2", path, [*kinds], [""] * len(kinds), dtypes=[*kinds.values()])
    values, steps = {name: TensorId(first.node, port) for port, name in enumerate(kinds)}, []
    for node, parts in stored.items():
        if node.op in VARIABLE_OPS:
            op, attrs = assignment(node)
        else:
            keys = node.attrs["key_dtype"], node.attrs["value_dtype"]
            op, attrs = table_op("Import", node), dict(zip(("Tin", "Tout"), keys, strict=True))
        inputs = TensorId(node.name), *map(values.get, parts)
        steps.append(assembler.add(op, *inputs, **attrs).node)
    restore = assembler.add("NoOp", name=assembler.fresh_name("restore"), after=steps)
    return Restore(restore.node, path, prefix)
