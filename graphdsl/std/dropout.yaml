description: In training, zeroes a share of the values and scales up the rest, as Keras's Dropout.
params: {rate: null}
requires:
  rate: {test: $(0 <= rate < 1), expected: a number from 0 to below 1}
inputs:
  x: $T
nodes:
  dropped:
    when: $(rate > 0 and training)
    op: SelectV2
    condition:
      op: GreaterEqual
      x: {op: RandomUniform, shape: {op: Shape, input: x}, dtype: float32, seed: $seed}
      y: $rate
    t: {op: Mul, x: x, y: $(1 / (1 - rate))}
    e: 0
outputs:
  x: $('dropped' if rate > 0 and training else 'x')
