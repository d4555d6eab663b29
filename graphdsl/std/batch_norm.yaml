description: Normalises each channel (the last axis) over the batch, as Keras's BatchNormalization.
params:
  momentum: 0.99
  epsilon: 1e-3
  center: true
  scale: true
  compute_dtype: $('float32' if T in ['float16', 'bfloat16'] else T)  # in which squares do not overflow
inputs:
  x: $T[...lead, channels]
variables:
  gamma: {when: $scale, dtype: $T, shape: [$channels], init: ones}
  beta: {when: $center, dtype: $T, shape: [$channels]}
  moving_mean: &average {dtype: $compute_dtype, shape: [$channels], trainable: false}
  moving_variance: {<<: *average, init: ones}
subgraphs:
  # Gives `latest`, once it has moved the average.
  follow:
    params: {momentum: null}
    inputs: [average, latest]
    nodes:
      update: AssignSubVariableOp(average, (average - latest) * (1 - $momentum))
    outputs: {x: {expr: latest, after: update}}
nodes:
  axes: {when: $training, expr: arange($(len(lead)))}
  mean:
    when: $training
    expr: follow(moving_mean, Mean(astype(x, $compute_dtype), axes), $momentum)
  centered: astype(x, $compute_dtype) - (mean if $training else moving_mean)
  variance:
    when: $training
    expr: follow(moving_variance, Mean(centered ** 2, axes), $momentum)
  inverse: rsqrt((variance if $training else moving_variance) + $epsilon)
  scaled: centered * (inverse * astype(gamma, $compute_dtype) if $scale else inverse)
  # Other runtimes, such as OpenCV, read a frozen CNN's batch norm only as the fused op.
  shifted: >
    FusedBatchNormV3(x, gamma, beta, moving_mean, moving_variance, epsilon=$epsilon, is_training=false)
    if $(not training and scale and center and len(lead) == 3 and T == compute_dtype == 'float32')
    else astype(scaled + astype(beta, $compute_dtype) if $center else scaled, $T)
outputs: {x: shifted}
