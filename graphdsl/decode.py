"""GraphDef to Graph: the inverse of `emit`. Missing default attributes are filled in."""

from __future__ import annotations

from typing import Any

from graphdsl import registry
from graphdsl.diagnostics import NOWHERE, DiagnosticError, Origin, quoted
from graphdsl.ir.dtypes import DType
from graphdsl.ir.graph import (
    HANDLE_ATTRS,
    AttrVariable,
    Function,
    Graph,
    Node,
    Result,
    Shape,
    TensorId,
    Versions,
)
from graphdsl.proto import attr_protos, pool


def from_bytes(data: bytes, origin: Origin = NOWHERE) -> Graph:
    return from_proto(pool.message("GraphDef").FromString(data), origin)


def from_proto(
    proto: Any, origin: Origin = NOWHERE, unreadable: dict[str, DiagnosticError] | None = None
) -> Graph:
    """Decodes a GraphDef. Unknown ops and missing inputs are kept; other faults are raised.

    A function that reads an unknown op's output goes into `unreadable` instead, if that is given.
    """
    versions = proto.versions
    graph = Graph(Versions(versions.producer, versions.min_consumer, tuple(versions.bad_consumers)))
    library = proto.library
    results = {f.signature.name: [a.name for a in f.signature.output_arg] for f in library.function}
    for item in library.function:
        name = item.signature.name
        try:
            graph.functions[name] = _function(item, results, origin.at("functions", name))
        except DiagnosticError as error:
            if unreadable is None or error.code != "unknown-op":
                raise
            unreadable[name] = error
    graph.gradient_functions = {g.function_name: g.gradient_func for g in library.gradient}
    graph.registered_gradients = {
        g.gradient_func: g.registered_op_type for g in library.registered_gradients
    }
    for item in proto.node:
        node = _add_node(graph.nodes, item, results, origin)
        node.inputs = tuple(parse_tensor_id(n) for n in item.input if not n.startswith("^"))
    return graph


def parse_tensor_id(name: str) -> TensorId:
    """Reads `node` or `node:2`."""
    node, _, port = name.rpartition(":")
    has_port = node and port.isdecimal() and len(port) < 10
    return TensorId(node, int(port)) if has_port else TensorId(name)


def _add_node(nodes: dict[str, Node], proto: Any, functions: Any, origin: Origin) -> Node:
    name = proto.name
    if name in nodes:
        raise DiagnosticError("invalid-graph", f"two nodes are called {quoted(name)}")
    op = None if proto.op in functions else registry.find(proto.op)
    try:
        attrs = attr_protos.read_attrs(proto.attr)
    except DiagnosticError as error:
        raise DiagnosticError("invalid-graph", f"node {quoted(name)}: {error.message}") from None
    if op:
        # Old graphs write an empty list as an attribute with no value.
        lists = (key for key, attr in op.attrs.items() if attr.kind.startswith("list"))
        attrs = op.defaults | attrs | {key: () for key in lists if attrs.get(key, ()) is None}
    after = tuple(text[1:] for text in proto.input if text.startswith("^"))
    nodes[name] = Node(name, proto.op, (), attrs, after, proto.device, origin.at("nodes", name))
    return nodes[name]


def _function(proto: Any, results: dict[str, list[str]], origin: Origin) -> Function:
    signature = proto.signature
    args = [arg.name for arg in signature.input_arg]
    nodes = {name: _argument(proto, i, origin.at("nodes", name)) for i, name in enumerate(args)}
    for item in proto.node_def:
        _add_node(nodes, item, results, origin)

    def tensor(text: str) -> TensorId:
        name, *rest = text.split(":")
        try:
            node = nodes[name]
            if not rest or rest == ["0"]:
                return TensorId(name)
            if node.op in results:
                return TensorId(name, results[node.op].index(rest[0]))
            ports = registry.get(node.op).output_ports(node.attrs)[rest[0]]
            return TensorId(name, ports[int(rest[1]) if rest[1:] else 0])
        except (LookupError, ValueError, TypeError):
            message = f"function {quoted(signature.name)} reads {quoted(text)}"
            op = nodes[name].op if name in nodes else None
            if op is not None and op not in results and not registry.find(op):
                message += f", an output of the unknown op {quoted(op)}"
                hint = "load its library with --op-library"
                raise DiagnosticError("unknown-op", message, hint) from None
            raise DiagnosticError("invalid-graph", f"{message}, which does not exist") from None

    for item in proto.node_def:
        nodes[item.name].inputs = tuple(tensor(n) for n in item.input if not n.startswith("^"))
    outputs, declared = signature.output_arg, set(results[signature.name])
    return Function(
        signature.name,
        args,
        nodes,
        [Result(arg.name, _arg_type(arg), tensor(proto.ret.get(arg.name, ""))) for arg in outputs],
        {name: proto.control_ret[name] for name in sorted(proto.control_ret)},
        attr_protos.read_attrs(proto.attr),
        signature.is_stateful,
        {attr.name: attr_protos.read_declaration(attr) for attr in signature.attr},
        {args[i]: number for i, number in proto.resource_arg_unique_id.items() if i < len(args)},
        {k: v for k, v in sorted(proto.ret.items()) if k not in declared and v in args},
    )


def _argument(function: Any, index: int, origin: Origin) -> Node:
    arg = function.signature.input_arg[index]
    attrs: dict[str, Any] = {"dtype": _arg_type(arg), "shape": Shape(None)}
    if index in function.arg_attr:
        attrs |= attr_protos.read_attrs(function.arg_attr[index].attr)
    if arg.handle_data:
        kinds = tuple(attr_protos.read_dtype(item.dtype) for item in arg.handle_data)
        shapes = tuple(Shape(attr_protos.read_shape(item.shape)) for item in arg.handle_data)
        attrs |= zip(HANDLE_ATTRS, (kinds, shapes), strict=True)
    return Node(arg.name, "Placeholder", attrs=attrs, origin=origin)


def _arg_type(arg: Any) -> DType | AttrVariable:
    if arg.number_attr or arg.type_list_attr:
        message = f"the function argument {quoted(arg.name)} is a list, which is not supported"
        raise DiagnosticError("invalid-graph", message)
    if arg.type_attr:
        return AttrVariable(arg.type_attr)
    dtype = attr_protos.read_dtype(arg.type)
    return dtype.reference if arg.is_ref else dtype
