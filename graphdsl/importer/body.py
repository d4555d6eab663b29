"""The nodes of one graph or function, as the sections `inputs`, `constants` and `nodes`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

from graphdsl import emit, registry
from graphdsl.analysis import tensor_names
from graphdsl.importer.values import Values
from graphdsl.ir import dtypes
from graphdsl.ir.dtypes import DType
from graphdsl.ir.graph import AttrVariable, Function, Graph, Node, Tensor, TensorId
from graphdsl.registry import fields as op_fields
from graphdsl.registry.traits import RESULT_ATTRS, SWITCH_OPS
from graphdsl.schema.scalars import escaped

# The dtypes that a bare number or bool has when nothing asks for another.
_NATURAL = (dtypes.INT32, dtypes.FLOAT32, dtypes.BOOL)


@cache
def _fields(op: str) -> list[op_fields.Field]:
    return op_fields.fields(registry.get(op))


class Body:
    """Writes one body. `kept` nodes stay entries; `shallow` functions' results can be inferred."""

    def __init__(
        self,
        graph: Graph,
        function: Function | None,
        values: Values,
        kept: Collection[str],
        shallow: Collection[str],
        variables: Collection[str] = (),
    ) -> None:
        self._graph, self._nodes, self._function = graph, graph.nodes, function
        self._values, self._shallow, self._variables = values, shallow, variables
        self._prefix = f"{function.name}/" if function else ""
        self._is_generic = bool(function and function.generics)
        self._use_counts = Counter(kept)
        self._use_counts.update(p for node in graph.nodes.values() for p in node.predecessors())
        self._in_place: set[str] = set()
        self._many_types: dict[str, tuple[DType, ...]] = {}  # so that a wide Split stays linear

    def sections(self, written: Collection[str], assets: Mapping[str, Path]) -> dict[str, Any]:
        """Returns the sections, without the nodes in `written`, which are in some other one."""
        inputs, constants, nodes = {}, [], {}
        for name, node in self._nodes.items():
            if name in written:
                continue
            if _is_plain_constant(node):
                constants.append(node)
            elif _is_plain_input(node) and not self._function:
                inputs[name] = self.input(node)
            else:
                nodes[name] = self._node(node)
                if name in assets:
                    nodes[name]["value"] = {"asset": escaped(str(assets[name]))}
        entries = {
            node.name: {"asset": escaped(str(assets[node.name]))}
            if node.name in assets
            else self._values.tensor(node.attrs["value"], self._prefix + node.name)
            for node in constants
            if node.name not in self._in_place
        }
        found = {"inputs": inputs, "constants": entries, "nodes": nodes}
        return {name: section for name, section in found.items() if section}

    def input(self, node: Node) -> dict[str, Any]:
        attrs, key = dict(node.attrs), self._prefix + node.name
        dtype, shape = attrs.pop("dtype"), attrs.pop("shape")
        noted = attrs.get("_output_shapes")
        only = noted[0] if type(noted) is tuple and len(noted) == 1 else None
        if self._function and getattr(only, "dims", None) is not None:
            (shape,) = attrs.pop("_output_shapes")
        entry: dict[str, Any] = {"dtype": self._values.attr(dtype, key)}
        if shape.dims is not None:
            entry["shape"] = list(shape.dims)
        if node.device:
            entry["device"] = escaped(node.device)
        if attrs:
            entry["attrs"] = self._values.extra_attrs(attrs, key)
        return entry

    def reference(self, tensor: TensorId) -> str:
        """Returns a tensor's name, with its output's name if not the first and if unambiguous."""
        name, port = tensor
        node = self._nodes.get(name)
        if node is not None and (port or node.op in SWITCH_OPS) and self._types(name):
            ports = tensor_names.named_ports(node, self._graph)
            label = next((key for key, place in ports.items() if place == port), None)
            if label is not None and self._readings(f"{name}.{label}") == 1:
                return f"{name}.{label}"
        return name if not port and ("." not in name or self._readings(name) == 1) else str(tensor)

    def _readings(self, text: str) -> int:
        return len(tensor_names.parse(text, self._nodes.__contains__))

    def _node(self, node: Node) -> dict[str, Any]:
        key = self._prefix + node.name
        if node.op in self._graph.functions:
            entry: dict[str, Any] = {"call": escaped(node.op)}
            if node.inputs:
                entry["args"] = [self.reference(tensor) for tensor in node.inputs]
            extra = node.attrs
        elif not (op := registry.find(node.op)) or not _has_its_inputs(node, op):
            # No spec can have this, but it shows all that there is to mend.
            entry = {"op": escaped(node.op), "inputs": list(map(self.reference, node.inputs))}
            extra = node.attrs
        else:
            entry, implied = {"op": node.op}, self._implied(node, op)
            inputs = self._inputs(node, op)
            for field in _fields(node.op):
                if field.arg is not None:
                    entry[field.name] = inputs[field.own_name]
                elif field.own_name not in implied and field.own_name in node.attrs:
                    entry[field.name] = self._values.attr(node.attrs[field.own_name], key)
            extra = {name: value for name, value in node.attrs.items() if name not in op.attrs}
        if extra:
            entry["attrs"] = self._values.extra_attrs(extra, key)
        if node.device:
            entry["device"] = escaped(node.device)
        if node.control_inputs:
            entry["after"] = list(dict.fromkeys(node.control_inputs))
        if node.allow:
            entry["allow"] = list(node.allow)
        return entry

    def _implied(self, node: Node, op: registry.Op) -> set[str]:
        """Returns the attributes that can be left out, as the compiler infers the same values."""
        attrs = node.attrs
        found = {key for key, value in op.defaults.items() if emit.same_attr(attrs.get(key), value)}
        found -= op.inferred
        if node.op == "VarHandleOp":
            found.discard("shared_name")
            if attrs["shared_name"] == node.name and not self._function:
                found.add("shared_name")
        if self._is_generic:
            return found
        spans, unlike = op.input_ports(attrs), set[str]()
        for arg in op.inputs:
            kinds = tuple(self._dtype(node.inputs[port]) for port in spans[arg.name])
            if self._has_handle(node, spans[arg.name]) and not any(node.functions()):
                unlike |= {arg.type_attr, arg.types_attr}
            elif arg.types_attr:
                (found if kinds == attrs[arg.types_attr] else unlike).add(arg.types_attr)
            elif arg.type_attr and kinds:
                (found if set(kinds) == {attrs.get(arg.type_attr)} else unlike).add(arg.type_attr)
            found.add(arg.count_attr)
        if node.op == "Const" and getattr(attrs["value"], "dtype", None) is attrs["dtype"]:
            found.add("dtype")
        if node.op == "ReadVariableOp":
            producer = self._nodes.get(node.inputs[0].node, node)
            if producer.op == "VarHandleOp" and producer.attrs["dtype"] is attrs["dtype"]:
                found.add("dtype")
        if "Tout" in op.attrs and node.op in RESULT_ATTRS and attrs["Tout"] == self._results(node):
            found.add("Tout")
        return found - unlike

    def _has_handle(self, node: Node, ports: range) -> bool:
        """True if an input is the handle of one of `variables`, whose bare name means its value."""
        tensors = (node.inputs[port] for port in ports)
        return any(t.node in self._variables and self._dtype(t) is dtypes.RESOURCE for t in tensors)

    def _results(self, node: Node) -> tuple[DType | AttrVariable, ...] | None:
        named = node.attrs[RESULT_ATTRS[node.op]]
        name = (named[0] if type(named) is tuple else named).name
        if name not in self._shallow:
            return None
        return tuple(result.dtype for result in self._graph.functions[name].results)

    def _dtype(self, tensor: TensorId) -> DType:
        kinds = self._types(tensor.node)
        found = kinds[tensor.port] if tensor.port < len(kinds) else None
        return found.base if isinstance(found, DType) else dtypes.INVALID

    def _types(self, name: str) -> tuple[DType, ...]:
        """Returns a node's dtypes, or none if it is missing or too broken to tell."""
        kinds = self._many_types.get(name, ())
        if not kinds:
            with suppress(LookupError, TypeError, ValueError):
                kinds = registry.output_types(self._nodes[name], self._graph)
            if len(kinds) > 1:
                self._many_types[name] = kinds
        return kinds

    def _inputs(self, node: Node, op: registry.Op) -> dict[str, Any]:
        """Returns the inputs by the OpDef's names.

        A constant that is named under its only consumer is written in place.
        """
        groups, typed = [], set()
        for arg, tensors in zip(op.inputs, registry.named_inputs(node).values(), strict=True):
            stem = f"{node.name}/{op.spelling(arg.name)}"
            names = [f"{stem}/{index}" if arg.is_list else stem for index in range(len(tensors))]
            own = [t.node == n and self._may_move(t) for t, n in zip(tensors, names, strict=True)]
            groups.append((arg, zip(tensors, own, strict=True)))
            if not all(own):
                typed.add(arg.type_attr)
        found = {}
        for arg, pairs in groups:
            literal = partial(self._literal, op=op, arg=arg, has_typed_peer=arg.type_attr in typed)
            items = [literal(t) if is_own else self.reference(t) for t, is_own in pairs]
            found[arg.name] = items if arg.is_list else items[0]
        return found

    def _may_move(self, tensor: TensorId) -> bool:
        is_own = self._use_counts[tensor.node] == 1 and not self._is_generic
        return (
            is_own and tensor.node in self._nodes and _is_plain_constant(self._nodes[tensor.node])
        )

    def _literal(
        self, tensor_id: TensorId, op: registry.Op, arg: registry.Arg, has_typed_peer: bool
    ) -> Any:
        """Returns a constant to write in place: bare, if the compiler would infer its dtype."""
        self._in_place.add(tensor_id.node)
        tensor = self._nodes[tensor_id.node].attrs["value"]
        written, dtype = self._values.tensor(tensor, self._prefix + tensor_id.node), tensor.dtype
        if not isinstance(written, dict) or "shape" in written or dtype.kind == "complex":
            return written
        if arg.type_attr:
            is_natural = dtype in _NATURAL and op.attrs[arg.type_attr].default in (None, dtype)
            is_told = has_typed_peer or is_natural
        else:
            is_told = arg.dtype is not None
        if not is_told:
            return written
        return {"value": written["value"]} if dtype is dtypes.STRING else written["value"]


def _has_its_inputs(node: Node, op: registry.Op) -> bool:
    try:
        return sum(map(len, op.input_ports(node.attrs).values())) == len(node.inputs)
    except (LookupError, TypeError, ValueError):
        return False


def _is_bare(node: Node) -> bool:
    """True if the node has no control inputs or waivers, which only `nodes` can say."""
    return not (node.control_inputs or node.allow)


def _is_plain_input(node: Node) -> bool:
    is_whole = "dtype" in node.attrs and not node.inputs
    return node.op == "Placeholder" and is_whole and _is_bare(node)


def _is_plain_constant(node: Node) -> bool:
    if node.op != "Const" or node.device or not _is_bare(node) or len(node.attrs) != 2:
        return False
    value = node.attrs.get("value")
    return type(value) is Tensor and value.dtype is node.attrs.get("dtype")
