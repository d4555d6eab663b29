inputs:
  x: float32[batch, 3]
nodes:
  y: {op: Relu, x: x}
  z: {op: MatMul, x: x, y: x}
