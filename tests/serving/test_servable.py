"""Signatures with defaults, on SavedModels that TensorFlow writes."""

import json

import pytest

from graphdsl.diagnostics import SpecError
from graphdsl.engine.session import Options
from graphdsl.serving import server
from graphdsl.serving.rest_errors import RestError
from graphdsl.serving.servable import Servable


def save(tf, folder, build, defaults=None):
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        signature = v1.saved_model.predict_signature_def(*build(v1))
        for name, value in (defaults or {}).items():
            signature.defaults[name].CopyFrom(tf.make_tensor_proto(value))
        builder = v1.saved_model.Builder(str(folder))
        builder.add_meta_graph_and_variables(session, ["serve"], {"serving_default": signature})
        builder.save()
    return folder


def divide(in_graph=None):
    def build(v1):
        x = v1.placeholder("float32", [None, 2])
        t = v1.placeholder_with_default(in_graph, []) if in_graph else v1.placeholder("float32", [])
        return {"x": x, "t": t}, {"y": x / t}

    return build


def predict(servable, **request):
    (answer,) = json.loads(servable.respond("predict", json.dumps(request).encode())).values()
    return answer


@pytest.fixture(
    scope="module",
    params=[(4.0, None), (None, {"t": 4.0}), (4.0, {"t": 4.0}), (8.0, {"t": 4.0})],
    ids=["in the graph", "in the signature", "in both", "the signature wins"],
)
def quarter(tf, tmp_path_factory, request):
    in_graph, defaults = request.param
    return server.load(save(tf, tmp_path_factory.mktemp("m"), divide(in_graph), defaults))


X = [[4, 8], [12, 16]]


def test_an_input_with_a_default_may_be_left_out(quarter):
    for request in (
        {"inputs": X},
        {"inputs": {"x": X}},
        {"instances": X},
        {"instances": [{"x": row} for row in X]},
    ):
        assert predict(quarter, **request) == [[1, 2], [3, 4]]


def test_a_value_that_is_sent_is_used_for_that_request(quarter):
    assert predict(quarter, inputs={"x": X, "t": 2}) == [[2, 4], [6, 8]]
    for count in (1, 2, 3):
        assert predict(quarter, instances=[{"x": [4, 8], "t": 2}] * count) == [[2, 4]] * count
    assert predict(quarter, inputs=X) == [[1, 2], [3, 4]]


def test_what_would_be_ignored_or_misread_is_refused(quarter):
    for request, fragment in [
        ({"inputs": {"x": X, "T": 2}}, 'Unknown input: "T"'),
        ({"instances": [{"x": X[0], "T": 2}]}, 'Unknown input: "T"'),
        ({"instances": [{"x": X[0]}, {"x": X[1], "t": 2}]}, "element: 1"),
        ({"instances": [{"x": X[0], "t": 2}, {"x": X[1]}]}, "element: 1"),
        ({"instances": [{"x": X[0], "t": 2}, {"x": X[1], "t": 4}]}, "alike in every row"),
        ({"instances": X, "t": 2}, "belongs inside"),
        ({"inputs": {"t": 2}}, "Missing named input: x"),
    ]:
        with pytest.raises(RestError, match=fragment) as raised:
            predict(quarter, **request)
        assert raised.value.status == 400


def test_a_required_scalar_is_not_broadcast_along_the_columns(tf, tmp_path):
    servable = server.load(save(tf, tmp_path, divide()))
    assert predict(servable, instances=[{"x": [4, 8], "t": 2}] * 3) == [[2, 4]] * 3
    with pytest.raises(RestError, match="alike in every row"):
        predict(servable, instances=[{"x": X[0], "t": 2}, {"x": X[1], "t": 4}])


def test_scalars_alone_are_stacked(tf, tmp_path):
    def build(v1):
        a, b = v1.placeholder("int32", []), v1.placeholder("int32", [])
        return {"a": a, "b": b}, {"y": a + b}

    servable = server.load(save(tf, tmp_path, build, {"b": 10}))
    assert predict(servable, instances=[{"a": 1, "b": 2}, {"a": 3, "b": 4}]) == [3, 7]
    assert predict(servable, instances=[1, 3]) == [11, 13]


def test_a_default_of_another_dtype_is_refused(tf, tmp_path):
    with pytest.raises(SpecError, match='default of "t" is int32, not float32'):
        server.load(save(tf, tmp_path, divide(4.0), {"t": 4}))


def test_an_output_may_be_an_input(tf, tmp_path):
    def build(v1):
        key, x = v1.placeholder_with_default([0], [None]), v1.placeholder("float32", [None])
        return {"key": key, "x": x}, {"key": key, "y": x * 2}

    servable = server.load(save(tf, tmp_path, build))
    assert predict(servable, instances=[{"key": 7, "x": 1.5}]) == [{"key": 7, "y": 3}]
    assert predict(servable, instances=[1.5]) == [{"key": 0, "y": 3}]
    # An export is tried as the real server would run it.
    with pytest.raises(RestError, match="both fed and fetched"):
        predict(Servable(tmp_path, Options()), instances=[{"key": 7, "x": 1.5}])
