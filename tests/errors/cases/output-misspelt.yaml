inputs:
  x: float32[batch, 3]
nodes:
  logits: {op: Neg, x: x}
outputs: [logit]
