inputs:
  x: float32[batch, 3]
nodes:
  y: {op: Rleu, features: x}
