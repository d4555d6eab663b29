"""For each op whose arguments can be made up, our NodeDef is the one that tf.raw_ops makes."""

import numpy as np

import graphdsl
from graphdsl import ops, registry
from graphdsl.ir import dtypes
from graphdsl.registry.fields import fields

PREFERRED = (dtypes.FLOAT32, dtypes.INT32, dtypes.INT64, dtypes.STRING)

# For these, `tf.raw_ops` has another default than the op itself, or encodes it differently.
ALWAYS_GIVEN = {"shared_name", "adaptative", "adaptive", "bad_color"}


def pick(attr):
    allowed = attr.allowed or PREFERRED
    return attr.default or next((dtype for dtype in PREFERRED if dtype in allowed), allowed[0])


def made_up_attr(name, attr, size):
    kind, count = attr.kind, max(attr.minimum or 0, 1)
    if kind == "list(int)":
        return [1] * max(attr.minimum or 0, size)
    item = {
        "int": max(attr.minimum or 0, 2 if "size" in name else 1),
        "float": 0.25,
        "bool": True,
        "string": attr.allowed[0] if attr.allowed else "text",
        "shape": [2],
        "tensor": np.arange(4, dtype="u1" if name == "bad_color" else "f4"),
    }
    inner = kind.removeprefix("list(").removesuffix(")")
    value = pick(attr).name if inner == "type" else item[inner]
    return value if inner == kind else [value] * count


def made_up_arguments(op, size):
    """The dtypes of each input (a list for a list input), and each required attribute."""
    inputs, attrs = {}, {}
    for field in fields(op):
        if arg := field.arg:
            attr = op.attrs.get(arg.type_attr or arg.types_attr)
            dtype = arg.dtype or pick(attr._replace(default=None) if arg.types_attr else attr)
            dtype = dtype.reference if arg.by_reference else dtype
            count = (
                max(op.attrs[arg.count_attr or arg.types_attr].minimum or 0, 1)
                if arg.is_list
                else 0
            )
            inputs[field.name] = [dtype] * count if arg.is_list else dtype
        elif field.own_name not in op.inferred and (
            field.attr.default is None or field.name in ALWAYS_GIVEN
        ):
            attrs[field.name] = made_up_attr(field.name, field.attr, size)
    return inputs, attrs


def with_sources(inputs, make):
    return {
        name: [make(f"{name}_{i}", d) for i, d in enumerate(dtype)]
        if isinstance(dtype, list)
        else make(name, dtype)
        for name, dtype in inputs.items()
    }


def theirs(tf, op, inputs, attrs):
    def source(name, dtype):
        make = tf.raw_ops.VariableV2 if dtype.is_reference else tf.raw_ops.Placeholder
        return make(dtype=dtype.base.name, shape=None, name=f"in/{name}")

    attrs = {
        k: tf.make_tensor_proto(v) if isinstance(v, np.ndarray) else v for k, v in attrs.items()
    }
    with tf.Graph().as_default() as graph:
        getattr(tf.raw_ops, op.name)(**with_sources(inputs, source), **attrs, name="it")
    return graph.get_operation_by_name("it").node_def


def ours(tf, op, inputs, attrs):
    nodes = {}

    def source(name, dtype):
        make = ops.VariableV2 if dtype.is_reference else ops.Placeholder
        nodes[f"in/{name}"] = make(dtype=dtype.base.name, shape=None, allow=["no-kernel"])
        return f"in/{name}"

    model = getattr(ops, op.name)
    nodes["it"] = model(**with_sources(inputs, source), **attrs)
    spec = graphdsl.Spec(nodes=nodes, outputs=[])
    try:
        graph = graphdsl.build(spec)
    except graphdsl.SpecError as error:
        # Made-up arguments may break one of our rules. Nothing else can be waived.
        nodes["it"].allow = [diagnostic.code for diagnostic in error.diagnostics]
        graph = graphdsl.build(spec)
    return next(node for node in graph.to_graph_def().node if node.name == "it")


def test_our_node_is_the_one_that_raw_ops_makes(tf, record_property, capsys):
    compared, different = 0, []
    names = [name for name in registry.names() if registry.in_snapshot(name)]
    for op in (registry.get(name) for name in names if hasattr(tf.raw_ops, name)):
        if any("func" in attr.kind for attr in op.attrs.values()):
            continue
        for size in (4, 5, 1):
            arguments = made_up_arguments(op, size)
            try:
                expected = theirs(tf, op, *arguments)
            except (ValueError, TypeError, NotImplementedError, tf.errors.OpError):
                continue
            expected.ClearField("experimental_type")  # which TensorFlow works out again on loading
            expected.attr.pop("_class", None)  # the placer keeps a reference's users with it anyway
            compared += 1
            try:
                if ours(tf, op, *arguments) != expected:
                    different.append(op.name)
            except graphdsl.SpecError as error:
                different.append(f"{op.name}: {error.diagnostics[0].message}")
            break
    with capsys.disabled():
        print(f"\ncompared {compared} of {len(names)} ops with tf.raw_ops")
    record_property("ops_compared", compared)
    assert different == []
    assert len(names) == 1464
    assert compared >= 1200


def test_every_op_has_a_model_with_its_fields():
    for name in registry.names():
        model = getattr(ops, name)
        assert model.model_fields.keys() >= {field.name for field in fields(registry.get(name))}
