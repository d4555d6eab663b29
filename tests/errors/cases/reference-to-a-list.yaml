inputs:
  x: float32[batch, 3]
nodes:
  parts: {op: Split, axis: 1, value: x, num_split: 3}
  y: {op: Neg, x: parts.output}
