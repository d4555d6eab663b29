inputs:
  x: float32[batch, 3]
nodes:
  y: {op: Neg, x: x}
  y: {op: Abs, x: x}
