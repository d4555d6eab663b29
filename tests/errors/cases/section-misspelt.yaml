input:
  x: float32[3]
nodes:
  y: {op: Relu, features: x}
