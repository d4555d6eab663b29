"""The nodes that stand for a call, once its function's body is copied in under its name."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from graphdsl import registry
from graphdsl.analysis.calls import effects
from graphdsl.ir.devices import merge_devices
from graphdsl.ir.dtypes import DType
from graphdsl.ir.graph import Function, Graph, Node, TensorId
from graphdsl.registry.traits import ENTER_OPS


def copy_body(
    call: Node, function: Function, graph: Graph, fresh: Callable[[str], str], start: str | None
) -> list[Node]:
    """Returns the copies, and last a node of the call's name that passes on the results.

    Whatever has an effect waits for `start`. With no `start`, the arguments stay as nodes.
    """
    given = dict(zip(function.args, call.inputs, strict=True))
    skipped = given if start else {}
    kept = [node for node in function.nodes.values() if node.name not in skipped]
    names = {name: tensor.node for name, tensor in skipped.items()}
    names |= {node.name: fresh(node.name) for node in kept}

    def moved(old: TensorId) -> TensorId:
        return skipped.get(old.node) or TensorId(names[old.node], old.port)

    copies = []
    for node in kept:
        attrs = {key: value for key, value in node.attrs.items() if key != "_class"}
        if node.op in ENTER_OPS:
            attrs["frame_name"] = f"{call.name}/{attrs.get('frame_name')}"
        copy = replace(node, inputs=tuple(map(moved, node.inputs)), attrs=attrs)
        waits = [start] if start and effects([node], graph) else []
        copy.control_inputs = (*(names.get(name, name) for name in node.control_inputs), *waits)
        copy.name, copy.device = names[node.name], merge_devices(call.device, node.device)
        if node.name in given:
            copy = forwarding(copy, [given[node.name]], [attrs["dtype"]])
        copies.append(copy)

    must_run = (names.get(name, name) for name in function.control.values())
    waits = [start] if start else list(call.control_inputs)
    last = replace(call, op=function.name, control_inputs=(*waits, *must_run))
    kinds = [kind.base for kind in registry.output_types(last, graph)]
    return [*copies, forwarding(last, [moved(r.tensor) for r in function.results], kinds)]


def forwarding(node: Node, tensors: Sequence[TensorId], kinds: Sequence[DType]) -> Node:
    """Returns the node as one that only passes on the tensors."""
    if len(tensors) == 1:
        return replace(node, op="Identity", inputs=tuple(tensors), attrs={"T": kinds[0]})
    op, attrs = ("IdentityN", {"T": tuple(kinds)}) if tensors else ("NoOp", {})
    return replace(node, op=op, inputs=tuple(tensors), attrs=attrs)
