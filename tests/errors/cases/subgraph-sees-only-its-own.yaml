inputs:
  x: float32[batch, 3]
subgraphs:
  block:
    inputs: [a]
    nodes:
      sum: {op: AddV2, x: a, y: x}
nodes:
  y: {use: block, a: x, repeat: 3}
