description: Divides each example by its root mean square over the last axis, as Keras's RMSNormalization.
params:
  epsilon: 1e-6
  compute_dtype: $('float32' if T in ['float16', 'bfloat16'] else T)  # in which squares do not overflow
inputs:
  x: $T[..., width]
variables:
  scale: {dtype: $T, shape: [$width], init: ones}
nodes:
  inverse: rsqrt(mean(astype(x, $compute_dtype) ** 2, axis=-1, keepdims=true) + $epsilon)
  scaled: astype(astype(x, $compute_dtype) * inverse * astype(scale, $compute_dtype), $T)
outputs: {x: scaled}
