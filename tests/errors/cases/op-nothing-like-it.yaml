inputs:
  x: float32[batch, 3]
nodes:
  y: {op: Zzzqqq, x: x}
