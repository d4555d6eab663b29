inputs:
  x: float32[3, 3]
nodes:
  y: {op: Einsum, inputs: [x, x], equation: ij,jk->ik}
