inputs:
  x: float32[2, 3]
  y: float32[4, 5]
nodes:
  both: {op: ConcatV2, values: [x, y], axis: 0}
