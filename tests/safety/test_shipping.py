"""An export or a frozen graph is right, has all that it needs, and has nothing more."""

import os
import resource
import shutil
import signal
import struct
from pathlib import Path

import numpy as np
import pytest

import graphdsl
from graphdsl.proto import pool
from tests import support
from tests.serving import helpers

SHIP = ("export spec.yaml -o out", "build spec.yaml --freeze -o out.pb")
X = 'inputs: {x: "float32[batch, 1, 1, 1]"}\n'
STATISTICS = "scale: [1], offset: [0], mean: [5], variance: [4]"
MASK = "{op: Greater, x: {op: RandomUniform, shape: {op: Shape, input: x}, dtype: float32}, y: 0.5}"
IN_TRAINING = {
    "fused batch norm": f"outputs: {{y: {{op: FusedBatchNormV3, x: x, {STATISTICS}}}}}",
    "std.batch_norm": "outputs: {y: {use: std.batch_norm, x: x, training: true}}",
    "std.dropout": "outputs: {y: {use: std.dropout, x: x, rate: 0.5, training: true}}",
    "a mask": f"outputs: {{y: {{op: Mul, x: x, y: {{op: Cast, x: {MASK}, DstT: float32}}}}}}",
    "in a call": "subgraphs: {f: {inputs: [x], outputs: {y: {use: std.dropout, x: x, rate: 0.5, "
    "training: true}}}}\noutputs: {y: {op: StatefulPartitionedCall, f: f, args: [x]}}",
}


@pytest.mark.parametrize("kind", IN_TRAINING)
def test_training_mode_is_not_shipped(desk, kind):
    desk.write("spec.yaml", X + IN_TRAINING[kind])
    for command in SHIP:
        desk.refused(command, "training-mode")
    desk.ok("export spec.yaml -o out --allow training-mode")


BRANCHES = """
inputs: {x: "float32[batch]", flag: {dtype: bool, shape: [], default: DEFAULT}}
subgraphs:
  drop: {inputs: [x], outputs: {x: {use: std.dropout, x: x, rate: 0.5, training: true}}}
  keep: {inputs: [x], outputs: {x: {op: Identity, input: x}}}
outputs: {y: {op: If, cond: CONDITION, input: {x: x}, then_branch: drop, else_branch: keep}}
"""


@pytest.mark.parametrize("condition", ["flag", "DEFAULT"])
@pytest.mark.parametrize("is_taken", [True, False])
def test_dropout_in_a_branch_counts_if_the_branch_is_taken(desk, condition, is_taken):
    text = BRANCHES.replace("CONDITION", condition).replace("DEFAULT", str(is_taken).lower())
    desk.write("spec.yaml", text)
    for command in SHIP:
        done = desk(command)
        assert (done.status, "[training-mode]" in done.err) == (is_taken, is_taken)


def test_a_mask_that_reaches_no_output_does_no_harm(desk):
    """As in a Keras RNN, which draws one for inference too, and hands it to its loop."""
    text = """
    inputs: {x: "float32[batch]"}
    variables: {seed: {dtype: int64, init: [1, 2], trainable: false}}
    subgraphs:
      go: {inputs: [i], outputs: {go: {op: Less, x: i, y: 2}}}
      turn: {inputs: [i, x, mask], outputs: {i: {op: AddV2, x: i, y: 1}, x: {op: Mul, x: x, y: BY}}}
    nodes:
      next: {op: AssignAddVariableOp, resource: seed, value: [0, 1]}
      dropout: {op: StatelessRandomUniform, shape: [$batch], seed: seed, after: next}
      loop: {op: While, input: {i: 0, x: x, mask: dropout}, cond: go, body: turn}
    outputs: {y: loop.x}
    """
    desk.write("spec.yaml", text.replace("BY", "3"))
    for command, made in zip(SHIP, ("out", "out.pb"), strict=True):
        desk.ok(command)
        assert desk.results(f"{made} --feed x=[1]") == {"y": [9]}
    desk.write("spec.yaml", text.replace("BY", "mask"))
    desk.refused(SHIP[0], "training-mode")
    desk.refused(f"{SHIP[1]} --allow training-mode", "frozen-assignment")


def test_another_random_draw_may_be_meant(desk):
    desk.write("spec.yaml", X + f"outputs: {{y: {MASK}}}")
    for command in SHIP:
        assert "warning[training-mode]" in desk.ok(command).err


@pytest.mark.parametrize(("default", "status"), [(None, 0), (1, 0), (0.5, 1)])
def test_dropout_is_judged_by_the_rate_that_a_request_can_give(desk, default, status):
    text = f"""
    inputs:
      x: float32[batch]
      keep: {{dtype: float32, shape: [], default: {default or "null"}}}
    nodes:
      draw: {{op: RandomUniform, shape: [$batch], dtype: float32}}
    outputs: {{y: {{op: Mul, x: x, y: {{op: Floor, x: {{op: AddV2, x: keep, y: draw}}}}}}}}
    """
    desk.write("spec.yaml", text)
    done = desk(SHIP[0])
    assert (done.status, "[training-mode]" in done.err) == (status, True)


TRAINED = """
inputs: {x: "float32[batch, 1]", t: "float32[batch, 1]"}
variables: {w: {shape: [1]}}
nodes:
  y: {op: Mul, x: x, y: w}
  loss: {op: Mean, input: {op: SquaredDifference, x: y, y: t}, axis: [0, 1]}
training: {step: {minimize: loss}}
outputs: [y]
"""
RANDOM = 'inputs: {x: "float32[batch, 1]"}\nvariables: {w: {shape: [1], init: he_normal}}\n'
RANDOM += "outputs: {y: {op: Mul, x: x, y: w}}"


AVERAGED = """
inputs: {x: "float32[batch, 1]"}
variables: {w: {shape: [1]}, live: {init: [1.]}}
nodes:
  follow: {op: AssignAddVariableOp, resource: w, value: live}
training: {step: {minimize: {op: Sum, input: live, axis: 0}, after: follow}}
outputs: {y: {op: Mul, x: x, y: w}}
"""
SET_AT_START = """
inputs: {x: "float32[batch, 1]"}
variables: {w: {shape: [1], init: INIT}, other: {shape: [1], init: he_normal}}
nodes: {set: {op: AssignVariableOp, resource: w, value: VALUE}}
init: [set]
outputs: {y: {op: Mul, x: x, y: w}}
"""


@pytest.mark.parametrize(
    "text",
    [
        AVERAGED,
        SET_AT_START.replace("INIT", "ones").replace("VALUE", "other"),
        SET_AT_START.replace("INIT", "ones").replace(
            "VALUE", "{op: TruncatedNormal, shape: [1], dtype: float32}"
        ),
    ],
    ids=["averaged", "copied", "drawn"],
)
def test_weights_that_follow_from_untrained_ones_are_untrained(desk, text):
    desk.write("spec.yaml", text)
    for command in SHIP:
        desk.refused(command, "untrained-weights")


def test_a_random_start_that_init_replaces_is_no_fault(desk):
    desk.write("spec.yaml", SET_AT_START.replace("INIT", "he_normal").replace("VALUE", "[3]"))
    for command, made in zip(SHIP, ("out", "out.pb"), strict=True):
        desk.ok(command)
        assert desk.results(f"{made} --feed x=[[2]]") == {"y": [[6]]}


@pytest.mark.parametrize("text", [TRAINED, RANDOM], ids=["trained", "random"])
def test_initial_weights_are_not_shipped(desk, text):
    desk.write("spec.yaml", text)
    np.savez("w.npz", w=[3.0])
    for command, made in zip(SHIP, ("out", "out.pb"), strict=True):
        desk.refused(command, "untrained-weights")
        assert not Path(made).exists()
        desk.ok(f"{command} --weights w.npz")
        assert desk.results(f"{made} --feed x=[[2]]") == {"y": [[6]]}
    assert "initial values" in desk.ok("run spec.yaml --random").err
    assert "initial values" not in desk.ok("run spec.yaml --random --weights w.npz").err
    desk.write("spec.yaml", text.replace("shape: [1]", "shape: [1], allow: [untrained-weights]"))
    desk.ok(SHIP[0])


def test_rows_of_different_callers_are_not_mixed(desk):
    text = 'inputs: {x: "float32[DIMS]"}\n'
    text += "outputs: {y: {op: Softmax, logits: {op: Reshape, tensor: x, shape: SHAPE}}}"
    desk.write("spec.yaml", text.replace("DIMS", "batch, 2").replace("SHAPE", "[1, -1]"))
    desk.refused(SHIP[0], "fixed-batch-size")
    desk.write("spec.yaml", text.replace("DIMS", "batch, 2").replace("SHAPE", "[-1, 4]"))
    desk.refused(SHIP[0], "fixed-batch-size")
    back = text.replace("{op: Softmax", "{op: Reshape, shape: [-1, 2], tensor: {op: Softmax") + "}"
    desk.write("spec.yaml", back.replace("DIMS", "batch, 2").replace("SHAPE", "[1, -1]"))
    desk.refused(SHIP[0], "fixed-batch-size")
    # A larger batch fails; and one sequence has no rows of other callers.
    for dims, shape in (("batch, 2", "[1, 2]"), ("length", "[1, -1]")):
        desk.write("spec.yaml", text.replace("DIMS", dims).replace("SHAPE", shape))
        assert "warning[fixed-batch-size]" in desk.ok(SHIP[0]).err


def test_an_axis_that_is_added_mixes_no_rows(desk):
    text = 'inputs: {x: "float32[batch, 3, 2]"}\nnodes: {r: NODE}\noutputs: {y: {op: L2Loss, t: r}}'
    for node in (
        "{op: Reshape, tensor: x, shape: [1, -1, 3, 2]}",
        "{use: std.rnn, x: x, units: 2}",
    ):
        desk.write("spec.yaml", text.replace("NODE", node))
        desk.ok(f"{SHIP[0]} --device gpu --allow untrained-weights")


def test_an_assignment_is_left_out_only_if_no_output_reads_it(desk):
    text = """
    inputs: {x: "float32[batch]"}
    variables: {top: {shape: [], init: 1, trainable: false}}
    nodes:
      raise: {op: AssignVariableOp, resource: top, value: {op: Max, input: x, axis: 0}}
    outputs: {y: {op: RealDiv, x: x, y: DIVISOR, after: raise}}
    """
    desk.write("spec.yaml", text.replace("DIVISOR", "top"))
    desk.refused(SHIP[1], "frozen-assignment")
    desk.write("spec.yaml", text.replace("DIVISOR", "2"))
    assert "warning[frozen-assignment]" in desk.ok(SHIP[1]).err
    assert desk.results("out.pb --feed x=[2,4]") == {"y": [1, 2]}


def test_a_default_stays_in_the_signature(desk, tf):
    text = """
    inputs: {x: "float32[batch]", temperature: {dtype: float32, shape: [], default: 4}}
    outputs: {y: {op: RealDiv, x: x, y: temperature}}
    """
    desk.write("spec.yaml", text)
    assert '"temperature": 4.0' in desk.ok(SHIP[0]).out
    function = tf.saved_model.load("out/1").signatures["serving_default"]
    assert function(x=tf.constant([8.0]), temperature=tf.constant(2.0))["y"].numpy() == 4
    with helpers.serving(Path("out")) as client:
        for inputs, y in (({"x": [8], "temperature": 2}, 4), ({"x": [8]}, 2), ([8], 2)):
            assert client.post("/v1/models/m:predict", json={"inputs": inputs}).json() == {
                "outputs": [y]
            }
        assert client.post("/v1/models/m:predict", json={"inputs": [[8]]}).status_code == 400
    saved = pool.message("SavedModel").FromString(Path("out/1/saved_model.pb").read_bytes())
    default = saved.meta_graphs[0].signature_def["serving_default"].defaults["temperature"]
    assert (
        tf.make_ndarray(type(tf.make_tensor_proto(0)).FromString(default.SerializeToString())) == 4
    )
    desk.ok(f"{SHIP[0]} --input x")
    assert helpers.call(Path("out/2"), x=[8])["y"] == 2


@pytest.mark.parametrize("outputs", ["{y: {op: AddV2, x: a, y: b}}", "{y: a, z: {op: Neg, x: b}}"])
def test_any_server_refuses_dimensions_that_disagree(desk, tf, outputs):
    desk.write("spec.yaml", f'inputs: {{a: "float32[n]", b: "float32[n]"}}\noutputs: {outputs}')
    desk.ok(SHIP[0])
    function = tf.saved_model.load("out/1").signatures["serving_default"]
    assert function(a=tf.ones(2), b=tf.zeros(2))["y"].numpy().tolist() == [1, 1]
    with pytest.raises(tf.errors.InvalidArgumentError, match="the dimension n differs"):
        function(a=tf.ones(2), b=tf.zeros(1))


def test_a_defaults_size_is_not_compared(desk):
    text = """
    inputs: {a: "float32[n]", b: {dtype: float32, shape: [n], default: [10]}}
    outputs: {y: {op: AddV2, x: a, y: b}}
    """
    desk.write("spec.yaml", text)
    desk.ok(SHIP[0])
    assert desk.results("out --feed a=[1,2]") == {"y": [11, 12]}
    desk.refused("run out --feed a=[1] --feed b=[1,2]", "run-failed")


def test_a_cut_export_holds_nothing_that_was_cut_away(desk):
    desk.write("words.txt", "confidential\n")
    text = """
    inputs: {x: "float32[batch]", word: "string[batch]"}
    variables: {public: {init: [2.]}, private: {init: [1234.5]}}
    nodes:
      table: {op: HashTableV2, key_dtype: string, value_dtype: int64}
      fill: {op: InitializeTableFromTextFileV2, table_handle: table, filename: {asset: words.txt},
             key_index: -2, value_index: -1}
    init: [fill]
    outputs:
      a: {op: Mul, x: x, y: public}
      b: {op: Mul, x: x, y: private}
      c: {op: LookupTableFindV2, table_handle: table, keys: word, default_value: -1}
    """
    desk.write("spec.yaml", text)
    desk.ok(SHIP[0])
    desk.ok("export out/1 --output c -o last")
    assert desk.results("last --feed word=[confidential]") == {"c": [0]}
    desk.ok("export out/1 --output a -o cut")
    for secret in (struct.pack("f", 1234.5), b"private", b"confidential"):
        assert (desk.holds("out", secret), desk.holds("cut", secret)) == (True, False)
    assert desk.results("cut --feed x=[3]") == {"a": [6]}


def test_data_from_a_tests_file_stays_out(desk):
    np.save("records.npy", np.arange(200) + 0.125)
    text = """
    inputs: {x: "float32[batch]"}
    outputs: {y: {op: Identity, input: x}}
    tests:
      real: {feed: {x: {file: records.npy}}, expect: {y: {file: records.npy}}}
      made_up: {feed: {x: [77.5]}, expect: {y: [77.5]}}
    """
    desk.write("spec.yaml", text)
    assert "199.125" not in desk.ok(SHIP[0]).out
    assert not desk.holds("out", b"199.125")
    assert not desk.holds("out", struct.pack("f", 199.125))
    assert desk.holds("out/1/assets.extra", struct.pack("f", 77.5))


def test_tensorflows_assets_tables_and_variables_travel(desk, tf):
    class Module(tf.Module):
        def __init__(self):
            self.suffix = tf.saved_model.Asset("suffix.txt")
            words = tf.lookup.TextFileInitializer(
                str(sources[1].resolve()), tf.string, -2, tf.int64, -1
            )
            self.words = tf.lookup.StaticHashTable(words, -1)
            self.counts = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, 0)
            self.counts.insert(["b"], tf.constant([100], tf.int64))
            self.scale = tf.Variable(3, dtype=tf.int64)
            self.unused = tf.Variable(1234.5)

        @tf.function(input_signature=[tf.TensorSpec([None], tf.string)])
        def __call__(self, x):
            number = self.words.lookup(x) * self.scale + self.counts.lookup(x)
            return {"number": number, "text": x + tf.io.read_file(self.suffix)}

    sources = desk.write("suffix.txt", "!"), desk.write("words.txt", "a\nb\n")
    module = Module()
    tf.saved_model.save(module, "theirs", signatures=module.__call__)
    desk.ok("export theirs -o again")
    desk.ok("import theirs -o mine/spec.yaml")
    desk.ok("export mine/spec.yaml -o through")
    desk.ok("build mine/spec.yaml --freeze -o frozen.pb")
    for folder in ("theirs", "mine"):
        shutil.rmtree(folder)
    for source in sources:
        source.unlink()
    desk.ok("export frozen.pb -o thawed")
    assert desk.results("thawed --feed serving_default_x=[b]")["text"] == ["b!"]
    for made in ("again", "through", "frozen.pb"):
        assert not desk.holds(made, os.fsencode(Path.cwd()))
        assert not desk.holds(made, struct.pack("f", 1234.5))
        name = "serving_default_x" if made == "frozen.pb" else "x"
        found = desk.results(f"{made} --feed {name}=[a,b]")
        assert (found["number"], found["text"]) == ([0, 103], ["a!", "b!"])


FROM_A_PATH = """
inputs: {x: "string[batch]"}
nodes:
  table: {op: HashTableV2, key_dtype: string, value_dtype: int64}
  fill: {op: InitializeTableFromTextFileV2, table_handle: table, filename: {value: PATH},
         key_index: -2, value_index: -1}
init: [fill]
outputs: {y: {op: LookupTableFindV2, table_handle: table, keys: x, default_value: -1}}
"""


def test_a_vocabulary_is_not_left_behind(desk):
    words = desk.write("words.txt", "a\nb\n")
    desk.write("spec.yaml", FROM_A_PATH.replace("PATH", "words.txt"))
    for command in SHIP:
        desk.refused(command, "touches-files")
    # A GraphDef cannot name an asset, so its vocabulary is taken along.
    desk.ok("build spec.yaml -o bare.pb")
    desk.ok("export bare.pb -o out")
    desk.ok("build bare.pb --freeze -o out.pb")
    desk.ok("import bare.pb -o bare.yaml")
    assert desk.results("bare.yaml --feed x=[b,c]") == {"y": [1, -1]}
    words.rename("../words.txt")
    for made in ("out", "out.pb"):
        assert desk.results(f"{made} --feed x=[b,c]") == {"y": [1, -1]}
    desk.write("spec.yaml", FROM_A_PATH.replace("PATH", "../words.txt"))
    desk.ok("build spec.yaml -o bare.pb")
    desk.refused("export bare.pb -o out", "outside-file")


def test_a_frozen_graph_has_no_table_that_nothing_fills(desk):
    unlisted = FROM_A_PATH.replace("PATH", "words.txt").replace("init: [fill]", "versions: {}")
    desk.write("spec.yaml", unlisted)
    desk.ok("build spec.yaml")
    desk.refused(SHIP[1], "never-filled")


def test_a_meta_file_finds_its_vocabulary_where_the_graph_says(desk, tf):
    v1, words = tf.compat.v1, desk.write("words.txt", "a\nb\n")
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.string, [None], "x")
        table = tf.lookup.TextFileInitializer(str(words), tf.string, -2, tf.int64, -1)
        scale = v1.get_variable("scale", initializer=tf.constant(5, tf.int64))
        y = tf.multiply(tf.lookup.StaticHashTable(table, -1).lookup(x), scale, "y")
        session.run([v1.global_variables_initializer(), v1.tables_initializer()])
        v1.saved_model.simple_save(session, "saved", {"x": x}, {"y": y})
        v1.train.Saver().save(session, "checkpoint/m")
    assert desk.results("checkpoint/m.meta --feed x=[b] --fetch y") == {"y": [5]}


def test_a_path_cannot_be_frozen(desk):
    desk.write("labels.txt", "a")
    desk.write("spec.yaml", "outputs: {y: {op: StringLength, input: {asset: labels.txt}}}")
    desk.refused(SHIP[1], "cannot-freeze")


def test_a_full_disk_is_named(desk):
    def limit():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    text = 'inputs: {x: "float32[batch, 1]"}\nvariables: {w: {shape: [100000], init: ones}}\n'
    desk.write("spec.yaml", text + "outputs: {y: {op: Mul, x: x, y: w}}")
    done = support.cli(*SHIP[0].split(), preexec_fn=limit)
    assert done.stderr == "out: error[cannot-write]: cannot write: file too large\n"
    assert not Path("out").exists()


def test_the_python_api_refuses_alike(desk):
    spec = desk.write("spec.yaml", RANDOM)
    with pytest.raises(graphdsl.SpecError, match="untrained-weights"):
        graphdsl.build(spec, freeze=True)
    with pytest.raises(graphdsl.SpecError, match="untrained-weights"):
        graphdsl.build(spec).export("out")
    assert graphdsl.build(spec).export("out", allow=["untrained-weights"]).name == "1"
    assert graphdsl.build(spec, allow=["untrained-weights"]).export("out").name == "2"
