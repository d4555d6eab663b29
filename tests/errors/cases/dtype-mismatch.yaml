inputs:
  x: float32[3]
  n: int32[3]
nodes:
  y: {op: AddV2, x: x, y: n}
