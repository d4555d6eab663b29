inputs:
  x: float32[batch, 3]
variables:
  w: {shape: [4, 2]}
nodes:
  y: {op: MatMul, a: x, b: w}
  z: {op: Relu, features: y}
