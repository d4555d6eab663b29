inputs:
  x: float32[1, 4, 4, 1]
nodes:
  y:
    op: MaxPool
    input: x
