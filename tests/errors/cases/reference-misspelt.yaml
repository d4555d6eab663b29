inputs:
  features: float32[3]
nodes:
  y: {op: Relu, features: featurs}
  z: {op: Neg, x: y}
