description: A convolution over sequences with channels last, as Keras's Conv1D with no activation.
params:
  filters: null
  kernel_size: null
  strides: 1
  padding: valid
  dilation_rate: 1
  groups: 1
  use_bias: true
requires:
  kernel_size: {test: $(kernel_size >= 1), expected: a number above 0}
  strides: {test: $(strides >= 1), expected: a number above 0}
  padding: {choices: [valid, same, causal], test: $(padding >= 0), expected: a number}
  dilation_rate: {test: $(dilation_rate >= 1), expected: a number above 0}
  groups:
    test: $(groups >= 1 and channels % groups == filters % groups == 0)
    expected: a number that divides both the channels of x and the filters
inputs:
  x: $T[batch, time, channels]
variables:
  kernel: {dtype: $T, shape: [$kernel_size, $(channels // groups), $filters], init: glorot_uniform}
  bias: {when: $use_bias, dtype: $T, shape: [$filters]}
nodes:
  padded: >
    Pad(x, [[0, 0], [$padding, $padding], [0, 0]]) if $(not is_text(padding))
    else Pad(x, [[0, 0], [$dilation_rate * ($kernel_size - 1), 0], [0, 0]]) if $(lower(padding) == 'causal')
    else x
  convolved: >
    Conv2D(expand_dims(padded, 1), expand_dims(kernel, 0), strides=[1, 1, $strides, 1],
           padding=$('SAME' if lower(str(padding)) == 'same' else 'VALID'), dilations=[1, 1, $dilation_rate, 1])
  biased: squeeze(BiasAdd(convolved, bias) if $use_bias else convolved, 1)
outputs: {x: biased}
