"""graphdsl beside the TensorFlow Python that does the same, as ratios within one run.

    python benchmarks/speed.py [--rounds N] [ROW ...]

The two sides take turns, and each is given its best round. The rows for one call have
ten times as many rounds, since theirs are short.
"""

from __future__ import annotations

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
from workloads import GRAPHDSL, RAW_OPS_SCRIPT, RUN_SCRIPT, SPECS, chain_spec, cnn_spec

import graphdsl
from graphdsl.engine.loader import import_tensorflow, library_path

Work = Callable[[], object]
Row = Iterator[tuple[str, str, Work, Work, int]]  # ours and theirs: labels, work, calls a round


def process(*command: object) -> Work:
    return lambda: subprocess.run(list(map(str, command)), check=True, capture_output=True)


def build(folder: Path, count: int) -> Row:
    spec, ours, theirs = folder / "chain.yaml", folder / "ours.pb", folder / "theirs.pb"
    spec.write_text(chain_spec(count))
    script = process(sys.executable, "-c", RAW_OPS_SCRIPT, count, theirs)
    command = process(GRAPHDSL, "build", spec, "-o", ours)
    yield f"build, {count:,} nodes", "a tf.raw_ops script", command, script, 1
    process(GRAPHDSL, "diff", ours, theirs)()  # fails unless the two made the same graph


def opening(folder: Path) -> Row:
    (spec := folder / "chain.yaml").write_text(chain_spec(20))
    command = process(GRAPHDSL, "build", spec)
    script = process(sys.executable, "-c", f"import ctypes; ctypes.CDLL({str(library_path())!r})")
    yield "build, 20 nodes", "only opening TensorFlow's library", command, script, 1


def gradients(folder: Path) -> Row:
    text = (SPECS / "text_classifier.yaml").read_text()
    shutil.copy(SPECS / "text_classifier_words.txt", folder)
    (plain := folder / "plain.yaml").write_text(re.sub(r"(?m)^training:.*\n(  .*\n)*", "", text))
    ours = process(GRAPHDSL, "check", SPECS / "text_classifier.yaml")
    yield "check, with gradients", "the same without", ours, process(GRAPHDSL, "check", plain), 1


def consumers(folder: Path) -> Row:
    for name in ("classifier", "transformer"):
        check = partial(process, GRAPHDSL, "check", SPECS / f"{name}.yaml")
        for consumer in ("tf1.15", "tflite"):
            label = f"check {name}.yaml --for {consumer}"
            yield label, "--device cpu", check("--for", consumer), check("--device", "cpu"), 1


def run(folder: Path) -> Row:
    spec, graph = SPECS / "classifier.yaml", folder / "classifier.pb"
    graphdsl.build(spec).save(graph)
    command = process(GRAPHDSL, "run", spec, "--random")
    yield (
        "run, small model",
        "import_graph_def and Session",
        command,
        process(sys.executable, "-c", RUN_SCRIPT, graph),
        1,
    )


def start(folder: Path) -> Row:
    importing = process(sys.executable, "-c", "import tensorflow")
    yield "--help", "import tensorflow", process(GRAPHDSL, "--help"), importing, 1
    yield "ops Conv2D", "import tensorflow", process(GRAPHDSL, "ops", "Conv2D"), importing, 1


def stock_session(graph: graphdsl.Graph) -> object:
    tf = import_tensorflow()
    with tf.Graph().as_default():
        tf.graph_util.import_graph_def(graph.to_graph_def(), name="")
        return tf.compat.v1.Session()


def tiny_call(folder: Path) -> Row:
    nodes = {"y": graphdsl.ops.AddV2(x=graphdsl.ops.Mul(x="x", y=0.5), y=2)}
    graph = graphdsl.build(graphdsl.Spec(inputs={"x": "float32[n]"}, nodes=nodes))
    ours, theirs, x = graph.session(), stock_session(graph), np.ones(3, np.float32)
    function = import_tensorflow().function(lambda x: x * 0.5 + 2)
    for label, other in (
        ("Session.run", lambda: theirs.run("y:0", {"x:0": x})),
        ("a tf.function", lambda: function(x).numpy()),
    ):
        yield "one call, tiny graph", label, lambda: ours.run({"x": x}), other, 1000


def large_call(folder: Path) -> Row:
    graph = graphdsl.build(cnn_spec(), freeze=True, allow="untrained-weights")
    ours, theirs = graph.session(), stock_session(graph)
    x = np.random.default_rng(0).random((8, 224, 224, 3), np.float32)
    np.testing.assert_allclose(ours.run({"x": x})["y"], theirs.run("y:0", {"x:0": x}), atol=1e-5)
    yield (
        "one call, large CNN",
        "Session.run",
        lambda: ours.run({"x": x}),
        lambda: theirs.run("y:0", {"x:0": x}),
        1,
    )


ROWS: dict[str, Callable[[Path], Row]] = {
    "build-small": lambda folder: build(folder, 20),
    "build-large": lambda folder: build(folder, 100_000),
    "opening": opening,
    "gradients": gradients,
    "consumers": consumers,
    "run": run,
    "start": start,
    "tiny-call": tiny_call,
    "large-call": large_call,
}


def seconds(work: Work, calls: int) -> float:
    begun = time.perf_counter()
    for _ in range(calls):
        work()
    return (time.perf_counter() - begun) / calls


def shown(duration: float) -> str:
    unit, scale = ("s", 1) if duration > 1 else ("ms", 1e3) if duration > 1e-3 else ("µs", 1e6)
    return f"{duration * scale:.3g} {unit}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=", ".join(ROWS))
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    print("| work | beside | graphdsl | the other | ratio |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for row in arguments.rows or ROWS:
            for work, beside, ours, theirs, calls in ROWS[row](Path(folder)):
                count = arguments.rounds * (10 if row.endswith("call") else 1)
                rounds = [(seconds(ours, calls), seconds(theirs, calls)) for _ in range(count)]
                a, b = map(min, zip(*rounds, strict=True))
                print(f"| {work} | {beside} | {shown(a)} | {shown(b)} | {b / a:.2f}× |", flush=True)


if __name__ == "__main__":
    main()
