params:
  rate: 0,5
constants:
  half: 0,5
inputs:
  x: float32[batch, 3]
nodes:
  y: {op: Mul, x: x, y: half}
  z: {op: Mul, x: x, y: $rate}
