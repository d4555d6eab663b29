"""Past a limit the refusal is quick and cheap; at the limit, the spec works."""

import json
import re
import signal
import zipfile
from pathlib import Path

import numpy as np
import pytest

import graphdsl
from graphdsl.cli.app import run
from graphdsl.support import limits

resource = pytest.importorskip("resource")
STATUS = Path("/proc/self/status")
pytestmark = pytest.mark.skipif(not STATUS.exists(), reason="the caps need Linux")

SPARE_BYTES = 1 << 30
CPU_SECONDS = 60  # several times what the long chain needs


@pytest.fixture(autouse=True)
def capped(tmp_path, monkeypatch):
    def overdue(*_):
        pytest.fail("this took too long")

    monkeypatch.chdir(tmp_path)
    assert not graphdsl.check(graphdsl.Spec(constants={"loaded": 1}))
    used = int(re.search(r"VmData:\s*(\d+)", STATUS.read_text())[1]) << 10
    before = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, (used + SPARE_BYTES, before[1]))
    handler = signal.signal(signal.SIGVTALRM, overdue)
    signal.setitimer(signal.ITIMER_VIRTUAL, CPU_SECONDS)
    yield
    signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    signal.signal(signal.SIGVTALRM, handler)
    resource.setrlimit(resource.RLIMIT_DATA, before)


def written(spec):
    Path("spec.yaml").write_text(spec if isinstance(spec, str) else json.dumps(spec))
    return "spec.yaml"


def errors(spec):
    return [found for found in graphdsl.check(written(spec)) if found.severity == "error"]


def negated(depth, inner="x"):
    for _ in range(depth):
        inner = {"op": "Neg", "x": inner}
    return inner


def tower(depth, level, params=None, top=None):
    """Subgraphs s0 to sN, each of which is given the name of the next."""
    common = {"inputs": ["x"], "params": params or {}}
    subgraphs = {f"s{i}": common | {"outputs": {"x": level(f"s{i + 1}")}} for i in range(depth - 1)}
    subgraphs[f"s{depth - 1}"] = common | {"outputs": {"x": negated(1)}}
    subgraphs["never"] = {"inputs": ["x"], "outputs": {"go": False}}
    nodes = {"y": {"use": "s0", "x": "x"} | (top or {})}
    return {"inputs": {"x": "float32[]"}, "subgraphs": subgraphs, "nodes": nodes}


def use(name, **fields):
    return {"use": name, "x": "x"} | fields


def loop(name):
    return {"op": "While", "input": {"x": "x"}, "cond": "never", "body": name}


def branch(name):
    return {"op": "If", "cond": True, "input": {"x": "x"}, "then_branch": name, "else_branch": name}


def expression(text):
    return {"constants": {"c": f"$({text})"}}


def reshaped(size):
    return {"op": "Reshape", "tensor": "x", "shape": [size]}


def laughs(first):
    rows = [f"  a{i}: &a{i} [{', '.join([f'*a{i - 1}'] * 10)}]" for i in range(1, 12)]
    return "\n".join(["params:", f"  a0: &a0 {first}", *rows])


HUGE = {"value": 0, "dtype": "float32", "shape": [100_000, 100_000]}
HUGE_LIST = {
    "op": "TensorListReserve",
    "element_shape": [1],
    "num_elements": 2**30,
    "element_dtype": "float32",
}
X = {"inputs": {"x": "float32"}}
TESTED = X | {"nodes": {"y": negated(1)}}

TOO_MUCH = {
    "nested lists": ("constants: {c: " + "[" * 100_000, "nested more than 100 deep"),
    "nested blocks": ("- " * 100_000 + "x", "nested more than 100 deep"),
    "nested nodes": (X | {"nodes": {"y": negated(limits.NESTING - 1)}}, "nested more than 100"),
    "aliases": (laughs("1"), "aliases expand"),
    "aliases of long text": (laughs("x" * 500_000), "aliases expand"),
    "long expression": (expression("+".join("1" * 1001)), "2000 characters"),
    "power": (expression("9 ** 9 ** 9 ** 9"), "256 bits"),
    "repeated list": (expression("[0] * 10 ** 12"), "100,000 items"),
    "repeated text": (expression("'a' * 10 ** 12"), "100,000 items"),
    "doubling params": (
        {"params": {"p0": 1} | {f"p{i + 1}": [f"$p{i}"] * 2 for i in range(17)}},
        "100,000 items",
    ),
    "deepening params": (
        {"params": {"p0": 1} | {f"p{i + 1}": [f"$p{i}"] for i in range(3000)}},
        "nested more than 100 deep",
    ),
    "chained params": (
        {"params": {f"p{i}": f"$(p{i + 1} + 1)" for i in range(150)} | {"p150": 1}},
        "more than 100 deep",
    ),
    "long number": ("constants: {c: " + "9" * 1_000_000 + "}", "digits"),
    "deep subgraphs": (tower(limits.SUBGRAPH_DEPTH + 1, use), "nested more than 50 deep"),
    "deep loops": (tower(limits.SUBGRAPH_DEPTH + 1, loop), "nested more than 50 deep"),
    "repeat": (tower(1, use, top={"repeat": 10**9}), "1,000,000,000 nodes"),
    "repeat of nothing": (
        {"subgraphs": {"s": {}}, "nodes": {"y": {"use": "s", "repeat": 10**9}}},
        "1,000,000,000 nodes",
    ),
    "repeat by a size": (
        tower(1, use, top={"repeat": "$n"})
        | {"inputs": {"x": "float32[]", "z": "float32[n]"}, "params": {"n": 10**9}},
        "nodes",
    ),
    "nested repeats": (tower(8, lambda name: use(name, repeat=100)), "the limit is"),
    "nested repeats by a param": (
        tower(8, lambda name: use(name, repeat="$n", n="$(n + index)"), {"n": 1}, {"n": 100}),
        "the limit is",
    ),
    "doubling subgraphs": (tower(40, lambda name: use(name, x=use(name))), "the limit is"),
    "doubling with ever new params": (
        tower(40, lambda s: use(s, n="$(2 * n)", x=use(s, n="$(2 * n + 1)")), {"n": 1}),
        "the limit is",
    ),
    "doubling branches": (tower(40, branch), "the limit is"),
    "outputs of a node": (
        X | {"nodes": {"y": {"op": "Unpack", "value": "x", "num": 2**31 - 1}}},
        "1,000,000 outputs",
    ),
    "rank": ({"inputs": {"x": {"dtype": "float32", "shape": [1] * 65}}}, "64 dimensions"),
    "constant": ({"constants": {"c": HUGE}}, "under 2 GiB"),
    "text constant": ({"constants": {"c": HUGE | {"value": "a", "dtype": "string"}}}, "2 GiB"),
    "many constants": (
        {"constants": {f"c{i}": HUGE | {"shape": [10_000, 10_000]} for i in range(100)}},
        "under 2 GiB",
    ),
    "default": ({"inputs": {"x": {"dtype": "float32", "default": HUGE}}}, "under 2 GiB"),
    "initial value": ({"variables": {"w": {"init": HUGE}}}, "under 2 GiB"),
    "variable": ({"variables": {"w": {"shape": [2**40, 2**40]}}}, "2**63 elements"),
    "feed of a test": (TESTED | {"tests": {"t": {"feed": {"x": HUGE}, "expect": {}}}}, "2 GiB"),
    "result of a test": (
        TESTED | {"tests": {"t": {"expect": {"y": HUGE | {"value": [1, 2]}}}}},
        "2 GiB",
    ),
}


@pytest.mark.parametrize("name", TOO_MUCH)
def test_too_much_is_refused(name):
    spec, words = TOO_MUCH[name]
    found = errors(spec)[0]
    assert found.code in ("limit", "graph-too-large")
    assert words in found.message
    assert found.line


def test_a_huge_file_is_refused_unread():
    with Path("spec.yaml").open("wb") as stream:
        stream.write(b"# padding\n" * 10_000)
        stream.truncate(4 * limits.FILE_BYTES)
    [found] = graphdsl.check("spec.yaml")
    assert (found.code, found.message) == ("limit", "the file is larger than the limit of 512 MiB")


def test_an_endless_file_is_refused():
    assert [found.code for found in graphdsl.check("/dev/zero")] == ["limit"]


def write_bomb(claimed_bytes):
    """An archive that claims to hold a huge array. Only its headers are real."""
    with zipfile.ZipFile("bomb.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        with archive.open("x.npy", "w", force_zip64=True) as member:
            header = {"descr": "<f4", "fortran_order": False, "shape": (claimed_bytes // 4,)}
            np.lib.format.write_array_header_1_0(member, header)
        archive.filelist[0].file_size += claimed_bytes


def test_a_packed_constant_is_refused_before_it_is_unpacked():
    write_bomb(8 << 30)
    [found] = errors({"constants": {"c": {"file": "bomb.npz"}}})
    assert (found.code, "8 GiB" in found.message) == ("limit", True)


def test_a_packed_feed_is_refused_before_it_is_unpacked(capsys):
    write_bomb(8 << 30)
    assert run(["run", written(TESTED), "--feeds", "bomb.npz"]) == 1
    assert "error[limit]" in capsys.readouterr().err


AT_THE_LIMIT = {
    "nested nodes": X | {"nodes": {"y": negated(limits.NESTING - 2)}},
    "subgraphs": tower(limits.SUBGRAPH_DEPTH, use),
    "loops": tower(limits.SUBGRAPH_DEPTH, loop),
    "both at once": tower(limits.SUBGRAPH_DEPTH, lambda name: negated(12, use(name))),
    "params": {"params": {f"p{i}": f"$(p{i + 1} + 1)" for i in range(99)} | {"p99": 1}},
    "expression": expression("-" * (limits.EXPRESSION_LENGTH - 4) + "1"),
    "variable": {"variables": {"w": {"shape": HUGE["shape"], "init": "glorot_uniform"}}},
    "fill that feeds a shape": X
    | {
        "nodes": {
            "big": {"op": "Fill", "dims": [2**30], "value": 1},
            "y": {
                "op": "Reshape",
                "tensor": "x",
                "shape": [{"op": "Max", "input": "big", "axis": 0}],
            },
        }
    },
    "text that feeds a shape": X
    | {
        "constants": {"s0": "ab"},
        "nodes": {f"s{i + 1}": {"op": "StringJoin", "inputs": [f"s{i}"] * 2} for i in range(40)}
        | {"y": reshaped({"op": "StringLength", "input": "s40"})},
    },
    "list that feeds a shape": X
    | {"nodes": {"y": reshaped({"op": "TensorListLength", "input_handle": HUGE_LIST})}},
    "repeat that is left out": tower(1, use, top={"repeat": 10**9, "when": "$training"}),
}


@pytest.mark.parametrize("name", AT_THE_LIMIT)
def test_what_is_within_the_limits_builds_and_dumps(name):
    assert errors(AT_THE_LIMIT[name]) == []
    spec = graphdsl.load("spec.yaml")
    assert graphdsl.load(written(graphdsl.dump(spec))) == spec


def test_the_count_of_nodes_is_exact_enough_to_allow_the_limit(monkeypatch):
    assert limits.NODES >= 2_000_000
    monkeypatch.setattr(limits, "NODES", 600)
    assert errors(tower(3, lambda name: use(name, repeat=10), top={"repeat": 6})) == []
    assert errors(tower(3, lambda name: use(name, repeat=10), top={"repeat": 7}))


def test_outputs_count_towards_the_limit_of_nodes(monkeypatch):
    monkeypatch.setattr(limits, "NODES", 10_000)
    wide = {f"y{i}": {"op": "Unpack", "value": "x", "num": 1000} for i in range(100)}
    assert [found.code for found in errors(X | {"nodes": wide})] == ["limit"]


def test_thousands_of_mistakes_are_all_reported():
    nodes = {f"node_{i}": negated(1, f"nod_{i}") for i in range(5000)}
    found = errors(X | {"nodes": nodes})
    assert (len(found), found[0].hint) == (5000, 'did you mean "node_0"?')


def test_a_long_chain_needs_no_recursion():
    count = 200_000
    # Backwards, so that each node waits for the next.
    lines = (f"  n{i}: {{op: Neg, x: n{i + 1}}}\n" for i in range(count))
    graph = graphdsl.build(written(f"inputs: {{n{count}: float32}}\nnodes:\n{''.join(lines)}"))
    assert f"{count + 1} nodes" in repr(graph)
