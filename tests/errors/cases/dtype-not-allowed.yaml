inputs:
  n: int32[2, 3]
nodes:
  y: {op: Softmax, logits: n}
