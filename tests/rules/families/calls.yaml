# device: cpu
inputs:
  x: float32[2, 3]
  wide: float32[2, 5]
  open: float32[?, ?]
  ids: int32[2]
  flag: bool[]
variables:
  w: {init: [1., 2., 3.]}
  count: {init: 0, dtype: int32}
subgraphs:
  declared:
    function: {}
    inputs: {x: "float32[?, 3]"}
    outputs: {y: {op: Neg, x: x}}
  project:
    function: {}
    inputs: {x: float32}
    outputs: {y: {op: MatMul, a: x, b: [[1.], [2.], [3.]]}}
  outer:
    function: {}
    inputs: {x: float32}
    outputs: {y: {op: PartitionedCall, f: project, args: [x]}}
  guarded:
    function: {}
    inputs: {x: float32}
    nodes:
      fits: {op: Equal, x: {op: Size, input: x}, y: 6}
    outputs: {y: {op: StatelessIf, cond: fits, input: [x], then_branch: project, else_branch: same}}
  same:
    function: {}
    inputs: {x: float32}
    outputs: {y: {op: Identity, input: x}}
  row:
    function: {}
    inputs: {x: float32, i: int32}
    outputs: {y: {op: GatherV2, params: x, indices: i, axis: 0}}
  scale:
    function: {}
    inputs: {x: float32, by: resource}
    outputs: {y: {op: Mul, x: x, y: {op: ReadVariableOp, resource: by, dtype: float32}}}
  add:
    function: {generics: {T: {kind: type}}}
    inputs: {a: {dtype: $T}, b: {dtype: $T}}
    outputs: {y: {op: AddV2, x: a, y: b}}
  never:
    function: {}
    inputs: {x: float32}
    outputs: {go: {op: Identity, input: false}}
  again:
    function: {}
    inputs: {x: float32}
    nodes:
      longer: {op: ConcatV2, values: [x, x], axis: 0}
    outputs: {y: {op: PartitionedCall, f: again, args: [longer], Tout: [float32]}}
nodes:
  right: {op: PartitionedCall, f: declared, args: [x]}
  unknown: {op: PartitionedCall, f: outer, args: [open]}
  too_wide: {op: PartitionedCall, f: declared, args: [wide]}  # error: shape-mismatch
  waived: {op: PartitionedCall, f: declared, args: [wide], allow: [shape-mismatch]}
  body_fails: {op: PartitionedCall, f: project, args: [wide]}  # error: shape-mismatch
  nested_right: {op: PartitionedCall, f: outer, args: [x]}
  nested: {op: PartitionedCall, f: outer, args: [wide]}  # error: shape-mismatch
  chained: {op: PartitionedCall, f: project, args: [right]}
  twice: {op: PartitionedCall, f: project, args: [chained]}  # error: shape-mismatch
  not_taken: {op: PartitionedCall, f: guarded, args: [wide]}
  branch: {op: If, cond: flag, input: [wide], then_branch: same, else_branch: project}  # error: shape-mismatch
  loop: {op: While, input: [wide], cond: never, body: declared}  # error: shape-mismatch
  loop_result: {op: While, input: [x], cond: never, body: never}  # error: dtype-mismatch
  result: {op: PartitionedCall, f: same, args: [x], Tout: [int32]}  # error: dtype-mismatch
  last_row: {op: PartitionedCall, f: row, args: [x, 1]}
  no_row: {op: PartitionedCall, f: row, args: [x, 2]}  # error: index-out-of-range
  scaled: {op: StatefulPartitionedCall, f: scale, args: [x, w]}
  variable_shape: {op: StatefulPartitionedCall, f: scale, args: [wide, w]}  # error: shape-mismatch
  variable_dtype: {op: StatefulPartitionedCall, f: scale, args: [x, count]}  # error: shape-mismatch
  generic: {op: PartitionedCall, f: {use: add, attrs: {T: {type: int32}}}, args: [ids, ids], Tout: [int32]}
  generic_dtype: {op: PartitionedCall, f: {use: add, attrs: {T: {type: int32}}}, args: [ids, x], Tout: [int32]}  # error: dtype-mismatch
  generic_shape: {op: PartitionedCall, f: {use: add, attrs: {T: {type: float32}}}, args: [wide, x], Tout: [float32]}  # error: shape-mismatch
  recursive: {op: PartitionedCall, f: again, args: [x], Tout: [float32]}
  direct: {call: project, args: [x]}
  direct_shape: {call: declared, args: [wide]}  # error: shape-mismatch
  direct_body: {call: outer, args: [wide]}  # error: shape-mismatch
  direct_generic: {call: add, args: [ids, x]}  # error: dtype-mismatch
  numbers: {op: RangeDataset, start: 0, stop: 3, step: 1, output_types: [int64], output_shapes: [[]]}
  mapped: {op: MapDataset, input_dataset: numbers, other_arguments: [], f: same, output_types: [float32], output_shapes: [[]]}  # error: dtype-mismatch
  counted: {op: DatasetCardinality, input_dataset: mapped}
