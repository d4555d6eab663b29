description: A fully connected layer over the last axis, as Keras's Dense with no activation.
params: {units: null, use_bias: true}
inputs:
  x: $T[...lead, width]
variables:
  kernel: {dtype: $T, shape: [$width, $units], init: glorot_uniform}
  bias: {when: $use_bias, dtype: $T, shape: [$units]}
nodes:
  # One MatMul over all rows is faster than a batch of them, and TensorFlow fuses the bias into it.
  product: MatMul(x if $(len(lead) == 1) else reshape(x, [-1, $width]), kernel)
  biased: {when: $use_bias, expr: "BiasAdd(product, bias)"}
  projected:
    when: $(len(lead) != 1)
    expr: reshape(biased if $use_bias else product, $(lead + [units]))
outputs:
  x: {expr: projected if $(len(lead) != 1) else biased if $use_bias else product}
