import copy
import subprocess
import sys
import threading

import ml_dtypes
import numpy as np
import pydantic
import pytest

import graphdsl
from graphdsl import Builder, Spec, ops
from graphdsl.engine.session import has_gpu
from tests.support import ROOT, SPECS

YAML = """\
params: {k: 2}
inputs:
  x: float32[batch, 8]
constants:
  half: 0.5
variables:
  w: {shape: [8], init: {uniform: [0, 1], seed: 1}}
nodes:
  scaled: {op: Mul, x: x, y: w}
  block/top: {op: TopKV2, input: {op: Mul, x: scaled, y: half}, k: $k, device: "/CPU:0"}
  block/inner/Neg: {op: Neg, x: block/top.values, device: "/job:a/CPU:0", after: scaled}
outputs: {best: block/top.indices, worst: block/inner/Neg}
"""


def as_models():
    return Spec(
        params={"k": 2},
        inputs={"x": "float32[batch, 8]"},
        constants={"half": 0.5},
        variables={"w": {"shape": [8], "init": {"uniform": [0, 1], "seed": 1}}},
        nodes={
            "scaled": ops.Mul(x="x", y="w"),
            "block/top": ops.TopKV2(input=ops.Mul(x="scaled", y="half"), k="$k", device="/CPU:0"),
            "block/inner/Neg": ops.Neg(x="block/top.values", device="/job:a/CPU:0", after="scaled"),
        },
        outputs={"best": "block/top.indices", "worst": "block/inner/Neg"},
    )


def as_built():
    b = Builder()
    k = b.param("k", 2)
    x, half = b.input("x", "float32[batch, 8]"), b.constant("half", 0.5)
    w = b.variable("w", [8], init={"uniform": [0, 1], "seed": 1})
    scaled = b.add(ops.Mul(x=x, y=w), name="scaled")
    with b.scope("block", device="/CPU:0"):
        top = b.add(ops.TopKV2(input=ops.Mul(x=scaled, y=half), k=k), name="top")
        with b.scope("inner", device="/job:a", after=scaled):
            worst = b.add(ops.Neg(x=top.values))
    b.output("best", top.indices)
    b.output("worst", worst)
    return b.spec()


def test_the_public_names():
    assert graphdsl.__all__ == [
        "Builder", "Diagnostic", "Expr", "Graph", "RunError", "Session", "Spec", "SpecError",
        "__version__", "build", "check", "dump", "fn", "import_graph", "load", "load_op_library",
        "ops", "train",
    ]  # fmt: skip
    members = {
        name: sorted(key for key in vars(getattr(graphdsl, name)) if not key.startswith("_"))
        for name in ("Builder", "Graph", "Session")
    }
    assert members == {
        "Builder": [
            "add", "constant", "gradients", "init", "input", "output", "param", "requires",
            "scope", "signature", "spec", "subgraph", "test", "training", "use", "variable",
            "weights",
        ],
        "Graph": ["export", "manifest", "run", "save", "session", "to_bytes", "to_graph_def"],
        "Session": ["close", "run"],
    }  # fmt: skip


def test_yaml_models_and_builder_give_the_same_spec_and_bytes(tmp_path):
    (tmp_path / "a.yaml").write_text(YAML)
    specs = [graphdsl.load(tmp_path / "a.yaml"), as_models(), as_built()]
    assert specs[0] == specs[1] == specs[2]
    assert len({graphdsl.build(spec).to_bytes() for spec in specs}) == 1


@pytest.mark.parametrize("path", [None, *sorted(SPECS.glob("*.yaml"))], ids=lambda p: p and p.stem)
def test_load_reads_back_what_dump_writes(tmp_path, path):
    spec = graphdsl.load(path) if path else as_built()
    (tmp_path / "a.yaml").write_text(graphdsl.dump(spec))
    assert graphdsl.load(tmp_path / "a.yaml") == spec
    assert Spec.model_validate(spec.model_dump()) == spec == copy.deepcopy(spec)


@pytest.mark.parametrize(
    "array",
    [
        np.float32([0.1, -0.0, np.nan, np.inf]),
        np.array([1.5], ml_dtypes.bfloat16),
        np.zeros((0, 3), np.int8),
        np.array(["$x", "010", "é"]),
        np.array([b"\xff\0"], object),
        np.complex64([1 + 2j]),
        np.uint64(2**64 - 1),
    ],
    ids=lambda array: array.dtype.name,
)
def test_arrays_keep_their_values_through_a_dump(tmp_path, array):
    spec = Spec(constants={"c": array})
    (tmp_path / "a.yaml").write_text(graphdsl.dump(spec))
    assert graphdsl.load(tmp_path / "a.yaml") == spec
    assert graphdsl.build(tmp_path / "a.yaml").to_bytes() == graphdsl.build(spec).to_bytes()
    expected = np.char.encode(array) if array.dtype.kind == "U" else np.asarray(array)
    assert repr(graphdsl.build(spec).run()["c"].tolist()) == repr(expected.tolist())


def test_models_refuse_what_the_op_does():
    inputs = dict.fromkeys(["input", "input_h", "input_c", "params", "sequence_lengths"], "x")
    assert ops.CudnnRNNV3(**inputs).rnn_mode == "lstm"
    assert ops.Mean(input="x", reduction_indices=0) == ops.Mean(input="x", axis=0)
    for make in (
        lambda: ops.CudnnRNNV3(**inputs, rnn_mode="lstn"),
        lambda: ops.Relu(),
        lambda: ops.Relu(features="x", alpha=1),
        lambda: ops.Split(value="x", axis=0, num_split=0),
        lambda: ops.Shape(input="x", out_type="float32"),
        lambda: ops.MaxPool(input="x", ksize=[1], strides=[1, 1, 1, 1], padding="SAME"),
        lambda: Spec(nodes={"y": {"op": "Rleu"}}),
    ):
        with pytest.raises(pydantic.ValidationError):
            make()


def test_errors_point_at_the_python_line():
    first = sys._getframe().f_lineno
    b = Builder()
    x = b.input("x", "float32[2, 3]")
    b.add(ops.MatMul(a=x, b=x))
    b.output("y", "nothing")
    spec = Spec(
        inputs={"x": "float32[2, 3]"},
        nodes={"y": ops.Relu(features="z")},
        outputs=["y", "missing"],
    )
    found = graphdsl.check(b.spec()) + graphdsl.check(spec)
    assert [(d.file, d.line - first) for d in found] == [(__file__, n) for n in (3, 4, 7, 8)]


def test_a_handle_names_a_tensor_in_a_test_and_an_export(tmp_path):
    b = Builder()
    x = b.input("x", "float32[batch]")
    y = b.add(ops.Neg(x=x), "y")
    b.output("z", ops.Abs(x=y))
    b.test("negates", {x: [1]}, {y: [-1]})
    path = graphdsl.build(b.spec()).export(tmp_path, inputs=[x], outputs=[y])
    assert list(b.spec().tests["negates"].feed) == ["x"]
    assert graphdsl.build(graphdsl.import_graph(path)).run({"x": [2]}) == {"y": [-2]}


def test_a_builders_test_may_lack_a_feed_and_a_bad_one_is_an_error():
    b = Builder()
    b.test("unfed", None, {"y": 1})
    assert b.spec().tests["unfed"].feed == {}
    for feed in ([1], {1: [1]}):
        with pytest.raises(graphdsl.SpecError, match="wrong-type"):
            b.test("bad", feed, {"y": 1})


def test_builder_handles():
    b = Builder()
    x = b.input("x", np.float32, [4])
    parts = b.add(ops.Split(axis=0, value=x, num_split=2))
    again = b.add(ops.Split(axis=0, value=parts.output[-1], num_split=2))
    assert (parts.name, again.name, parts.inputs.value, parts.inputs.axis) == (
        "Split",
        "Split_1",
        x,
        0,
    )
    b.output("sum", ops.AddN(inputs=list(again.output)))
    assert graphdsl.build(b.spec()).run({"x": [1, 2, 3, 4]}) == {"sum": [7]}
    with pytest.raises(AttributeError, match="output"):
        parts.outptu  # noqa: B018
    with pytest.raises(graphdsl.SpecError, match="already in inputs"):
        b.constant("x", 1)


def test_builder_makes_subgraphs_and_loops():
    more, step, b = Builder(), Builder(), Builder()
    more.output("go", ops.Less(x=more.input("n"), y=100))
    step.output("n", ops.Mul(x=step.input("n"), y=step.param("by", 2)))
    b.subgraph("step", step)
    tripled = b.use("step", n=1, by=3, repeat=2)
    loop = b.add(ops.While(input={"n": tripled.n}, cond=b.subgraph("more", more), body="step"))
    b.output("result", loop.n)
    assert graphdsl.build(b.spec()).run() == {"result": 144}


def test_mypy_sees_wrong_choices_inputs_and_outputs(tmp_path):
    (tmp_path / "program.py").write_text("""\
from graphdsl import Builder, Spec, ops
b = Builder()
x = b.input("x", "float32[1]")
ops.CudnnRNNV3(input=x, input_h=x, input_c=x, params=x, sequence_lengths=[1], rnn_mode="lstn")
ops.CudnnRNNV3(input=x, input_h=x, input_c=x, params=x, rnn_mode="gru")
grad = b.add(ops.GRUBlockCellGrad(x=x,h_prev=x,w_ru=x,w_c=x,b_ru=x,b_c=x,r=x,u=x,c=x,d_h=x))
grad.d_y
grad.inputs.d_x
b.output("d", ops.Mul(x=grad.d_x, y=grad.inputs.d_h, device="/CPU:0", after=grad))
Spec(inputs={"x": "float32[batch, 3]"}, nodes={"y": ops.LeakyRelu(features="x", alpha=0.1)})
""")
    command = [sys.executable, "-m", "mypy", tmp_path / "program.py"]
    lines = subprocess.run(command, capture_output=True, text=True, cwd=ROOT).stdout.splitlines()
    errors = [(line.split(":")[1], line.rpartition("[")[2]) for line in lines if ": error:" in line]
    assert errors == [
        ("4", "arg-type]"),
        ("5", "call-arg]"),
        ("7", "attr-defined]"),
        ("8", "attr-defined]"),
    ]


@pytest.fixture(scope="module")
def pair():
    inputs = {
        "a": "float32[n, 2]",
        "b": "int32[n]",
        "scale": {"dtype": "float32", "shape": [], "default": 2},
    }
    nodes = {"y": ops.Mul(x=ops.GatherV2(params="a", indices="b", axis=0), y="scale")}
    return graphdsl.build(Spec(inputs=inputs, nodes=nodes))


def test_feeds_are_converted_where_no_value_changes(pair):
    result = pair.run({"a": np.float64([[1, 2], [3, 4]]).T, "b": [1.0, 0.0]})["y"]
    assert (result.dtype, result.tolist()) == (np.float32, [[4, 8], [2, 6]])
    assert pair.run({"a:0": [[1, 2]], "b": [0], "scale": 1})["y"].tolist() == [[1, 2]]


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ({"a": [[1, 2, 3]], "b": [0]}, r'"a" has the shape \[n, 2\], but was fed \[1, 3\]'),
        ({"a": [[1, 2]], "b": [0, 0]}, '"n" is 2 in input "b", but 1 in input "a"'),
        ({"a": [[1, 2]], "b": [0.5]}, '"b" takes int32, but 0.5 does not fit'),
        ({"a": [["x", "y"]], "b": [0]}, '"a" takes float32'),
        ({"a": [[1, 2]]}, r'"b" \(int32\[n\]\) is needed'),
        ({"a": [[1, 2]], "b": [0], "scael": 1}, 'did you mean "scale"'),
        ({"a": [[1, 2]], "b": [7]}, r'"y/x" \(GatherV2\) failed: indices\[0\] = 7 is not in'),
    ],
)
def test_a_bad_feed_names_its_input(pair, feeds, message):
    with pytest.raises(graphdsl.RunError, match=message):
        pair.run(feeds)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "string", "bool", "complex128", "uint64"])
@pytest.mark.parametrize("count", [0, 3, 100_000])
def test_every_kind_of_value_goes_in_and_comes_out(dtype, count):
    graph = graphdsl.build(
        Spec(inputs={"x": f"{dtype}[n]"}, nodes={"y": ops.ReverseV2(tensor="x", axis=[0])})
    )
    numbers = np.arange(count) % 50
    values = (
        np.array([b"\0\xff" * n for n in numbers], object)
        if dtype == "string"
        else numbers.astype(dtype)
    )
    result = graph.run({"x": values})["y"]
    assert result.dtype == values.dtype
    assert np.array_equal(result, values[::-1])


def test_a_result_does_not_share_memory_with_a_variable_or_a_feed():
    spec = Spec(
        inputs={"x": "float32[100000]"},
        variables={"w": {"shape": [100_000]}},
        nodes={"set": ops.AssignVariableOp(resource="w", value="x")},
    )
    with graphdsl.build(spec).session() as session:
        fed = np.ones(100_000, np.float32)
        session.run({"x": fed}, "set")
        fed[:] = 2
        session.run(fetches="w")["w"][:] = 3
        assert (session.run(fetches="w")["w"] == 1).all()


def test_a_node_that_is_not_needed_cannot_break_a_run():
    nodes = {"bad": ops.RealDiv(x=1, y=2, allow=["no-kernel"]), "good": ops.Neg(x=1)}
    with graphdsl.build(Spec(nodes=nodes)).session() as session:
        assert session.run(fetches="good") == {"good": -1}
        with pytest.raises(graphdsl.RunError, match='"bad"'):
            session.run(fetches="bad")


def test_a_session_serves_many_threads_and_then_refuses(pair):
    results = {}

    def work(n):
        feeds = {"a": np.full((n, 2), n, np.float32), "b": np.zeros(n, np.int32)}
        results[n] = all((session.run(feeds)["y"] == 2 * n).all() for _ in range(200))

    with pair.session() as session:
        threads = [threading.Thread(target=work, args=(n,)) for n in range(1, 9)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert results == dict.fromkeys(range(1, 9), True)
    with pytest.raises(graphdsl.RunError, match="closed"):
        work(1)


@pytest.mark.skipif(has_gpu(), reason="there is a GPU")
def test_asking_for_a_missing_gpu_is_an_error(pair):
    with pytest.raises(graphdsl.RunError, match="no GPU"):
        pair.session(device="gpu")


def test_to_graph_def_is_tensorflows_own_class(tf, pair):
    assert isinstance(pair.to_graph_def(), tf.compat.v1.GraphDef)


def test_a_builder_adds_a_call():
    b = Builder()
    b.subgraph("one", {"function": {}, "outputs": {"y": 1.0}})
    assert b.add({"call": "one"}).name == "one"
    assert graphdsl.build(b.spec()).run() == {"one": 1}
