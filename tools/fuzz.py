"""Looks for input that makes graphdsl raise anything but a diagnostic. Not part of CI.

    python -m tools.fuzz TARGET FOLDER [SECONDS]

`yaml`, `reference`, `expression` and `importer` are driven by atheris, which must be installed.
`mutations`, `tensor_expressions` and `dumping` are long runs of the property tests, with new seeds.
Each distinct failure is saved in FOLDER with its input, and the search goes on.
"""

from __future__ import annotations

import contextlib
import random
import sys
import time
import traceback
from collections.abc import Callable
from pathlib import Path

Target = Callable[[bytes], object]
ROOT = Path(__file__).parent.parent

_REFERRING = """
inputs: {x: "float32[batch, 4]", a.b: float32}
variables: {w: {shape: [4]}}
subgraphs: {pair: {inputs: [x], outputs: {x: x, y: {op: Neg, x: x}}}}
nodes:
  a: {op: TopKV2, input: x, k: 1}
  split: {op: Split, axis: 1, value: x, num_split: 2}
  nothing: {op: NoOp}
  gone: {op: NoOp, when: false}
  copy: {use: pair, x: x, repeat: 2}
"""


def yaml_target(folder: Path) -> tuple[Target, list[bytes]]:
    import graphdsl

    def read(data: bytes) -> None:
        (path := folder / "input.yaml").write_bytes(data)
        spec = graphdsl.load(path)
        path.write_text(graphdsl.dump(spec), encoding="utf-8")
        with _unexpected():
            assert graphdsl.load(path) == spec

    return read, [path.read_bytes() for path in (ROOT / "specs").glob("*.yaml")]


def reference_target(folder: Path) -> tuple[Target, list[bytes]]:
    import graphdsl
    from graphdsl import pipeline
    from graphdsl.runtime import running

    (path := folder / "input.yaml").write_text(_REFERRING)
    spec, model = graphdsl.load(path), pipeline.open_model(path)

    def read(data: bytes) -> None:
        text = data.decode(errors="replace")
        nodes = {"one": {"op": "IdentityN", "input": text}, "two": {"op": "NoOp", "after": text}}
        graphdsl.check(graphdsl.Spec(**dict(spec) | {"nodes": spec.nodes | nodes}))
        running.find_fetches(model, [text])

    return read, b"x a.b:0 a.indices split.output:1 split:0 w/value copy.y copy/1/x $batch".split()


def expression_target(folder: Path) -> tuple[Target, list[bytes]]:
    from graphdsl.frontend.expressions import evaluate

    params = {"n": 3, "f": 0.5, "s": "text", "l": [1, [2, 3]], "m": {"k": 1}, "b": True}
    seeds = b"n*2+f//3|l[1][:n]|min(l[1]) if b else -n**2|m['k'] in l|len(s*n)%2 and not 1<n<=4"
    return lambda data: evaluate(f"$({data.decode(errors='replace')})", params.get), seeds.split(
        b"|"
    )


def importer_target(folder: Path) -> tuple[Target, list[bytes]]:
    import graphdsl

    def read(data: bytes) -> None:
        (path := folder / "input.pb").write_bytes(data)
        spec = graphdsl.import_graph(path)
        with _unexpected():
            (written := folder / "input.yaml").write_text(graphdsl.dump(spec), encoding="utf-8")
            assert graphdsl.load(written) == spec
        graphdsl.check(spec)

    names = ("classifier", "while_loop", "vocabulary", "cudnn_rnn_v3")
    return read, [graphdsl.build(ROOT / "specs" / f"{name}.yaml").to_bytes() for name in names]


@contextlib.contextmanager
def _unexpected():
    """Where even a diagnostic is a failure."""
    try:
        yield
    except ValueError as error:
        raise AssertionError(error) from error


def recording(target: Target, folder: Path) -> Target:
    from graphdsl.diagnostics import DiagnosticError, SpecError

    def run(data: bytes) -> None:
        try:
            try:
                target(data)
            except (SpecError, DiagnosticError) as error:
                str(error)
        except Exception as error:
            last = traceback.extract_tb(error.__traceback__)[-1]
            path = folder / f"failure-{type(error).__name__}-{Path(last.filename).stem}-{last.name}"
            if not path.exists() or len(data) < path.stat().st_size:
                path.write_bytes(data)
                path.with_suffix(".txt").write_text(traceback.format_exc(), errors="replace")

    return run


def run_mutations(folder: Path, seconds: int) -> None:
    from tests.syntax import mutations

    texts, path = mutations.prepare(folder / "specs"), folder / "specs" / "mutated.yaml"

    def build(data: bytes) -> None:
        path.write_bytes(data)
        mutations.builds_or_is_refused(path, (None, "cpu", "gpu")[len(data) % 3])

    def make() -> str:
        return mutations.mutated(random.choice(texts), random.Random())

    _repeat(recording(build, folder), make, seconds)


def run_tensor_expressions(folder: Path, seconds: int) -> None:
    from tests.frontend import expression_mutations as mutations

    run = recording(lambda data: mutations.builds_or_is_refused(data.decode()), folder)
    _repeat(run, lambda: mutations.mutated(random.Random()), seconds)


def _repeat(run: Target, make: Callable[[], str], seconds: int) -> None:
    end, count = time.monotonic() + seconds, 0
    while time.monotonic() < end:
        run(make().encode())
        count += 1
    print(f"Done {count} runs")


def run_dumping(folder: Path, seconds: int) -> None:
    """Stops at the first failure, which hypothesis makes small."""
    import hypothesis

    from tests.syntax import awkward

    @hypothesis.settings(deadline=None, database=None, suppress_health_check=hypothesis.HealthCheck)
    @hypothesis.given(awkward.SPECS)
    def attempt(spec):
        nonlocal count
        count += 1
        assert awkward.reloaded(spec, folder / "input.yaml") == spec

    end, count = time.monotonic() + seconds, 0
    while time.monotonic() < end:
        attempt()
    print(f"Done {count} runs")


def run_atheris(name: str, folder: Path, seconds: int) -> None:
    import atheris

    with atheris.instrument_imports(include=["graphdsl"]):
        import graphdsl.api  # noqa: F401

        target, seeds = globals()[f"{name}_target"](folder)
    (corpus := folder / "corpus").mkdir(exist_ok=True)
    for number, seed in enumerate(seeds):
        (corpus / f"seed-{number}").write_bytes(seed)
    flags = [f"-max_total_time={seconds}", "-timeout=60", f"-artifact_prefix={folder}/failure-"]
    atheris.Setup([sys.argv[0], str(corpus), *flags], recording(target, folder))
    atheris.Fuzz()


def main(name: str, folder: str, seconds: str = "600") -> None:
    Path(folder).mkdir(parents=True, exist_ok=True)
    if name in ("mutations", "tensor_expressions", "dumping"):
        globals()[f"run_{name}"](Path(folder), int(seconds))
    else:
        run_atheris(name, Path(folder), int(seconds))


if __name__ == "__main__":
    main(*sys.argv[1:])
