# device: cpu
inputs:
  k: int64[2]
  g: float32[3]
variables:
  w: {shape: [2, 3]}
nodes:
  table: {op: HashTableV2, key_dtype: int64, value_dtype: float32}
  fill: {op: InitializeTableV2, table_handle: table, keys: {value: [1, 2], dtype: int64}, values: [3.0, 4.0]}
  find: {op: LookupTableFindV2, table_handle: table, keys: k, default_value: 0.0}
  insert: {op: LookupTableInsertV2, table_handle: table, keys: k, values: [3.0, 4.0]}  # error: table-mismatch
  changes: {op: NoOp, after: [insert, twice]}
  other: {op: HashTableV2, key_dtype: int64, value_dtype: float32}
  other_fill: {op: InitializeTableV2, table_handle: other, keys: k, values: [3.0, 4.0]}
  waits: {op: LookupTableFindV2, table_handle: other, keys: k, default_value: 0.0, after: other_fill}
  twice: {op: InitializeTableV2, table_handle: other, keys: {value: [1, 1], dtype: int64}, values: [3.0, 4.0]}  # error: table-mismatch
  mutable: {op: MutableHashTableV2, key_dtype: int64, value_dtype: float32}
  empty_is_fine: {op: LookupTableFindV2, table_handle: mutable, keys: k, default_value: 0.0}
  handle: {op: VarHandleOp, dtype: float32, shape: []}
  set: {op: AssignVariableOp, resource: handle, value: 1.0}
  read: {op: ReadVariableOp, resource: handle, dtype: float32}  # error: never-filled
  old: {op: VariableV2, dtype: float32, shape: []}
  old_read: {op: Neg, x: old}  # error: never-filled
  step: {op: ResourceApplyMomentum, var: w, accum: w, lr: 0.1, grad: g, momentum: 0.9}  # error: wrong-shape
  row: {op: ResourceGather, resource: w, indices: 2, dtype: float32}  # error: index-out-of-range
  list: {op: TensorListFromTensor, tensor: g, element_shape: -1}
  item: {op: TensorListGetItem, input_handle: list, index: 3, element_shape: -1, element_dtype: float32}  # error: index-out-of-range
init: [fill]
