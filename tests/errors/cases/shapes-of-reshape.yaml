inputs:
  x: float32[2, 3]
nodes:
  y: {op: Reshape, tensor: x, shape: [4, 2]}
