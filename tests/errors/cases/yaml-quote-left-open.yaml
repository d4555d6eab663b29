description: "never closed
inputs:
  x: float32[batch, 3]
