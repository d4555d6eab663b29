# A two-direction LSTM over sequences of different lengths, with its gradients.
params: {features: 2, hidden: 3}

inputs:
  x: float32[batch, time, $features]
  lengths: int32[batch]

nodes:
  rnn: {use: std.rnn, x: x, lengths: lengths, units: $hidden, bidirectional: true}
  loss: {op: AddV2, x: {op: L2Loss, t: rnn.x}, y: {op: L2Loss, t: rnn.last}}

gradients:
  d:
    of: loss
    wrt:
      - x
      - rnn/kernel
      - rnn/recurrent_kernel
      - rnn/bias
      - rnn/backward/kernel
      - rnn/backward/recurrent_kernel
      - rnn/backward/bias

outputs:
  sequence: rnn.x
  last: rnn.last
  d_x: d.x
  d_kernel: d/rnn/kernel
  d_recurrent_kernel: d/rnn/recurrent_kernel
  d_bias: d/rnn/bias
  d_backward_kernel: d/rnn/backward/kernel
  d_backward_recurrent_kernel: d/rnn/backward/recurrent_kernel
  d_backward_bias: d/rnn/backward/bias
