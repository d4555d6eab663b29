"""Handles are followed wherever they go. A table that the analysis calls empty must fail to run."""

import warnings

import pytest

import graphdsl
from graphdsl import pipeline
from graphdsl.analysis.calls import effects, is_pure
from graphdsl.analysis.resources import find_resources
from graphdsl.ir.graph import Node
from graphdsl.registry.traits import Trait

FIND = "op: LookupTableFindV2, Tin: int64, keys: 1, Tout: int64, default_value: -1"
TABLE = "op: HashTableV2, key_dtype: int64, value_dtype: int64"
SPEC = f"""
inputs: {{p: {{dtype: bool, shape: [], default: true}}}}
subgraphs:
  look: {{inputs: [t], outputs: {{y: {{{FIND}, table_handle: t}}}}}}
  deeper: {{inputs: [t], outputs: {{y: {{op: StatefulPartitionedCall, args: [t], f: look}}}}}}
  same: {{inputs: [t], outputs: {{t: t}}}}
  own:
    nodes: {{t: {{{TABLE}, shared_name: words}}}}
    outputs: {{y: {{{FIND}, table_handle: t}}}}
  fill:
    inputs: [t]
    nodes:
      go:
        op: InitializeTableV2
        table_handle: t
        keys: {{value: [1], dtype: int64}}
        values: {{value: [42], dtype: int64}}
    outputs: []
  more: {{inputs: [i, t], outputs: {{y: {{op: Equal, x: i, y: 0}}}}}}
  turn: {{inputs: [i, t], outputs: {{i: {{{FIND}, table_handle: t}}, t: t}}}}
nodes:
  table: {{{TABLE}, shared_name: words}}
  other: {{{TABLE}, shared_name: other}}
  fills: {{op: StatefulPartitionedCall, args: [table], f: fill}}
  fills_other: {{op: StatefulPartitionedCall, args: [other], f: fill}}
  y: %s
outputs: [y]
init: [%s]
"""
READERS = [
    f"{{{FIND}, table_handle: {{op: Identity, input: table}}}}",
    "{op: StatefulPartitionedCall, args: [table], f: look}",
    "{op: StatefulPartitionedCall, args: [table], f: deeper}",
    "{op: If, cond: p, input: [table], then_branch: look, else_branch: deeper}",
    "{op: StatefulPartitionedCall, args: [], f: own}",
    f"{{{FIND}, table_handle: {{op: PartitionedCall, args: [table], f: same}}}}",
    "{op: While, input: [{value: 0, dtype: int64}, table], cond: more, body: turn}",
]


@pytest.fixture(params=READERS)
def spec(request, tmp_path):
    def write(init):
        (tmp_path / "a.yaml").write_text(SPEC % (request.param, init))
        return tmp_path / "a.yaml"

    return write


def never_filled(path):
    return [d for d in graphdsl.check(path) if d.code == "never-filled"]


def test_a_table_that_nothing_fills_is_found_wherever_it_is_read(spec):
    (error,) = never_filled(spec("fills_other"))
    assert error.hint == 'list "fills" under `init`'
    with pytest.raises(graphdsl.RunError, match=r"(?i)table not initialized"):
        graphdsl.build(spec("fills_other"), allow="never-filled").run()


def test_freezing_and_export_keep_the_initializer_that_is_needed_and_no_other(spec, tmp_path):
    path = spec("fills, fills_other")
    assert never_filled(path) == []
    frozen = graphdsl.build(path, freeze=True)
    assert (frozen._model.initializers, frozen.run()["y"]) == (["fills"], 42)
    with warnings.catch_warnings(action="ignore"):
        exported = graphdsl.build(graphdsl.build(path).export(tmp_path / "out"))
    assert exported.run()["y"] == 42
    assert "fills_other" not in exported._model.graph.nodes


def test_two_tables_that_pass_through_one_function_stay_apart(tmp_path):
    (tmp_path / "a.yaml").write_text(SPEC % (READERS[2], "fills"))
    found = find_resources(pipeline.analyze(tmp_path / "a.yaml").model.graph)
    entries = {
        r.handle.name: [[a.entry for a in f()] for f in (r.initializers, r.readers)] for r in found
    }
    assert entries == {"table": [["fills"], ["y"]], "other": [["fills_other"], []]}


def test_effects_are_found_inside_functions(tmp_path):
    (tmp_path / "a.yaml").write_text(SPEC % (READERS[5], "fills"))
    graph = pipeline.analyze(tmp_path / "a.yaml").model.graph
    assert effects([graph.nodes["fills"]], graph) == Trait.WRITES_STATE
    assert is_pure(graph.nodes["y/table_handle"], graph)
    for op in ("Placeholder", "Enter", "RefExit", "Switch", "Merge", "NextIteration", "LoopCond"):
        assert not is_pure(Node("it", op), graph)
