inputs:
  x: float32[batch, 3]
nodes:
  y: {op: Reshape, tensor: x, shape: [$(batch * 3)]}
