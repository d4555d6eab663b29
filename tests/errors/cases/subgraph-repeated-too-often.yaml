subgraphs:
  block: {inputs: [x], outputs: {x: {op: Neg, x: x}}}
nodes:
  y: {use: block, x: 1.0, repeat: 1000000000}
