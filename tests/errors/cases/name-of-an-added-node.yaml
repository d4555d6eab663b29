variables:
  w: {shape: [2]}
nodes:
  init: {op: Neg, x: w}
