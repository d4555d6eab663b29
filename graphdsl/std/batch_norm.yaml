description: Normalises each channel (the last axis) over the batch, as Keras's BatchNormalization.
params: {momentum: 0.99, epsilon: 1e-3, center: true, scale: true}
inputs:
  x: $T[...lead, channels]
variables:
  gamma: {when: $scale, dtype: $T, shape: [$channels], init: ones}
  beta: {when: $center, dtype: $T, shape: [$channels]}
  moving_mean: &average
    dtype: $('float32' if T in ['float16', 'bfloat16'] else T)
    shape: [$channels]
    trainable: false
  moving_variance: {<<: *average, init: ones}
subgraphs:
  # Without `to`, widens float16 and bfloat16, in which squares overflow and sums stop growing.
  cast:
    params: {to: "$('float32' if T in ['float16', 'bfloat16'] else T)"}
    inputs: {x: $T}
    nodes: {cast: {when: $(T != to), op: Cast, x: x, DstT: $to}}
    outputs: {x: $('cast' if T != to else 'x')}
  follow:
    params: {momentum: null}
    inputs: [average, latest]
    nodes:
      update:
        op: AssignSubVariableOp
        resource: average
        value: {op: Mul, x: {op: Sub, x: average, y: latest}, y: $(1 - momentum)}
    outputs: {x: {op: Identity, input: latest, after: update}}
nodes:
  wide: {use: cast, x: x}
  axes: {when: $training, op: Range, start: 0, limit: $(len(lead)), delta: 1}
  mean:
    when: $training
    use: follow
    average: moving_mean
    latest: {op: Mean, input: wide, axis: axes}
    momentum: $momentum
  centered: {op: Sub, x: wide, y: $('mean' if training else 'moving_mean')}
  variance:
    when: $training
    use: follow
    average: moving_variance
    latest: {op: Mean, input: {op: Square, x: centered}, axis: axes}
    momentum: $momentum
  inverse: {op: Rsqrt, x: {op: AddV2, x: $('variance' if training else 'moving_variance'), y: $epsilon}}
  gain: {when: $scale, op: Mul, x: inverse, y: {use: cast, x: gamma}}
  scaled: {op: Mul, x: centered, y: $('gain' if scale else 'inverse')}
  shifted: {when: $center, op: AddV2, x: scaled, y: {use: cast, x: beta}}
  # Other runtimes, such as OpenCV, read a frozen CNN's batch norm only as this op.
  fused:
    when: $(not training and scale and center and len(lead) == 3 and T == 'float32')
    op: FusedBatchNormV3
    x: x
    scale: gamma
    offset: beta
    mean: moving_mean
    variance: moving_variance
    epsilon: $epsilon
    is_training: false
outputs:
  x:
    use: cast
    to: $T
    x: $('fused' if not training and scale and center and len(lead) == 3 and T == 'float32' else 'shifted' if center else 'scaled')
