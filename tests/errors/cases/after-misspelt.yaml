inputs:
  x: float32[batch, 3]
nodes:
  first: {op: NoOp}
  y: {op: Neg, x: x, after: [frist]}
