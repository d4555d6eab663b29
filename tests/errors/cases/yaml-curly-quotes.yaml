inputs:
  x: float32[batch, 3]
nodes:
  y: {op: “Relu”, features: x}
  z: {op: Neg, x: ‘x’}
