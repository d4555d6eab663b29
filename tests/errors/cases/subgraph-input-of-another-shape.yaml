inputs:
  x: float32[batch, 3]
subgraphs:
  block:
    inputs:
      x: float32[batch, 4]
    outputs: {x: {op: Neg, x: x}}
nodes:
  y: {use: block, x: x}
