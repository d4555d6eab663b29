description: >
  A recurrent layer on CudnnRNNV3, as Keras's LSTM, GRU or SimpleRNN with return_sequences,
  alone or in Bidirectional.
params:
  units: null
  rnn_mode: lstm
  bidirectional: false
  return_state: $(initial_h or initial_c)
requires:
  rnn_mode: {choices: [lstm, gru, rnn_tanh, rnn_relu]}
  initial_c: {test: $(lower(rnn_mode) == 'lstm' or not initial_c), expected: only for an lstm}
inputs:
  x: $T[batch, time, width]
  lengths: {shape: [...length_dims], default: 0}
  initial_h: &state {dtype: $T, shape: [batch, $(2 * units if bidirectional else units)], optional: true}
  initial_c: *state
variables:
  kernel: &kernel
    dtype: $T
    shape: $([width, units * (4 if lower(rnn_mode) == 'lstm' else 3 if lower(rnn_mode) == 'gru' else 1)])
    init: glorot_uniform
  recurrent_kernel: &recurrent_kernel
    dtype: $T
    shape: $([units, units * (4 if lower(rnn_mode) == 'lstm' else 3 if lower(rnn_mode) == 'gru' else 1)])
    init: glorot_uniform
  bias: &bias
    dtype: $T
    shape: $([4 * units] if lower(rnn_mode) == 'lstm' else [2, 3 * units] if lower(rnn_mode) == 'gru' else [units])
    # An LSTM's forget gate starts open.
    init: {value: "$([0] * units + [1] * units + [0] * 2 * units if lower(rnn_mode) == 'lstm' else 0)"}
  backward/kernel: {<<: *kernel, when: $bidirectional}
  backward/recurrent_kernel: {<<: *recurrent_kernel, when: $bidirectional}
  backward/bias: {<<: *bias, when: $bidirectional}
subgraphs:
  # One direction's share of cuDNN's buffer: transposed matrices, and two biases for each gate.
  pack:
    params:
      gates: $(columns // units)
      order: $([1, 0, 2] if gates == 3 else [0, 1, 2, 3][:gates])  # Keras's GRU starts with z, cuDNN's with r
    inputs:
      kernel: "$T[?, columns]"
      recurrent_kernel: $T[units, columns]
      bias: $T
    subgraphs:
      in_order:
        params: {order: null}
        inputs: {x: $T}
        nodes:
          by_gate: ravel(reshape(x, [len($order), -1])[$order])
    nodes:
      both: Unpack(Pad(reshape(bias, [-1, $columns]), [[0, 0 if $gates == 3 else 1], [0, 0]]), num=2)
      matrices: concat([in_order(kernel.T, $order), in_order(recurrent_kernel.T, $order)])
      biases: concat([in_order(both.output[0], $order), in_order(both.output[1], $order)])
  # cuDNN's states are [directions, batch, units]; this layer's have the directions side by side.
  stacked:
    params: {units: null}
    inputs: {x: "$T[batch, size]"}
    nodes:
      state: transpose(reshape(x, [$batch, $size // $units, $units]), [1, 0, 2])
nodes:
  ahead: pack(kernel, recurrent_kernel, bias)
  back:
    when: $bidirectional
    expr: pack(backward.kernel, backward.recurrent_kernel, backward.bias)
  zeros:
    when: $(not (initial_h and initial_c))
    expr: zeros([2 if $bidirectional else 1, $batch, $units], $T)
  rnn:
    op: CudnnRNNV3
    input: {expr: "transpose(x, [1, 0, 2])"}
    input_h: {expr: "stacked(initial_h, $units) if $initial_h else zeros"}
    input_c: {expr: "stacked(initial_c, $units) if $initial_c else zeros"}
    params:
      expr: >
        concat([ahead.matrices, back.matrices, ahead.biases, back.biases] if $bidirectional
        else [ahead.matrices, ahead.biases])
    sequence_lengths:
      expr: >
        astype(lengths, int32) if len($length_dims)
        else full([$batch], where(lengths > 0, astype(lengths, int32), $time))
    rnn_mode: $rnn_mode
    direction: $('bidirectional' if bidirectional else 'unidirectional')
    is_training: $training
  sequence: transpose(rnn.output, [1, 0, 2])
  last: reshape(transpose(rnn.output_h, [1, 0, 2]), [$batch, $(2 * units if bidirectional else units)])
outputs:
  x: sequence
  last: last
  final_h: {when: $return_state, expr: last}
  final_c:
    when: $(return_state and lower(rnn_mode) == 'lstm')
    expr: reshape(transpose(rnn.output_c, [1, 0, 2]), [$batch, last.shape[1]])
