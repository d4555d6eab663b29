inputs:
  x: float32[batch, 3]
subgraphs:
  block: {inputs: [x], outputs: {x: {op: Neg, x: x}}}
nodes:
  y: {op: block, x: x}
