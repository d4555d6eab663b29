inputs:
  x: float32[3]
  n: int32[3]
nodes:
  y: {op: ConcatV2, values: [x, n], axis: 0}
