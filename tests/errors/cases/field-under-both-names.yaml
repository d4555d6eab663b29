inputs:
  x: float32[batch, 3]
nodes:
  y: {op: Mean, input: x, axis: 0, reduction_indices: 1}
