# An LSTM over a batch of sequences of different lengths, on cuDNN's fused kernel.
# With --device cpu, it is rewritten into portable ops under the same names.
params:
  features: 2
  hidden: 3

inputs:
  x: float32[time, 2, $features]
  lengths: int32[2]

constants:
  zero_state: {value: 0, shape: [1, 2, $hidden]}

variables:
  # Four gates, each with an input matrix, a recurrent matrix and two biases.
  weights:
    shape: [$(4 * hidden * (features + hidden + 2))]
    init: {uniform: [-0.5, 0.5], seed: 1}

nodes:
  rnn:
    op: CudnnRNNV3
    input: x
    input_h: zero_state
    input_c: zero_state
    params: weights
    sequence_lengths: lengths
    rnn_mode: lstm
    is_training: false

outputs:
  sequence: rnn.output
  state: rnn.output_h

tests:
  # With every weight 0.1, each gate of each unit sees 0.1 * (sum(x) + sum(h) + 2).
  stops_at_each_length:
    feed:
      x: [[[1, 0], [2, 1]], [[0, 1], [9, 9]]]
      lengths: [2, 1]
      weights: {value: 0.1, shape: [84]}
    expect:
      state: [[[0.159606, 0.159606, 0.159606], [0.17427, 0.17427, 0.17427]]]
