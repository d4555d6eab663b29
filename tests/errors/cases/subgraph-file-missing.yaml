inputs:
  x: float32[batch, 3]
subgraphs:
  encoder: parts/encoder.yaml
nodes:
  y: {use: encoder, x: x}
