description: Normalises each example over the last axis, as Keras's LayerNormalization.
params:
  epsilon: 1e-3
  center: true
  scale: true
  compute_dtype: $('float32' if T in ['float16', 'bfloat16'] else T)  # in which squares do not overflow
inputs:
  x: $T[..., width]
variables:
  gamma: {when: $scale, dtype: $T, shape: [$width], init: ones}
  beta: {when: $center, dtype: $T, shape: [$width]}
nodes:
  centered: astype(x, $compute_dtype) - mean(astype(x, $compute_dtype), axis=-1, keepdims=true)
  normal: centered * rsqrt(mean(centered ** 2, axis=-1, keepdims=true) + $epsilon)
  scaled: normal * astype(gamma, $compute_dtype) if $scale else normal
  shifted: astype(scaled + astype(beta, $compute_dtype) if $center else scaled, $T)
outputs: {x: shifted}
