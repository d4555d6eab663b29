"""Tables, variables, iterators and queues get their contents, or the lack is found in time."""

from pathlib import Path

import numpy as np
import pytest


def vocabulary(v1, initializer):
    word = v1.placeholder(v1.string, [None], "word")
    v1.identity(v1.lookup.StaticHashTable(initializer, -1).lookup(word), "number")


@pytest.mark.parametrize("group", ["init_all_tables", "another_name", None])
def test_a_tables_initializer_survives_import(v1, cli, write, group):
    vocabulary(v1, v1.lookup.KeyValueTensorInitializer(["a", "b"], [1, 2]))
    if group:
        v1.tables_initializer(group)
    cli.must("import", write(), "-o", "spec.yaml")
    for model in ("graph.pb", "spec.yaml"):
        assert cli.answers(model, word="[b]") == {"number": [2]}


def test_a_variables_initializer_survives_import(v1, cli, write):
    first = v1.Variable([1.0, 2.0], name="first", use_resource=False)
    second = v1.Variable(first.initialized_value() * 2, name="second", use_resource=False)
    v1.multiply(v1.placeholder(v1.float32, [2], "x"), first + second, "y")
    v1.global_variables_initializer()
    cli.must("import", write(), "-o", "spec.yaml")
    for model in ("graph.pb", "spec.yaml"):
        assert cli.answers(model, x=[1, 1])["y"] == [3, 6]


def test_init_may_copy_a_variable(cli):
    Path("spec.yaml").write_text("""
variables:
  online: {shape: [200, 200], init: glorot_uniform}
  target: {shape: [200, 200]}
nodes:
  copy: {op: AssignVariableOp, resource: target, value: online}
init: [copy]
outputs: {a: {op: Identity, input: online}, b: {op: Identity, input: target}}
""")
    found = cli.answers("spec.yaml")
    assert found["a"] == found["b"]
    assert np.any(found["b"])


def test_an_export_takes_its_vocabulary_along(v1, cli, write, served):
    Path("words.txt").write_text("red\ngreen\n")
    vocabulary(v1, v1.lookup.TextFileInitializer("words.txt", v1.string, -2, v1.int64, -1))
    v1.tables_initializer()
    cli.must("export", write(), "-o", "served")
    Path("words.txt").unlink()
    assert served(word=["green"]) == {"number": [1]}


def test_a_frozen_graph_has_no_path_of_this_machine(cli, folder):
    Path("words.txt").write_text("red\ngreen\n")
    Path("spec.yaml").write_text("""
inputs: {word: "string[batch]"}
nodes:
  table: {op: HashTableV2, key_dtype: string, value_dtype: int64}
  fill: {op: InitializeTableFromTextFileV2, table_handle: table, filename: {asset: words.txt},
         key_index: -2, value_index: -1}
init: [fill]
outputs: {number: {op: LookupTableFindV2, table_handle: table, keys: word, default_value: -1}}
""")
    cli.must("build", "spec.yaml", "--freeze", "-o", "frozen.pb")
    Path("words.txt").unlink()
    assert bytes(folder) not in Path("frozen.pb").read_bytes()
    assert cli.answers("frozen.pb", word="[green]") == {"number": [1]}


def mutable_table(v1):
    table = v1.raw_ops.MutableHashTableV2(key_dtype=v1.string, value_dtype=v1.int64, name="table")
    word = v1.placeholder(v1.string, [None], "word")
    v1.raw_ops.LookupTableFindV2(
        table_handle=table, keys=word, default_value=np.int64(-1), name="number"
    )
    return {"table_handle": table, "keys": ["a", "b"], "values": np.int64([1, 2])}


def test_a_mutable_table_is_filled_by_its_import(v1, cli, write, served):
    v1.raw_ops.LookupTableImportV2(**mutable_table(v1))
    cli.must("export", write(), "-o", "served")
    cli.must("import", "graph.pb", "-o", "spec.yaml")
    assert served(word=["b"]) == cli.answers("spec.yaml", word="[b]") == {"number": [2]}


@pytest.mark.parametrize("has_insert", [False, True])
def test_a_table_that_stays_empty_is_not_exported(v1, cli, write, has_insert):
    entries = mutable_table(v1)
    if has_insert:
        v1.raw_ops.LookupTableInsertV2(**entries)
    assert "never-filled" in cli.refusal("export", write(), "-o", "served")
    assert not Path("served").exists()


@pytest.mark.parametrize("kind", ["iterator", "feedable iterator", "queue"])
def test_a_source_that_nothing_fills_is_refused_until_it_is_cut(v1, cli, write, served, kind):
    if kind == "iterator":
        rows = v1.data.Iterator.from_structure(v1.float32, [None, 2]).get_next(name="next")
    elif kind == "feedable iterator":
        handle = v1.placeholder(v1.string, [], "handle")
        rows = v1.data.Iterator.from_string_handle(handle, v1.float32, [None, 2]).get_next("next")
    else:
        queue = v1.FIFOQueue(8, [v1.float32], [[2]])
        queue.enqueue([[1.0, 2.0]])
        rows = queue.dequeue_many(1, name="next")
    v1.multiply(rows, v1.placeholder(v1.float32, [None, 1], "scale"), "y")
    for words in (("export", write(), "-o", "served"), ("run", "graph.pb", "--random")):
        said = cli.refusal(*words)
        assert f'"next" reads the {kind.split()[-1]}' in said
        assert "--input next" in said
    assert not Path("served").exists()
    cli.must("export", "graph.pb", "--input", "next", "--input", "scale", "-o", "served")
    assert served(next=[[1, 2]], scale=[[2]]) == {"y": [[2, 4]]}


def test_a_placeholder_inside_a_function_is_not_exported(tf, v1, cli, write):
    inner = tf.function(lambda x: x / v1.placeholder(tf.float32, [], "keep_prob"), autograph=False)
    outer = tf.function(lambda x: inner(x) + 1, autograph=False)
    tf.identity(outer(v1.placeholder(tf.float32, [None], "x")), "y")
    assert 'error[missing-input]: "keep_prob"' in cli.refusal("export", write(), "-o", "served")
    assert not Path("served").exists()


@pytest.mark.parametrize("resource", [False, True])
def test_state_that_a_request_reads_and_then_sets_needs_a_value(v1, cli, write, served, resource):
    state = v1.get_variable("state", initializer=[0.0], use_resource=resource)
    total = state + v1.placeholder(v1.float32, [1], "x")
    with v1.control_dependencies([v1.assign(state, total)]):
        v1.identity(total, "y")
    flags = ("export", write(), "--output", "y", "-o", "served")
    assert '"state" has no value' in cli.refusal(*flags)
    np.savez("weights.npz", state=[5.0])
    cli.must(*flags, "--weights", "weights.npz")
    assert served(x=[1]) == {"y": [6]}


def test_a_variable_inside_a_function_needs_a_value(tf, v1, cli, write):
    def scale(x):
        handle = tf.raw_ops.VarHandleOp(dtype=tf.float32, shape=[], shared_name="w", name="w")
        return x * tf.raw_ops.ReadVariableOp(resource=handle, dtype=tf.float32)

    tf.identity(tf.function(scale, autograph=False)(v1.placeholder(tf.float32, [None], "x")), "y")
    assert 'w" has no value' in cli.refusal("export", write(), "-o", "served")
