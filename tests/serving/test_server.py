import gzip
import json
import shutil
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPResponse

import pytest

from graphdsl.diagnostics import Report, SpecError
from graphdsl.engine.capi import TensorFlowError
from graphdsl.serving import rest, servable, server
from graphdsl.serving.connections import Connection
from graphdsl.serving.rest_errors import RestError
from graphdsl.serving.versions import Versions
from tests.serving.helpers import export, serving, write_spec

SCALE = """
    params: {factor: 1}
    inputs: {x: "float32[batch]"}
    variables: {w: {shape: [], init: {value: $factor}}}
    nodes: {y: {op: Mul, x: x, y: w}}
    outputs: [y]
"""
PREDICT = "/v1/models/m:predict"


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """Two versions, each of which multiplies by its number."""
    folder = tmp_path_factory.mktemp("scale")
    spec = write_spec(folder, SCALE)
    return {n: export(spec, folder / "out", {"factor": n})[0] for n in (1, 2)}


@pytest.fixture
def base(made, tmp_path, monkeypatch):
    monkeypatch.setattr(server, "POLL_SECONDS", 0.02)
    shutil.copytree(made[1], tmp_path / "base" / "1")
    return tmp_path / "base"


def factor(client, path=PREDICT):
    return client.post(path, json={"instances": [1]}).json()["predictions"][0]


def states(client):
    found = client.get("/v1/models/m").json()["model_version_status"]
    return [(item["version"], item["state"], item["status"]["error_code"]) for item in found]


def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_a_new_version_takes_over_and_no_request_is_lost(base, made):
    draft = shutil.copytree(made[2], base / ".draft")

    def ask(_):
        seen = []
        until(lambda: seen.append(factor(client)) or seen[-1] == 2)
        return seen

    with serving(base) as client, ThreadPoolExecutor(4) as pool:
        assert factor(client) == 1
        answers = pool.map(ask, range(4))
        draft.rename(base / "2")
        assert all(set(seen[:-1]) <= {1} for seen in answers)
        until(lambda: client.told)
        assert states(client) == [("2", "AVAILABLE", "OK"), ("1", "END", "OK")]
        assert factor(client, "/v1/models/m/versions/2:predict") == 2
        assert client.post("/v1/models/m/versions/1:predict", json={}).status_code == 404
        (base / "2").rename(draft)
        until(lambda: factor(client) == 1)


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("saved_model.pb", b"\x08\x01\x12\x7fcut off"),
        ("saved_model.pb", None),
        ("variables/variables.index", None),
        ("variables/variables.data-00000-of-00001", b"\0\0\0\0"),
    ],
)
def test_a_broken_version_is_passed_over_until_it_is_mended(base, made, file, content):
    draft = shutil.copytree(made[2], base / ".draft")
    (draft / file).unlink()
    if content:
        (draft / file).write_bytes(content)
    with serving(base) as client:
        draft.rename(base / "2")
        until(lambda: client.told)
        assert states(client) == [("2", "END", "UNKNOWN"), ("1", "AVAILABLE", "OK")]
        assert factor(client) == 1
        assert base.name not in client.get("/v1/models/m").text
        with pytest.raises(SpecError):  # the real server would not start either
            Versions(base, server.load, print)
        shutil.copy(made[2] / file, base / "2" / file)
        until(lambda: factor(client) == 2)


def test_a_version_that_is_replaced_between_polls_is_loaded_again(base, made):
    versions = Versions(base, server.load, lambda *_: None)
    first = versions.current
    versions.refresh()
    assert versions.current is first
    shutil.rmtree(base / "1")
    shutil.copytree(made[2], base / "1")
    versions.refresh()
    assert versions.current.number == 1
    assert versions.current.servable.respond("predict", b'{"inputs": [3]}') == b'{"outputs": [6.0]}'


def test_a_version_that_is_half_replaced_goes_on_serving(base, made):
    with serving(base) as client:
        (base / "1" / "saved_model.pb").unlink()
        until(lambda: client.told)
        assert (factor(client), states(client)) == (1, [("1", "AVAILABLE", "OK")])
        shutil.copytree(made[2], base / "1", dirs_exist_ok=True)
        until(lambda: factor(client) == 2)


def test_a_folder_of_models_is_told_their_names(base):
    with pytest.raises(SpecError, match='one model inside it: "base"'):
        Versions(base.parent, server.load, print)


@pytest.mark.parametrize("inside", ["", "1"])
def test_a_folder_with_nothing_to_serve(tmp_path, inside):
    (tmp_path / inside).mkdir(exist_ok=True)
    with pytest.raises(SpecError, match="wrong-kind-of-file"):
        Versions(tmp_path, server.load, print)


def test_a_body_above_the_limit_is_refused(base, monkeypatch):
    monkeypatch.setattr(rest, "BODY_BYTES", 1024)
    body = b'{"instances": [1]}'.ljust(1024)
    with serving(base) as client:
        assert client.post(PREDICT, content=body).status_code == 200
        for content in (body + b" ", iter([body, b" "])):
            response = client.post(PREDICT, content=content)
            assert (response.status_code, "1 KiB" in response.json()["error"]) == (413, True)
        assert factor(client) == 1


def test_a_body_may_be_gzipped(base, monkeypatch):
    monkeypatch.setattr(rest, "BODY_BYTES", 1024)
    body = b'{"instances": [3]}'.ljust(1024)
    packed = gzip.compress(body)
    with serving(base) as client:
        good, *bad = (
            client.post(PREDICT, content=content, headers={"Content-Encoding": "gzip"})
            for content in (packed, gzip.compress(body + b" "), packed[:-9], body)
        )
    assert good.json() == {"predictions": [3]}
    assert [response.status_code for response in bad] == [413, 400, 400]


def test_a_slow_call_holds_up_no_other(base, monkeypatch):
    run, entered, release = servable.Function.__call__, threading.Event(), threading.Event()

    def slow_for_zero(self, arrays):
        if not arrays[0].any():
            entered.set()
            assert release.wait(30)
        return run(self, arrays)

    monkeypatch.setattr(servable.Function, "__call__", slow_for_zero)
    with serving(base) as client, ThreadPoolExecutor(1) as pool:
        slow = pool.submit(client.post, PREDICT, json={"instances": [0]})
        assert entered.wait(30)
        assert (factor(client), slow.done()) == (1, False)
        release.set()
        assert slow.result().json() == {"predictions": [0]}


def test_a_call_that_cannot_be_cancelled_gets_504(base, monkeypatch):
    release = threading.Event()
    monkeypatch.setattr(servable.Function, "__call__", lambda *_: release.wait(60))
    monkeypatch.setattr(rest, "CALL_SECONDS", 0.05)
    with serving(base) as client:
        response = client.post(PREDICT, json={"instances": [0]})
        release.set()
    assert (response.status_code, list(response.json())) == (504, ["error"])


def test_an_endless_loop_is_cancelled(tf, tmp_path, monkeypatch):
    module = tf.Module()
    module.spin = tf.function(
        lambda x: tf.while_loop(lambda x: x > 0, lambda x: (tf.abs(x),), (x,))[0],
        input_signature=[tf.TensorSpec([])],
    )
    tf.saved_model.save(module, str(tmp_path), module.spin)
    monkeypatch.setattr(rest, "CALL_SECONDS", 0.2)
    loaded = server.load(tmp_path)
    with pytest.raises(RestError) as raised:
        loaded.respond("predict", b'{"inputs": 1}')
    assert raised.value.status == 504


def exchange(client, parts, half_close=False):
    """Sends bytes as they are, and returns the status and the JSON of the reply."""
    with socket.create_connection(("127.0.0.1", client.base_url.port), 30) as line:
        line.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for part in parts:
            line.sendall(part)
            factor(client)  # so that the server reads each part by itself
        if half_close:
            line.shutdown(socket.SHUT_WR)
        response = HTTPResponse(line)
        response.begin()
        answer = response.status, json.loads(response.read())
        assert not half_close or line.recv(1) == b""
        return answer


HEAD = f"POST {PREDICT} HTTP/1.1\r\nHost: localhost\r\n".encode()
H2C = b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAMAAABk\r\n"
SIZED = b'Content-Length: 18\r\n\r\n{"instances": [3]}'
CHUNKED = b'Transfer-Encoding: chunked\r\n\r\n12\r\n{"instances": [3]}\r\n0\r\n\r\n'


@pytest.mark.parametrize("rest_of_it", [SIZED, CHUNKED], ids=["sized", "chunked"])
def test_an_offer_of_http_2_is_declined_and_the_body_is_read(base, rest_of_it):
    request = HEAD + H2C + rest_of_it
    with serving(base) as client:
        for cut in (0, len(HEAD) + 30, request.index(b"\r\n\r\n") + 4, -5):
            assert exchange(client, [request[:cut], request[cut:]]) == (200, {"predictions": [3]})


@pytest.mark.parametrize("upgrade", [b"", H2C], ids=["plain", "h2c"])
def test_a_client_that_half_closes_is_answered(base, monkeypatch, upgrade):
    run, eof_received = servable.Function.__call__, Connection.eof_received
    closed = threading.Event()

    def late_for_three(self, arrays):
        assert arrays[0] != 3 or closed.wait(30)
        return run(self, arrays)

    monkeypatch.setattr(servable.Function, "__call__", late_for_three)
    monkeypatch.setattr(Connection, "eof_received", lambda c: closed.set() or eof_received(c))
    with serving(base) as client:
        answer = exchange(client, [HEAD + upgrade + SIZED], half_close=True)
    assert answer == (200, {"predictions": [3]})


OWN = [
    *({"Host": host} for host in ("localhost", "LOCALHOST:80", "127.0.0.1:8501", "[::1]:8501")),
    *({"Origin": origin} for origin in ("http://localhost:3000", "https://[::1]")),
]
FOREIGN = [
    *({"Host": host} for host in ("other.example", "127.0.0.1.other.example:80", "0.0.0.0:80")),
    *({"Host": host} for host in ("localhost:80@other.example", "[2001:db8::1]", "")),
    *({"Origin": o} for o in ("http://other.example", "null", "http://localhost.other.example")),
]


@pytest.mark.parametrize(("host", "status"), [("127.0.0.1", 403), ("::1", 403), ("0.0.0.0", 200)])
def test_on_loopback_only_this_machines_names_are_answered(base, host, status):
    with serving(base, host=host) as client:
        for headers in OWN + FOREIGN:
            responses = [
                client.post(PREDICT, json={"inputs": [1]}, headers=headers),
                client.get("/v1/models/m/metadata", headers=headers),
            ]
            expected = 200 if headers in OWN else status
            assert [response.status_code for response in responses] == [expected] * 2, headers


READS = """
    inputs: {suffix: "string[]"}
    outputs:
      y: {op: ReadFile, filename: {op: StringJoin, inputs: [{asset: labels.txt}, suffix]}}
"""


def test_a_path_goes_to_the_log_and_not_to_the_client(tmp_path, caplog):
    spec = write_spec(tmp_path, READS)
    (tmp_path / "labels.txt").write_text("a")
    with serving(export(spec, tmp_path / "secret place")[0]) as client:
        assert client.post(PREDICT, json={"inputs": ""}).json() == {"outputs": "a"}
        response = client.post(PREDICT, json={"inputs": ".de"})
    assert response.status_code == 404
    assert not any(part in response.text for part in ("/", "secret", "place", "labels"))
    assert "secret place/1/assets/labels.txt.de" in caplog.text


@pytest.mark.parametrize(
    ("message", "is_shown"),
    [
        ("Invalid number of columns in /srv/my words.txt line 2", False),
        ("File system scheme 'x' not implemented (file: 'x:///srv/a')", False),
        ("data/a.txt; No such file or directory", False),
        ("Incompatible shapes: [2] vs. [3]\n\t [[{{node dense/add}}]]", True),
        ("No kernel on /job:localhost/replica:0/task:0/device:CPU:0 for a / b", True),
    ],
)
def test_only_messages_with_a_path_are_withheld(tmp_path, message, is_shown):
    error = RestError.of(TensorFlowError("INVALID_ARGUMENT", message), tmp_path)
    assert (error.status, error.message == message) == (400, is_shown)
    assert is_shown or "/" not in error.message


def test_an_internal_error_is_not_quoted(base, monkeypatch):
    monkeypatch.setattr(servable.Function, "__call__", lambda *_: (base / "absent").read_text())
    with serving(base) as client:
        response = client.post(PREDICT, json={"inputs": [1]})
    assert (response.status_code, "/" in response.json()["error"]) == (500, False)


def test_a_client_that_leaves_half_way_does_no_harm(base):
    with serving(base) as client:
        with socket.create_connection(("127.0.0.1", client.base_url.port), 30) as line:
            line.sendall(HEAD + SIZED[:-5])
        assert factor(client) == 1


@pytest.mark.parametrize(
    ("host", "warns"),
    [
        *((host, False) for host in ("127.0.0.1", "127.0.0.2", "::1", "LocalHost")),
        *((host, True) for host in ("0.0.0.0", "::", "", "192.0.2.1", "localhost.example")),
    ],
)
def test_only_loopback_goes_without_a_warning(host, warns):
    report = Report()
    server.check_host(host, report)  # opens no socket
    assert [item.code for item in report.diagnostics] == ["open-server"] * warns


def test_a_port_in_use_is_an_error():
    with server.listen("127.0.0.1", 0) as taken, pytest.raises(SpecError, match="cannot-listen"):
        server.listen("127.0.0.1", taken.getsockname()[1])
