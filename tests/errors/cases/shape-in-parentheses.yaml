inputs:
  x: {dtype: float32, shape: "(None, 3)"}
  y: float32(3)
