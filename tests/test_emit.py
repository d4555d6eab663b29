import os

import ml_dtypes
import numpy as np
import pytest

import graphdsl
from graphdsl import Spec, decode, emit, ops, registry
from graphdsl.ir import dtypes
from tests.support import SPECS, cli


def test_the_bytes_do_not_depend_on_the_process(tmp_path):
    for seed in "12":
        environment = os.environ | {"PYTHONHASHSEED": seed}
        for name in ("transformer", "while_loop"):
            cli(
                "build",
                SPECS / f"{name}.yaml",
                "-o",
                tmp_path / f"{name}{seed}.pb",
                env=environment,
            )
    for name in ("transformer", "while_loop"):
        here = graphdsl.build(SPECS / f"{name}.yaml").to_bytes()
        assert {path.read_bytes() for path in tmp_path.glob(f"{name}*")} == {here}


def test_the_default_form_is_the_one_that_every_consumer_takes():
    nodes = {"y": ops.MatMul(a="c:0", b="c")}
    graph = graphdsl.build(Spec(constants={"c": {"value": 1.0, "shape": [2, 2]}}, nodes=nodes))
    proto = graph.to_graph_def()
    constant, product = proto.node
    assert proto.versions.producer == registry.GRAPH_VERSION
    assert constant.attr["value"].tensor.tensor_content == np.ones(4, np.float32).tobytes()
    assert list(product.input) == ["c", "c"]
    assert set(product.attr) == {"T", "transpose_a", "transpose_b", "grad_a", "grad_b"}
    assert set(proto.FromString(graph.to_bytes(strip_defaults=True)).node[1].attr) == {"T"}


@pytest.mark.parametrize(
    "name",
    ["float16", "bfloat16", "float32", "float64", "complex64", "int8", "uint32", "int64", "bool"],
)
@pytest.mark.parametrize("shape", [(), (0, 2), (2, 3), (600, 600)])
def test_tensorflow_reads_each_constant_as_it_was_given(tf, name, shape):
    dtype = np.dtype(getattr(ml_dtypes, name, name))
    array = (np.arange(np.prod(shape, dtype=int)) % 7 + 1).reshape(shape).astype(dtype)
    data = graphdsl.build(Spec(constants={"c": array})).to_bytes()
    (node,) = tf.compat.v1.GraphDef.FromString(data).node
    read = tf.make_ndarray(node.attr["value"].tensor)
    assert (read.dtype, read.shape) == (array.dtype, array.shape)
    assert np.array_equal(read, array)
    assert np.array_equal(decode.from_bytes(data).nodes["c"].attrs["value"].array(), array)


def test_values_that_compare_equal_are_not_confused():
    nodes = {
        name: ops.LeakyRelu(features=[1.0], alpha=alpha)
        for name, alpha in (("a", 0.0), ("b", -0.0))
    }
    nodes |= {
        name: ops.NoOp(attrs={"_x": [value]}) for name, value in (("c", 1), ("d", True), ("e", 1.0))
    }
    found = decode.from_bytes(graphdsl.build(Spec(nodes=nodes)).to_bytes()).nodes
    assert [repr(found[name].attrs["alpha"]) for name in "ab"] == ["0.0", "-0.0"]
    assert [repr(found[name].attrs["_x"]) for name in "cde"] == ["(1,)", "(True,)", "(1.0,)"]


def test_text_and_binary_forms_agree(tf, tmp_path):
    from google.protobuf import text_format

    graph = graphdsl.build(SPECS / "while_loop.yaml")
    graph.save(tmp_path / "g.pbtxt")
    assert (
        text_format.Parse((tmp_path / "g.pbtxt").read_text(), tf.compat.v1.GraphDef())
        == graph.to_graph_def()
    )
    assert emit.to_bytes(decode.from_bytes(graph.to_bytes())) == graph.to_bytes()


def test_dtypes_have_tensorflows_names_and_numbers(tf):
    known = [
        name for name in dtypes.NAMES if hasattr(tf, name) or hasattr(tf.dtypes.experimental, name)
    ]
    assert len(known) > 20
    assert [dtypes.BY_NAME[name].number for name in known] == [
        tf.as_dtype(name).as_datatype_enum for name in known
    ]


def test_function_attributes_that_are_equal_in_python_are_written_apart(tf):
    values = {"i": 1, "b": True, "f": 1.0}
    spec = Spec(
        subgraphs={"f": {"function": {}, "outputs": {"y": 1.0}}},
        nodes={
            kind: ops.PartitionedCall(args=[], f={"use": "f", "attrs": {"_k": value}})
            for kind, value in values.items()
        },
    )
    nodes = graphdsl.build(spec).to_graph_def().node
    kinds = {node.name: node.attr["f"].func.attr["_k"].WhichOneof("value") for node in nodes}
    assert kinds == {kind: kind for kind in values}
