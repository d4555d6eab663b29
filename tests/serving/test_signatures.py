"""Signatures keep their names and methods through tests, freezing, gradients and export."""

import pytest

import graphdsl
from graphdsl.cli import app
from graphdsl.proto import pool
from graphdsl.serving import warmup
from tests.serving.helpers import call, export, write_spec

TWO = """
    inputs: {x: "float32[batch]", idle: "float32[batch]"}
    variables: {w: {init: 3.0, shape: []}}
    nodes:
      y: {op: Neg, x: x}
      z: {op: Mul, x: x, y: w}
    signatures:
      serving_default: {inputs: {first: x}, outputs: {y: y}}
      other: {inputs: {second: x, idle: idle}, outputs: {z: z}}
"""


def signature_defs(folder):
    saved = pool.message("SavedModel").FromString((folder / "saved_model.pb").read_bytes())
    return saved.meta_graphs[0].signature_def


@pytest.mark.parametrize(
    ("more", "freeze"), [("", True), ("    gradients: {g: {of: z, wrt: [w]}}\n", False)]
)
def test_freezing_and_gradients_change_no_signature(tmp_path, more, freeze):
    folder = graphdsl.build(write_spec(tmp_path, TWO + more), freeze=freeze).export(tmp_path / "m")
    assert call(folder, first=[2])["y"].tolist() == [-2]
    assert call(folder, "other", second=[2], idle=[0])["z"].tolist() == [6]


@pytest.mark.parametrize("options", [{}, {"inputs": ["first"]}])
def test_a_method_name_outlives_another_export(tmp_path, options):
    text = TWO.partition("      other:")[0]
    file = graphdsl.build(write_spec(tmp_path, text)).export(tmp_path / "a") / "saved_model.pb"
    file.write_bytes(file.read_bytes().replace(b"serving/predict", b"serving/regress"))
    by_command, _ = export(file.parent, tmp_path / "b", **options)
    for folder in (by_command, graphdsl.build(file.parent).export(tmp_path / "c", **options)):
        assert signature_defs(folder)["serving_default"].method_name == "tensorflow/serving/regress"


@pytest.mark.parametrize("name", ["first", "x", "x:0"])
def test_a_test_feeds_an_input_by_any_of_its_names_and_warms_it_up(tmp_path, name):
    spec = write_spec(
        tmp_path, TWO + f'    tests: {{t: {{feed: {{"{name}": [1]}}, expect: {{y: [-1]}}}}}}'
    )
    assert app.run(["test", str(spec)]) == 0
    folder, _ = export(spec, tmp_path / "m")
    assert b"first" in (folder / warmup.FILE).read_bytes()


@pytest.mark.parametrize("op", ["ScatterNdMax", "ScatterNdMin", "ScatterNdAdd"])
def test_a_signature_that_writes_a_variable_is_not_warmed_up(tmp_path, op):
    text = f"""
        inputs: {{x: "float32[batch]"}}
        nodes:
          peak: {{op: VariableV2, shape: [1], dtype: float32}}
          start: {{op: Assign, ref: peak, value: [0.0]}}
          y: {{op: Neg, x: {{op: {op}, ref: peak, indices: [[0]], updates: x}}}}
        init: [start]
        outputs: [y]
        tests: {{t: {{feed: {{x: [0]}}, expect: {{y: [0]}}}}}}
    """
    folder, _ = export(write_spec(tmp_path, text), tmp_path / "m")
    assert call(folder, x=[0])["y"].tolist() == [0]
    assert not (folder / warmup.FILE).exists()
