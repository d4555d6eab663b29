inputs:
  x: float32[batch, 3]
nodes:
  h: {op: Dense, x: x, units: 10}
  p: {op: MaxPooling2D, input: x}
