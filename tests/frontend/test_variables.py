import numpy as np
import pytest

import graphdsl
from tests.support import stock_run

COUNTER = """
    variables:
      n: {shape: [], dtype: int64, init: 10}
    nodes:
      bump: {op: AssignAddVariableOp, resource: n, value: 1}
      now: {op: Identity, input: n, after: bump}
    outputs: [now]
"""


def test_a_read_comes_after_the_readers_control_inputs(shop):
    nodes = shop.nodes(COUNTER)
    assert list(nodes["now/input"].input) == ["n", "^bump"]
    with shop.build(COUNTER).session() as session:
        assert [session.run()["now"] for _ in range(300)] == list(range(11, 311))


def test_save_and_restore_are_tensorflows_checkpoints(shop, tf):
    graph, path = shop.build(COUNTER), str(shop.folder / "checkpoint")
    with graph.session() as session:
        session.run()
        session.run({"save/path": path}, "save")
    assert tf.train.load_checkpoint(path).get_tensor("n") == 11
    with graph.session() as session:
        session.run({"save/path": path}, "restore")
        assert session.run(fetches="n/value") == {"n/value": 11}


@pytest.mark.parametrize(
    ("init", "mean", "stddev"),
    [
        ("zeros", 0, 0),
        ("ones", 1, 0),
        ("{value: 2.5}", 2.5, 0),
        ("{uniform: [1, 3]}", 2, 2 / 12**0.5),
        ("{normal: [5, 2]}", 5, 2),
        ("glorot_uniform", 0, (2 / (9 * 40 + 9 * 60)) ** 0.5),
        ("{he_normal: true, seed: 3}", 0, (2 / (9 * 40)) ** 0.5),
    ],
)
def test_initial_values_have_their_distribution(shop, tf, init, mean, stddev):
    graph = shop.build(f"variables:\n  w: {{shape: [3, 3, 40, 60], init: {init}}}")
    value = stock_run(tf, graph.to_bytes(), "w/value:0", setup=["init"])
    assert value.shape == (3, 3, 40, 60)
    assert value.mean() == pytest.approx(mean, abs=0.03 * stddev)
    assert value.std() == pytest.approx(stddev, rel=0.02)


def test_seeds_follow_from_names(shop):
    graph = shop.build(
        "variables:\n  a: {shape: [4], init: he_normal}\n  b: {shape: [4], init: he_normal}"
    )
    first, second = (graph.run(fetches=["a", "b"]) for _ in range(2))
    assert np.array_equal(first["a"], second["a"])
    assert not np.array_equal(first["a"], first["b"])


def test_plain_handles_are_separate_variables(shop):
    assert shop.run("""
        nodes:
          a: {op: VarHandleOp, dtype: int32, shape: []}
          b: {op: VarHandleOp, dtype: int32, shape: []}
          set_a: {op: AssignVariableOp, resource: a, value: 1}
          set_b: {op: AssignVariableOp, resource: b, value: 2, after: set_a}
          read: {op: ReadVariableOp, resource: a, after: set_b}
    """) == {"read": 1}


def test_a_variables_dtype_is_checked_where_it_is_assigned(shop):
    assert shop.found("""
        inputs: {x: float64}
        variables: {w: {shape: []}}
        nodes:
          set: {op: AssignVariableOp, resource: w, value: x}
    """) == [(4, "dtype-mismatch")]


def test_tables_are_filled_from_assets_by_init(shop):
    (shop.folder / "words.txt").write_text("cat\ndog\n")
    spec = """
        inputs: {words: string}
        nodes:
          table: {op: HashTableV2, key_dtype: string, value_dtype: int64}
          fill:
            op: InitializeTableFromTextFileV2
            table_handle: table
            filename: {asset: words.txt}
            key_index: -2
            value_index: -1
          ids: {op: LookupTableFindV2, table_handle: table, keys: words, default_value: -1}
        init: [fill]
    """
    assert shop.run(spec, {"words": ["dog", "emu"]}) == {"ids": [1, -1]}


def test_the_nodes_under_init_run_after_the_first_values(shop, tmp_path):
    """`twice` is needed by `init` and by an output, which must not reset the variable."""
    text = """
        variables:
          online: {shape: [300, 300], init: ones}
          target: {shape: [300, 300], init: he_normal, allow: [untrained-weights]}
        nodes:
          twice: {op: Mul, x: online, y: 2}
          copy: {op: AssignVariableOp, resource: target, value: twice}
          learn: {op: NoOp, after: more}
          more: {op: AssignAddVariableOp, resource: online, value: online}
        init: [copy]
        outputs:
          gap: {op: Max, input: {op: Abs, x: {op: Sub, x: twice, y: target}}, axis: [0, 1]}
    """
    graph = shop.build(text)
    with graph.session() as session:
        assert session.run()["gap"] == 0
        session.run({}, "learn")
        assert session.run()["gap"] == 2
    weights = {"online": np.full((300, 300), 5), "target": np.zeros((300, 300))}
    assert graph.run(weights=weights)["gap"] == 10  # weights stand above a first value
    assert shop.build(text, freeze=True, weights=weights).run()["gap"] == 10
    with pytest.warns(UserWarning, match="not-for-rest"):
        assert graphdsl.build(graph.export(tmp_path / "out", weights=weights)).run()["gap"] == 10


def test_an_int64_may_be_drawn_between_large_bounds(shop):
    text = "variables: {w: {dtype: int64, shape: [4], init: {uniform: [%d, %d]}}}\noutputs: {y: w}"
    assert shop.run(text % (2**62 + 1, 2**62 + 2))["y"] == [2**62 + 1] * 4
