inputs:
  x: {dtype: float32, shape: [?, 3]}
