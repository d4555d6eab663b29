inputs:
  x: float32[batch, 3]
nodes:
  x: {op: NoOp}
