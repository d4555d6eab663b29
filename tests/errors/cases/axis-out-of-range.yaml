inputs:
  x: float32[batch, 3]
nodes:
  y: {op: Sum, input: x, axis: 2}
