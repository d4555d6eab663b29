"""Graphs that TensorFlow refuses, or that cannot run as they are."""

import re
from pathlib import Path

import numpy as np
import pytest

import graphdsl


def blamed(said):
    """Returns the entries of the spec on whose lines the messages point."""
    lines = Path("spec.yaml").read_text().splitlines()
    above = ("\n".join(lines[: int(number)]) for number in re.findall(r"spec\.yaml:(\d+):", said))
    return {re.findall(r"(?m)^  (\w+):", text)[-1] for text in above}


def test_a_badly_frozen_graph_is_mended_in_its_spec(v1, session, cli, write):
    x, mean = v1.placeholder(v1.float32, [2], "x"), v1.Variable([1.0, 2.0], use_resource=False)
    with v1.control_dependencies([v1.assign_sub(mean, x, name="update")]):
        v1.subtract(x, mean, "y")
    session.run(mean.initializer)
    write(v1.graph_util.convert_variables_to_constants(session, session.graph_def, ["y"]))
    assert blamed(cli.must("import", "graph.pb", "-o", "spec.yaml").said) == {"update"}
    assert graphdsl.check(graphdsl.import_graph("graph.pb"))[0].severity == "error"
    mended = re.sub(
        r"  update:.*\n(    .*\n)*|,?\s+after: update", "", Path("spec.yaml").read_text()
    )
    Path("spec.yaml").write_text(mended)
    assert cli.answers("spec.yaml", x=[5, 5]) == {"y": [4, 3]}


BREAKS = {
    "unknown op": lambda node: setattr(node, "op", "FastMatMul"),
    "missing input": lambda node: node.input.__setitem__(1, "gone"),
    "missing output": lambda node: node.input.__setitem__(1, "w:3"),
    "missing control input": lambda node: node.input.append("^gone"),
    "too few inputs": lambda node: node.input.pop(),
    "too many inputs": lambda node: node.input.append("w"),
    "wrong dtype": lambda node: node.input.__setitem__(1, "count"),
    "wrong attribute": lambda node: setattr(node.attr["transpose_a"], "s", b"maybe"),
    "wrong shape": lambda node: setattr(node.attr["transpose_b"], "b", True),
    "cycle": lambda node: node.input.__setitem__(1, "product"),
}


@pytest.mark.parametrize("fault", BREAKS)
def test_a_fault_is_shown_on_its_line(v1, cli, write, fault):
    v1.constant([[1, 2, 3], [4, 5, 6]], name="count")
    x, w = v1.placeholder(v1.float32, [None, 2], "x"), v1.ones([2, 3], name="w")
    v1.nn.relu(v1.matmul(x, w, name="product"), "y")
    graph = v1.get_default_graph().as_graph_def()
    BREAKS[fault](next(node for node in graph.node if node.name == "product"))
    with pytest.raises((ValueError, v1.errors.OpError)), v1.Graph().as_default():
        v1.import_graph_def(graph)
    said = cli.must("import", write(graph), "-o", "spec.yaml").said
    assert blamed(said) == blamed(cli.refusal("check", "spec.yaml")) == {"product"}


def test_a_text_graph_for_opencv_is_recognised(cli):
    Path("net.pbtxt").write_text("""
node { name: "image" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }
node { name: "conv" op: "Conv2D" input: "image" input: "conv/weights" }
node { name: "priors" op: "PriorBox" input: "conv" input: "image" }
""")
    for words in (("import", "-o", "spec.yaml"), ("run", "--random")):
        assert re.search(r"(?s)OpenCV.*frozen \.pb", cli.refusal(*words, "net.pbtxt"))


def test_a_python_function_fails_the_check(v1, cli, write):
    v1.identity(v1.py_func(np.sort, [v1.placeholder(v1.float32, [2], "x")], v1.float32), "y")
    cli.must("import", write(), "-o", "spec.yaml")
    assert "warning[python-op]: PyFunc" in cli("check", "spec.yaml", "--device", "cpu").said
    assert "error[python-op]" in cli.refusal("export", "spec.yaml", "-o", "served")
    # Only what was imported is spared the error.
    Path("spec.yaml").write_text(re.sub("versions:.*", "", Path("spec.yaml").read_text()))
    assert "error[python-op]: PyFunc" in cli.refusal("check", "spec.yaml", "--device", "cpu")


@pytest.mark.parametrize("producer", [8, 21, 1395])
def test_removed_ops_run_whatever_version_the_graph_was_saved_as(v1, cli, write, served, producer):
    v1.placeholder(v1.float32, [None, 1, 1, 2], "x")
    v1.constant([4.0, 4.0], name="fours")
    graph = v1.get_default_graph().as_graph_def()
    norm = graph.node.add(name="norm", op="BatchNormWithGlobalNormalization")
    norm.input.extend(["x", *["fours"] * 4])
    norm.attr["variance_epsilon"].f, norm.attr["scale_after_normalization"].b = 0, False
    top = graph.node.add(name="y", op="BatchMatrixDiagPart", input=["norm"])
    norm.attr["T"].type = top.attr["T"].type = v1.float32.as_datatype_enum
    graph.versions.producer = producer
    cli.must("import", write(graph), "-o", "spec.yaml")
    cli.must("export", "graph.pb", "-o", "served")
    x, expected = [[[[10, 2]]]], {"y": [[[(10 - 4) / 2 + 4]]]}
    assert cli.answers("graph.pb", x=x) == cli.answers("spec.yaml", x=x) == served(x=x) == expected
