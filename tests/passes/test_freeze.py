import numpy as np
import pytest

import graphdsl
from graphdsl import decode
from tests import support

SPEC = """\
inputs: {x: "float32[2]", unused: "float32[]"}
variables:
  w: {shape: [2], init: {normal: [0, 1]}}
  table: {init: [[1.0, 2], [3, 4], [5, 6]]}
  idle: float32[7]
subgraphs:
  more: {inputs: [i], outputs: {y: {op: Less, x: i, y: 2}}}
  times: {inputs: [v, w], outputs: {y: {op: Mul, x: v, y: w}}}
  own: {inputs: [v], outputs: {y: {use: std.dense, x: v, units: 2}}}
  turn:
    inputs: [i, v, w, table]
    nodes:
      row: {op: ResourceGather, resource: table, indices: i, dtype: float32}
      first: {op: Equal, x: i, y: 0}
      either: {op: If, cond: first, input: {v: v, w: w}, then_branch: times, else_branch: own}
    outputs: {i: {op: AddV2, x: i, y: 1}, v: {op: AddV2, x: either, y: row}}
nodes:
  loop: {op: While, input: {i: 0, v: x, w: w, table: table}, cond: more, body: turn}
  called: {op: StatefulPartitionedCall, args: {v: loop.v, w: w}, f: times}
  paired: {op: ResourceGather, resource: table, indices: [0, 1, 0], batch_dims: 1, dtype: float32}
  picked: {op: ResourceGatherNd, resource: table, indices: [2, 1], dtype: float32}
  size: {op: VariableShape, input: table}
  known: {op: VarIsInitializedOp, resource: w}
  loss: {op: Sum, input: {op: Mul, x: called, y: unused}, axis: 0}
training:
  step: {minimize: loss, optimizer: adam}
outputs: [called, paired, picked, size, known]
"""
FEEDS = {"x": np.array([1, -2], "f4")}


def written(tmp_path, text):
    (tmp_path / "spec.yaml").write_text(text)
    return tmp_path / "spec.yaml"


def nodes_of(graph):
    return [n for body in decode.from_bytes(graph.to_bytes()).bodies() for n in body.nodes.values()]


@pytest.mark.parametrize("trained", [False, True])
def test_a_frozen_graph_computes_the_same_with_no_state(tmp_path, tf, trained):
    live = graphdsl.build(
        written(
            tmp_path, SPEC.replace("training:\n  step: {minimize: loss, optimizer: adam}\n", "")
        )
    )
    random = np.random.default_rng(0)
    shapes = {name: variable.dims for name, variable in live._model.variables.items()}
    weights = {name: random.normal(size=dims) for name, dims in shapes.items()} if trained else None
    expected = live.run(FEEDS, weights=weights)
    frozen = graphdsl.build(
        written(tmp_path, SPEC),
        freeze=True,
        weights=weights,
        allow=[] if trained else ["untrained-weights"],
    )
    found = support.stock_run(
        tf, frozen.to_bytes(), {n: f"{n}:0" for n in expected}, {"x:0": FEEDS["x"]}
    )
    np.testing.assert_equal(found, expected)
    nodes = nodes_of(frozen)
    assert not [node.op for node in nodes if "Var" in node.op or "Resource" in node.op]
    assert not {node.name for node in nodes} & {"unused", "idle", "init", "save", "loss", "step"}


def test_an_assignment_that_no_output_reads_is_left_out_with_a_warning(tmp_path, tf):
    text = """\
inputs: {x: "float32[batch, 2]"}
nodes: {y: {use: std.batch_norm, x: x, epsilon: 0}}
"""
    frozen = graphdsl.build(
        written(tmp_path, text), params={"training": True}, freeze=True, allow="training-mode"
    )
    assert {(d.code, d.line) for d in frozen.warnings} == {("frozen-assignment", 2)}
    assert not [node for node in nodes_of(frozen) if "Assign" in node.op]
    found = support.stock_run(tf, frozen.to_bytes(), "y:0", {"x:0": [[1, 8], [3, 4]]})
    np.testing.assert_allclose(found, [[-1, 1], [1, -1]], 1e-6)


def test_init_stays_for_the_tables_that_are_needed(tmp_path, tf):
    text = """\
inputs: {key: "int64[]"}
constants: {keys: {value: [7, 8], dtype: int64}}
variables: {offset: "float32[]"}
nodes:
  table: {op: HashTableV2, key_dtype: int64, value_dtype: float32}
  other: {op: HashTableV2, key_dtype: int64, value_dtype: float32}
  fill: {op: LookupTableImportV2, table_handle: table, keys: keys, values: [-0.5, -1.5]}
  fill_other: {op: LookupTableImportV2, table_handle: other, keys: keys, values: [1.0, 2.0]}
  found: {op: LookupTableFindV2, table_handle: table, keys: key, default_value: 0.0}
  y: {op: AddV2, x: found, y: offset}
init: [fill, fill_other]
outputs: [y]
"""
    weights = {"offset": 10.0}
    frozen = graphdsl.build(written(tmp_path, text), freeze=True, weights=weights)
    assert not {node.name for node in nodes_of(frozen)} & {"other", "fill_other", "offset/assign"}
    assert support.stock_run(tf, frozen.to_bytes(), "y:0", {"key:0": 8}, ["init"]) == 8.5
    assert frozen.run({"key": 7}) == {"y": 9.5}


def test_a_variable_that_init_assigns_is_frozen_as_assigned(tmp_path):
    text = """\
variables: {w: "float32[]"}
nodes: {set: {op: AssignVariableOp, resource: w, value: 4.0, after: w/assign}}
init: [set]
outputs: {y: w}
"""
    frozen = graphdsl.build(written(tmp_path, text), freeze=True)
    assert frozen.run() == {"y": 4}
    assert {node.op for node in nodes_of(frozen)} == {"Const", "Identity"}


def test_an_op_that_needs_a_variable_is_refused(tmp_path):
    text = """\
variables: {n: "int32[]"}
nodes: {y: {op: ResourceCountUpTo, resource: n, limit: 3, T: int32}}
outputs: [y]
"""
    with pytest.raises(graphdsl.SpecError) as caught:
        graphdsl.build(written(tmp_path, text), freeze=True)
    assert [(d.code, d.line) for d in caught.value.diagnostics] == [("cannot-freeze", 2)]


def test_weights_are_not_copied(tmp_path):
    weights = {"w": np.ones((1000, 1000), "f4")}
    text = 'variables: {w: "float32[1000, 1000]"}\noutputs: {y: w}\n'
    frozen = graphdsl.build(written(tmp_path, text), freeze=True, weights=weights)
    assert np.shares_memory(frozen._model.graph.nodes["w"].attrs["value"].values, weights["w"])


def test_a_signature_that_assigns_is_left_out_whole(tmp_path):
    text = """\
inputs: {x: "float32[batch]"}
variables: {n: {init: [2.0]}}
subgraphs:
  add:
    inputs: [n, x]
    nodes: {put: {op: AssignAddVariableOp, resource: n, value: x}}
    outputs: {y: {op: ReadVariableOp, resource: n, after: put}}
nodes:
  y: {op: Mul, x: x, y: n}
  z: {op: Sub, x: x, y: n}
  count: {op: StatefulPartitionedCall, args: {n: n, x: x}, f: add}
signatures:
  serving_default: {inputs: {x: x}, outputs: {y: y}}
  reads: {inputs: {x: x}, outputs: {z: z}}
  counts: {inputs: {x: x}, outputs: {count: count}}
"""
    frozen = graphdsl.build(written(tmp_path, text), freeze=True)
    assert [(d.code, d.line) for d in frozen.warnings] == [("frozen-assignment", 11)]
    assert "count" not in {node.name for node in nodes_of(frozen)}
    assert frozen.run({"x": [5]}, ["y", "z"]) == {"y": [10], "z": [3]}
    signatures = graphdsl.import_graph(frozen.export(tmp_path / "out")).signatures
    assert set(signatures) == {"serving_default", "reads"}


def test_a_keras_export_freezes_to_one_input_and_keeps_both_signatures(tmp_path, tf):
    model = tf.keras.Sequential([tf.keras.Input([3], name="x"), tf.keras.layers.Dense(2)])
    model.export(tmp_path / "keras", verbose=False)
    frozen = graphdsl.build(graphdsl.import_graph(tmp_path / "keras"), freeze=True)
    frozen.save(tmp_path / "frozen.pb")
    x = np.float32([[1, 2, 3]])
    (found,) = graphdsl.build(tmp_path / "frozen.pb").run({"serving_default_x": x}).values()
    np.testing.assert_allclose(found, model(x), 1e-5)
    loaded = tf.saved_model.load(str(frozen.export(tmp_path / "out")))
    for name in ("serve", "serving_default"):
        np.testing.assert_allclose(loaded.signatures[name](x=x)["output_0"], found, 1e-5)


def test_signatures_that_differ_in_a_constant_stay_apart(tmp_path, tf):
    def times(factor):
        return tf.function(lambda x: {"y": x * factor}).get_concrete_function(tf.TensorSpec([None]))

    signatures = {"serving_default": times(2.0), "other": times(3.0)}
    tf.saved_model.save(tf.Module(), str(tmp_path / "saved"), signatures)
    frozen = graphdsl.build(graphdsl.import_graph(tmp_path / "saved"), freeze=True)
    loaded = tf.saved_model.load(str(frozen.export(tmp_path / "out")))
    found = [loaded.signatures[name](x=tf.ones([1]))["y"].numpy() for name in signatures]
    assert found == [2, 3]


def test_a_signature_without_outputs_is_frozen(tmp_path):
    text = """\
inputs: {x: "float32[batch]"}
nodes: {y: {op: Neg, x: x}}
outputs: [y]
signatures: {serving_default: [y], idle: {inputs: {x: x}, outputs: {}}}
"""
    assert graphdsl.build(written(tmp_path, text), freeze=True).run({"x": [1]}) == {"y": [-1]}
