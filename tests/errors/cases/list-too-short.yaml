inputs:
  x: float32[1, 4, 4, 1]
nodes:
  y: {op: AvgPool, value: x, ksize: [2, 2], strides: 2, padding: VALID}
