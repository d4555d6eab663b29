"""Old models, straight to a graph that stands alone."""

from pathlib import Path

import numpy as np
import pytest

import graphdsl
from tests import support

RESOURCE = pytest.mark.parametrize("resource", [False, True])


def save(v1, session, **signatures):
    """Saves a SavedModel, given the inputs and the outputs of each signature."""
    found = {name: v1.saved_model.predict_signature_def(*pair) for name, pair in signatures.items()}
    builder = v1.saved_model.Builder("model")
    assets = v1.get_collection(v1.GraphKeys.ASSET_FILEPATHS)
    builder.add_meta_graph_and_variables(
        session, ["serve"], found, assets, main_op=v1.tables_initializer()
    )
    builder.save()


@pytest.fixture
def frozen(tf):
    """Returns the ops of frozen.pb, and what TensorFlow answers with it."""

    def frozen(fetch="y:0", setup=(), **feeds):
        data = Path("frozen.pb").read_bytes()
        ops = {node.op for node in tf.compat.v1.GraphDef.FromString(data).node}
        fed = {f"{name}:0": value for name, value in feeds.items()}
        return ops, support.stock_run(tf, data, fetch, fed, setup).tolist()

    return frozen


def has_variable(ops):
    return any("Var" in op for op in ops)


@RESOURCE
@pytest.mark.parametrize("more", [(), ("--optimize",)])
def test_a_saved_model_gets_its_signatures_names(v1, session, cli, frozen, resource, more):
    given = v1.placeholder(v1.float32, [None], name="y")
    weight = v1.get_variable("x", initializer=1.0, use_resource=resource)
    _, result = v1.while_loop(lambda i, _: i < 2, lambda i, r: (i + 1, r * weight), [0, given])
    session.run(weight.assign(3.0))
    save(v1, session, serving_default=({"x": given}, {"y": result, "same": given}))
    said = cli.must("build", "model", "--freeze", *more, "-o", "frozen.pb").said
    ops, y = frozen(x=[1, 2])
    assert y == [9, 18] and frozen("same:0", x=[1])[1] == [1] and not has_variable(ops)
    assert "feed x:0, and fetch same:0, y:0" in said


def test_every_command_can_choose_a_signature(v1, session, cli, frozen, signature_of):
    x, z = (v1.placeholder(v1.float32, [None]) for _ in range(2))
    encode, decode = ({"x": x}, {"z": x * 2}), ({"code": z}, {"back": z / 2})
    save(v1, session, serving_default=encode, decode=decode)
    assert cli.answers("model", "--signature", "decode", code=[4]) == {"back": [2]}
    assert "--signature decode" in cli.refusal("run", "model", "--feed", "code=[4]")
    assert '"decode"' in cli.refusal("run", "model", "--signature", "decod")
    cli.must("build", "model", "--signature", "decode", "--freeze", "-o", "frozen.pb")
    assert frozen("back:0", code=[4])[1] == [2]
    cli.must("export", "model", "--signature", "decode", "-o", "served")
    assert cli.answers("served", code=[4]) == {"back": [2]}
    graph = graphdsl.build("model", freeze=True, signature="decode")
    assert graph.run({"code": [4]})["back"].tolist() == [2]


@RESOURCE
def test_a_training_checkpoint_is_cut_and_frozen(v1, session, cli, frozen, resource):
    queue = v1.FIFOQueue(8, [v1.float32], [[2]])
    batch = queue.dequeue_many(1, name="batch")
    w = v1.get_variable("w", initializer=[[2.0], [3.0]], use_resource=resource)
    v1.train.AdamOptimizer().minimize(v1.matmul(batch, w, name="y"))
    session.run(v1.global_variables_initializer())
    v1.train.Saver().save(session, "run/model.ckpt", global_step=40)
    cut = ("--input", "batch", "--output", "y")
    cli.must("build", "run", *cut, "--freeze", "--optimize", "-o", "frozen.pb")
    assert frozen(batch=[[1, 1]]) == ({"Placeholder", "Const", "MatMul"}, [[5]])
    assert cli.answers("run", *cut, batch=[[1, 1]]) == {"y": [[5]]}


@RESOURCE
def test_a_graph_is_frozen_with_its_checkpoint(v1, session, cli, write, frozen, resource):
    w = v1.get_variable("w", initializer=1.0, use_resource=resource)
    v1.multiply(v1.placeholder(v1.float32, [None], name="x"), w, name="y")
    v1.global_variables_initializer()
    graph = write()
    session.run(w.assign(5.0))
    v1.train.Saver().save(session, "./model.ckpt", write_meta_graph=False)
    assert "--weights" in cli.refusal("build", graph, "--freeze", "-o", "frozen.pb")
    cli.must("build", graph, "--freeze", "--weights", "model.ckpt", "-o", "frozen.pb")
    ops, y = frozen(x=[1, 2])
    assert y == [5, 10] and not has_variable(ops)


def test_a_constant_learning_phase_takes_its_branch_along(v1, cli, write, frozen):
    x, phase = v1.placeholder(v1.float32, [None, 2], name="x"), v1.constant(False)
    v1.identity(v1.cond(phase, lambda: v1.nn.dropout(x, rate=0.5), lambda: x), name="y")
    cli.must("import", write(), "-o", "spec.yaml")
    cli.must("build", "spec.yaml", "--freeze", "-o", "frozen.pb")
    ops, y = frozen(x=[[1, 2]])
    assert y == [[1, 2]] and not ops & {"Switch", "Merge", "RandomUniform"}


def test_a_variable_that_only_training_writes(v1, session, cli, frozen):
    x = v1.placeholder(v1.float32, [None, 2], name="x")
    training = v1.placeholder_with_default(False, [], name="training")
    moving = v1.get_variable("moving_mean", initializer=[1.0, 2.0], use_resource=False)

    def from_batch():
        with v1.control_dependencies([v1.assign_sub(moving, v1.reduce_mean(x, 0))]):
            return v1.reduce_mean(x, 0)

    y = v1.subtract(x, v1.cond(training, from_batch, lambda: v1.identity(moving)), name="y")
    session.run(v1.global_variables_initializer())
    save(v1, session, serving_default=({"x": x}, {"y": y}))
    cli.must("import", "model", "-o", "spec.yaml")
    for model in (["model"], ["spec.yaml", "--input", "x"]):
        cli.must("build", *model, "--freeze", "-o", "frozen.pb")
        ops, answer = frozen(x=[[5, 5]])
        assert answer == [[4, 3]] and not has_variable(ops)
    for model in (["model", "--input", "x", "--input", "training"], ["spec.yaml"]):
        said = cli.must("build", *model, "--freeze", "-o", "frozen.pb").said
        assert "warning[kept-variable]" in said and "moving_mean" in said
        assert frozen(setup=["init"], x=[[5, 5]])[1] == [[4, 3]]


def test_tables_and_vocabularies_come_along(v1, session, cli, frozen):
    Path("words.txt").write_text("red\ngreen\n")
    word = v1.placeholder(v1.string, [None])
    lines = v1.lookup.TextFileInitializer("words.txt", v1.string, -2, v1.int64, -1)
    seen = v1.lookup.experimental.DenseHashTable(v1.string, v1.int64, 0, "", "?")
    y = v1.lookup.StaticHashTable(lines, -1).lookup(word) + seen.lookup(word)
    session.run(seen.insert(["green"], np.int64([10])))
    save(v1, session, serving_default=({"init": word}, {"y": y}))
    said = cli.must("build", "model", "--freeze", "--optimize", "-o", "frozen.pb").said
    Path("model").rename("gone")
    Path("words.txt").unlink()
    assert "run init, feed init_1:0" in said
    assert frozen(setup=["init"], init_1=["green", "red"])[1] == [11, 0]


def test_tensorflow_2s_state_is_frozen_or_refused(tf, cli, frozen):
    module = tf.Module()
    module.w, module.calls = tf.Variable(2.0), tf.Variable(0.0)
    Path("words.txt").write_text("red\ngreen\n")
    lines = tf.lookup.TextFileInitializer("words.txt", tf.string, -2, tf.int64, -1)
    module.table, spec = tf.lookup.StaticHashTable(lines, -1), [tf.TensorSpec([None], tf.string)]

    def scaled(word):
        module.calls.assign_add(1.0)
        return {"y": tf.cast(module.table.lookup(word), tf.float32) * module.w}

    module.scaled = tf.function(scaled, spec)
    module.counted = tf.function(lambda word: {"y": module.calls.assign_add(1.0)}, spec)
    tf.saved_model.save(module, "model", {"scaled": module.scaled, "counted": module.counted})
    build = ("build", "model", "--freeze", "--optimize", "-o", "frozen.pb", "--signature")
    assert "warning[frozen-assignment]" in cli.must(*build, "scaled").said
    assert "error[frozen-assignment]" in cli.refusal(*build, "counted")
    Path("model").rename("gone")
    ops, y = frozen(setup=["init"], word=["green"])
    assert y == [2] and not has_variable(ops)


def test_a_graph_is_cut_after_an_unknown_op(v1, cli, write, frozen):
    v1.negative(v1.sin(v1.placeholder(v1.float32, [2], name="x"), name="odd"), name="y")
    graph_def = v1.get_default_graph().as_graph_def()
    graph_def.node[1].op = "SomeonesOwnOp"
    cli.must("build", write(graph_def), "--input", "odd", "--output", "y", "-o", "frozen.pb")
    assert frozen(odd=[1, 2])[1] == [-1, -2]


def test_an_output_needs_one_value(v1, cli, write):
    x, flag = v1.placeholder(v1.float32, [], name="x"), v1.placeholder_with_default(False, [])
    _, y = v1.while_loop(lambda i, _: i < 2, lambda i, r: (i + 1, v1.tanh(r)), [0, x])
    v1.cond(flag, lambda: v1.sin(y), lambda: y)
    graph = write()
    for command in (["export", graph, "-o", "served"], ["build", graph, "--freeze", "-o", "a.pb"]):
        assert "Exit" in cli.refusal(*command, "--output", "while/Tanh")
        assert "Merge" in cli.refusal(*command, "--input", "x", "--output", "cond/Sin")


def test_a_keras_model_is_cut_at_its_layers(cli, frozen):
    import keras

    layers = [keras.layers.Dense(2, "tanh", name=name) for name in ("a", "b", "c")]
    model, x = keras.Sequential([keras.Input([2]), *layers], name="net"), np.float32([[1, 2]])
    model.export("model", verbose=False)
    cut = ("--input", "a/Tanh", "--output", "b/Tanh")
    cli.must("build", "model", *cut, "--freeze", "--optimize", "-o", "frozen.pb")
    ops, found = frozen("b/Tanh:0", **{"a/Tanh": x})
    np.testing.assert_allclose(found, layers[1](x), atol=1e-6)
    assert ops <= {"Placeholder", "Const", "MatMul", "BiasAdd", "Tanh"}
    assert "net/c/Tanh" in cli.refusal("run", "model", "--output", "Tanh", "--random")
    assert "add --freeze" in cli.must("build", "model", "-o", "plain.pb").said


def test_a_graphs_saver_says_which_name_is_whose(v1, session, cli, write, frozen):
    a, b = (v1.get_variable(name, initializer=value) for name, value in (("a", 1.0), ("b", 5.0)))
    v1.subtract(a, b, name="y")
    saver = v1.train.Saver({"a": b, "b": a})
    session.run(v1.global_variables_initializer())
    saver.save(session, "./swapped", write_meta_graph=False)
    cli.must(
        "build", write(), "--weights", "swapped", "--output", "y", "--freeze", "-o", "frozen.pb"
    )
    assert frozen()[1] == -4


def test_a_saved_model_takes_a_checkpoint_that_holds_it(tf, cli, frozen):
    module = tf.Module()
    module.a, module.b = tf.Variable(1.0), tf.Variable(2.0)
    module.f = tf.function(lambda x: {"y": x * module.a - module.b}, [tf.TensorSpec([])])
    tf.saved_model.save(module, "model", module.f)
    module.a.assign(10.0)
    tf.train.Checkpoint(model=module).write("later")
    cli.must("build", "model", "--weights", "later", "--freeze", "-o", "frozen.pb")
    assert frozen(x=1)[1] == 8
