inputs:
  x: float32[batch, 3]
nodes:
  top: {op: TopKV2, input: x, k: 1}
  a: {op: Neg, x: top.indexes}
  b: {op: Neg, x: "top:2"}
