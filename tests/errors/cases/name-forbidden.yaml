inputs:
  x: float32[batch, 3]
nodes:
  my node: {op: Neg, x: x}
  _hidden: {op: Neg, x: x}
