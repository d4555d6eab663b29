# device: gpu
inputs:
  n: int32[2, 2]
  text: string[2]
  x: float32[1, 4, 4, 4]
  c: float32[4]
  steps: float32[5, 2, 3]
  h: float32[1, 2, 4]
  p: float32[144]
variables:
  w: {shape: [2]}
nodes:
  on_host: {op: AddV2, x: n, y: n}
  falls_back: {op: MatMul, a: n, b: n}  # warning: cpu-fallback
  lower: {op: StringLower, input: text}  # warning: cpu-fallback
  meant: {op: StringLower, input: text, device: "/CPU:0"}
  pinned: {op: MatMul, a: n, b: n, device: "/gpu:0"}  # error: impossible-pin
  malformed: {op: Neg, x: w, device: "GPU:0"}  # error: invalid-device
  planes: {op: AvgPool, value: x, ksize: [1, 1, 2, 2], strides: [1, 1, 2, 2], padding: VALID, data_format: NCHW}
  planes_on_cpu: {op: AvgPool, value: x, ksize: [1, 1, 2, 2], strides: [1, 1, 2, 2], padding: VALID, data_format: NCHW, device: "/CPU:0"}
  channels: {op: MaxPool, input: x, ksize: [1, 1, 1, 2], strides: [1, 1, 1, 2], padding: VALID}  # error: unsupported-on-device
  norm: {op: FusedBatchNormV2, x: x, scale: c, offset: c, mean: c, variance: c}
  norm_back: {op: FusedBatchNormGradV2, y_backprop: x, x: x, scale: c, reserve_space_1: norm.reserve_space_1, reserve_space_2: norm.reserve_space_2, device: "/CPU:0"}  # error: wrong-pairing
  upgraded: {op: CudnnRNN, input: steps, input_h: h, input_c: h, params: p}
  on_cpu: {op: CudnnRNN, input: steps, input_h: h, input_c: h, params: p, device: "/CPU:0"}
  empty_row: {op: CudnnRNNV3, input: steps, input_h: h, input_c: h, params: p, sequence_lengths: [5, 0]}
  unpacked: {op: CudnnRNNParamsToCanonical, num_layers: 1, num_units: 4, input_size: 3, params: p, num_params: 8}
  unpacked_v2: {op: CudnnRNNParamsToCanonicalV2, num_layers: 1, num_units: 4, input_size: 3, params: p, num_params_weights: 8, num_params_biases: 8}
  size: {op: CudnnRNNParamsSize, num_layers: 1, num_units: 4, input_size: 3, T: float32, S: int64}  # error: no-kernel
