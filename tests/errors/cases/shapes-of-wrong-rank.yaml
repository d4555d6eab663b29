inputs:
  x: float32[batch, 3]
constants:
  kernel: {value: 1, shape: [3, 3, 1, 1]}
nodes:
  y: {op: Conv2D, input: x, filter: kernel, strides: [1, 1, 1, 1], padding: SAME}
