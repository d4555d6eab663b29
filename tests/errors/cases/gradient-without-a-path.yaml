inputs:
  x: float32[]
  z: float32[]
nodes:
  y: {op: Square, x: x}
gradients:
  grads: {of: y, wrt: [z]}
