description: Normalises each example over the last axis, as Keras's LayerNormalization.
params: {epsilon: 1e-3, center: true, scale: true}
inputs:
  x: $T[..., width]
variables:
  gamma: {when: $scale, dtype: $T, shape: [$width], init: ones}
  beta: {when: $center, dtype: $T, shape: [$width]}
nodes:
  centered: {op: Sub, x: x, y: {op: Mean, input: x, axis: -1, keep_dims: true}}
  variance: {op: Mean, input: {op: Square, x: centered}, axis: -1, keep_dims: true}
  normal: {op: Mul, x: centered, y: {op: Rsqrt, x: {op: AddV2, x: variance, y: $epsilon}}}
  scaled: {when: $scale, op: Mul, x: normal, y: gamma}
  shifted: {when: $center, op: AddV2, x: $('scaled' if scale else 'normal'), y: beta}
outputs:
  x: $('shifted' if center else 'scaled' if scale else 'normal')
