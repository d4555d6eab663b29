params: {scale: 2.0}
inputs:
  x: float32[batch, 3]
nodes:
  y: {op: Mul, x: x, y: scale}
