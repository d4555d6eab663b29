description: >
  A recurrent layer on CudnnRNNV3, as Keras's LSTM, GRU or SimpleRNN with return_sequences,
  alone or in Bidirectional.
params: {units: null, rnn_mode: lstm, bidirectional: false}
inputs:
  x: $T[batch, time, width]
  lengths: {dtype: $L, shape: [...length_dims], default: 0}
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
          by_gate: {op: Reshape, tensor: x, shape: [$(len(order)), -1]}
        outputs:
          x: {op: Reshape, tensor: {op: GatherV2, params: by_gate, indices: $order, axis: 0}, shape: [-1]}
    nodes:
      rows: {op: Reshape, tensor: bias, shape: [-1, $columns]}
      both: {op: Unpack, value: {op: Pad, input: rows, paddings: [[0, $(0 if gates == 3 else 1)], [0, 0]]}, num: 2}
    outputs:
      matrices:
        op: ConcatV2
        axis: 0
        values:
          - {use: in_order, order: $order, x: {op: Transpose, x: kernel, perm: [1, 0]}}
          - {use: in_order, order: $order, x: {op: Transpose, x: recurrent_kernel, perm: [1, 0]}}
      biases:
        op: ConcatV2
        axis: 0
        values: [{use: in_order, order: $order, x: "both:0"}, {use: in_order, order: $order, x: "both:1"}]
nodes:
  ahead: {use: pack, kernel: kernel, recurrent_kernel: recurrent_kernel, bias: bias}
  back:
    when: $bidirectional
    use: pack
    kernel: backward/kernel
    recurrent_kernel: backward/recurrent_kernel
    bias: backward/bias
  zeros: {op: Fill, dims: [$(2 if bidirectional else 1), $batch, $units], value: {value: 0, dtype: $T}}
  whole: {when: $(len(length_dims) == 0), op: Fill, dims: [$batch], value: $time}
  given: {when: $(len(length_dims) > 0), op: Cast, x: lengths, DstT: int32}
  rnn:
    op: CudnnRNNV3
    input: {op: Transpose, x: x, perm: [1, 0, 2]}
    input_h: zeros
    input_c: zeros
    params:
      op: ConcatV2
      axis: 0
      values: $(['ahead.matrices', 'back.matrices', 'ahead.biases', 'back.biases'][::1 if bidirectional else 2])
    sequence_lengths: $('given' if len(length_dims) > 0 else 'whole')
    rnn_mode: $rnn_mode
    direction: $('bidirectional' if bidirectional else 'unidirectional')
    is_training: $training
  sequence: {op: Transpose, x: rnn.output, perm: [1, 0, 2]}
  last:
    op: Reshape
    tensor: {op: Transpose, x: rnn.output_h, perm: [1, 0, 2]}
    shape: [$batch, $(2 * units if bidirectional else units)]
outputs: {x: sequence, last: last}
