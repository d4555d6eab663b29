inputs:
  x: float32[1, 4, 4, 1]
nodes:
  y: {op: AvgPool, value: x, ksize: [1, 2, 2, 1], strides: [1, 2, 2, 1], padding: vaild}
