# Batch normalisation in training, and its gradients.
inputs:
  x: float32[batch, height, width, 2]
  d_y: float32[batch, height, width, 2]

constants:
  scale: [1.5, 0.5]
  offset: [0.0, 1.0]

nodes:
  # Training needs no stored mean or variance.
  norm: {op: FusedBatchNormV2, x: x, scale: scale, offset: offset, mean: [], variance: [], epsilon: 1e-3}
  grad:
    op: FusedBatchNormGradV2
    y_backprop: d_y
    x: x
    scale: scale
    reserve_space_1: norm.reserve_space_1
    reserve_space_2: norm.reserve_space_2
    epsilon: 1e-3

outputs:
  y: norm.y
  d_x: grad.x_backprop
  d_scale: grad.scale_backprop
  d_offset: grad.offset_backprop

tests:
  # Each channel has variance 100, so its two values normalise to -1 and 1.
  two_pixels:
    feed:
      x: [[[[0, 30], [20, 10]]]]
      d_y: [[[[1, 2], [3, 4]]]]
    expect:
      y: [[[[-1.5, 1.5], [1.5, 0.5]]]]
      d_scale: [2, -2]
      d_offset: [4, 6]
    tolerance: 1e-4
