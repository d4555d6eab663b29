import shutil

import numpy as np
import pytest

from graphdsl import formats
from graphdsl.diagnostics import SpecError
from graphdsl.views.model_difference import compare_models

FLOAT = "{ key: 'T' value { type: DT_FLOAT } }"
NODES = [
    "node { name: 'x' op: 'Placeholder' attr { key: 'dtype' value { type: DT_FLOAT } } }",
    """node { name: 'w' op: 'Const' attr { key: 'dtype' value { type: DT_FLOAT } }
       attr { key: 'value' value { tensor {
         dtype: DT_FLOAT tensor_shape { dim { size: 2 } } float_val: 1 } } } }""",
    f"""node {{ name: 'y' op: 'Mul' input: 'x' input: 'w' input: '^a' input: '^b'
        device: '/job:w/cpu:0' attr {FLOAT} attr {{ key: '_n' value {{ i: 1 }} }} }}""",
    f"node {{ name: 'z' op: 'LeakyRelu' input: 'y' attr {FLOAT} }}",
    "node { name: 'a' op: 'NoOp' attr { key: '_f' value { func { name: 'f' } } } }",
    "node { name: 'b' op: 'NoOp' }",
]
REST = f"""versions {{ producer: 100 }}
library {{ function {{
  signature {{ name: 'f' input_arg {{ name: 'p' type: DT_FLOAT }}
              output_arg {{ name: 'r' type: DT_FLOAT }} }}
  node_def {{ name: 'n' op: 'Neg' input: 'p' attr {FLOAT} }}
  ret {{ key: 'r' value: 'n:y:0' }} }} }}"""
BASE = "\n".join([*NODES, REST])


def lines(old, new, graphs_only=True):
    return [line for change in compare_models(old, new, graphs_only) for line in change.lines()]


def edited(before, after):
    assert BASE.count(before) == 1
    return BASE.replace(before, after)


@pytest.mark.parametrize(
    "text",
    [
        "\n".join([REST, *reversed(NODES)]),
        edited("input: 'x'", "input: 'x:0'"),
        edited("input: '^a' input: '^b'", "input: '^b' input: '^a' input: '^b'"),
        edited("input: 'y'", "input: 'y' attr { key: 'alpha' value { f: 0.2 } }"),
        edited("float_val: 1", "float_val: 1 float_val: 1"),
        edited("float_val: 1", r"tensor_content: '\0\0\200?\0\0\200?'"),
        edited("name: 'b'", "name: 'b' experimental_debug_info { original_node_names: 'c' }"),
        edited("/job:w/cpu:0", "/device:CPU:0/job:w"),
    ],
    ids=["order", "port", "control", "default", "listed", "packed", "debug", "device"],
)
def test_spelling_is_no_difference(from_text, text):
    assert lines(from_text(BASE), from_text(text)) == []


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ("'LeakyRelu'", "'Relu'", ["~ node z (Relu)", "op: LeakyRelu -> Relu"]),
        ("input: 'x'", "input: 'x:1'", ["~ node y (Mul)", "input 0: x -> x:1"]),
        ("input: 'x' ", "", ["~ node y (Mul)", "inputs: [x, w] -> [w]"]),
        ("input: '^a' ", "", ["~ node y (Mul)", "after: no longer a"]),
        ("cpu:0", "cpu:1", ["~ node y (Mul)", 'device: "/job:w/cpu:0" -> "/job:w/cpu:1"']),
        ("i: 1", "f: 1", ["~ node y (Mul)", "_n: 1 -> 1.0"]),
        ("i: 1", "b: true", ["~ node y (Mul)", "_n: 1 -> true"]),
        ("'_n'", "'_m'", ["~ node y (Mul)", "_m: not set -> 1", "_n: 1 -> not set"]),
        ("'z'", r"'\033[2J'", ["- node z (LeakyRelu)", r"+ node \x1b[2J (LeakyRelu)"]),
        ("100", "101", ["~ graph", "producer version: 100 -> 101"]),
        ("'Neg'", "'Abs'", ["~ function f (1 node)", "~ node n (Abs)", "op: Neg -> Abs"]),
        (
            "'n:y:0'",
            "'p'",
            ["~ function f (1 node)", "results: (r: float32 = n) -> (r: float32 = p)"],
        ),
        (
            "input: 'y'",
            "input: 'y' attr { key: 'alpha' value { f: 0.3 } }",
            ["~ node z (LeakyRelu)", "alpha: 0.2 -> 0.3"],
        ),
        (
            "func { name: 'f'",
            "func { name: 'f' attr { key: 'k' value { list { i: 2 } } }",
            ["~ node a (NoOp)", "_f.k: not set -> [2]"],
        ),
        (
            "float_val: 1",
            "float_val: 1 float_val: 1.5",
            [
                "~ node w (Const)",
                "value: 1 of 2 values differs; the largest difference is 0.5 (1.0 -> 1.5 at [1])",
            ],
        ),
    ],
)
def test_each_change_of_meaning_is_named(from_text, before, after, expected):
    found = lines(from_text(BASE), from_text(edited(before, after)))
    assert [line.strip() for line in found] == expected


def test_long_texts_are_shown_where_they_part(from_text):
    old, new = (from_text(edited("i: 1", f"s: '{'a' * 200}{end}'")) for end in "xy")
    assert lines(old, new)[1] == '    _n, from character 200: "x" -> "y"'


@pytest.fixture
def copies(corpus, tmp_path):
    source = corpus / "serving" / "saved_model_half_plus_two_cpu"
    folders = [tmp_path / "old", tmp_path / "new"]
    for folder in folders:
        shutil.copytree(source, folder, copy_function=shutil.copyfile)
        for path in (folder, *folder.rglob("*")):
            path.chmod(0o700)
    return folders


def saved_lines(folders):
    return lines(*map(formats.read_model, folders), graphs_only=False)


def test_a_moved_saved_model_is_the_same_until_its_asset_changes(copies):
    assert saved_lines(copies) == []
    next((copies[1] / "assets").iterdir()).write_text("other")
    assert [line.split()[:2] for line in saved_lines(copies)] == [["~", "asset"], ["the", "files"]]


def test_signatures_are_compared(copies):
    old, new = map(formats.read_model, copies)
    del new.signatures["regress_x_to_y"]
    new.signatures["serving_default"].outputs["z"] = new.signatures["serving_default"].outputs["y"]
    assert lines(old, new) == []
    assert lines(old, new, graphs_only=False) == [
        "- signature regress_x_to_y",
        "~ signature serving_default",
        "    output z: none -> y",
    ]


def test_saved_variables_are_compared(copies, tf):
    prefix = str(copies[1] / "variables" / "variables")
    reader = tf.train.load_checkpoint(prefix)
    values = {name: reader.get_tensor(name) for name in reader.get_variable_to_shape_map()}
    values["a"] = np.float32(0.75)
    tf.raw_ops.SaveV2(
        prefix=prefix,
        tensor_names=list(values),
        shape_and_slices=[""] * len(values),
        tensors=list(values.values()),
    )
    assert saved_lines(copies) == [
        "~ saved variable a (float32[])",
        "    0.5 -> 0.75 (a difference of 0.25)",
    ]


def test_a_damaged_checkpoint_is_an_error(copies):
    (copies[1] / "variables" / "variables.index").write_bytes(b"damaged")
    with pytest.raises(SpecError, match="cannot read the saved variables"):
        saved_lines(copies)
