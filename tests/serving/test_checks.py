"""Each check before export, on a spec that trips it and on one that is near and must not."""

import pytest

from graphdsl import registry
from graphdsl.diagnostics import SpecError
from tests.serving.helpers import call, export, write_spec

ROWS = 'inputs: {x: "float32[batch, 4]"}\n'
WORDS = 'inputs: {x: "string[batch]"}\n'
IMAGES = 'inputs: {x: "float32[batch, 2, 2, 2]"}\n'
NORM = "op: FusedBatchNormV3, x: x, scale: [1, 1], offset: [0, 0], mean: [0, 0], variance: [1, 1]"
NOISE = "{op: RandomUniform, shape: [4], dtype: float32}"
CHANNELS_FIRST = IMAGES + (
    "nodes: {y: {op: MaxPool, input: x, ksize: [1, 1, 2, 2], strides: [1, 1, 1, 1], "
    "padding: VALID, data_format: NCHW}}"
)


def weighted(init):
    return (
        ROWS
        + f"variables: {{w: {{shape: [4], init: {init}}}}}\nnodes: {{y: {{op: Mul, x: x, y: w}}}}"
    )


def node(text, inputs=ROWS):
    return inputs + f"nodes: {{y: {{{text}}}}}"


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        (node("op: Relu, features: x"), []),
        (node("op: Relu, features: x", "inputs: {x: float32}\n"), []),
        (node("op: Relu, features: x", 'inputs: {x: "float32[3]"}\n'), ["no-batch-axis"]),
        (node("op: Relu, features: x", 'inputs: {x: "float32[]"}\n'), ["no-batch-axis"]),
        (node("op: Sum, input: x, axis: [0, 1]"), ["no-batch-axis"]),
        (node("op: Multinomial, logits: x, num_samples: 1"), ["training-mode"]),
        (node("op: RandomShuffle, value: x"), ["training-mode"]),
        (
            node("op: Mul, x: x, y: z", 'inputs: {x: "float32[a, b]", z: "float32[b]"}\n'),
            ["no-batch-axis"],
        ),
        (node("op: Reshape, tensor: x, shape: [1, 2, 2]"), ["fixed-batch-size"]),
        (node("op: Reshape, tensor: x, shape: [-1, 2, 2]"), []),
        (node("op: Reshape, tensor: x, shape: [$batch, 2, 2]"), []),
        (node("op: Cast, x: x, DstT: float16"), ["not-for-rest"]),
        (node("op: Neg, x: 1.0", ""), ["not-for-rest"]),
        (node(f"op: Mul, x: x, y: {NOISE}"), ["training-mode"]),
        (node(f"{NORM}, is_training: false", IMAGES), []),
        (weighted("ones"), []),
        (
            node("op: StringJoin, inputs: [x, {op: ReadFile, filename: {value: a.txt}}]",
                 'inputs: {x: "string[batch]"}\n'),
            ["not-tried", "touches-files"],
        ),
    ],
)  # fmt: skip
def test_warnings_do_not_stop_an_export(tmp_path, spec, expected):
    folder, warnings = export(write_spec(tmp_path, spec + "\noutputs: [y]"), tmp_path / "out")
    assert warnings == expected
    assert (folder / "saved_model.pb").is_file()


@pytest.mark.parametrize(
    ("spec", "code", "hint"),
    [
        (node("op: Reshape, tensor: x, shape: [1, -1]"), "fixed-batch-size", "$batch"),
        (node(f"{NORM}, is_training: true", IMAGES), "training-mode", "$training"),
        (weighted("{normal: [0, 1]}"), "untrained-weights", "--weights"),
        (
            node("op: StringJoin, inputs: [x, {op: ReadFile, filename: {value: /a.txt}}]", WORDS),
            "touches-files",
            "asset",
        ),
        (node("op: PyFunc, input: [x], token: f, Tout: [float32]"), "python-op", "ops"),
        (
            node(
                "op: LookupTableFindV2, keys: x, default_value: 0.0, "
                "table_handle: {op: HashTableV2, key_dtype: int64, value_dtype: float32}",
                'inputs: {x: "int64[batch]"}\n',
            ),
            "never-filled",
            "init",
        ),
        (
            node("op: GatherV2, params: [1, 2], indices: x, axis: 0", 'inputs: {x: "int32[n]"}\n')
            + "\ntests: {beyond: {feed: {x: [5]}, expect: {y: [0]}}}",
            "warm-up-failed",
            "",
        ),
    ],
)
def test_errors_leave_nothing_behind(tmp_path, spec, code, hint):
    with pytest.raises(SpecError) as raised:
        export(write_spec(tmp_path, spec + "\noutputs: [y]"), tmp_path / "out")
    (error,) = (item for item in raised.value.diagnostics if item.severity == "error")
    assert (error.code, hint in (error.hint or ""), error.line > 0) == (code, True, True)
    assert not (tmp_path / "out").exists()


def test_an_export_is_for_a_cpu_by_default(tmp_path):
    folder, warnings = export(write_spec(tmp_path, CHANNELS_FIRST), tmp_path / "out")
    pooled = call(folder, x=[[[[1, 2], [3, 4]], [[8, 7], [6, 5]]]])["y"]
    assert (pooled.tolist(), warnings) == ([[[[4]], [[8]]]], [])


def test_a_custom_op_is_a_warning(tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "in_snapshot", lambda op: op != "Softsign")
    spec = write_spec(tmp_path, node("op: Softsign, features: x"))
    assert export(spec, tmp_path / "out")[1] == ["custom-op"]


@pytest.mark.parametrize(("default", "expected"), [(False, []), (True, ["error training-mode"])])
def test_dropout_behind_a_flag_is_judged_by_the_flag(tmp_path, tf, default, expected):
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, [None, 4], "x")
        flag = tf.compat.v1.placeholder_with_default(default, [], "is_training")
        tf.identity(tf.cond(flag, lambda: tf.nn.dropout(x, 0.5), lambda: x), "y")
    (tmp_path / "g.pb").write_bytes(graph.as_graph_def().SerializeToString())
    try:
        found = export(tmp_path / "g.pb", tmp_path / "out", inputs=["x"], outputs=["y"])[1]
    except SpecError as error:
        found = [f"error {item.code}" for item in error.diagnostics]
    assert found == expected


@pytest.mark.parametrize(
    "text",
    [
        node('op: Neg, x: x, device: "/gpu:zero"'),
        node("op: Neg, x: x", 'inputs: {x: {dtype: float32, device: "/task:0/gpu:zero"}}\n'),
    ],
)
def test_a_malformed_device_is_not_dropped_before_it_is_judged(tmp_path, text):
    with pytest.raises(SpecError, match="invalid-device"):
        export(write_spec(tmp_path, text), tmp_path / "out")
