inputs:
  x: float32[batch, 3]
nodes:
  a: {op: LeakyRelu, features: x, alpha: small}
  b: {op: Mean, input: x, axis: 0, keep_dims: 2}
  c: {op: Unpack, value: x, num: 1.5}
