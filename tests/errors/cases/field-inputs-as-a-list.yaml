inputs:
  x: float32[batch, 3]
nodes:
  y: {op: AddV2, inputs: [x, x]}
