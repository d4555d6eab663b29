"""How time and memory grow: with nodes, with weights, and over a million calls. Needs Linux.

python benchmarks/scale.py [nodes] [weights] [calls]
"""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from workloads import GRAPHDSL, chain_spec

import graphdsl


def measure(*arguments: object) -> tuple[float, float]:
    """One command's seconds, and its peak memory in MB."""
    begun = time.perf_counter()
    process = subprocess.Popen([GRAPHDSL, *map(str, arguments)], stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"graphdsl {arguments[0]} failed")
    return time.perf_counter() - begun, usage.ru_maxrss * 1024 / 1e6


def nodes(folder: Path) -> None:
    """The cost of a 20-node graph is taken off, so that start-up does not flatter the ratio."""
    found: dict[str, list[tuple[float, float]]] = {"build": [], "import": []}
    counts = (20, 100_000, 1_000_000)
    for count in counts:
        (folder / "chain.yaml").write_text(chain_spec(count))
        found["build"].append(measure("build", folder / "chain.yaml"))
        found["import"].append(
            measure("import", folder / "chain.pb", "-o", folder / f"{count}.yaml")
        )
    for command, rows in found.items():
        small, large = ((np.array(rows[i]) - rows[0]) / counts[i] * [1e6, 1e3] for i in (1, 2))
        for column, unit in enumerate(("µs", "kB")):
            figures = (
                f"{small[column]:.3g} {unit} a node at 100,000, {large[column]:.3g} at 1,000,000"
            )
            print(f"{command}: {figures}: {large[column] / small[column]:.2f}×", flush=True)


def weights(folder: Path) -> None:
    # Made in a process of its own, since a child's peak starts from its parent's.
    save = "import numpy, sys; numpy.savez(sys.argv[1], w=numpy.ones((250_000, 1000), 'f4'))"
    subprocess.run([sys.executable, "-c", save, folder / "w.npz"], check=True)
    rest = "inputs: {x: 'float32[1, 250000]'}\nnodes: {y: {op: MatMul, a: x, b: w}}\n"
    (folder / "constant.yaml").write_text("constants: {w: {file: w.npz}}\n" + rest)
    (folder / "variable.yaml").write_text("variables: {w: {shape: [250000, 1000]}}\n" + rest)
    for label, arguments in (
        ("as a constant", [folder / "constant.yaml"]),
        ("frozen", [folder / "variable.yaml", "--freeze", "--weights", folder / "w.npz"]),
    ):
        print(f"build with 1 GB of weights {label}: peak {measure('build', *arguments)[1]:.0f} MB")


def calls(folder: Path) -> None:
    def resident() -> float:
        return (
            int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6
        )

    nodes = {"y": graphdsl.ops.Neg(x="x"), "loud": graphdsl.ops.StringUpper(input="text")}
    spec = graphdsl.Spec(inputs={"x": "float32[n]", "text": "string[]"}, nodes=nodes)
    feeds, sizes = {"x": np.ones(100, np.float32), "text": "long enough for the heap " * 4}, []
    with graphdsl.build(spec).session() as session:
        for count in (10_000, 1_000_000):
            for _ in range(count):
                session.run(feeds)
            sizes.append(resident())
    print(f"memory before and after a million calls: {sizes[0]:.1f} MB, {sizes[1]:.1f} MB")


if __name__ == "__main__":
    for name in sys.argv[1:] or ("nodes", "weights", "calls"):
        with tempfile.TemporaryDirectory() as scratch:
            {"nodes": nodes, "weights": weights, "calls": calls}[name](Path(scratch))
