import shutil
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from graphdsl.diagnostics import Report, SpecError
from graphdsl.serving import rest, servable, server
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
        assert Versions(base, server.load, lambda *_: None).current.number == 1
        shutil.copy(made[2] / file, base / "2" / file)
        until(lambda: factor(client) == 2)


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


def test_a_client_that_leaves_half_way_does_no_harm(base):
    with serving(base) as client:
        with socket.create_connection(("127.0.0.1", client.base_url.port), 30) as line:
            line.sendall(
                f"POST {PREDICT} HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\n{{".encode()
            )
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
