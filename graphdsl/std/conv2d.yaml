description: A convolution over images with channels last, as Keras's Conv2D with no activation.
params:
  filters: null
  kernel_size: null
  strides: 1
  padding: valid
  dilation_rate: 1
  use_bias: true
inputs:
  x: $T[batch, height, width, channels]
# Three params are a pair, or one number for both axes. Only a list times 0 is [].
variables:
  kernel:
    dtype: $T
    shape: $((kernel_size if kernel_size * 0 == [] else [kernel_size] * 2) + [channels, filters])
    init: glorot_uniform
  bias: {when: $use_bias, dtype: $T, shape: [$filters]}
nodes:
  convolved:
    op: Conv2D
    input: x
    filter: kernel
    strides: $([1] + (strides if strides * 0 == [] else [strides] * 2) + [1])
    dilations: $([1] + (dilation_rate if dilation_rate * 0 == [] else [dilation_rate] * 2) + [1])
    padding: $padding
  biased: {when: $use_bias, op: BiasAdd, value: convolved, bias: bias}
outputs:
  x: $('biased' if use_bias else 'convolved')
