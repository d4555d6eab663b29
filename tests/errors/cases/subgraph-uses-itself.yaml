inputs:
  x: float32[batch, 3]
subgraphs:
  block: {inputs: [x], outputs: {x: {use: block, x: x}}}
nodes:
  y: {use: block, x: x}
