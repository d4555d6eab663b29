versions: {producer: 12}
inputs:
  x: float32[3, 3]
nodes:
  y: {op: BatchCholesky, input: x}
