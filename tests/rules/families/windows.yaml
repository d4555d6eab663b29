# device: none
inputs:
  x: float32[2, 6, 6, 4]
  half: float32[2, 3, 3, 4]
  batched: float32[batch, 3, 3, 4]
  planes: float32[2, 4, 6, 6]
  w: float32[3, 3, 4, 4]
nodes:
  on_a_gpu: {op: Conv2D, input: planes, filter: w, strides: [1, 1, 1, 1], padding: SAME, data_format: NCHW}
  pinned: {op: Conv2D, input: planes, filter: w, strides: [1, 1, 1, 1], padding: SAME, data_format: NCHW, device: "/CPU:0"}  # warning: needs-device
  nchw_strides: {op: Conv2D, input: planes, filter: w, strides: [1, 2, 2, 1], padding: SAME, data_format: NCHW}  # error: invalid-window
  up: {op: Conv2DBackpropInput, input_sizes: [$batch, 6, 6, 4], filter: w, out_backprop: batched, strides: [1, 2, 2, 1], padding: SAME}
  up_size: {op: Conv2DBackpropInput, input_sizes: [$batch, 8, 6, 4], filter: w, out_backprop: batched, strides: [1, 2, 2, 1], padding: SAME}  # error: wrong-shape
  up_batch: {op: Conv2DBackpropInput, input_sizes: [1, 6, 6, 4], filter: w, out_backprop: batched, strides: [1, 2, 2, 1], padding: SAME}  # warning: fixed-size
  pool: {op: MaxPoolV2, input: x, ksize: [1, 2, 2, 1], strides: [1, 2, 2, 1], padding: SAME}
  no_window: {op: MaxPoolV2, input: x, ksize: [1, 0, 2, 1], strides: [1, 2, 2, 1], padding: SAME}  # error: invalid-window
  channel_stride: {op: AvgPool, value: x, ksize: [1, 2, 2, 1], strides: [1, 2, 2, 2], padding: SAME}  # error: invalid-window
  back: {op: MaxPoolGradV2, orig_input: x, orig_output: pool, grad: half, ksize: [1, 2, 2, 1], strides: [1, 2, 2, 1], padding: SAME}
  back_grad: {op: MaxPoolGradV2, orig_input: x, orig_output: pool, grad: x, ksize: [1, 2, 2, 1], strides: [1, 2, 2, 1], padding: SAME}  # error: wrong-shape
  back_window: {op: MaxPoolGradV2, orig_input: x, orig_output: pool, grad: half, ksize: [1, 3, 3, 1], strides: [1, 2, 2, 1], padding: SAME}  # error: wrong-pairing
  second: {op: MaxPoolGradGradV2, orig_input: x, orig_output: pool, grad: {op: Neg, x: x}, ksize: [1, 2, 2, 1], strides: [1, 2, 2, 1], padding: SAME}
  zeros: {op: MaxPoolGradGradV2, orig_input: x, orig_output: x, grad: {op: Neg, x: x}, ksize: [1, 2, 2, 1], strides: [1, 1, 1, 1], padding: SAME}  # warning: silent-zeros
  seeded: {op: FractionalMaxPool, value: x, pooling_ratio: [1, 1.5, 1.5, 1], seed: 1}  # error: conflicting-attributes
