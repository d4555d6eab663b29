inputs:
  x: float32[batch, 3]
nodes:
  - name: y
    op: Relu
    features: x
