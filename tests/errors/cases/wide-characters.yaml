inputs:
  x: float32[batch, 3]
nodes:
  y: {op: Identity, input: {op: StringJoin, inputs: [{value: 日本語}, nmae]}}
