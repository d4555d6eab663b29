"""What a GraphDef means, read with TensorFlow's own classes and none of graphdsl's code.

Two GraphDefs with equal meanings differ only in default attributes, `:0`, order, tensor encoding
and debug information.
"""

import hashlib
import math

import numpy as np


def read_graph_def(tf, path):
    from google.protobuf import text_format

    data = path.read_bytes()
    if b"\x12" in data:
        return tf.compat.v1.GraphDef.FromString(data)
    return text_format.Parse(data.decode(), tf.compat.v1.GraphDef())


def differences(one, other):
    """The first few facts on which two GraphDefs differ."""
    left, right = facts(one), facts(other)
    keys = [key for key in left | right if left.get(key, "absent") != right.get(key, "absent")]
    return [(key, left.get(key, "absent"), right.get(key, "absent")) for key in keys[:5]]


def facts(graph_def):
    library, versions = graph_def.library, graph_def.versions
    found = {
        "versions": (versions.producer, versions.min_consumer, sorted(versions.bad_consumers)),
        "gradients": sorted((g.function_name, g.gradient_func) for g in library.gradient),
        "registered gradients": sorted(
            (g.gradient_func, g.registered_op_type) for g in library.registered_gradients
        ),
    }
    found |= _nodes("", graph_def.node, lambda name: name.removesuffix(":0"))
    for function in library.function:
        found |= _function(function)
    return found


def _function(function):
    signature, name = function.signature, function.signature.name

    def arg(item):
        handles = [(h.dtype, _shape(h.shape)) for h in item.handle_data]
        kinds = item.type, item.type_attr, item.number_attr, item.type_list_attr, item.is_ref
        return item.name, kinds, handles

    def tensor(text):
        return text.removesuffix(":0")

    found = {
        "arguments": [arg(item) for item in signature.input_arg],
        "results": [arg(item) for item in signature.output_arg],
        "generics": {a.name: a.SerializeToString(deterministic=True) for a in signature.attr},
        "stateful": signature.is_stateful,
        "control outputs": sorted(signature.control_output),
        "returns": {key: tensor(value) for key, value in function.ret.items()},
        "control returns": dict(function.control_ret),
        "attributes": _attrs(function.attr),
        "argument attributes": {i: _attrs(a.attr) for i, a in function.arg_attr.items() if a.attr},
        "resource ids": dict(function.resource_arg_unique_id),
    }
    return {(name, key): v for key, v in found.items()} | _nodes(name, function.node_def, tensor)


def _nodes(owner, nodes, tensor):
    from tensorflow.python.framework import op_def_registry

    found = {}
    for node in nodes:
        data = [tensor(name) for name in node.input if not name.startswith("^")]
        control = {name for name in node.input if name.startswith("^")}
        found[owner, node.name, "node"] = node.op, node.device, data, control
        attrs, op = _attrs(node.attr), op_def_registry.get(node.op)
        for declared in op.attr if op else ():
            if declared.HasField("default_value"):
                attrs.setdefault(declared.name, _attr(declared.default_value))
            if declared.type.startswith("list") and attrs.get(declared.name, 0) is None:
                attrs[declared.name] = []
        found |= {(owner, node.name, "attribute", key): value for key, value in attrs.items()}
    return found


def _attrs(attrs):
    return {name: _attr(value) for name, value in attrs.items()}


def _attr(value):
    kind = value.WhichOneof("value")
    if kind == "list":
        return [_item(f.name, item) for f, items in value.list.ListFields() for item in items]
    return kind and _item(kind, getattr(value, kind))


def _item(kind, value):
    if kind == "func":
        return kind, value.name, _attrs(value.attr)
    return kind, {"f": repr, "shape": _shape, "tensor": _tensor}.get(kind, lambda v: v)(value)


def _shape(shape):
    return None if shape.unknown_rank else [dim.size for dim in shape.dim]


def _tensor(proto):
    import tensorflow as tf

    shape = _shape(proto.tensor_shape) or []
    if proto.dtype in (tf.resource, tf.variant) or not math.prod(shape):
        return proto.dtype, shape
    if math.prod(shape) > 1 << 26 and not proto.tensor_content:
        # Too large to expand. Its last value fills the rest, so its start says everything.
        proto = type(proto).FromString(proto.SerializeToString())
        proto.tensor_shape.CopyFrom(tf.TensorShape([1 << 16]).as_proto())
    if proto.dtype == tf.string:
        values = tf.io.parse_tensor(proto.SerializeToString(), tf.string).numpy()
        data = repr(np.asarray(values, object).tolist()).encode()
    else:
        data = tf.make_ndarray(proto).tobytes()
    return proto.dtype, shape, data if len(data) <= 64 else hashlib.sha256(data).hexdigest()
