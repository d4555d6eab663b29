"""`graphdsl serve` on loopback: its speed, and a soak. Linux only, for memory and CPU time.

    python benchmarks/serving.py

The yardstick is the same server, with the same JSON code, calling the signature that
`tf.saved_model.load` gives. The two take turns, and each one's best round counts.
"""

from __future__ import annotations

import asyncio
import json
import os
import re
import subprocess
import sys
import tempfile
import time
import warnings
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import graphdsl
from graphdsl.serving import server
from graphdsl.serving.versions import Versions

ROUNDS, ROUND_REQUESTS = 5, 2_000
SOAK_REQUESTS, CLIENTS = 50_000, 32
TIME_LIMIT_SECONDS = 600

# Two dense layers, 16 to 32 to 4. The version is added, so that answers tell who gave them.
SPEC = """
params: {version: 1}
inputs: {x: "float32[batch, 16]"}
variables:
  w1: {shape: [16, 32], init: {glorot_uniform: true, seed: 1}}
  w2: {shape: [32, 4], init: {glorot_uniform: true, seed: 2}}
nodes:
  hidden: {op: Relu, features: {op: MatMul, a: x, b: w1}}
  probs: {op: Softmax, logits: {op: MatMul, a: hidden, b: w2}}
  y: {op: AddV2, x: probs, y: $version}
outputs: [y]
"""
GOOD = json.dumps({"instances": [[round(0.1 * i, 1) for i in range(16)]]}).encode()
MALFORMED = [
    b"",
    b'{"instances": [[1, 2',
    b"\xff\xfe\x00",
    b'{"instances": [["a"]]}',
    b'{"instances": [[1], [1, 2]]}',
    b'{"instances": [[1, 2, 3]]}',  # fails inside TensorFlow
    b'{"signature_name": "none", "inputs": 1}',
    b"[" * 5000,
]

Post = Callable[[bytes], Awaitable[tuple[int, bytes]]]


class Process(NamedTuple):
    pid: int
    port: int

    def cpu_seconds(self) -> float:
        fields = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def memory_mib(self) -> float:
        pages = int(Path(f"/proc/{self.pid}/statm").read_text().split()[1])
        return pages * os.sysconf("SC_PAGE_SIZE") / 2**20


def serve_through_python(base: Path) -> None:
    import tensorflow as tf

    class PythonFunction:
        def __init__(self, folder: Path, ours: Any) -> None:
            self.inputs, self.declared = ours.inputs, ours.declared
            self.loaded = tf.saved_model.load(str(folder))
            self.signature = self.loaded.signatures["serving_default"]

        def __call__(self, arrays: list[Any]) -> dict[str, Any]:
            outputs = self.signature(
                **dict(zip(self.inputs, map(tf.constant, arrays), strict=True))
            )
            return {name: value.numpy() for name, value in outputs.items()}

    def load(folder: Path) -> Any:
        servable: Any = server.load(folder)
        ours = servable.functions["serving_default"]
        servable.functions = {"serving_default": PythonFunction(folder, ours)}
        return servable

    versions, listener = Versions(base, load, print), server.listen("127.0.0.1", 0)
    print(server.address(listener), flush=True)
    server.Server("m", versions).run(listener)


@contextmanager
def started(*args: object) -> Iterator[Process]:
    command = [sys.executable, *map(str, args)]
    quiet = os.environ | {"TF_CPP_MIN_LOG_LEVEL": "3"}
    pipes: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, text=True, env=quiet, **pipes) as child:
        try:
            found = (re.search(r"http://127\.0\.0\.1:(\d+)", line) for line in child.stdout or ())
            port = int(next(filter(None, found))[1])
            # The command line does its work in a child, under a parent that only watches.
            children = Path(f"/proc/{child.pid}/task/{child.pid}/children").read_text().split()
            yield Process(int(children[0]) if children else child.pid, port)
        finally:
            child.kill()


def drive(process: Process, clients: int, count: int, one: Callable[[Post, int], Any]) -> None:
    """Awaits `one` for each number below `count`, over connections that stay open.

    The HTTP is written out, since a client library would cost more than the server does.
    """
    numbers = iter(range(count))
    head = b"POST /v1/models/m:predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n"

    async def client() -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", process.port)

        async def post(body: bytes) -> tuple[int, bytes]:
            writer.write(head % len(body) + body)
            headers = await reader.readuntil(b"\r\n\r\n")
            length = int(headers.partition(b"content-length: ")[2].partition(b"\r")[0])
            return int(headers[9:12]), await reader.readexactly(length)

        for number in numbers:
            await one(post, number)
        writer.close()

    async def everyone() -> None:
        async with asyncio.timeout(TIME_LIMIT_SECONDS):
            await asyncio.gather(*(client() for _ in range(clients)))

    asyncio.run(everyone())


def one_round(process: Process, clients: int) -> tuple[float, float, float]:
    """Requests a second, the 99th percentile in ms, and the server's CPU time for each in ms."""
    waits = []

    async def one(post: Post, _: int) -> None:
        start = time.perf_counter()
        status, _body = await post(GOOD)
        waits.append(time.perf_counter() - start)
        assert status == 200

    cpu, start = process.cpu_seconds(), time.perf_counter()
    drive(process, clients, ROUND_REQUESTS, one)
    seconds, cpu = time.perf_counter() - start, process.cpu_seconds() - cpu
    return len(waits) / seconds, float(np.percentile(waits, 99)) * 1e3, cpu / len(waits) * 1e3


def compare(ours: Process, theirs: Process) -> None:
    print(
        f"{'clients':>7}  {'model called through':<22}{'requests/s':>11}{'p99 ms':>9}{'CPU ms':>9}"
    )
    for clients in (1, 8):
        rounds = [[one_round(p, clients) for p in (ours, theirs)] for _ in range(ROUNDS)]
        best = [max(side) for side in zip(*rounds, strict=True)]
        for name, (rate, p99, cpu) in zip(("the C API", "tf.saved_model.load"), best, strict=True):
            print(f"{clients:>7}  {name:<22}{rate:>11.0f}{p99:>9.2f}{cpu:>9.2f}")
        print(f"{clients:>7}  {'ratio':<22}{best[0][0] / best[1][0]:>11.2f}")


def soak(process: Process, publish: Callable[[], object]) -> bool:
    outcomes: Counter[str] = Counter()
    memory = []

    async def one(post: Post, number: int) -> None:
        if number % (SOAK_REQUESTS // 10) == 0:
            memory.append(process.memory_mib())
        if number == SOAK_REQUESTS // 2:
            publish()
        is_good = number % 10 != 9
        status, body = await post(GOOD if is_good else MALFORMED[number // 10 % len(MALFORMED)])
        answer, outcome = json.loads(body), "wrong"
        if is_good and status == 200:
            # Four probabilities, each with the version added.
            version = (sum(answer["predictions"][0]) - 1) / 4
            outcome = {1: "version 1", 2: "version 2"}.get(round(version, 4), "wrong")
        elif not is_good and status == 400 and list(answer) == ["error"]:
            outcome = "refused as malformed"
        outcomes[outcome] += 1

    drive(process, CLIENTS, SOAK_REQUESTS, one)
    memory.append(process.memory_mib())
    lost = SOAK_REQUESTS - outcomes.total() + outcomes["wrong"]
    print(f"\nsoak: {SOAK_REQUESTS} requests from {CLIENTS} clients: {dict(outcomes)}, {lost} lost")
    print("memory in MiB at each tenth:", " ".join(f"{size:.1f}" for size in memory))
    return not lost and outcomes["version 2"] > 0 and memory[-1] < 1.02 * memory[1]


def main() -> int:
    with tempfile.TemporaryDirectory() as scratch:
        spec, base = Path(scratch, "m.yaml"), Path(scratch, "m")
        spec.write_text(SPEC)
        warnings.simplefilter("ignore")  # the weights are untrained
        build = partial(graphdsl.build, spec, allow="untrained-weights")
        build().export(base)
        second = build(params={"version": 2}).export(base.with_name("next"))
        with started("-m", "graphdsl", "serve", base, "--port", 0) as ours:
            with started(__file__, base) as theirs:
                compare(ours, theirs)
            return 0 if soak(ours, partial(second.rename, base / "2")) else 1


if __name__ == "__main__":
    sys.exit(serve_through_python(Path(sys.argv[1])) if sys.argv[1:] else main())
