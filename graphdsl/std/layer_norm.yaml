description: Normalises each example over the last axis, as Keras's LayerNormalization.
params: {epsilon: 1e-3, center: true, scale: true}
inputs:
  x: $T[..., width]
variables:
  gamma: {when: $scale, dtype: $T, shape: [$width], init: ones}
  beta: {when: $center, dtype: $T, shape: [$width]}
subgraphs:
  # Without `to`, widens float16 and bfloat16, in which squares overflow and sums stop growing.
  cast:
    params: {to: "$('float32' if T in ['float16', 'bfloat16'] else T)"}
    inputs: {x: $T}
    nodes: {cast: {when: $(T != to), op: Cast, x: x, DstT: $to}}
    outputs: {x: $('cast' if T != to else 'x')}
nodes:
  wide: {use: cast, x: x}
  centered: {op: Sub, x: wide, y: {op: Mean, input: wide, axis: -1, keep_dims: true}}
  variance: {op: Mean, input: {op: Square, x: centered}, axis: -1, keep_dims: true}
  normal: {op: Mul, x: centered, y: {op: Rsqrt, x: {op: AddV2, x: variance, y: $epsilon}}}
  scaled: {when: $scale, op: Mul, x: normal, y: {use: cast, x: gamma}}
  shifted: {when: $center, op: AddV2, x: $('scaled' if scale else 'normal'), y: {use: cast, x: beta}}
outputs:
  x: {use: cast, x: $('shifted' if center else 'scaled' if scale else 'normal'), to: $T}
