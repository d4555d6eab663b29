description: A convolution over images with channels last, as Keras's Conv2D with no activation.
params:
  filters: null
  kernel_size: null
  strides: 1
  padding: valid
  dilation_rate: 1
  groups: 1
  use_bias: true
requires:
  kernel_size: {test: $(min(pair(kernel_size)) >= 1), expected: a number above 0 or a pair of them}
  strides: {test: $(min(pair(strides)) >= 1), expected: a number above 0 or a pair of them}
  padding: {choices: [valid, same], test: $(min(pair(padding)) >= 0), expected: a number or a pair of them}
  dilation_rate: {test: $(min(pair(dilation_rate)) >= 1), expected: a number above 0 or a pair of them}
  groups:
    test: $(groups >= 1 and channels % groups == filters % groups == 0)
    expected: a number that divides both the channels of x and the filters
inputs:
  x: $T[batch, height, width, channels]
variables:
  kernel: {dtype: $T, shape: "$(pair(kernel_size) + [channels // groups, filters])", init: glorot_uniform}
  bias: {when: $use_bias, dtype: $T, shape: [$filters]}
nodes:
  convolved:
    op: Conv2D
    input: x
    filter: kernel
    strides: $([1] + pair(strides) + [1])
    dilations: $([1] + pair(dilation_rate) + [1])
    padding: $(padding if is_text(padding) else 'EXPLICIT')
    explicit_paddings: $([] if is_text(padding) else [0, 0] + [pair(padding)[0]] * 2 + [pair(padding)[1]] * 2 + [0, 0])
  biased: {when: $use_bias, expr: "BiasAdd(convolved, bias)"}
outputs:
  x: {expr: biased if $use_bias else convolved}
