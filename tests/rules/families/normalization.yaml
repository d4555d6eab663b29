# device: cpu
inputs:
  x: float32[2, 4, 4, 3]
  fewer: float32[1, 4, 4, 3]
  planes: float32[2, 3, 4, 4]
  c: float32[3]
  none: float32[0]
nodes:
  trains: {op: FusedBatchNormV2, x: x, scale: c, offset: c, mean: none, variance: none, epsilon: 0.001}
  infers: {op: FusedBatchNormV2, x: x, scale: c, offset: c, mean: c, variance: c, is_training: false}
  negative: {op: FusedBatchNormV3, x: x, scale: c, offset: c, mean: c, variance: c, epsilon: -0.1}  # error: negative-epsilon
  back: {op: FusedBatchNormGradV2, y_backprop: x, x: x, scale: c, reserve_space_1: trains.reserve_space_1, reserve_space_2: trains.reserve_space_2, epsilon: 0.001}
  by_mean: {op: FusedBatchNormGradV2, y_backprop: x, x: x, scale: c, reserve_space_1: trains.batch_mean, reserve_space_2: trains.reserve_space_2, epsilon: 0.001}
  rewritten: {op: FusedBatchNormGradV2, y_backprop: planes, x: planes, scale: c, reserve_space_1: c, reserve_space_2: c, is_training: false, data_format: NCHW}
  batch: {op: FusedBatchNormGradV2, y_backprop: fewer, x: x, scale: c, reserve_space_1: c, reserve_space_2: c}  # error: wrong-shape
  epsilon: {op: FusedBatchNormGradV2, y_backprop: x, x: x, scale: c, reserve_space_1: trains.reserve_space_1, reserve_space_2: trains.reserve_space_2}  # error: wrong-pairing
  unbiased: {op: FusedBatchNormGradV2, y_backprop: x, x: x, scale: c, reserve_space_1: trains.batch_mean, reserve_space_2: trains.batch_variance, epsilon: 0.001}  # error: wrong-pairing
  no_statistics: {op: FusedBatchNormGradV2, y_backprop: x, x: x, scale: c, reserve_space_1: infers.reserve_space_1, reserve_space_2: infers.reserve_space_2, is_training: false}  # error: wrong-pairing
