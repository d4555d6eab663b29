description: A fully connected layer over the last axis, as Keras's Dense with no activation.
params: {units: null, use_bias: true}
inputs:
  x: $T[...lead, width]
variables:
  kernel: {dtype: $T, shape: [$width, $units], init: glorot_uniform}
  bias: {when: $use_bias, dtype: $T, shape: [$units]}
nodes:
  # MatMul where it will do, since more runtimes have it.
  product: {when: $(len(lead) == 1), op: MatMul, a: x, b: kernel}
  projected: {when: $(len(lead) != 1), op: Einsum, inputs: [x, kernel], equation: "...i,io->...o"}
  biased:
    when: $use_bias
    op: AddV2
    x: $('product' if len(lead) == 1 else 'projected')
    y: bias
outputs:
  x: $('biased' if use_bias else 'product' if len(lead) == 1 else 'projected')
