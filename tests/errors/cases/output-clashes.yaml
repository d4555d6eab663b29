inputs:
  x: float32[batch, 3]
nodes:
  top: {op: TopKV2, input: x, k: 1}
outputs: {top: top.indices}
