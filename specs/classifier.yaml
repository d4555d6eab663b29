# A small convolutional classifier from plain ops. It tells vertical stripes from horizontal ones.
inputs:
  images: float32[batch, 4, 4, 1]

constants:
  # Two 2x2 filters: one answers to a vertical edge, the other to a horizontal one.
  filters: {value: [1, 1, -1, 1, 1, -1, -1, -1], shape: [2, 2, 1, 2]}

variables:
  weights: {shape: [2, 2], init: {value: [[1, -1], [-1, 1]]}}
  bias: {shape: [2]}

nodes:
  edges: {op: Conv2D, input: images, filter: filters, strides: [1, 1, 1, 1], padding: VALID}
  active: {op: Relu, features: edges}
  pooled: {op: MaxPool, input: active, ksize: [1, 3, 3, 1], strides: [1, 1, 1, 1], padding: VALID}
  flat: {op: Reshape, tensor: pooled, shape: [-1, 2]}
  logits: {op: BiasAdd, value: {op: MatMul, a: flat, b: weights}, bias: bias}
  probabilities: {op: Softmax, logits: logits}
  label: {op: ArgMax, input: logits, dimension: 1}

outputs: [probabilities, label]

tests:
  vertical_stripes:
    feed:
      images: {value: [1, 0, 1, 0, 1, 0, 1, 0, 1, 0, 1, 0, 1, 0, 1, 0], shape: [1, 4, 4, 1]}
    expect:
      probabilities: [[0.982014, 0.017986]] # softmax([2, -2])
      label: [0]
