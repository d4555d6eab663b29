graphdsl: 1
versions: {producer: 2474}

inputs:
  word: string[?]

constants:
  scale/default: {value: 2.0, dtype: float32}
  fill/filename: {asset: imported.assets/words.txt}
  export/asset: {asset: imported.assets/suffix.txt}

variables:
  table:
    dtype: float32
    shape: [3, 8]
    init: {file: imported.tensors.npz, key: table, dtype: float32}
    trainable: false
  normal/beta:
    dtype: float32
    shape: [8]
    init: {value: [-0.21484473, -0.238784, -0.24292469, 0.21200135, 0.23871304, 0.24512659, -0.23919228, 0.23308621]}
    trainable: false
  normal/moving_mean:
    dtype: float32
    shape: [8]
    init:
      value: [-0.012606159, -0.0014303764, 0.010225329, -0.005054829, 0.00652094, -0.007202697, -0.017361348, 0.015692044]
    trainable: false
  normal/moving_variance:
    dtype: float32
    shape: [8]
    init: {value: [0.9515337, 0.9583689, 0.96060115, 0.955574, 0.9661069, 0.9527582, 0.95349795, 0.95416635]}
    trainable: false
  normal/gamma:
    dtype: float32
    shape: [8]
    init: {value: [0.9225151, 0.9757124, 0.97557884, 0.7911741, 1.0549235, 1.0679117, 0.8632184, 1.1930134]}
    trainable: false
  dense/bias: {dtype: float32, shape: [1], init: {value: [0.24863349]}, trainable: false}
  dense/kernel:
    dtype: float32
    shape: [8, 1]
    init:
      value: [[-0.22105618], [-0.7075529], [-0.6555368], [0.58730805], [0.82966477], [0.42835927], [-0.64467055], [1.0032709]]
    trainable: false

nodes:
  scale: {op: PlaceholderWithDefault, input: scale/default, shape: []}
  table/value_: {op: ReadVariableOp, resource: table}
  ids: {op: HashTableV2, key_dtype: string, value_dtype: int64}
  found: {op: LookupTableFindV2, table_handle: ids, keys: word, default_value: {value: 0, dtype: int64}}
  id: {op: Reshape, tensor: found, shape: [-1]}
  normal/x: {op: GatherV2, params: table/value_, indices: id, axis: 0}
  normal/beta/value_: {op: ReadVariableOp, resource: normal/beta}
  normal/moving_mean/value_: {op: ReadVariableOp, resource: normal/moving_mean}
  normal/centered: {op: Sub, x: normal/x, y: normal/moving_mean/value_}
  normal/moving_variance/value_: {op: ReadVariableOp, resource: normal/moving_variance}
  normal/inverse/x: {op: AddV2, x: normal/moving_variance/value_, y: 0.001}
  normal/inverse: {op: Rsqrt, x: normal/inverse/x}
  normal/gamma/value_: {op: ReadVariableOp, resource: normal/gamma}
  normal/gain: {op: Mul, x: normal/inverse, y: normal/gamma/value_}
  normal/scaled: {op: Mul, x: normal/centered, y: normal/gain}
  normal/shifted: {op: AddV2, x: normal/scaled, y: normal/beta/value_}
  dense/bias/value_: {op: ReadVariableOp, resource: dense/bias}
  dense/kernel/value_: {op: ReadVariableOp, resource: dense/kernel}
  dense/product: {op: MatMul, a: normal/shifted, b: dense/kernel/value_}
  dense/biased: {op: AddV2, x: dense/product, y: dense/bias/value_}
  fill: {op: InitializeTableFromTextFileV2, table_handle: ids, filename: fill/filename, key_index: -2, value_index: -1}
  y: {op: Mul, x: dense/biased, y: scale}
  text/inputs/1: {op: ReadFile, filename: text/inputs/1/filename}
  text: {op: StringJoin, inputs: [word, text/inputs/1]}
  export/VarHandleOp: {op: VarHandleOp, dtype: string, shape: []}
  text/inputs/1/filename: {op: ReadVariableOp, resource: export/VarHandleOp}
  export/AssignVariableOp_7: {op: AssignVariableOp, resource: export/VarHandleOp, value: export/asset}
  export/init: {op: NoOp, after: [fill, export/AssignVariableOp_7]}
init: [export/init]
outputs: [text, y]

signatures:
  serving_default: {inputs: {word: word}, outputs: {text: text, y: y}}
