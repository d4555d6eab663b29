"""Graphs made here, each odd in its own way."""

import numpy as np
import pytest
from google.protobuf import text_format

import graphdsl
from tests import meaning, support
from tests.importer import helpers


def parsed(tf, text):
    return text_format.Parse(text + "versions { producer: 1000 }", tf.compat.v1.GraphDef())


def node(name, op, *inputs, **attrs):
    parts = [f'input: "{item}"' for item in inputs]
    parts += [f'attr {{ key: "{key}" value {{ {value} }} }}' for key, value in attrs.items()]
    return f'node {{ name: "{name}" op: "{op}" {" ".join(parts)} }}\n'


FLOAT = "type: DT_FLOAT"
X = node("x", "Placeholder", dtype=FLOAT)


def test_the_yaml_is_what_a_person_would_write(tf, tmp_path):
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, [None, 40], "x")
        weights = tf.constant(np.arange(160, dtype="f4").reshape(40, 4), name="w")
        scaled = tf.raw_ops.Mul(x=tf.matmul(x, weights, name="product"), y=0.1, name="scaled")
        tf.identity(tf.math.top_k(scaled, 2, name="top").indices, "best")
    written = helpers.round_trip(graph.as_graph_def(), tmp_path)
    assert [line for line in written.splitlines()[2:] if line] == [
        "inputs:",
        "  x: float32[?, 40]",
        "constants:",
        "  w: {file: graph.tensors.npz, key: w, dtype: float32}",
        "nodes:",
        "  product: {op: MatMul, a: x, b: w}",
        "  scaled: {op: Mul, x: product, y: 0.1}",
        "  top: {op: TopKV2, input: scaled, k: 2}",
        "  best: {op: Identity, input: top.indices}",
        "outputs: [best]",
    ]


def test_awkward_names_survive(tf, tmp_path):
    names = [
        "init",
        "save",
        "0",
        "true",
        "null",
        "no",
        "1e3",
        "010",
        ".5",
        "a-b",
        "A-b",
        "a>b",
        "save/path",
    ]
    text = X + node(
        "k", "Const", dtype="type: DT_INT32", value="tensor { dtype: DT_INT32 int_val: 1 }"
    )
    text += node("top", "TopKV2", "x", "k", T=FLOAT)
    for name, before in zip(
        [*names, "top.values", "top.indices"], ["top", *names, "top.values"], strict=True
    ):
        text += node(name, "Neg", before, f"^{before}", T=FLOAT)
    text += node("last", "Identity", "top:1", T="type: DT_INT32")
    helpers.round_trip(parsed(tf, text), tmp_path)


def test_attributes_of_every_kind_survive(tf, tmp_path):
    tensor = "tensor { dtype: DT_INT64 tensor_shape { dim { size: 2 } } int64_val: 7 }"
    values = {
        "dollar": 's: "$x"',
        "dollars": 's: "$$(1)"',
        "digits": 's: "010"',
        "raw": r's: "\377\000"',
        "blank": 's: ""',
        "whole": "f: 1",
        "minus_zero": "f: -0.0",
        "nan": "f: nan",
        "low": "f: -inf",
        "huge": "i: -9223372036854775808",
        "flag": "b: false",
        "kind": "type: DT_HALF",
        "nothing": "",
        "shape": "shape { dim { size: -1 } }",
        "open": "shape { unknown_rank: true }",
        "held": tensor,
        "empty": "list {}",
        "floats": "list { f: [1, 2] }",
        "texts": r'list { s: ["$a", "\377"] }',
        "kinds": "list { type: DT_BOOL }",
        "tensors": f"list {{ {tensor} }}",
        "func": 'func { name: "$elsewhere" attr { key: "T" value { type: DT_FLOAT } } }',
    }
    attrs = {f"_{name}": value for name, value in values.items()} | {"plain": "i: 1"}
    text = node("x", "Placeholder", dtype=FLOAT, **attrs) + node("y", "Neg", "x", T=FLOAT, **attrs)
    text += node("v", "VarHandleOp", dtype=FLOAT, shape="shape {}")
    text += node("text", "AsString", "y", T=FLOAT, fill='s: "$"')
    helpers.round_trip(parsed(tf, text), tmp_path)


def test_tensors_of_every_dtype_survive(tf, tmp_path):
    rng = np.random.default_rng(0)
    kinds = [tf.float16, tf.bfloat16, tf.float32, tf.float64, tf.complex64, tf.complex128, tf.int8]
    kinds += [tf.uint8, tf.int16, tf.uint16, tf.int32, tf.uint32, tf.int64, tf.uint64]
    special = [0.0, -0.0, np.inf, -np.inf, np.nan, 0.1]
    with tf.Graph().as_default() as graph:
        for kind in kinds:
            dtype = np.dtype(kind.as_numpy_dtype)
            for shape in ([], [0, 3], [2, 8], [5, 8]):
                bits = rng.integers(0, 256, int(np.prod(shape)) * dtype.itemsize, np.uint8)
                value = bits.view(dtype).reshape(shape)
                tf.constant(value)
                tf.raw_ops.Identity(input=value)
            if not kind.is_integer:
                tf.constant(np.array(special).astype(dtype))
                tf.raw_ops.Identity(input=np.array(-np.nan).astype(dtype))
        for kind in (tf.qint8, tf.quint8, tf.qint32):
            tf.constant([(1,), (2,)], kind), tf.constant([(i,) for i in range(40)], kind)
        for value in (
            "$x",
            "",
            "010",
            "true",
            b"\xff",
            b"a\0",
            "é\u2028",
            ["$a", "1"],
            [b"a\0", b"$"] * 20,
        ):
            tf.constant(value), tf.raw_ops.Identity(input=value)
        tf.constant([True, False] * 20), tf.constant([""] * 40), tf.constant([[]], tf.string)
        tf.raw_ops.Pack(values=[1.0, 2.0]), tf.raw_ops.Sum(input=[1, 2], axis=np.int64(0))
    helpers.round_trip(graph.as_graph_def(), tmp_path)
    in_memory = graphdsl.build(graphdsl.import_graph(tmp_path / "graph.pb")).to_graph_def()
    assert meaning.differences(graph.as_graph_def(), in_memory) == []


@pytest.mark.parametrize(
    "values", ["", "float_val: 2", "float_val: [1, 2]", f"float_val: {list(range(40))}"]
)
def test_a_short_tensor_of_a_terabyte_is_never_expanded(tf, tmp_path, values):
    value = f"tensor {{ dtype: DT_FLOAT tensor_shape {{ dim {{ size: {2**38} }} }} {values} }}"
    helpers.round_trip(parsed(tf, node("big", "Const", dtype=FLOAT, value=value)), tmp_path)


def test_functions_survive_and_run(tf, tmp_path):
    @tf.function
    def halve_until_small(x):
        while tf.reduce_max(x) > 1:
            x = x / 2 if x[0] > 0 else x / 4
        return tf.switch_case(tf.size(x) - 2, [lambda: x, lambda: -x])

    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, [None], "x")
        y = tf.identity(halve_until_small(x), "y")
        tf.identity(tf.gradients(y, x)[0], "slope")
        numbers = tf.data.Dataset.from_tensor_slices(x).map(lambda item: item * y[0])
        tf.identity(numbers.reduce(0.0, lambda total, item: total + item), "total")
    helpers.round_trip(graph.as_graph_def(), tmp_path)
    found = graphdsl.build(tmp_path / "graph.yaml").run({"x": [8, 2]}, ["y", "slope", "total"])
    assert [value.tolist() for value in found.values()] == [[1, 0.25], [0.125, 0.125], 10]


def function(name, body, result="x"):
    signature = (
        f'name: "{name}" input_arg {{ name: "x" {FLOAT} }} output_arg {{ name: "y" {FLOAT} }}'
    )
    body = body.replace("node {", "node_def {")
    returned = f'ret {{ key: "y" value: "{result}" }}'
    return f"function {{ signature {{ {signature} }} {body} {returned} }}\n"


def call(name, callee, *inputs):
    kinds = {"Tin": f"list {{ {' '.join([FLOAT] * len(inputs))} }}", "Tout": f"list {{ {FLOAT} }}"}
    return node(name, "PartitionedCall", *inputs, f=f'func {{ name: "{callee}" }}', **kinds)


def test_deep_recursive_and_gradient_functions_survive(tf, tmp_path):
    library = "".join(
        function(f"f{i}", call("c", f"f{i + 1}", "x"), "c:output:0") for i in range(300)
    )
    library += function("f300", "") + function("again", call("c", "again", "x"), "c:output:0")
    library += 'gradient { function_name: "f0" gradient_func: "again" }'
    library += 'registered_gradients { gradient_func: "again" registered_op_type: "Custom" }'
    helpers.round_trip(parsed(tf, X + call("y", "f0", "x") + f"library {{ {library} }}"), tmp_path)


def test_a_function_may_use_internal_names(tf, tmp_path):
    library = function("f", node("_n", "Neg", "x", T=FLOAT), "_n:y:0").replace('"x"', '"_arg0"')
    graph_def = parsed(tf, X + call("y", "f", "x") + f"library {{ {library} }}")
    assert "allow" not in helpers.round_trip(graph_def, tmp_path)
    assert graphdsl.build(tmp_path / "graph.yaml").run({"x": 2}) == {"y": -2}


def test_what_our_checks_refuse_is_waived_and_said(tf, tmp_path):
    constant = "tensor {{ dtype: DT_FLOAT tensor_shape {{ dim {{ size: {} }} }} }}".format
    body = node("a", "Const", dtype=FLOAT, value=constant(2)) + node(
        "b", "Const", dtype=FLOAT, value=constant(3)
    )
    body += node("sum", "AddV2", "a:output:0", "b:output:0", T=FLOAT)
    text = X + call("lost", "absent", "x") + call("crowded", "f", "x", "x")
    text += node("pinned", "Neg", "x", T=FLOAT).replace("op:", 'device: "somewhere" op:')
    graph_def = parsed(tf, text + f"library {{ {function('f', body, 'sum:z:0')} }}")
    written = helpers.round_trip(graph_def, tmp_path)
    warnings = helpers.import_to(tmp_path / "graph.pb", tmp_path / "graph.yaml")
    assert [item.code for item in warnings] == ["waived"] * 4
    assert written.count("allow:") == 4
    assert len(helpers.errors(written.replace("allow: [", "allow: [no-"), tmp_path)) >= 3


def test_a_long_chain_imports(tf, tmp_path):
    graph_def = parsed(tf, node("n0", "Placeholder", dtype=FLOAT))
    for index in range(3000, 0, -1):
        graph_def.node.add(name=f"n{index}", op="Neg", input=[f"n{index - 1}"]).attr["T"].type = 1
    helpers.round_trip(graph_def, tmp_path)


def test_the_command_writes_a_spec_or_nothing(tf, tmp_path):
    (tmp_path / "g.pbtxt").write_text(X + node("y", "Neg", "x", T=FLOAT))
    done = support.cli("import", "g.pbtxt", "-o", "out/g.yaml", cwd=tmp_path)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "wrote out/g.yaml\n")
    assert graphdsl.build(tmp_path / "out/g.yaml").run({"x": 2}) == {"y": -2}
    failed = support.cli("import", "out/g.yaml", "-o", "again.yaml", cwd=tmp_path)
    assert failed.returncode == 1
    assert "a spec" in failed.stderr
    assert not (tmp_path / "again.yaml").exists()
