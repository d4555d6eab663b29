inputs:
  x: float32[batch, 3]
nodes:
  noisy: {op: Neg, x: x, when: $training}
  y: {op: Relu, features: noisy}
