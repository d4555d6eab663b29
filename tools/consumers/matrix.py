"""Builds specs and random graphs for each consumer, and runs them in the real one.

    python -m tools.consumers.matrix [CONSUMER...] [--graphs N] [--first SEED]

It fails if something builds and then fails or is wrong, or if what must work is refused.
What is refused is built with the refusal waived and run too, to count the refusals that are real.
"""

from __future__ import annotations

import argparse
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import yaml

import graphdsl
from graphdsl.consumers import tables
from graphdsl.consumers.consumer import Consumer
from tools.consumers import drawing, measured, real
from tools.consumers.networks import Network
from tools.consumers.recipes import RECIPES

SPECS = Path(__file__).parents[2] / "specs"
CODE = "unsupported-by-consumer"
_CAPABLE = ("tflite", "onnx", "tfjs")
# The specs that a converter may refuse. Every TensorFlow must take them all.
_MAY_BE_REFUSED = {
    "vocabulary": (*_CAPABLE, "opencv"),
    "text_classifier": (*_CAPABLE, "opencv"),
    "max_pool_grad_grad_v2": (*_CAPABLE, "opencv"),
}
_IN_OPENCV = ("classifier", "digits_cnn")


class Subject(NamedTuple):
    name: str
    spec: graphdsl.Spec
    feeds: list[dict]
    expected: list[dict]
    works_in: tuple[str, ...] = ()  # the converters that must not refuse it
    is_exported: bool = False


def _with_own_values(name: str, spec: graphdsl.Spec, feeds: list[dict], works_in) -> Subject:
    """Returns a subject that must give what graphdsl itself does."""
    graph = graphdsl.build(spec, device="cpu")
    inputs = graph._model.inputs_for(tensor.node for tensor in graph._model.outputs.values())
    feeds = [
        {k: np.array(feed[k], item.dtype.numpy) for k, item in inputs.items()} for feed in feeds
    ]
    return Subject(name, spec, feeds, [graph.run(feed) for feed in feeds], tuple(works_in))


def _random_feed(spec: graphdsl.Spec, size: int) -> dict:
    numbers, feed = np.random.default_rng(size), {}
    for name, item in graphdsl.build(spec, device="cpu")._model.inputs.items():
        shape = [n if isinstance(n, int) else size + 2 * (n == "time") for n in item.dims]
        if item.dtype.kind == "string":
            feed[name] = numbers.choice(np.array([b"The", b"cat", b"purred"], object), shape)
        else:
            feed[name] = numbers.uniform(1, 5, shape) - 3 * (
                name != "x" and item.dtype.kind == "float"
            )
    return feed


def specs(names: Sequence[str] = ()) -> Iterator[Subject]:
    for path in [SPECS / f"{name}.yaml" for name in names] or sorted(SPECS.glob("*.yaml")):
        spec, refusing = graphdsl.load(path), _MAY_BE_REFUSED.get(path.stem, ())
        works_in = [*_CAPABLE, *["opencv"] * (path.stem in _IN_OPENCV)]
        feeds = [_random_feed(spec, size) for size in (2, 3)]
        yield _with_own_values(path.stem, spec, feeds, set(works_in) - set(refusing))


def structures() -> Iterator[Subject]:
    for name, written in yaml.safe_load(
        Path(__file__).with_name("structure.yaml").read_text()
    ).items():
        feeds, works_in = written.pop("feeds"), written.pop("works_in")
        yield _with_own_values(name, graphdsl.Spec.model_validate(written), feeds, works_in)


def random_graphs(seeds: range, ops: list[str] | None = None) -> Iterator[Subject]:
    for seed in seeds:
        case = drawing.several(seed, ops)
        spec = graphdsl.Spec.model_validate(case.spec())
        if case.feeds()[0] and not any(
            d.severity == "error" for d in graphdsl.check(spec, device="cpu")
        ):
            yield Subject(f"graph {seed}", spec, case.feeds(), case.expected())


def with_random_feeds(name: str, written: dict, works_in: Sequence[str] = ()) -> Subject:
    spec = graphdsl.Spec.model_validate(written)
    return _with_own_values(name, spec, [_random_feed(spec, size) for size in (2, 3)], works_in)


def networks(seeds: range) -> Iterator[Subject]:
    return (with_random_feeds(f"network {seed}", Network(seed).spec()) for seed in seeds)


def _trial(subject: Subject, consumer: str, allow: list[str], folder: Path) -> real.Trial:
    options = {
        "consumer": consumer,
        "allow": ["untrained-weights", "training-mode", "no-batch-axis", *allow],
    }
    if not subject.is_exported:
        model = graphdsl.build(subject.spec, **options)._model
        return drawing.trial(model, subject.feeds, subject.expected)
    path = graphdsl.build(subject.spec).export(folder, **options)
    return real.Trial(path, subject.feeds, subject.expected)


def verdict(subject: Subject, consumer: real.RealConsumer, tries_refused=True) -> real.Outcome:
    """Returns `right`, `wrong`, `fails`, `refused`, or `refused needlessly` if it runs right."""
    with tempfile.TemporaryDirectory() as folder:
        try:
            return consumer.judge(_trial(subject, consumer.name, [], Path(folder)))
        except graphdsl.SpecError as error:
            first = next(found for found in error.diagnostics if found.severity == "error")
            if first.code != CODE:
                return real.Outcome("fails", f"{first.code}: {first.message}")
        if not tries_refused:
            return real.Outcome("refused", first.message)
        outcome = consumer.judge(_trial(subject, consumer.name, [CODE], Path(folder)))
        return real.Outcome(
            "refused needlessly" if outcome.verdict == "right" else "refused", first.message
        )


def check_rows(consumer: real.RealConsumer) -> int:
    """Runs the case behind each measured limit again. Returns how many no longer fail."""
    found = tables.table(f"{consumer.name}.measured")
    rows = [(op, limit) for op in found.ops() for limit in found.limits(op)]
    for op, limit in (stale := measured.refuted(consumer, rows)):
        print(f"    FAULT {op} {limit.facts}: it runs right")
    print(f"  limits: {len(rows) - len(stale)} of {len(rows)} hold", flush=True)
    return len(stale)


def is_fault(subject: Subject, consumer: str, outcome: real.Outcome) -> bool:
    is_named = not subject.name.startswith("graph ")
    must_work = consumer in subject.works_in or (consumer in real.TENSORFLOWS and is_named)
    return outcome.verdict in ("wrong", "fails") or (must_work and outcome.verdict != "right")


def main(names: list[str], graphs: int, first: int, only: list[str] | None, verbose: bool) -> int:
    kinds = {
        "specs": specs,
        "exports": lambda: (subject._replace(is_exported=True) for subject in specs()),
        "structures": structures,
        "networks": lambda: networks(range(first, first + graphs // 4)),
        "graphs": lambda: random_graphs(range(first, first + graphs)),
    }
    groups, faults = (
        {kind: list(make()) for kind, make in kinds.items() if kind in (only or kinds)},
        0,
    )
    ops = {node.op for subject in groups.get("graphs", ()) for node in subject.spec.nodes.values()}
    print(f"the random graphs have {len(ops)} ops")
    for name in names:
        with real.RealConsumer(name) as consumer:
            print(f"{name}: {'; '.join(consumer.versions())}")
            own = {}
            if "graphs" in groups and Consumer.named(name).is_converter:
                taken = sorted(filter(Consumer.named(name).has, RECIPES))
                seeds = range(first + graphs, first + graphs + graphs // 2)
                own[f"graphs of its {len(taken)} ops"] = random_graphs(seeds, taken)
            for kind, subjects in (groups | own).items():
                counts = Counter()
                for subject in () if (name, kind) == ("opencv", "exports") else subjects:
                    counts[(outcome := verdict(subject, consumer)).verdict] += 1
                    faults += (is_bad := is_fault(subject, name, outcome))
                    if is_bad or (verbose and outcome.verdict != "right"):
                        detail = " ".join(outcome.detail.split())[:400]
                        print(
                            f"    {'FAULT ' * is_bad}{subject.name}: {outcome.verdict}: {detail}",
                            flush=True,
                        )
                print(
                    f"  {kind}:", ", ".join(f"{n} {v}" for v, n in counts.most_common()), flush=True
                )
            faults += check_rows(consumer) if not only or "limits" in only else 0
    return int(faults > 0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(real.ENVIRONMENTS))
    parser.add_argument("--graphs", type=int, default=len(RECIPES), help="how many random graphs")
    parser.add_argument("--first", type=int, default=0, help="the first one's seed")
    parts = ["specs", "exports", "structures", "networks", "graphs", "limits"]
    parser.add_argument("--only", nargs="+", choices=parts)
    parser.add_argument("--verbose", action="store_true", help="show each refusal too")
    sys.exit(main(**vars(parser.parse_args())))
