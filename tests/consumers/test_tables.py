"""The generated tables agree with the snapshot, and with the cases that they came from."""

import pytest

from graphdsl import registry
from graphdsl.consumers.consumer import CONVERTERS, TENSORFLOWS, Consumer
from graphdsl.consumers.tables import table
from graphdsl.engine.shape_inference import ShapeInference
from tools.consumers import learning, measured
from tools.consumers.recipes import RECIPES


def rows(name):
    found = table(f"{name}.measured")
    return [(op, limit) for op in found.ops() for limit in found.limits(op)]


@pytest.mark.parametrize("name", TENSORFLOWS)
def test_a_registry_differs_only_in_what_the_snapshot_has(name):
    found = table(f"{name}.declared")
    assert found.about["version"].startswith(name[2:])
    assert all(map(registry.in_snapshot, found.about["absent"].split()))
    for op in found.ops():
        defaults = registry.get(op).attrs
        assert set(found.row(op).get("newer", ())) <= defaults.keys()


@pytest.mark.parametrize("name", CONVERTERS)
def test_every_drawn_op_was_measured(name):
    assert len(RECIPES) >= 150
    assert set(table(f"{name}.measured").ops()) >= RECIPES.keys() - {"BiasAdd"}  # see opencv.py


@pytest.mark.parametrize("name", TENSORFLOWS + CONVERTERS)
def test_each_row_holds_of_the_case_that_showed_it(name):
    """That the consumer still fails the case takes its own environment, and `make consumers`."""
    for op, limit in rows(name):
        case = measured.probe(op, *limit.witness)
        assert case.facts >= set(limit.facts), (op, limit)
        graph = case.model.graph
        assert Consumer.named(name).limit(graph.nodes["n0"], ShapeInference(graph)), (op, limit)


def test_the_fewest_facts_that_tell_cases_apart_are_found():
    cases = [
        frozenset({f"T={dtype}", f"x of rank {rank}", groups})
        for dtype in ("float32", "int32", "int64")
        for rank in range(6)
        for groups in ("several groups", "one group")
    ]
    bad = [c for c in cases if "T=int64" in c or {"T=int32", "several groups"} <= c]
    found = learning.explain(bad, [case for case in cases if case not in bad])
    assert found == [("T=int64",), ("T=int32", "several groups")]
