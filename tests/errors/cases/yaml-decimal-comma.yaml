inputs:
  x: float32[batch, 3]
nodes:
  y:
    op: LeakyRelu
    features: x
    alpha: 0,2
  z: {op: LeakyRelu, features: x, alpha: 0,2}
  w:
    op: Mul
    x: x
    y: 0,5
