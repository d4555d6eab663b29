# Max pooling and its second-order gradient, which picks from `grad` where each maximum was.
params:
  window: 2
  stride: 2

inputs:
  x: float32[batch, height, width, channels]
  grad: float32[batch, height, width, channels]

constants:
  ksize: [1, $window, $window, 1]
  strides: [1, $stride, $stride, 1]

nodes:
  pooled: {op: MaxPoolV2, input: x, ksize: ksize, strides: strides, padding: SAME}
  picked:
    op: MaxPoolGradGradV2
    orig_input: x
    orig_output: pooled
    grad: grad
    ksize: ksize
    strides: strides
    padding: SAME

outputs: [pooled, picked]

tests:
  follows_the_maxima:
    feed:
      x: {value: [1, 5, 2, 0, 3, 4, 9, 1], shape: [1, 2, 4, 1]}
      grad: {value: [10, 20, 30, 40, 50, 60, 70, 80], shape: [1, 2, 4, 1]}
    expect:
      pooled: [[[[5], [9]]]]
      picked: [[[[20], [70]]]]
