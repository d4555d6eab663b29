"""Keras's own networks, from a SavedModel to one flat graph."""

import numpy as np
import pytest

from graphdsl.cli import app
from tests import support


def saved_network(name, folder, x):
    """Saves it with random weights, and the statistics of `x` in its batch norms."""
    import keras

    keras.utils.set_random_seed(0)
    rng, options = np.random.default_rng(0), {"weights": None, "classifier_activation": None}
    model = getattr(keras.applications, name)(input_shape=x.shape[1:], classes=10, **options)
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
            layer.gamma.assign(rng.uniform(0.5, 1.5, layer.gamma.shape))
            layer.beta.assign(rng.normal(0, 0.2, layer.beta.shape))
    model(x, training=True)
    model.export(folder, verbose=False)
    return model


def left_by_grappler(tf, model, x):
    """Counts the nodes of TensorFlow's own flat, frozen graph, once Grappler has been over it."""
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2
    from tensorflow.python.grappler import tf_optimizer

    call = tf.function(model).get_concrete_function(tf.TensorSpec([None, *x.shape[1:]]))
    frozen = convert_variables_to_constants_v2(call)
    frozen.graph.add_to_collection("train_op", frozen.outputs[0])
    meta = tf.compat.v1.train.export_meta_graph(
        graph_def=frozen.graph.as_graph_def(), graph=frozen.graph
    )
    config = tf.compat.v1.ConfigProto()
    passes = ["pruning", "constfold", "arithmetic", "dependency"]
    config.graph_options.rewrite_options.optimizers.extend(passes)
    config.graph_options.rewrite_options.meta_optimizer_iterations = 2
    return len(tf_optimizer.OptimizeGraph(config, meta).node)


@pytest.mark.parametrize("name", ["MobileNetV2", "ResNet50", "EfficientNetB0"])
def test_a_network_becomes_one_flat_graph(tf, tmp_path, name):
    x = np.random.default_rng(1).uniform(0, 255, (8, 64, 64, 3)).astype(np.float32)
    model, out = saved_network(name, tmp_path / "saved", x), tmp_path / "g.pb"
    assert (
        app.run(["build", str(tmp_path / "saved"), "--freeze", "--optimize", "-o", str(out)]) == 0
    )
    lean = tf.compat.v1.GraphDef.FromString(out.read_bytes())
    (key,) = (node.name for node in lean.node if node.op == "Placeholder")
    found, wanted = support.stock_run(tf, out.read_bytes(), "output_0:0", {f"{key}:0": x}), model(x)
    assert np.ptp(wanted, axis=0).min() > 0.01, "the answers do not depend on the input"
    np.testing.assert_allclose(found, wanted, atol=2e-3)
    ops = {node.op for node in lean.node}
    assert not lean.library.function
    assert not {op for op in ops if "Var" in op or "BatchNorm" in op} | ops & {"Rsqrt", "Identity"}
    assert len(lean.node) < left_by_grappler(tf, model, x)
