"""A checkpoint in any format and by any of its names, as the model and as its weights."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import graphdsl
from graphdsl.support.checkpoints import find_checkpoint

SPEC = "variables: {w: {shape: [1]}}\noutputs: {y: {op: Neg, x: w}}\n"


def scaling(v1, value=4.0, resource=False):
    """Makes y = x * w, where w starts at 1 and has since become `value`."""
    w = v1.get_variable("w", initializer=[1.0], use_resource=resource)
    v1.multiply(v1.placeholder(v1.float32, [1], "x"), w, "y")
    v1.get_default_session().run(w.initializer, {w.initial_value: [value]})
    return w


@pytest.mark.parametrize(
    ("version", "sharded", "endings"),
    [
        (2, False, [".index", ".data-00000-of-00001"]),
        (2, True, [".index", ".data-00000-of-00001"]),
        (1, False, []),
        (1, True, ["-00000-of-00001", "-?????-of-00001"]),
    ],
)
def test_a_checkpoint_goes_by_any_of_its_names(v1, session, cli, served, version, sharded, endings):
    w = scaling(v1, 3.0)
    Path("trained").mkdir()
    saver = v1.train.Saver(write_version=version, sharded=sharded)
    saver.save(session, str(Path("trained/model.ckpt").absolute()), global_step=9)
    w.load([4.0])
    saver.save(session, str(Path("trained/model.ckpt").absolute()), global_step=40)
    Path("trained").rename("run")  # its state file still has the old path
    Path("spec.yaml").write_text(SPEC)
    names = [f"run/model.ckpt-40{ending}" for ending in ("", ".meta", *endings)]
    for name in ["run", "run/checkpoint", "run/model.ckpt", *names]:
        assert cli.answers(name, x=[2]) == {"y": [8]}, name
        assert cli.answers("spec.yaml", "--weights", name) == {"y": [-4]}, name
    assert cli.answers("run/model.ckpt-9", x=[2]) == {"y": [6]}
    cli.must("import", names[-1], "-o", "imported.yaml")
    assert cli.answers("imported.yaml", x=[2]) == {"y": [8]}
    cli.must("export", "run", "-o", "served")
    assert served(x=[2]) == {"y": [8]}


def test_the_state_file_names_the_latest_and_else_the_step_does(tmp_path):
    for name in ("m-9", "m-100", "m-20"):
        Path(f"{name}.index").touch()
    assert find_checkpoint(tmp_path).name == "m-100"
    Path("checkpoint").write_text('model_checkpoint_path: "C:\\\\runs\\\\m-20"\n')
    assert find_checkpoint(tmp_path).name == "m-20"
    Path("m-20.index").unlink()
    assert find_checkpoint(Path("checkpoint")).name == "m-100"


def test_of_several_runs_none_is_guessed(v1, session, cli):
    scaling(v1)
    for name in ("run/small", "run/large"):
        v1.train.Saver().save(session, name, write_state=False)
    Path("spec.yaml").write_text(SPEC)
    assert '"run/small", "run/large"' in cli.refusal("run", "spec.yaml", "--weights", "run")
    assert "several checkpoints" in cli.refusal("run", "run")


def test_a_graph_that_was_written_once_serves_every_step(v1, session, cli):
    w, saver = scaling(v1, 3.0), v1.train.Saver()
    saver.export_meta_graph("model.meta")
    saver.save(session, "./model", global_step=1, write_meta_graph=False)
    w.load([4.0])
    saver.save(session, "./model", global_step=2, write_meta_graph=False)
    assert cli.answers("model.meta", x=[1]) == {"y": [4]}
    assert cli.answers("model-1", x=[1]) == {"y": [3]}


def test_a_renamed_meta_file_names_the_checkpoint_that_is_there(v1, session, cli, served):
    scaling(v1)
    v1.train.Saver().save(session, "run/model.ckpt", global_step=40)
    Path("run/model.ckpt-40.meta").rename("run/net.meta")
    said = cli.must("import", "run/net.meta", "-o", "spec.yaml").said
    assert "net.index" in said
    assert "--weights run/model.ckpt-40" in said
    assert "run/net.meta" in cli.refusal("run", "run/model.ckpt-40")
    for model in ("spec.yaml", "run/net.meta"):
        assert cli.answers(model, "--weights", "run", x=[2]) == {"y": [8]}
    cli.must("export", "run/net.meta", "--weights", "run", "-o", "served")
    assert served(x=[2]) == {"y": [8]}


@pytest.mark.parametrize("resource", [False, True])
@pytest.mark.parametrize("has_init", [False, True])
def test_a_bare_graph_takes_its_weights_by_name(
    v1, session, cli, write, served, resource, has_init
):
    w = scaling(v1, 5.0, resource)
    if has_init:
        v1.global_variables_initializer()
    write()
    session.run(v1.get_variable("w/Adam", initializer=[0.0]).initializer)
    v1.train.Saver().save(session, "./model.ckpt", write_meta_graph=False)
    np.savez("weights.npz", w=session.run(w))
    cli.must("import", "graph.pb", "-o", "spec.yaml")
    for model in ("graph.pb", "spec.yaml"):
        for weights in ("model.ckpt", "weights.npz"):
            done = cli.must("run", model, "--weights", weights, "--feed", "x=[2]", "--json")
            assert (done.out.strip(), "warning" in done.said) == ('{"y": [10.0]}', False)
        base = f"served-{model}"
        assert "never-filled" not in cli.must("export", model, "--weights", ".", "-o", base).said
        assert served(base, x=[2]) == {"y": [10]}
    assert graphdsl.build("graph.pb").run({"x": [2]}, weights={"w": [7]})["y"] == [14]
    assert "no-values" in cli.refusal("export", "graph.pb", "-o", "empty")
    assert not Path("empty").exists()


def test_a_needed_variable_that_the_weights_lack_is_named(v1, session, cli, write):
    w = scaling(v1)
    v1.add(v1.get_default_graph().get_tensor_by_name("y:0"), v1.get_variable("bias", [1]), "z")
    v1.global_variables_initializer()
    v1.train.Saver([w]).save(session, "./model.ckpt", write_meta_graph=False)
    flags = (write(), "--weights", "model.ckpt")
    assert 'no weights for "bias"' in cli.refusal("run", *flags, "--feed", "x=[1]")
    assert 'no weights for "bias"' in cli.refusal("export", *flags, "-o", "served")
    assert cli.answers(*flags, "--fetch", "y", x=[1]) == {"y": [4]}


def test_weights_of_another_model_are_refused(v1, cli, write):
    scaling(v1)
    np.savez("other.npz", W=[1.0])
    np.savez("wide.npz", w=[1.0, 2.0])
    flags = ("run", write(), "--feed", "x=[1]", "--weights")
    assert 'is "W" meant for "w"' in cli.refusal(*flags, "other.npz")
    assert "they are [2], and the variable [1]" in cli.refusal(*flags, "wide.npz")


def test_weights_replace_a_models_own(v1, session, cli, served):
    w, saver = scaling(v1, 3.0), v1.train.Saver({"stored_as": v1.global_variables()[0]})
    saver.save(session, "old/model")
    w.load([4.0])
    saver.save(session, "new/model", write_meta_graph=False)
    assert cli.answers("old", "--weights", "new", x=[1]) == {"y": [4]}
    cli.must("export", "old", "--weights", "new", "-o", "served")
    assert served(x=[1]) == {"y": [4]}


@pytest.mark.parametrize(("version", "axis"), [(1, 0), (2, 0), (2, 1)])
def test_a_partitioned_variable_gets_its_slices(v1, session, cli, write, version, axis):
    parts = v1.fixed_size_partitioner(2, axis)
    table = v1.get_variable("table", [5, 4], partitioner=parts, use_resource=False)
    y = v1.matmul(x := v1.placeholder(v1.float32, [1, 5], "x"), table, name="y")
    write()
    session.run(v1.global_variables_initializer())
    v1.train.Saver(write_version=version).save(session, "./model")
    cli.must("import", "model", "-o", "spec.yaml")
    expected = session.run(y, {x: [[1, 2, 3, 4, 5]]})
    for model in ("graph.pb", "spec.yaml", "model"):
        found = cli.answers(model, "--weights", "model", x=[[1, 2, 3, 4, 5]])
        np.testing.assert_allclose(found["y"], expected, atol=1e-6)


def test_an_object_based_checkpoint_goes_by_names_or_paths(tf, cli):
    layer = tf.train.Checkpoint(kernel=tf.Variable([4.0], name="w"))
    tf.train.Checkpoint(layer=layer).save("run/ckpt")
    Path("by_name.yaml").write_text(SPEC)
    Path("by_path.yaml").write_text(
        SPEC.replace("w:", "layer/kernel:").replace("w}", "layer/kernel}")
    )
    for spec in ("by_name.yaml", "by_path.yaml"):
        assert cli.answers(spec, "--weights", "run") == {"y": [-4]}


def test_a_saved_model_of_tensorflow_2_takes_a_later_checkpoint(tf, cli, served):
    module = tf.Module()
    module.a, module.b = tf.Variable(1.0), tf.Variable(2.0)  # both are called Variable
    call = tf.function(lambda x: {"y": x * module.a + module.b})
    tf.saved_model.save(
        module, "model", call.get_concrete_function(tf.TensorSpec([None], name="x"))
    )
    module.a.assign(10.0)
    tf.train.Checkpoint(module).save("run/ckpt")
    assert cli.answers("model", "--weights", "run", x=[3]) == {"y": [32]}
    assert cli.answers("model/variables", x=[3]) == {"y": [5]}
    cli.must("export", "model", "--weights", "run", "-o", "served")
    assert served(x=[3]) == {"y": [32]}


def test_a_damaged_checkpoint_is_called_so(v1, session, cli):
    scaling(v1)
    v1.train.Saver().save(session, "run/model")
    Path("spec.yaml").write_text(SPEC)
    shutil.copy("run/model.data-00000-of-00001", ".")
    said = cli.refusal("run", "spec.yaml", "--weights", "model.data-00000-of-00001")
    assert "other files are missing" in said
    Path("run/model.data-00000-of-00001").write_bytes(b"abcd")
    assert "damaged" in cli.refusal("run", "spec.yaml", "--weights", "run")


def test_a_cudnn_layers_saver_runs_on_a_cpu(tf, v1, session, cli):
    with tf.Graph().as_default(), v1.Session() as other:
        stored = [v1.Variable([[0.5]], name=f"w{i}") for i in range(8)]
        stored += [v1.Variable([0.0], name=f"b{i}") for i in range(8)]
        other.run(v1.global_variables_initializer())
        v1.train.Saver().save(other, "./model", write_meta_graph=False)
    ops, zeros = tf.raw_ops, tf.zeros([1, 1, 1])
    opaque = ops.VariableV2(shape=tf.TensorShape(None), dtype=tf.float32, name="opaque")
    x = v1.placeholder(tf.float32, [1, 1, 1], "x")
    rnn = ops.CudnnRNN(input=x, input_h=zeros, input_c=zeros, params=opaque, is_training=False)
    tf.identity(rnn.output, "h")
    path, names = v1.placeholder_with_default("", []), [variable.op.name for variable in stored]
    parts = ops.RestoreV2(
        prefix=path, tensor_names=names, shape_and_slices=[""] * 16, dtypes=[tf.float32] * 16
    )
    packed = ops.CudnnRNNCanonicalToParams(
        num_layers=1, num_units=1, input_size=1, weights=parts[:8], biases=parts[8:]
    )
    restore = tf.group(v1.assign(opaque, packed, validate_shape=False))
    saver = v1.train.SaverDef(filename_tensor_name=path.name, restore_op_name=restore.name)
    v1.train.export_meta_graph("model.meta", saver_def=saver)
    cli.must("import", "model.meta", "-o", "spec.yaml")
    cli.must("export", "model.meta", "-o", "served")
    gate = 1 / (1 + np.exp(-0.5))
    for model in ("spec.yaml", "model.meta", "served"):
        found = cli.answers(model, x=[[[1]]])["h"]
        np.testing.assert_allclose(found, [[[gate * np.tanh(gate * np.tanh(0.5))]]], rtol=1e-5)
