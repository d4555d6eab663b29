"""Writes what only running shows, from cases of one node that go to the consumer unrewritten.

    python -m tools.consumers.measured CONSUMER... [--ops OP...]

Verdicts are remembered beside the environments, so a second run tries only the new cases.
"""

from __future__ import annotations

import argparse
import dbm.dumb
import hashlib
import json
from collections import Counter
from functools import cache
from typing import NamedTuple

from graphdsl import emit
from graphdsl.consumers import facts, outputs, tables
from graphdsl.consumers.consumer import Consumer
from graphdsl.consumers.spelling import for_older_reader
from graphdsl.diagnostics import SpecError
from graphdsl.engine.shape_inference import ShapeInference
from graphdsl.ir.model import Model
from tools.consumers import drawing, learning, real
from tools.consumers.cases import DTYPES
from tools.consumers.declared import write_table
from tools.consumers.recipes import RECIPES

# How many cases are drawn in an op's first dtype, and in each other one.
_DRAWN = (160, 16)
_ENOUGH_TO_TRUST = (8, 2)
_QUICK = ("opencv",)  # these are given every case


class Probe(NamedTuple):
    dtype: str
    number: int
    model: Model
    facts: frozenset[str]
    trial: real.Trial

    def for_consumer(self, consumer: Consumer) -> real.Trial:
        model = outputs.as_layers(self.model) if consumer.name == "opencv" else self.model
        return self.trial._replace(model=emit.to_bytes(for_older_reader(model.graph, consumer)))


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


def probes(op: str) -> list[Probe]:
    kinds = drawing.dtypes_of(op)
    drawn = (probe(op, d, n) for i, d in enumerate(kinds) for n in range(_DRAWN[i > 0]))
    return list({item.facts: item for item in reversed(list(filter(None, drawn)))}.values())[::-1]


def measure(cases: list[Probe], judge, tries_all: bool) -> list[list]:
    """Returns an op's limits. A case is run only if those before it leave its verdict in doubt."""
    bad, good, limits = {}, [], []
    pending = sorted(cases, key=lambda case: (case.dtype != cases[0].dtype, case.number))

    def is_in_doubt(case: Probe) -> bool:
        is_rare = case.dtype != cases[0].dtype
        if held := [limit for limit in limits if case.facts.issuperset(limit)]:
            shown = max(sum(f.issuperset(limit) for f in bad) for limit in held)
            is_of_dtype = any(len(limit) == 1 and limit[0].endswith(f"={case.dtype}") for limit in held)
            return shown < (3 if is_of_dtype and is_rare else 10)
        alike = [other for other in good if other.dtype == case.dtype]
        is_new = case.facts - frozenset().union(*(other.facts for other in good))
        is_uneven = any(limit and not limit[0].endswith(DTYPES) or len(limit) > 1 for limit in limits)
        enough = _ENOUGH_TO_TRUST[is_rare] * (4 if is_uneven else 1)
        return bool(is_new) or len(alike) < enough or "wrong" in {v for _, v in bad.values()}

    while case := next((case for case in pending if tries_all or is_in_doubt(case)), None):
        pending = [other for other in pending if other is not case]
        verdict = judge(case)
        if verdict == "right":
            good.append(case)
        else:
            bad[case.facts] = case, verdict
        is_refused = any(map(case.facts.issuperset, limits))
        if is_refused == (verdict == "right") and not tries_all:
            limits = learning.explain(list(bad), [other.facts for other in good])
    rows = []
    for limit in limits if not tries_all else learning.explain(list(bad), [g.facts for g in good]):
        met = [found for known, found in bad.items() if known.issuperset(limit)]
        ((verdict, _),) = Counter(verdict for _, verdict in met).most_common(1)
        witness = next(case for case, other in met if other == verdict)
        rows.append([limit, verdict, witness.dtype, witness.number])
    return rows


def main(names: list[str], ops: list[str] | None) -> None:
    drawn = cache(probes) if len(names) > 1 else probes
    for name in names:
        consumer, path = Consumer.named(name), tables.FOLDER / f"{name}.measured.tsv"
        # OpenCV computes these as float32, or reads their bytes as such.
        tried = [d for d in DTYPES if name != "opencv" or d not in ("float16", "float64")]
        old = tables.Table(path.stem) if ops else None
        rows = {op: old.row(op) for op in old.ops() if op not in ops} if old else {}
        with real.RealConsumer(name) as actual, dbm.dumb.open(real.FOLDER / f"{name}.verdicts") as memory:
            versions = actual.versions()

            def judge(case: Probe, consumer=consumer, actual=actual, versions=versions) -> str:
                trial = case.for_consumer(consumer)
                values = [[v.tolist() for v in feed.values()] for feed in trial.feeds]
                key = hashlib.sha256(repr((versions, trial.model, values)).encode()).hexdigest()
                if key not in memory:
                    memory[key] = json.dumps(actual.judge(trial))
                return json.loads(memory[key])[0]

            for op in ops or sorted(RECIPES):
                cases = [c for c in drawn(op) if not consumer.declared_limit(c.model.graph.nodes["n0"])]
                cases = [case for case in cases if case.dtype in tried]
                limits = measure(cases, judge, name in _QUICK)
                print(name, op, *(f"\n    {limit}" for limit in limits), flush=True)
                if limits or (cases and consumer.is_converter):
                    rows[op] = {"limits": limits} if limits else {}
        write_table(path.stem, {"versions": versions, "dtypes": tried}, rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(real.ENVIRONMENTS))
    parser.add_argument("--ops", nargs="+", help="measure these alone, and keep the other rows")
    main(**vars(parser.parse_args()))
