inputs:
  x: float32[2, 3]
  y: float32[2, 4]
nodes:
  sum: {op: AddV2, x: x, y: y}
