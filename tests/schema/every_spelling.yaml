# A valid spec, in the spellings that other YAML readers and JSON Schemas stumble on.
graphdsl: 1
name: 2024-01-01
description: 1.5
versions:
gradients:
tests:
params: {mode: LSTM, act: Relu, rate: 1e-3, on: yes, sizes: [1, 1, 1, 1], kind: float32}
inputs:
  x: Float[batch, 4]
  no: tf.float32[2, ?]
  0: {dtype: DT_FLOAT, shape: [None, -1, null, off], attrs: {_user_specified_name: zero}}
  image: $kind[1, 4, 4, 1]
  any: half
constants:
  raw: !!binary /w==
  day: {value: 2024-01-01}
  small: 1e-3
  1: {value: [nan, 1e-3], dtype: DOUBLE}
variables:
  a: float32[4]
  b: {shape: [4], init: Glorot_Uniform, trainable: off}
  c: {shape: [4], init: 1e-3}
  d: {shape: [4], init: {normal: [0, 1e-2], seed: 0o17}}
  e: {init: {value: [1.0, 2.0]}, when: $on}
subgraphs:
  twice:
    params: {true: 2}
    inputs: [x]
    outputs: {x: {op: mul, x: x, y: 2}}
  below:
    params: {limit: null}
    inputs: {i: }
    outputs: {more: {op: Less, x: i, y: $limit}}
  next:
    inputs: [i]
    outputs: {i: {op: AddV2, x: i, y: 1}}
nodes:
  relu: &relu {op: RELU, features: no, device: /CPU:0}
  leaky: {<<: *relu, op: leakyrelu, alpha: 1e-3, T: Float}
  merged: {<<: [*relu], features: "0", after: 0}
  chosen: {op: $act, features: x, when: yes}
  mean: {op: Mean, input: x, axis: [0], keep_dims: On, Tidx: null}
  sum: {op: Sum, input: x, reduction_indices: 0, keep_dims: $on, after: [no, 0]}
  pool: {op: MaxPool, input: image, ksize: $sizes, strides: [1, 1.0, "1", $(3 - 2)], padding: same}
  text: {op: StringJoin, inputs: [day, raw, {value: 010, dtype: string}], separator: 0}
  bytes: {op: StringJoin, inputs: [day], separator: !!binary /w==}
  clip: {op: LeakyRelu, features: x, alpha: -inf, allow: unused-node}
  marked: {op: NoOp, attrs: {_XlaMustCompile: true, _size: {shape: [2, 3]}, _class: ["loc:@x"]}}
  stack: {use: twice, x: {op: Neg, x: x}, true: 3, repeat: "2"}
  dense: {use: std.dense, x: x, units: $(2 * 4), use_bias: false, training: false}
  loop: {op: while, input: {i: 0}, cond: {use: below, limit: 10}, body: next}
training:
  step: {minimize: {op: Sum, input: b, axis: 0}, optimizer: ADAM, learning_rate: 1e-3, wrt: b}
outputs: mean
signatures: {serving_default: mean}
