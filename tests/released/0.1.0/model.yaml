inputs:
  word: string[batch]
  target: float32[batch, 1]
  scale: {dtype: float32, shape: [], default: 2}
variables:
  table: {shape: [3, 8], init: glorot_uniform}
nodes:
  ids: {op: HashTableV2, key_dtype: string, value_dtype: int64}
  fill:
    op: InitializeTableFromTextFileV2
    table_handle: ids
    filename: {asset: words.txt}
    key_index: -2
    value_index: -1
  found: {op: LookupTableFindV2, table_handle: ids, keys: word, default_value: 0}
  id: {op: Reshape, tensor: found, shape: [-1]}
  normal: {use: std.batch_norm, x: {op: GatherV2, params: table, indices: id, axis: 0}}
  dense: {use: std.dense, x: {use: std.dropout, x: normal, rate: 0.25}, units: 1}
  loss: {op: Mean, input: {op: SquaredDifference, x: dense, y: target}, axis: [0, 1]}
init: [fill]
training:
  step: {minimize: loss, optimizer: adam, learning_rate: 0.05}
outputs:
  y: {op: Mul, x: dense, y: scale}
  text: {op: StringJoin, inputs: [word, {op: ReadFile, filename: {asset: suffix.txt}}]}
