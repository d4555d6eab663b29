params: {n: 2}
inputs:
  x: float32[2 * n]
  y: float32[-2]
