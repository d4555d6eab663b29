inputs:
  x: float32[batch, 3]
nodes:
  mean: {op: Mean, input: x, axis: 0}
  mean/axis: {op: Neg, x: x}
