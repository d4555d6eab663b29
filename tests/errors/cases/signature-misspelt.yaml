inputs:
  x: float32[batch, 3]
nodes:
  score: {op: Neg, x: x}
signatures:
  serving_default: [scroe]
