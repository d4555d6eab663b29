# device: cpu
# Two LSTM layers of 4 units on 3 features hold 16 x (3 + 4 + 2) + 16 x (4 + 4 + 2) = 304 values.
inputs:
  x: float32[5, 2, 3]
  rows: float32[3, 5, 3]
  wide: float32[5, 2, 4]
  h: float32[2, 2, 4]
  h1: float32[1, 2, 4]
  h3: float32[3, 2, 4]
  h_rows: float32[3, 2, 4]
  h_layers: float32[2, 3, 4]
  narrow: float32[1, 2, 2]
  p: float32[304]
  p_gru: float32[108]
  p_both: float32[216]
  p_skip: float32[72]
  p_proj: float32[120]
  any: float32
  y: float32[5, 2, 4]
  lengths: int32[2]
  w: float32[4, 3]
  w_t: float32[3, 4]
  r: float32[4, 4]
  b: float32[4]
nodes:
  lstm: {op: CudnnRNNV3, input: x, input_h: h, input_c: h, params: p, sequence_lengths: [5, 1], dropout: 0.5, seed: 1}
  gru: {op: CudnnRNNV2, input: x, input_h: h1, input_c: 0.0, params: p_gru, rnn_mode: gru}
  both: {op: CudnnRNN, input: x, input_h: h, input_c: 0.0, params: p_both, rnn_mode: gru, direction: bidirectional}
  skips: {op: CudnnRNN, input: wide, input_h: h1, input_c: 0.0, params: p_skip, rnn_mode: gru, input_mode: skip_input}
  projects: {op: CudnnRNNV3, input: x, input_h: narrow, input_c: h1, params: p_proj, sequence_lengths: lengths, num_proj: 2}
  unknown: {op: CudnnRNNV3, input: any, input_h: any, input_c: any, params: any, sequence_lengths: lengths}
  infers: {op: CudnnRNNV2, input: x, input_h: h1, input_c: 0.0, params: p_gru, rnn_mode: gru, is_training: false}
  batch_major: {op: CudnnRNNV3, input: rows, input_h: h_rows, input_c: h_rows, params: p, sequence_lengths: [5, 5, 5], time_major: false}  # warning: state-order
  final: {op: Neg, x: batch_major.output_h}
  short: {op: CudnnRNN, input: x, input_h: h, input_c: h, params: p_gru}  # error: wrong-params-length
  swapped: {op: CudnnRNNV3, input: rows, input_h: h_layers, input_c: h_layers, params: p, sequence_lengths: [5, 5, 5], time_major: false}  # error: wrong-shape
  other_c: {op: CudnnRNN, input: x, input_h: h, input_c: h1, params: p}  # error: wrong-shape
  odd: {op: CudnnRNN, input: x, input_h: h3, input_c: h3, params: any, direction: bidirectional}  # error: wrong-shape
  few_lengths: {op: CudnnRNNV3, input: x, input_h: h, input_c: h, params: p, sequence_lengths: [5]}  # error: wrong-shape
  too_long: {op: CudnnRNNV3, input: x, input_h: h, input_c: h, params: p, sequence_lengths: [5, 6]}  # error: out-of-range
  negative: {op: CudnnRNNV3, input: x, input_h: h, input_c: h, params: p, sequence_lengths: [5, -1]}  # error: out-of-range
  skip_width: {op: CudnnRNN, input: x, input_h: h, input_c: h, params: any, input_mode: skip_input}  # error: wrong-shape
  drops_all: {op: CudnnRNN, input: x, input_h: h, input_c: h, params: p, dropout: 1.5}  # error: out-of-range
  gru_proj: {op: CudnnRNNV3, input: x, input_h: h1, input_c: 0.0, params: p_gru, sequence_lengths: lengths, rnn_mode: gru, num_proj: 2}  # error: conflicting-attributes
  proj_width: {op: CudnnRNNV3, input: x, input_h: h1, input_c: h1, params: p_proj, sequence_lengths: lengths, num_proj: 2}  # error: wrong-shape
  proj_wide: {op: CudnnRNNParamsSize, num_layers: 1, num_units: 4, input_size: 3, T: float32, S: int32, num_proj: 5}  # error: out-of-range
  proj_same: {op: CudnnRNNParamsSize, num_layers: 1, num_units: 4, input_size: 3, T: float32, S: int32, num_proj: 4}  # warning: no-effect
  no_steps: {op: CudnnRNN, input: {value: 0.0, shape: [0, 2, 3]}, input_h: h, input_c: h, params: p}  # error: wrong-shape
  one_layer: {op: CudnnRNN, input: x, input_h: h1, input_c: 0.0, params: p_gru, rnn_mode: gru, dropout: 0.2}  # warning: no-effect
  auto: {op: CudnnRNN, input: x, input_h: h, input_c: h, params: p, input_mode: auto_select}  # warning: auto-select

  back: {op: CudnnRNNBackpropV2, input: x, input_h: h1, input_c: 0.0, params: p_gru, output: gru.output, output_h: gru.output_h, output_c: gru.output_c, output_backprop: y, output_h_backprop: h1, output_c_backprop: 0.0, reserve_space: gru.reserve_space, host_reserved: gru.host_reserved, rnn_mode: gru}
  back_shape: {op: CudnnRNNBackpropV2, input: x, input_h: h1, input_c: 0.0, params: p_gru, output: gru.output, output_h: gru.output_h, output_c: gru.output_c, output_backprop: h1, output_h_backprop: h1, output_c_backprop: 0.0, reserve_space: gru.reserve_space, host_reserved: gru.host_reserved, rnn_mode: gru}  # error: wrong-shape
  back_mode: {op: CudnnRNNBackpropV2, input: x, input_h: h1, input_c: 0.0, params: p_gru, output: gru.output, output_h: gru.output_h, output_c: gru.output_c, output_backprop: y, output_h_backprop: h1, output_c_backprop: 0.0, reserve_space: gru.reserve_space, host_reserved: gru.host_reserved}  # error: wrong-pairing
  back_infers: {op: CudnnRNNBackpropV2, input: x, input_h: h1, input_c: 0.0, params: p_gru, output: infers.output, output_h: infers.output_h, output_c: infers.output_c, output_backprop: y, output_h_backprop: h1, output_c_backprop: 0.0, reserve_space: infers.reserve_space, host_reserved: infers.host_reserved, rnn_mode: gru}  # error: wrong-pairing
  back_version: {op: CudnnRNNBackpropV2, input: x, input_h: h, input_c: h, params: p, output: lstm.output, output_h: lstm.output_h, output_c: lstm.output_c, output_backprop: y, output_h_backprop: h, output_c_backprop: h, reserve_space: lstm.reserve_space, host_reserved: lstm.host_reserved, dropout: 0.5, seed: 1}  # error: wrong-pairing
  back_seed: {op: CudnnRNNBackpropV3, input: x, input_h: h, input_c: h, params: p, sequence_lengths: [5, 1], output: lstm.output, output_h: lstm.output_h, output_c: lstm.output_c, output_backprop: y, output_h_backprop: h, output_c_backprop: h, reserve_space: lstm.reserve_space, host_reserved: lstm.host_reserved, dropout: 0.5, seed: 2}  # error: wrong-pairing

  size: {op: CudnnRNNParamsSize, num_layers: 2, num_units: 4, input_size: 3, T: float32, S: int64}
  no_layers: {op: CudnnRNNParamsSize, num_layers: 0, num_units: 4, input_size: 3, T: float32, S: int32}  # error: invalid-size
  packs: {op: CudnnRNNCanonicalToParams, num_layers: 1, num_units: 4, input_size: 3, weights: [w, r], biases: [b, b], rnn_mode: rnn_tanh}
  pack_count: {op: CudnnRNNCanonicalToParams, num_layers: 1, num_units: 4, input_size: 3, weights: [w, r], biases: [b, b], rnn_mode: gru}  # error: wrong-params-length
  pack_order: {op: CudnnRNNCanonicalToParams, num_layers: 1, num_units: 4, input_size: 3, weights: [r, w], biases: [b, b], rnn_mode: rnn_tanh}  # error: wrong-shape
  pack_keras: {op: CudnnRNNCanonicalToParams, num_layers: 1, num_units: 4, input_size: 3, weights: [w_t, r], biases: [b, b], rnn_mode: rnn_tanh}  # error: wrong-shape
  unpacks: {op: CudnnRNNParamsToCanonical, num_layers: 2, num_units: 4, input_size: 3, params: p, num_params: 16}
  unpack_count: {op: CudnnRNNParamsToCanonical, num_layers: 2, num_units: 4, input_size: 3, params: p, num_params: 8}  # error: wrong-params-length
