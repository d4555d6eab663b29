# device: cpu
inputs:
  text: string[?]
  values: float32[?]
nodes:
  parts: {op: SparseSplit, split_dim: 0, indices: [[0, 0]], values: [1.], shape: [2, 4], num_split: 5}  # error: out-of-range
  joined: {op: SparseConcat, indices: [[[0, 0]], [[0, 0]]], values: [[1.], [2.]], shapes: [[2, 2], [3, 2]], concat_dim: 1}  # error: wrong-shape
  unsorted: {op: SparseTensorToCSRSparseMatrix, indices: [[1, 0], [0, 1]], values: [5., 7.], dense_shape: [2, 2]}  # error: not-sorted
  too_few: {op: RaggedTensorToSparse, rt_nested_splits: [[0, 3]], rt_dense_values: [1., 2.]}  # error: out-of-range
  any_length: {op: RaggedTensorToSparse, rt_nested_splits: [[0, 3]], rt_dense_values: values}
  splits: {op: Cumsum, x: [0, 1, 2], axis: 0}
  computed: {op: RaggedTensorToSparse, rt_nested_splits: [splits], rt_dense_values: [1., 2.]}  # error: out-of-range
  union: {op: DenseToDenseSetOperation, set1: [[1]], set2: [[2]], set_operation: UNION}
  onion: {op: DenseToDenseSetOperation, set1: [[1]], set2: [[2]], set_operation: onion}  # error: invalid-choice
  letters: {op: StaticRegexFullMatch, input: text, pattern: '\p{L}+'}
  lookahead: {op: StaticRegexFullMatch, input: text, pattern: 'a(?=b)'}  # error: invalid-text
  japanese: {op: UnicodeDecode, input: text, input_encoding: Shift_JIS}
  encoding: {op: UnicodeDecode, input: text, input_encoding: UTF-9}  # error: invalid-text
  fed: {op: StringToNumber, string_tensor: text}
  number: {op: StringToNumber, string_tensor: {value: "1,5"}}  # error: invalid-text
