"""TensorFlow Serving's own test models, with the answers that its tests and manual give."""

import pytest

from tests.serving import helpers

TF1 = "serving/saved_model_half_plus_two_cpu"
MODELS = [
    TF1,
    "serving/saved_model_half_plus_two_tf2_cpu",
    "serving/saved_model_half_plus_two_gpu",
    "serving/saved_model_half_plus_two_mlmd",
    "tensorflow/half_plus_two_pbtxt",
]


@pytest.fixture(scope="module")
def client(corpus, tmp_path_factory):
    base = tmp_path_factory.mktemp("half_plus_two")
    (base / "00000123").symlink_to(corpus / TF1)
    with helpers.serving(base) as client:
        yield client


@pytest.mark.parametrize("model", MODELS)
def test_half_plus_two_predicts(corpus, model):
    with helpers.serving(corpus / model) as client:
        for request, answer in [
            ({"instances": [[1, 2], [3, 4]]}, {"predictions": [[2.5, 3.0], [3.5, 4.0]]}),
            ({"instances": [1, 2]}, {"predictions": [2.5, 3.0]}),
            ({"inputs": [3, 4]}, {"outputs": [3.5, 4.0]}),
            ({"instances": [2, 3, 4]}, {"predictions": [3.0, 3.5, 4.0]}),
            ({"inputs": [2, 3, 4]}, {"outputs": [3.0, 3.5, 4.0]}),
        ]:
            assert client.post("/v1/models/m:predict", json=request).json() == answer


def test_half_plus_three_predicts(corpus):
    with helpers.serving(corpus / "refused/serving__saved_model_half_plus_three") as client:
        response = client.post("/v1/models/m:predict", json={"instances": [1, 2, 5]})
    assert response.json() == {"predictions": [3.5, 4.0, 5.5]}


def test_regress_and_classify(client):
    request = {"signature_name": "regress_x_to_y", "examples": [{"x": 80.0}]}
    assert client.post("/v1/models/m:regress", json=request).json() == {"results": [42]}
    request = {"signature_name": "classify_x_to_y", "examples": [{"x": 20.0}]}
    assert client.post("/v1/models/m:classify", json=request).json() == {"results": [[["", 12]]]}


def test_an_example_overrides_the_context(client):
    request = {"signature_name": "regress_x_to_y", "context": {"x": 2.0}}
    request["examples"] = [{}, {"x": [4.0]}]
    assert client.post("/v1/models/m:regress", json=request).json() == {"results": [3, 4]}


@pytest.mark.parametrize("path", ["/v1/models/m", "/v1/models/m/versions/123", "/v1/models/%6D"])
def test_status(client, path):
    status = {"error_code": "OK", "error_message": ""}
    assert client.get(path).json() == {
        "model_version_status": [{"version": "123", "state": "AVAILABLE", "status": status}]
    }


def test_metadata(client):
    body = client.get("/v1/models/m/metadata").json()
    assert body["model_spec"] == {"name": "m", "signature_name": "", "version": "123"}
    signature = body["metadata"]["signature_def"]["signature_def"]["serving_default"]
    dims = [{"size": "-1", "name": ""}, {"size": "1", "name": ""}]
    shape = {"dim": dims, "unknown_rank": False}
    assert signature["inputs"] == {"x": {"dtype": "DT_FLOAT", "tensor_shape": shape, "name": "x:0"}}
    assert signature["method_name"] == "tensorflow/serving/predict"


GOOD = '{"instances": [1]}'
REGRESS = '{"signature_name": "regress_x_to_y", "examples": %s}'


@pytest.mark.parametrize(
    ("request_line", "body", "status", "fragment"),
    [
        ("GET /v1/models", "", 400, "Malformed request"),
        ("GET /v1/foo", "", 400, "Malformed request"),
        ("GET /v1/models/m:predict", "", 400, "Malformed request"),
        ("POST /v1/models/m", GOOD, 400, "Malformed request"),
        ("PUT /v1/models/m:predict", GOOD, 400, "Malformed request"),
        ("POST /v1/models/m/version/123:predict", GOOD, 400, "Malformed request"),
        ("POST /v1/models/m/versions/HELLO:predict", GOOD, 400, "Malformed request"),
        ("POST /v1/models/m/versions/1/labels/a:predict", GOOD, 400, "Malformed request"),
        (f"POST /v1/models/m/versions/{2**64 - 1}:predict", GOOD, 400, "Failed to convert"),
        ("POST /v1/models/m/labels/stable:predict", GOOD, 400, "label"),
        ("POST /v1/models/foo:predict", GOOD, 404, "Latest(foo)"),
        ("POST /v1/models/m/versions/99:predict", GOOD, 404, "Specific(m, 99)"),
        ("GET /v1/models/foo", "", 404, "foo"),
        ("GET /v1/models/m/versions/99", "", 404, "99"),
        ("GET /v1/models/m/versions/99/metadata", "", 404, "99"),
        ("POST /v1/models/m:predict?x=1", GOOD, 400, "Malformed request"),
        ("GET /v1/models/m/metadata?x=1", "", 400, "Malformed request"),
        ("GET /v1/models/m?x=1", "", 404, "m?x=1"),
        ("GET /", "", 404, "Not Found"),
        ("POST /v1/models/m:predict", "", 400, "JSON Parse error: The document is empty"),
        ("POST /v1/models/m:predict", "instances = [1]", 400, "JSON Parse error: Invalid value"),
        ("POST /v1/models/m:predict", '{"instances": ["1"]}', 400, "not of expected type: float"),
        ("POST /v1/models/m:predict", '{"signature_name": "a", "inputs": 1}', 400, "not found"),
        ("POST /v1/models/m:predict", '{"signature_name": 1, "inputs": 1}', 400, "must be a str"),
        ("POST /v1/models/m:predict", '{"signature_name": "\\ud800"}', 400, "not found"),
        ("POST /v1/models/m:regress", '{"examples": [{"x": 1.0}]}', 400, "regress signature"),
        ("POST /v1/models/m:regress", REGRESS % "[]", 400, "examples"),
        ("POST /v1/models/m:regress", REGRESS % "[1]", 400, "must be JSON object"),
        ("POST /v1/models/m:regress", REGRESS % '[{"x": [1.0, "a"]}]', 400, "element type"),
        ("POST /v1/models/m:regress", REGRESS % f'[{{"x": {2**63}}}]', 400, "does not fit"),
        ("POST /v1/models/m:regress", REGRESS % '[{"x": 1e39}]', 400, "out of range"),
        ("POST /v1/models/m:regress", REGRESS % '[{"x": "text"}]', 400, "x"),
        ("POST /v1/models/m:classify", REGRESS % '[{"x": 1.0}]', 400, "classes"),
    ],
)
def test_errors(client, request_line, body, status, fragment):
    response = client.request(*request_line.split(), content=body)
    assert response.status_code == status
    assert response.headers["content-type"] == "application/json"
    assert list(response.json()) == ["error"]
    assert fragment in response.json()["error"]
