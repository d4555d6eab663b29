"""Specs and feeds as editors, Windows and other programs save them."""

import json
import pickle
import re

import numpy as np
import pytest
import yaml

import graphdsl
from graphdsl.cli.app import run
from tests import support


def as_data(text):
    return yaml.safe_load(re.sub(r"\b1e-", "1.0e-", text))  # which PyYAML would take for text


def as_json(text, **style):
    return json.dumps(as_data(text), **style).encode()


def with_empty_sections(text):
    return text + "".join(f"{name}:\n" for name in ("gradients", "training", "signatures", "init"))


SAVED = {
    "utf-8 with a mark": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "utf-16 with crlf": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16, big end first": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "utf-16 with no mark": lambda text: text.encode("utf-16-le"),
    "markers": lambda text: f"%YAML 1.2\n---\n{text}...\n".encode(),
    "a marker at the end": lambda text: f"{text}---\n".encode(),
    "no last newline": lambda text: text.rstrip().encode(),
    "trailing blanks": lambda text: text.replace("\n", " \t\n").encode(),
    "a line of tabs": lambda text: text.replace("\n\n", "\n\t\n").encode(),
    "indented": lambda text: "".join(f"  {line}" for line in text.splitlines(True)).encode(),
    "empty sections": lambda text: with_empty_sections(text).encode(),
    "comments in any script": lambda text: f"# café 日本語 🙂\n{text}".encode(),
    "dumped by PyYAML": lambda text: yaml.safe_dump(as_data(text)).encode(),
    "json": lambda text: as_json(text, separators=(",", ":")),
    "json with tabs": lambda text: as_json(text, indent="\t"),
}


@pytest.mark.parametrize("name", ["classifier", "while_loop", "cudnn_rnn_v3"])
@pytest.mark.parametrize("way", SAVED)
def test_builds_the_same_bytes(tmp_path, name, way):
    clean = support.SPECS / f"{name}.yaml"
    (path := tmp_path / "modèle 模型.yaml").write_bytes(SAVED[way](clean.read_text()))
    assert graphdsl.build(path).to_bytes() == graphdsl.build(clean).to_bytes()


def built(tmp_path, text):
    (path := tmp_path / "spec.yaml").write_bytes(text.encode())
    return graphdsl.build(path)


def test_anchors_and_merge_keys(tmp_path):
    head = "inputs: {x: float32}\nnodes:\n"
    short = "  a: &a {op: LeakyRelu, features: x, alpha: &slope 0.5}\n  b: {<<: *a, features: a}\n"
    short += "  c: {op: Mul, x: b, y: *slope}"
    full = "  a: {op: LeakyRelu, features: x, alpha: 0.5}\n  c: {op: Mul, x: b, y: 0.5}\n"
    full += "  b: {op: LeakyRelu, features: a, alpha: 0.5}"
    assert built(tmp_path, head + short).to_bytes() == built(tmp_path, head + full).to_bytes()


@pytest.mark.parametrize("escaped", [True, False])
def test_text_in_json_is_kept(tmp_path, escaped):
    text = "é 日本語 🙂 a/b \\u0041 “quoted” \x85 \u2028 \x7f"
    spec = json.dumps({"constants": {"c": {"value": text}}}, ensure_ascii=escaped)
    assert built(tmp_path, spec).run()["c"].item().decode() == text


def test_a_legacy_encoding_is_named(tmp_path):
    (path := tmp_path / "spec.yaml").write_bytes("name: a\ndescription: café\n".encode("cp1252"))
    [found] = graphdsl.check(path)
    assert (found.code, found.line, found.column) == ("encoding", 2, 17)


FEEDS = {"x": [[0.1, 2.0]], "n": [3.0], "s": ["café"]}


@pytest.fixture
def feed(tmp_path, monkeypatch, capsys):
    def run_with(*flags):
        status = run(["run", "spec.yaml", "--json", *flags])
        printed = capsys.readouterr()
        return printed.err if status else json.loads(printed.out)

    monkeypatch.chdir(tmp_path)
    spec = {"inputs": {"x": "float32[b, 2]", "n": "int32[b]", "s": "string[b]"}}
    (tmp_path / "spec.yaml").write_text(json.dumps(spec | {"outputs": list(FEEDS)}))
    return run_with


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_feeds_from_json(feed, tmp_path, encoding):
    text = json.dumps(FEEDS, indent="\t", ensure_ascii=False).replace("\n", "\r\n")
    (tmp_path / "données.json").write_bytes(text.encode(encoding))
    assert feed("--feeds", "données.json") == FEEDS


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_feeds_as_numpy_saves_them_by_default(feed, save):
    save("all.npz", **FEEDS)
    np.save("x.npy", np.asfortranarray(FEEDS["x"], ">f8"))
    assert feed("--feeds", "all.npz") == feed("--feeds", "all.npz", "--feed", "x=x.npy") == FEEDS


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (json.dumps(FEEDS | {"n": [3.5]}), "3.5 does not fit int32"),
        (json.dumps(FEEDS | {"x": [[None, 1]]}), "null cannot be part of a tensor"),
        ('{"n": [1], "n": [2]}', 'gives "n" twice'),
        ('{"n": [1],\n}', "is not JSON from line"),
        ("", "is empty"),
    ],
)
def test_a_bad_feed_is_not_misread(feed, tmp_path, text, words):
    (tmp_path / "feeds.json").write_text(text)
    assert words in feed("--feeds", "feeds.json")


class Trap:
    def __reduce__(self):
        return open, ("unpickled", "w")


@pytest.mark.parametrize("name", ["x.npy", "x.npz", "pickle.npy"])
def test_a_pickle_is_never_read(feed, tmp_path, name):
    np.save("x.npy", np.array([Trap()]))
    np.savez("x.npz", x=np.array([Trap()]))
    (tmp_path / "pickle.npy").write_bytes(pickle.dumps(Trap()))
    assert "never read" in feed("--feed", f"x={name}")
    assert not (tmp_path / "unpickled").exists()
