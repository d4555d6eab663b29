inputs:
  x: float32[3]
  n: int32[3]
constants:
  two: 2
nodes:
  a: {op: Mul, x: x, y: two}
  b: {op: Mul, x: n, y: two}
