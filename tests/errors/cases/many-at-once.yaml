inputs:
  x: float32[batch, 3]
nodes:
  a: {op: Rleu, features: x}
  b: {op: Neg, x: a}
  c: {op: LeakyRelu, features: xx, alpha: big}
  d: {op: MatMul, a: x, b: [[1, 2]]}
