description: A fully connected layer over the last axis, as Keras's Dense with no activation.
params: {units: null, use_bias: true}
inputs:
  x: $T[...lead, width]
variables:
  kernel: {dtype: $T, shape: [$width, $units], init: glorot_uniform}
  bias: {when: $use_bias, dtype: $T, shape: [$units]}
nodes:
  # One MatMul over all rows is faster than a batch of them, and TensorFlow fuses the bias into it.
  rows: {when: $(len(lead) != 1), op: Reshape, tensor: x, shape: [-1, $width]}
  product: {op: MatMul, a: $('x' if len(lead) == 1 else 'rows'), b: kernel}
  biased: {when: $use_bias, op: BiasAdd, value: product, bias: bias}
  projected:
    when: $(len(lead) != 1)
    op: Reshape
    tensor: $('biased' if use_bias else 'product')
    shape: $(lead + [units])
outputs:
  x: $('projected' if len(lead) != 1 else 'biased' if use_bias else 'product')
