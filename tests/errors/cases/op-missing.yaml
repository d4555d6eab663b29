inputs:
  x: float32[batch, 3]
nodes:
  y: {features: x}
  z: {type: Relu, features: x}
