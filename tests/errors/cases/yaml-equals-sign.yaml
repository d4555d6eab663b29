inputs:
  x: float32[batch, 3]
nodes:
  y: {op: Relu, features=x}
