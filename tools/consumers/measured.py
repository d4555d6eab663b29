"""Writes what only running shows, from cases of one node that go to the consumer unrewritten.

    python -m tools.consumers.measured CONSUMER... [--ops OP...]

Verdicts are remembered beside the environments, so a second run tries only the new cases.
"""

from __future__ import annotations

import argparse
import dbm.dumb
import hashlib
import itertools
import json
import re
from collections import Counter
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from graphdsl import emit
from graphdsl.consumers import facts, opencv, tables
from graphdsl.consumers.consumer import Consumer
from graphdsl.consumers.legality import NOT_IN_TFJS
from graphdsl.consumers.spelling import for_older_reader
from graphdsl.diagnostics import Report, SpecError
from graphdsl.diagnostics.waivers import allowing
from graphdsl.engine.shape_inference import ShapeInference
from graphdsl.ir.model import Model
from graphdsl.passes.manager import run_passes
from tools.consumers import drawing, learning, real
from tools.consumers.cases import DTYPES
from tools.consumers.declared import write_table
from tools.consumers.recipes import RECIPES

# How many cases are drawn in an op's first dtype, and in each other one.
_DRAWN = (120, 12)
_ENOUGH_TO_TRUST = (8, 2)
_OF_SHAPES = re.compile("of rank|size|broadcast|shape$|^computed|^constant")
_OF_SIZES = re.compile("of rank|size|shape$|axis$")
_OF_CHOICES = re.compile(r"^T(a|params)?=|=true|^padding=|some broadcasting")
_QUICK = ("opencv",)  # these are given every case


class Probe(NamedTuple):
    dtype: str
    number: int
    model: Model
    facts: frozenset[str]
    trial: real.Trial

    def is_ruled_out(self, consumer: Consumer) -> bool:
        """True if the consumer is not given such a node, whatever running it would show."""
        nodes, shapes = self.model.graph.nodes, ShapeInference(self.model.graph)
        if self.dtype not in tried_dtypes(consumer.name) or consumer.declared_limit(nodes["n0"]):
            return True
        if consumer.name == "opencv":
            return bool(opencv.limit(nodes["n0"], shapes))
        constants = (node.attrs["dtype"].name for node in nodes.values() if node.op == "Const")
        return consumer.name == "tfjs" and not set(constants).isdisjoint(NOT_IN_TFJS)

    def for_consumer(self, consumer: Consumer) -> real.Trial:
        with allowing(["unsupported-by-consumer"]):
            passes = opencv.PASSES if consumer.name == "opencv" else ()
            model = run_passes(self.model, passes, Report())
        return self.trial._replace(model=emit.to_bytes(for_older_reader(model.graph, consumer)))


@cache
def probe(op: str, dtype: str, number: int) -> Probe | None:
    if (case := drawing.single(op, dtype, number)) is None:
        return None
    try:
        model = drawing.built(case)
    except SpecError:
        return None
    node = model.graph.nodes["n0"]
    known = facts.attribute_facts(node) | facts.operand_facts(node, ShapeInference(model.graph))
    trial = drawing.trial(model, case.feeds(), case.expected())
    return Probe(dtype, number, model, frozenset(known), trial)


def probes(op: str, scale: int) -> list[Probe]:
    counts = [
        (dtype, _DRAWN[1] if i else _DRAWN[0] * scale)
        for i, dtype in enumerate(drawing.dtypes_of(op))
    ]
    return list(
        filter(None, (probe(op, dtype, n) for dtype, count in counts for n in range(count)))
    )


class Measurement:
    """One op's limits. A case is run only if those before it leave its verdict in doubt."""

    def __init__(self, judge: Callable[[Probe], real.Outcome]) -> None:
        self._judge = judge
        self.bad: dict[frozenset[str], tuple[Probe, str]] = {}
        self.good: list[Probe] = []
        self.limits: list[tuple[str, ...]] = []
        self._done: set[frozenset[str]] = set()

    def run(self, cases: list[Probe], tries_all: bool) -> None:
        count = None
        while count != (count := len(self._done)):
            for case in cases:
                if case.facts not in self._done and (
                    tries_all or self._is_in_doubt(case, cases[0])
                ):
                    is_refused = any(map(case.facts.issuperset, self.limits))
                    if self._is_right(case) == is_refused and not tries_all:
                        self._learn()
            self._learn()

    def rows(self) -> list[list]:
        rows = []
        good = [case.facts for case in self.good]
        for limit in learning.with_margin(self.limits, list(self.bad), good):
            met = [found for known, found in self.bad.items() if known.issuperset(limit)]
            ((verdict, _),) = Counter(verdict for _, verdict in met).most_common(1)
            witness = next(case for case, other in met if other == verdict)
            rows.append([limit, verdict, witness.dtype, witness.number])
        return rows

    def _is_right(self, case: Probe) -> bool:
        outcome = self._judge(case)
        self._done.add(case.facts)
        if outcome.verdict == "right":
            self.good.append(case)
        else:  # where values decide, the shapes are not to blame
            chance = _OF_SHAPES.search if outcome.depends_on_values else lambda _: False
            self.bad[frozenset(f for f in case.facts if not chance(f))] = case, outcome.verdict
        return outcome.verdict == "right"

    def _learn(self) -> None:
        self.limits = learning.explain(list(self.bad), [case.facts for case in self.good])

    def _is_in_doubt(self, case: Probe, first: Probe) -> bool:
        is_rare = case.dtype != first.dtype
        if held := [limit for limit in self.limits if case.facts.issuperset(limit)]:
            shown = max(sum(known.issuperset(limit) for known in self.bad) for limit in held)
            is_of_dtype = any(len(limit) == 1 and limit[0].endswith(case.dtype) for limit in held)
            return shown < (3 if is_of_dtype and is_rare else 10)
        for limit in self.limits:  # a case that lacks one fact shows whether that fact matters
            is_near = len(limit) > 1 and len(lacking := set(limit) - case.facts) == 1
            if is_near and sum(set(limit) - other.facts == lacking for other in self.good) < 6:
                return True
        is_uneven = any(len(limit) != 1 or not limit[0].endswith(DTYPES) for limit in self.limits)
        is_rich = sum(map(facts.is_of_attribute, case.facts)) > 4
        enough = _ENOUGH_TO_TRUST[is_rare] * (4 if (is_uneven or is_rich) and not is_rare else 1)
        is_new = case.facts.difference(*(other.facts for other in self.good))
        forms = (fact for fact in case.facts if not _OF_SIZES.search(fact))
        forms = filter(_OF_CHOICES.search, forms) if is_rare else forms
        is_new = is_new or any(
            not any(other.facts.issuperset(pair) for other in self.good)
            for pair in itertools.combinations(forms, 2)
        )
        return bool(is_new) or sum(other.dtype == case.dtype for other in self.good) < enough


def measure(op: str, consumer: Consumer, judge: Callable[[Probe], real.Outcome]) -> dict | None:
    """Returns the op's row. More cases are drawn where a limit takes several facts to state."""
    measurement = Measurement(judge)
    for scale in (1, 3):
        cases = [case for case in probes(op, scale) if not case.is_ruled_out(consumer)]
        measurement.run(cases, tries_all=consumer.name in _QUICK)
        if all(len(limit) < 3 for limit in measurement.limits) or len(measurement.limits) > 9:
            break
    if measurement.limits:
        return {"limits": measurement.rows()}
    return {} if cases and consumer.is_converter else None


def tried_dtypes(name: str) -> list[str]:
    """OpenCV computes the other floats as float32, or reads their bytes as such."""
    return [d for d in DTYPES if name != "opencv" or d not in ("float16", "float64")]


class Remembering:
    """A real consumer's verdicts, kept on disk."""

    def __init__(self, actual: real.RealConsumer, memory) -> None:
        self._actual, self._memory, self.versions = actual, memory, actual.versions()

    def judge(self, case: Probe) -> real.Outcome:
        trial = case.for_consumer(Consumer.named(self._actual.name))
        values = [[v.tolist() for v in feed.values()] for feed in trial.feeds]
        key = hashlib.sha256(repr((self.versions, trial.model, values)).encode()).hexdigest()
        if not self._memory.get(key):
            self._memory[key] = json.dumps(self._actual.judge(trial))
        return real.Outcome(*json.loads(self._memory[key]))


def refuted(actual: real.RealConsumer, rows: list[tuple[str, tables.Limit]]) -> list:
    """Returns the limits whose own case the consumer runs right."""
    consumer = Consumer.named(actual.name)
    trials = (probe(op, *limit.witness).for_consumer(consumer) for op, limit in rows)
    return [
        row
        for row, trial in zip(rows, trials, strict=True)
        if actual.judge(trial).verdict == "right"
    ]


def main(names: list[str], ops: list[str] | None) -> None:
    for name in names:
        consumer, table = Consumer.named(name), f"{name}.measured"
        old = tables.Table(table) if ops else None
        rows = {op: old.row(op) for op in old.ops() if op not in ops} if old else {}
        with (
            real.RealConsumer(name) as actual,
            dbm.dumb.open(real.FOLDER / f"{name}.verdicts") as db,
        ):
            verdicts = Remembering(actual, db)
            for op in ops or sorted(RECIPES):
                if (row := measure(op, consumer, verdicts.judge)) is not None:
                    rows[op] = row
                    print(
                        name, op, *(f"\n    {item}" for item in row.get("limits", ())), flush=True
                    )
        write_table(table, {"versions": verdicts.versions, "dtypes": tried_dtypes(name)}, rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(real.ENVIRONMENTS))
    parser.add_argument("--ops", nargs="+", help="measure these alone, and keep the other rows")
    main(**vars(parser.parse_args()))
