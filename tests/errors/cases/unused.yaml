params: {spare: 1}
inputs:
  x: float32[3]
  mask: bool[3]
nodes:
  y: {op: Neg, x: x}
  forgotten: {op: Abs, x: x}
outputs: [y]
