inputs:
  x: float32[batch, 3]
nodes:
  y: {op: TopK, input: x, k: 1}
