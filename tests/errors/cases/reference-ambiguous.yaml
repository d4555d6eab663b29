inputs:
  x: float32[batch, 3]
nodes:
  top: {op: TopKV2, input: x, k: 1}
  top.values: {op: Neg, x: x}
  y: {op: Neg, x: top.values}
