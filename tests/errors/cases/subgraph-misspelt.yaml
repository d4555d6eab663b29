inputs:
  x: float32[batch, 3]
nodes:
  a: {use: std.dens, x: x, units: 2}
  b: {use: dense, x: x, units: 2}
