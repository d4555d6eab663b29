inputs:
  x: float32[batch, 3]
nodes:
  y: {op: LeakyRelu, features: x, alpah: 0.1}
