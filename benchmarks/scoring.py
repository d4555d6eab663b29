"""`graphdsl run --data` beside a script of pandas and `tf.saved_model.load`, whole process.

    python benchmarks/scoring.py [csv] [jsonl] [parquet]

The format is CSV by default. Both score the same SavedModel, a network of 16, 64 and 3 units, on
rows of an id and 16 numbers. Both write the id and three probabilities in the format that they
read, and must agree. Each time is the best of several rounds, taken in turns. Memory is the peak
resident size.
"""

import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

COUNTS, ROUNDS = (100_000, 1_000_000), 2
FEATURES = [f"f{index}" for index in range(16)]
SPEC = """
inputs: {x: "float32[batch, 16]"}
nodes:
  hidden: std.dense(x, units=64)
  logits: std.dense(relu(hidden), units=3)
  p: softmax(logits)
outputs: [p]
"""
# For each format: how pandas reads `source`, and how it writes `table` to `out`.
PANDAS = {
    "csv": ("pd.read_csv(source, dtype={'id': str})", "table.to_csv(out, index=False)"),
    "jsonl": (
        "pd.read_json(source, lines=True, dtype={'id': str})",
        "table.to_json(out, orient='records', lines=True)",
    ),
    "parquet": ("pd.read_parquet(source)", "table.to_parquet(out, index=False)"),
}
SCRIPT = """
import sys
import numpy as np, pandas as pd, tensorflow as tf

model, source, out = sys.argv[1:]
loaded = tf.saved_model.load(model)
call = loaded.signatures["serving_default"]
rows = {read}
x = rows[{features}].to_numpy(np.float32)
p = np.concatenate([call(x=tf.constant(x[i : i + 8192]))["p"] for i in range(0, len(x), 8192)])
table = pd.DataFrame({{"id": rows["id"], "p_0": p[:, 0], "p_1": p[:, 1], "p_2": p[:, 2]}})
{write}
"""


def export(folder):
    import graphdsl

    (folder / "model.yaml").write_text(SPEC)
    return graphdsl.build(folder / "model.yaml", allow="untrained-weights").export(folder / "model")


def write_rows(path, count):
    import numpy as np
    import pandas as pd

    values = np.random.default_rng(0).normal(size=(count, len(FEATURES))).round(5)
    table = pd.DataFrame(values, columns=FEATURES)
    table.insert(0, "id", [f"{index:08}" for index in range(count)])
    exec(PANDAS[path.suffix[1:]][1], {"table": table, "out": path})


def compare(*paths):
    import numpy as np
    import pandas as pd

    ours, theirs = (eval(PANDAS[p.suffix[1:]][0], {"pd": pd, "source": p}) for p in paths)
    assert ours.pop("id").equals(theirs.pop("id"))
    np.testing.assert_allclose(np.stack(ours["p"]) if "p" in ours else ours, theirs, atol=1e-5)


def aside(function, *arguments):
    """Calls it in another process, since a child's peak memory starts at its parent's."""
    with ProcessPoolExecutor(1) as pool:
        return pool.submit(function, *arguments).result()


def measure(*arguments):
    """Returns a process's seconds, its seconds of CPU, and its peak memory in MiB."""
    with tempfile.TemporaryFile("w+") as log:
        start = time.perf_counter()
        process = subprocess.Popen([sys.executable, *map(str, arguments)], stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - start, status
        log.seek(0)
        assert status == 0, log.read()
    unit = 1 << (20 if sys.platform == "darwin" else 10)
    return seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / unit


def main(folder, formats):
    model = aside(export, folder)
    print("| format | rows | graphdsl | CPU | memory | script | CPU | memory | ratio of times |")
    print("|---" * 9 + "|")
    for kind in formats:
        source, ours, theirs = (folder / f"{name}.{kind}" for name in ("rows", "ours", "theirs"))
        script = SCRIPT.format(read=PANDAS[kind][0], write=PANDAS[kind][1], features=FEATURES)
        flags = ["--columns", f"x={','.join(FEATURES)}", "--keep", "id", "-o", ours]
        commands = [
            ["-m", "graphdsl", "run", model, "--data", source, *flags],
            ["-c", script, model, source, theirs],
        ]
        for count in COUNTS:
            aside(write_rows, source, count)
            rounds = [[measure(*command) for command in commands] for _ in range(ROUNDS)]
            aside(compare, ours, theirs)
            best = [min(each) for each in zip(*rounds, strict=True)]
            cells = " | ".join("{:.1f} s | {:.1f} s | {:.0f} MiB".format(*each) for each in best)
            print(f"| {kind} | {count:,} | {cells} | {best[0][0] / best[1][0]:.2f} |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), sys.argv[1:] or ["csv"])
