# device: cpu
inputs:
  x: float32[batch, 4]
  cube: float32[2, 3, 4]
  image: float32[1, 8, 8, 3]
  any: float32
  n: int32[3]
  text: string[2]
nodes:
  flat: {op: Reshape, tensor: x, shape: [$batch, 2, 2]}
  rows: {op: Reshape, tensor: x, shape: [-1, 2]}
  one_row: {op: Reshape, tensor: x, shape: [2, 2]}  # warning: fixed-size
  noise: {op: RandomUniform, shape: [$batch, -1], dtype: float32}  # error: invalid-size
  tiled: {op: Tile, input: x, multiples: [-1, 1]}  # error: invalid-size
  far_row: {op: GatherV2, params: x, indices: 1000, axis: 0}
  far_column: {op: GatherV2, params: x, indices: 4, axis: 1}  # error: index-out-of-range
  computed: {op: GatherV2, params: x, indices: {op: Sub, x: 1, y: 2}, axis: 1}  # error: index-out-of-range
  ignored: {op: GatherNd, params: cube, indices: [[5]], bad_indices_policy: IGNORE}
  scattered: {op: TensorScatterAdd, tensor: x, indices: [[0, 4]], updates: [1.0]}  # error: index-out-of-range
  dropped: {op: UnsortedSegmentSum, data: cube, segment_ids: [-1, 1], num_segments: 2}
  unsorted: {op: SegmentSum, data: cube, segment_ids: [1, 0]}  # error: not-sorted
  maybe_same: {op: Sum, input: any, axis: [1, -1]}
  same: {op: Max, input: any, axis: [1, 1]}  # error: invalid-axis
  scan: {op: Cumsum, x: cube, axis: 3}  # error: invalid-axis
  by_zero: {op: FloorMod, x: n, y: [1, 0, 1]}  # error: out-of-range
  float_zero: {op: Div, x: x, y: 0}
  band: {op: MatrixBandPart, input: cube, num_lower: 4, num_upper: 0}  # error: out-of-range
  singular: {op: MatrixInverse, input: [[1.0, 2.0], [0.0, 0.0]]}  # error: out-of-range
  spectrum: {op: RFFT, input: cube, fft_length: [8]}  # error: wrong-shape
  small: {op: ResizeArea, images: image, size: [0, 4]}  # error: invalid-size
  method: {op: ImageProjectiveTransformV2, images: image, transforms: [[1.0, 0, 0, 0, 1, 0, 0, 0]], output_shape: [4, 4], interpolation: bilinear}  # error: invalid-choice
  two_channels: {op: DecodeJpeg, contents: {value: abc}, channels: 2}  # error: out-of-range
  hits: {op: InTopKV2, predictions: x, targets: [4], k: 1}  # warning: no-effect
  dense: {op: SparseToDense, sparse_indices: [2, 1], output_shape: [4], sparse_values: 1.0, default_value: 0.0}  # error: not-sorted
  digits: {op: AsString, input: n, precision: 2}  # error: conflicting-attributes
  parsed: {op: Cast, x: text, DstT: float32}  # error: no-kernel
  total: {op: AccumulateNV2, inputs: [cube, cube], shape: [2, 3, 4]}
  compiled_only: {op: SegmentSumV2, data: cube, segment_ids: [0, 1], num_segments: 2}  # error: no-kernel
