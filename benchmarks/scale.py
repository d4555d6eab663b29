"""How time and memory grow: with nodes, weights and layers, and over a million calls. Needs Linux.

python benchmarks/scale.py [nodes] [weights] [layers] [calls]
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


def measure(*arguments: object, cpu: bool = False) -> tuple[float, float]:
    """One command's seconds, on the clock or of the CPU, and its peak memory in MB."""
    begun = time.perf_counter()
    quiet = subprocess.DEVNULL
    process = subprocess.Popen([GRAPHDSL, *map(str, arguments)], stdout=quiet, stderr=quiet)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"graphdsl {arguments[0]} failed")
    seconds = usage.ru_utime + usage.ru_stime if cpu else time.perf_counter() - begun
    return seconds, usage.ru_maxrss * 1024 / 1e6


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
    """Peak memory over that of the same command on a tiny graph, as a multiple of the weights."""
    tiny = _peaks(folder / "tiny", "constants", 1, 2)
    for section, count, size in (
        ("constants", 1, 7000),
        ("variables", 1, 7000),
        ("variables", 200, 500),
    ):
        peaks = _peaks(folder / f"{section}{count}", section, count, size)
        megabytes = count * size * size * 4 / 1e6
        ratios = (
            f"{label} {(peak - tiny[label]) / megabytes:.1f}×" for label, peak in peaks.items()
        )
        print(f"{megabytes:.0f} MB in {count} {section}:", ", ".join(ratios), flush=True)


def _peaks(folder: Path, section: str, count: int, size: int) -> dict[str, float]:
    folder.mkdir()
    # Made in a process of its own, since a child's peak starts from its parent's.
    arrays = f"{{f'w{{i}}': numpy.ones(({size}, {size}), 'f4') for i in range({count})}}"
    save = f"import numpy; numpy.savez('w.npz', **{arrays})"
    subprocess.run([sys.executable, "-c", save], check=True, cwd=folder)
    lines = [f"inputs: {{h0: 'float32[batch, {size}]'}}", f"{section}:"]
    for i in range(count):
        source = f"{{file: w.npz, key: w{i}}}"
        lines.append(f"  w{i}: " + (source if section == "constants" else f"{{init: {source}}}"))
    lines += ["nodes:", *(f"  h{i + 1}: {{op: MatMul, a: h{i}, b: w{i}}}" for i in range(count))]
    (spec := folder / "model.yaml").write_text("\n".join(lines))
    commands = {
        "build": ["build", spec],
        "--freeze": ["build", spec, "--freeze"],
        "run": ["run", spec, "--random"],
        "export": ["export", spec, "-o", folder / "out"],
        "run .pb": ["run", folder / "model.pb", "--random"],
        "run SavedModel": ["run", folder / "out", "--random"],
    }
    return {label: measure(*arguments)[1] for label, arguments in commands.items()}


def layers(folder: Path) -> None:
    """CPU time with 2,000 `std.dense` layers, whose 4,000 variables must be given values."""
    lines = [f"  h{i + 1}: {{use: std.dense, x: h{i}, units: 8}}" for i in range(2000)]
    spec, untrained = folder / "deep.yaml", ["--allow", "untrained-weights"]
    spec.write_text("\n".join(["inputs: {h0: 'float32[batch, 8]'}", "nodes:", *lines]))
    commands = {
        "build": ["build", spec],
        "run": ["run", spec, "--random"],
        "--freeze": ["build", spec, "--freeze", *untrained],
        "export": ["export", spec, "-o", folder / "out", *untrained],
    }
    times = {label: measure(*arguments, cpu=True)[0] for label, arguments in commands.items()}
    for label, seconds in times.items():
        print(f"{label}: {seconds:.1f} s of CPU, {seconds / times['build']:.2f}× build")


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
    parts = {part.__name__: part for part in (nodes, weights, layers, calls)}
    for name in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](Path(scratch))
