"""Graph to GraphDef. The same graph gives the same bytes, in any process.

Attribute values are encoded by protobuf. Nodes are framed here, which lets equal attributes be
encoded once and a large tensor go out without a copy.
"""

from __future__ import annotations

from array import array
from collections.abc import Iterable
from typing import Any

import numpy as np

from graphdsl import registry
from graphdsl.diagnostics import quoted, spec_error
from graphdsl.ir.dtypes import DType
from graphdsl.ir.graph import (
    HANDLE_ATTRS,
    AttrVariable,
    Function,
    FunctionRef,
    Graph,
    Node,
    Tensor,
    TensorId,
)
from graphdsl.proto import attr_protos, pool
from graphdsl.support import files, limits

Chunk = bytes | memoryview

# Field numbers, with the wire type of a length-delimited field.
_GRAPH_NODE, _GRAPH_LIBRARY, _GRAPH_VERSIONS = b"\x0a", b"\x12", b"\x22"
_LIBRARY_FUNCTION, _FUNCTION_NODE = b"\x0a", b"\x1a"
_NODE_NAME, _NODE_OP, _NODE_INPUT = b"\x0a", b"\x12", b"\x1a"
_NODE_DEVICE, _NODE_ATTR = b"\x22", b"\x2a"
_MAP_KEY, _MAP_VALUE, _ATTR_TENSOR, _TENSOR_CONTENT = b"\x0a", b"\x12", b"\x42", b"\x22"

# Notes on a node, which are not written themselves. They list the attributes that its reader does
# not know, and those for which it has another default.
LEFT_OUT, ALWAYS_WRITTEN = "_left_out", "_always_written"

_FEW_VALUES = 8
_ONE_BYTE = [bytes([length]) for length in range(0x80)]
TOO_LARGE_HINT = (
    "keep large weights in `variables`, load them with --weights, and `export` rather than freeze. "
    "For one value repeated, use the op Fill or write `compact: true`."
)


def to_bytes(graph: Graph, strip_defaults: bool = False) -> bytes:
    return b"".join(to_chunks(graph, strip_defaults))


def to_text(graph: Graph, strip_defaults: bool = False) -> str:
    from google.protobuf import text_format

    proto = pool.message("GraphDef").FromString(to_bytes(graph, strip_defaults))
    return text_format.MessageToString(proto)


def write(graph: Graph, path: files.StrPath, strip_defaults: bool = False) -> None:
    """Writes text where `path` ends in `.pbtxt`, and otherwise the binary form."""
    if str(path).lower().endswith(".pbtxt"):
        chunks: list[Chunk] = [to_text(graph, strip_defaults).encode()]
    else:
        chunks = to_chunks(graph, strip_defaults)
    with files.replacing(path) as stream:
        stream.writelines(chunks)


def to_chunks(graph: Graph, strip_defaults: bool = False) -> list[Chunk]:
    """Returns the GraphDef in pieces, to be joined or written one after another."""
    check_size(graph)
    encoder = _Encoder(strip_defaults)
    chunks: list[Chunk] = []
    for node in graph.nodes.values():
        inputs = [name if not port else f"{name}:{port}" for name, port in node.inputs]
        encoded = encoder.node(node, inputs)
        if isinstance(encoded, bytes):
            chunks.append(_field(_GRAPH_NODE, encoded))
        else:
            chunks += framed(_GRAPH_NODE, encoded)
    if graph.functions or graph.gradient_functions or graph.registered_gradients:
        chunks += framed(_GRAPH_LIBRARY, _library(graph, encoder))
    versions = pool.message("VersionDef")(**graph.versions._asdict())
    chunks.append(_field(_GRAPH_VERSIONS, versions.SerializeToString()))
    _refuse_above_limit(sum(map(len, chunks)), graph)
    return chunks


def check_size(graph: Graph) -> None:
    """Refuses a graph whose constants are too large, before any of them is expanded."""
    _refuse_above_limit(sum(size for size, _ in _constants(graph)), graph)


def _constants(graph: Graph) -> list[tuple[int, Node]]:
    return [
        (value.values.nbytes if value.compact else value.nbytes, node)
        for body in graph.bodies()
        for node in body.nodes.values()
        for value in node.attrs.values()
        if type(value) is Tensor
    ]


def _refuse_above_limit(size: int, graph: Graph) -> None:
    if size > limits.GRAPH_BYTES:
        nodes = _constants(graph) or [(0, next(iter(graph.nodes.values())))]
        largest, node = max(nodes, key=lambda pair: pair[0])
        message = f"the graph would take {files.human_size(size)}, but a GraphDef holds under 2 GiB"
        message += f"; its largest constant is {quoted(node.name)}, at {files.human_size(largest)}"
        raise spec_error("graph-too-large", message, TOO_LARGE_HINT, node.origin)


def _varint(number: int) -> bytes:
    if number < 0x80:
        return _ONE_BYTE[number]
    return bytes([number & 0x7F | 0x80]) + _varint(number >> 7)


def _field(tag: bytes, payload: bytes) -> bytes:
    size = len(payload)
    return tag + (_ONE_BYTE[size] if size < 0x80 else _varint(size)) + payload


def framed(tag: bytes, chunks: list[Chunk]) -> list[Chunk]:
    """Returns a length-delimited field that holds the chunks."""
    return [tag + _varint(sum(map(len, chunks))), *chunks]


def attr_bytes(value: Any) -> bytes:
    """Returns a serialised AttrValue."""
    proto = pool.message("AttrValue")()
    attr_protos.write_attr(proto, value)
    return proto.SerializeToString(deterministic=True)  # type: ignore[no-any-return]


def attr_key(value: Any) -> Any:
    """Returns a key that is equal for values written alike; `==` would confuse 1, 1.0 and True."""
    kind = type(value)
    if kind is tuple:
        return tuple(map(attr_key, value))
    if kind is FunctionRef:
        return kind, value.name, frozenset((name, attr_key(item)) for name, item in value.attrs)
    if kind is float:
        return kind, array("f", [value]).tobytes()
    return kind, attr_bytes(value) if kind is Tensor else value


def same_attr(one: Any, other: Any) -> bool:
    return one is other or bool(attr_key(one) == attr_key(other))


class _Encoder:
    def __init__(self, strip_defaults: bool) -> None:
        self._strip_defaults = strip_defaults
        self._attrs: dict[tuple[str, Any], bytes] = {}

    def node(self, node: Node, inputs: list[str]) -> bytes | list[Chunk]:
        """Returns a NodeDef: in pieces if it holds a large tensor."""
        parts: list[Any] = [_field(_NODE_NAME, node.name.encode())]
        parts.append(_field(_NODE_OP, node.op.encode()))
        for name in inputs:
            parts.append(_field(_NODE_INPUT, name.encode()))
        for name in node.control_inputs:
            parts.append(_field(_NODE_INPUT, b"^" + name.encode()))
        if node.device:
            parts.append(_field(_NODE_DEVICE, node.device.encode()))
        attrs, known, whole = node.attrs, self._attrs, True
        names: Iterable[str] = _non_default_attrs(node) if self._strip_defaults else attrs
        if LEFT_OUT in attrs or ALWAYS_WRITTEN in attrs:
            unwritten = {LEFT_OUT, ALWAYS_WRITTEN, *attrs.get(LEFT_OUT, ())}
            names = {*names, *attrs.get(ALWAYS_WRITTEN, ())} - unwritten
        for name in sorted(names):
            value = attrs[name]
            kind = type(value)
            if kind is Tensor:
                key = (name, _tensor_key(value))
            else:
                key = (name, value if kind is DType else attr_key(value))
            encoded = known.get(key)
            if encoded is None:
                if kind is Tensor and attr_protos.is_large(value):
                    parts += _large_tensor_attr(name, value)
                    whole = False
                    continue
                entry = _field(_MAP_KEY, name.encode()) + _field(_MAP_VALUE, attr_bytes(value))
                encoded = known[key] = _field(_NODE_ATTR, entry)
            parts.append(encoded)
        return b"".join(parts) if whole else parts


def _tensor_key(tensor: Tensor) -> Any:
    """Returns a few numbers by value, as layers repeat their shapes, and others by identity."""
    if tensor.values.size > _FEW_VALUES or not tensor.dtype.size:
        return tensor
    return tensor.dtype, tensor.shape, tensor.compact, tensor.values.tobytes()


def _non_default_attrs(node: Node) -> list[str]:
    op = registry.find(node.op)
    defaults = op.defaults if op else {}
    return [k for k, v in node.attrs.items() if k not in defaults or not same_attr(v, defaults[k])]


def _large_tensor_attr(name: str, tensor: Tensor) -> list[Chunk]:
    header = pool.message("TensorProto")()
    attr_protos.write_tensor(header, tensor, with_values=False)
    content = np.ascontiguousarray(tensor.array()).reshape(-1).view(np.uint8).data
    proto = [header.SerializeToString(), *framed(_TENSOR_CONTENT, [content])]
    value = framed(_MAP_VALUE, framed(_ATTR_TENSOR, proto))
    return framed(_NODE_ATTR, [_field(_MAP_KEY, name.encode()), *value])


def _library(graph: Graph, encoder: _Encoder) -> list[Chunk]:
    library, chunks = pool.message("FunctionDefLibrary")(), []
    for name in sorted(graph.functions):
        chunks += framed(_LIBRARY_FUNCTION, _function(graph.functions[name], graph, encoder))
    for name, gradient in sorted(graph.gradient_functions.items()):
        library.gradient.add(function_name=name, gradient_func=gradient)
    for name, op in sorted(graph.registered_gradients.items()):
        library.registered_gradients.add(gradient_func=name, registered_op_type=op)
    return [*chunks, library.SerializeToString(deterministic=True)]


def _function(function: Function, graph: Graph, encoder: _Encoder) -> list[Chunk]:
    proto, args = pool.message("FunctionDef")(), set(function.args)

    def tensor_name(tensor: TensorId) -> str:
        """Returns `node:output:index`, as a function names a tensor, or an argument's name."""
        if tensor.node in args:
            return tensor.node
        node = function.nodes[tensor.node]
        if node.op in graph.functions:
            return f"{tensor.node}:{graph.functions[node.op].results[tensor.port].name}:0"
        ports = registry.get(node.op).output_ports(node.attrs)
        name = next(name for name, span in ports.items() if tensor.port in span)
        return f"{tensor.node}:{name}:{tensor.port - ports[name].start}"

    _write_signature(proto, function)
    chunks: list[Chunk] = []  # the nodes from the first with a large tensor on
    for node in function.nodes.values():
        if node.name not in args:
            encoded = encoder.node(node, [tensor_name(tensor) for tensor in node.inputs])
            if isinstance(encoded, bytes) and not chunks:
                proto.node_def.add().MergeFromString(encoded)
            else:
                chunks += framed(
                    _FUNCTION_NODE, [encoded] if isinstance(encoded, bytes) else encoded
                )
    proto.ret.update({result.name: tensor_name(result.tensor) for result in function.results})
    proto.ret.update(function.undeclared_results)
    proto.control_ret.update(function.control)
    for name, value in function.attrs.items():
        attr_protos.write_attr(proto.attr[name], value)
    return [proto.SerializeToString(deterministic=True), *chunks]


def _write_signature(proto: Any, function: Function) -> None:
    def add(args: Any, name: str, dtype: DType | AttrVariable) -> Any:
        if isinstance(dtype, AttrVariable):
            return args.add(name=name, type_attr=dtype.name)
        return args.add(name=name, type=dtype.base.number, is_ref=dtype.is_reference)

    signature = proto.signature
    signature.name, signature.is_stateful = function.name, function.stateful
    for index, name in enumerate(function.args):
        attrs = function.nodes[name].attrs
        arg = add(signature.input_arg, name, attrs["dtype"])
        for dtype, shape in zip(*(attrs.get(key, ()) for key in HANDLE_ATTRS), strict=False):
            attr_protos.write_shape(arg.handle_data.add(dtype=dtype.number).shape, shape.dims)
        for key in attrs.keys() - {"dtype", "shape", *HANDLE_ATTRS}:
            attr_protos.write_attr(proto.arg_attr[index].attr[key], attrs[key])
        if name in function.resource_ids:
            proto.resource_arg_unique_id[index] = function.resource_ids[name]
    for result in function.results:
        add(signature.output_arg, result.name, result.dtype)
    signature.control_output.extend(function.control)
    for name, declaration in function.generics.items():
        attr_protos.write_declaration(signature.attr.add(), name, declaration)
