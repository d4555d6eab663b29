inputs:
  x: float32
  y: float32
