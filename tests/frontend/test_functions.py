import numpy as np
import pytest

import graphdsl
from tests.support import stock_run

MORE = """
subgraphs:
  more:
    params: {limit: null}
    inputs: [i]
    nodes:
      less: {op: Less, x: i, y: $limit}
"""


def test_while_binds_by_name(shop, tf):
    spec = (
        MORE
        + """
  step:
    inputs: [v, a, i]
    outputs: {i: {op: AddV2, x: i, y: 1}, v: {op: MatMul, a: a, b: v}}
inputs:
  matrix: float32[2, 2]
nodes:
  loop:
    op: While
    input: {i: 0, v: [[1.0], [0.0]], a: matrix}
    cond: {use: more, limit: 10}
    body: step
outputs: {v: loop.v}
"""
    )
    matrix = np.array([[1, 1], [1, 0]])
    expected = np.linalg.matrix_power(matrix, 10)[:, :1].tolist()
    assert shop.run(spec, {"matrix": matrix}) == {"v": expected}
    assert (
        stock_run(tf, shop.build(spec).to_bytes(), "v:0", {"matrix:0": matrix}).tolist() == expected
    )


def test_while_binds_a_list_by_position(shop):
    assert shop.run("""
        subgraphs:
          small: {inputs: [a, b], outputs: {ok: {op: Less, x: a, y: 50}}}
          next: {inputs: [a, b], outputs: {first: b, second: {op: AddV2, x: a, y: b}}}
        nodes:
          loop: {op: While, input: [0, 1], cond: small, body: next}
        outputs: {a: "loop:0", b: loop.second}
    """) == {"a": 55, "b": 89}


def test_a_tensor_that_grows_in_a_loop_has_its_true_shape(shop):
    assert shop.run(
        MORE
        + """
  double:
    inputs: [i, v]
    outputs: {i: {op: AddV2, x: i, y: 1}, v: {op: ConcatV2, values: [v, v], axis: 0}}
nodes:
  loop: {op: While, input: {i: 0, v: [1, 2]}, cond: {use: more, limit: 3}, body: double}
  shape: {op: Shape, input: loop.v}
"""
    ) == {"shape": [16]}


def test_a_body_is_checked_like_any_graph(shop):
    spec = (
        MORE
        + """  step:
    inputs: [i, v]
    nodes:
      bad: %s
    outputs: {i: i, v: bad}
nodes:
  loop: {op: While, input: {i: 0, v: [[1.0, 2.0]]}, cond: {use: more, limit: 3}, body: step}
"""
    )
    assert shop.found(spec % "{op: MatMul, a: v, b: v}") == [(10, "shape-mismatch")]
    assert shop.found(spec % "{op: Transpose, x: v, perm: [1, 1]}") == [(10, "invalid-axis")]
    assert shop.found(spec % "{op: Cast, x: v, DstT: int32}") == [(11, "dtype-mismatch")]


def test_a_stateful_node_in_a_function_runs_unread(shop):
    assert shop.run(
        MORE
        + """
  step:
    inputs: [i, count]
    nodes:
      bump: {op: AssignAddVariableOp, resource: count, value: 2}
    outputs: {i: {op: AddV2, x: i, y: 1}}
variables: {n: {shape: []}}
nodes:
  loop: {op: While, input: {i: 0, count: n}, cond: {use: more, limit: 4}, body: step}
  now: {op: Identity, input: n, after: loop}
"""
    ) == {"now": 8}


def test_nested_functions_may_declare_variables(shop):
    spec = (
        MORE
        + """
  scale:
    inputs: [v]
    variables: {factor: {shape: [], init: 3}}
    outputs: {v: {op: Mul, x: v, y: factor}}
  keep: {inputs: [v], outputs: [v]}
  step:
    inputs: [i, v]
    nodes:
      rest: {op: FloorMod, x: i, y: 2}
      odd: {op: If, cond: rest, input: {v: v}, then_branch: scale, else_branch: keep}
    outputs: {i: {op: AddV2, x: i, y: 1}, v: odd}
nodes:
  loop: {op: While, input: {i: 0, v: 1.0}, cond: {use: more, limit: 4}, body: step}
outputs: {v: loop.v}
"""
    )
    assert shop.run(spec) == {"v": 9}
    assert shop.nodes(spec)["loop/body/odd/then_branch/factor"].op == "VarHandleOp"


def test_branches_and_calls_keep_their_static_shapes(shop):
    spec = """
        subgraphs:
          negate: {inputs: [x], outputs: {y: {op: Neg, x: x}}}
          zero: {outputs: {y: [0, 0]}}
        inputs:
          which: int32[]
        nodes:
          call: {op: PartitionedCall, args: [[1.0, 2.0]], f: negate}
          pick: {op: Case, branch_index: which, input: {x: call}, branches: [negate, zero]}
          last: {op: AddV2, x: pick.y, y: %s}
    """
    assert [shop.run(spec % "[1, 1]", {"which": i}) for i in (0, 1)] == [
        {"last": [2, 3]},
        {"last": [1, 1]},
    ]
    assert shop.found(spec % "[1, 1, 1]") == [(9, "shape-mismatch")]


def test_dataset_functions_take_the_elements_then_their_own_arguments(shop):
    assert shop.run("""
        subgraphs:
          scale: {inputs: [item, factor], outputs: {item: {op: Mul, x: item, y: factor}}}
          large: {inputs: [item], outputs: {keep: {op: Greater, x: item, y: 10}}}
          add: {inputs: [total, item], outputs: {total: {op: AddV2, x: total, y: item}}}
        nodes:
          numbers: {op: TensorSliceDataset, components: [[1, 2, 3]], output_shapes: [[]]}
          scaled: {op: MapDataset, input_dataset: numbers, other_arguments: {factor: 10}, f: scale}
          kept: {op: FilterDataset, input_dataset: scaled, predicate: large}
          sum: {op: ReduceDataset, input_dataset: kept, initial_state: [0], f: add}
        outputs: [sum]
    """) == {"sum": 50}


def test_a_failure_inside_a_body_is_on_its_line(shop):

    graph = shop.build(
        MORE
        + """  step:
    inputs: [i, table]
    nodes:
      item: {op: GatherV2, params: table, indices: i, axis: 0}
    outputs: {i: {op: AddV2, x: i, y: item}}
nodes:
  loop: {op: While, input: {i: 0, table: [1, 1]}, cond: {use: more, limit: 5}, body: step}
outputs: {i: loop.i}
"""
    )
    with pytest.raises(graphdsl.RunError) as raised:
        graph.run()
    assert raised.value.diagnostics[0].line == 10


FOLD = """
    subgraphs:
      add:
        inputs: [total, count, item]
        outputs: {total: {op: AddV2, x: total, y: item}, count: {op: AddV2, x: count, y: 1}%s}
      last: {inputs: [old, new], outputs: [new]}
    nodes:
      items: {op: TensorSliceDataset, components: [[1, 2, 3]], output_shapes: [[]]}
      fold: {op: %s, input_dataset: items, initial_state: {count: 0, total: 100}, f: add}
"""


def test_a_datasets_state_binds_by_name(shop):
    assert shop.run(FOLD % ("", "ReduceDataset")) == {"fold.count": 3, "fold.total": 106}
    end = "      end: {op: ReduceDataset, input_dataset: fold, initial_state: [0], f: last}"
    assert shop.run(FOLD % (", before: total", "ScanDataset") + end) == {"end": 103}


def test_a_dataset_must_declare_the_dtypes_that_it_passes_on(shop):
    assert shop.found("""
        nodes:
          items: {op: TensorSliceDataset, components: [[1.5]], output_shapes: [[]]}
          one:
            op: TakeDataset
            input_dataset: items
            count: 1
            output_types: [int32]
            output_shapes: [[]]
    """) == [(7, "dtype-mismatch")]


def test_a_table_keeps_its_dtypes_inside_a_function(shop):
    assert shop.run("""
        subgraphs:
          find:
            inputs: [table]
            nodes:
              id: {op: LookupTableFindV2, table_handle: table, keys: [1, 5], default_value: -1}
        nodes:
          table: {op: HashTableV2, key_dtype: int64, value_dtype: int64}
          fill: {op: InitializeTableV2, table_handle: table, keys: [1], values: [7]}
          call: {op: StatefulPartitionedCall, args: {table: table}, f: find}
        init: [fill]
        outputs: [call]
    """) == {"call": [7, -1]}


def test_outputs_in_another_order_than_positional_inputs_get_a_warning(shop):
    assert shop.found("""
        subgraphs:
          more: {inputs: [a, b], outputs: [a]}
          step: {inputs: [a, b], outputs: {b: b, a: a}}
        nodes:
          loop: {op: While, input: [1, 0], cond: more, body: step}
    """) == [(5, "swapped-variables")]
