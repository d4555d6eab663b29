inputs:
  x: float32[batch, 3]
nodes:
  y: {use: std.dense, x: x, units: -3}
