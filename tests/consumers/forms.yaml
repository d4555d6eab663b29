# Everyday forms that a converter takes only as they are rewritten. None may be refused by those named.
scalar sum as an output:
  works_in: [opencv]
  inputs: {x: "float32[batch, 3]"}
  nodes: {y: x + 1, z: y * 2}
  outputs: [y, z]

new axes among open sizes:
  works_in: [tflite, onnx]
  inputs: {x: "float32[batch, time, 3]"}
  nodes:
    inner: x[:, None]
    last: x[..., None]
    stepped: x[None, :, 1:, None, ::-1]
    shrunk: x[:, :, 0, None]
  outputs: [inner, last, stepped, shrunk]

slices of a sequence:
  works_in: [tflite, onnx]
  inputs: {x: "float32[batch, time, 4]"}
  nodes:
    first: x[:, 0]
    last: x[:, -1]
    rest: x[:, 1:]
    most: x[:, :-1, :2]
    backwards: x[:, ::-1]
    channel: x[..., 1]
    even: x[..., ::2]
  outputs: [first, last, rest, most, backwards, channel, even]

dense layers after reshapes:
  works_in: [opencv]
  inputs: {x: "float32[batch, 2, 3]"}
  constants:
    w: [[1.0, -2], [3, 0.5], [-1, 2]]
    b: [0.5, -3]
    v: [[1.0, 2], [-1, 0.5], [2, -3], [0.25, 1]]
  nodes:
    each: relu(BiasAdd(x @ w, b))
    flat: BiasAdd(reshape(each, [-1, 4]) @ v, b)
  outputs: [flat]

residual dense layer:
  works_in: [opencv]
  inputs: {x: "float32[batch, 2]"}
  constants: {w: [[1.0, -2], [3, 0.5]]}
  nodes: {y: x @ w + x}
  outputs: [y]

clips:
  works_in: [opencv]
  inputs: {x: "float32[batch, 2, 3, 4]"}
  nodes:
    wide: x * 5 - 12
    both: clip(wide, 0, 6)
    low: maximum(wide, 1)
    high: minimum(2, wide)
  outputs: [both, low, high]

squeeze and excite:
  works_in: [opencv]
  inputs: {x: "float32[batch, 4, 3, 2]"}
  constants: {w: [[1.0, -1], [-0.5, 0.5]]}
  nodes:
    gate: reshape(sigmoid(mean(x, axis=[1, 2]) @ w), [-1, 1, 1, 2])
    y: x * gate
    z: gate * silu(y)
  outputs: [z]

depthwise filters on images of one row:
  works_in: [opencv]
  inputs: {x: "float32[batch, 1, 4, 2]"}
  constants:
    w: {value: [1, -2, 3, 4, -5, 6, 7, 8, -9, 2, 3, -4, 5, 1, -1, 2, 6, -3], shape: [3, 3, 2, 1], dtype: float32}
  nodes:
    same: DepthwiseConv2dNative(x, w, strides=[1, 1, 1, 1], padding="SAME")
    halved: DepthwiseConv2dNative(x, w, strides=[1, 2, 2, 1], padding="SAME")
  outputs: [same, halved]

depthwise filters on images of open size:  # fed as 2 by 2 and 3 by 3, and then halved
  works_in: [opencv]
  inputs: {x: "float32[batch, height, width, 2]"}
  constants:
    w: {value: [1, -2, 3, 4, -5, 6, 7, 8, -9, 2, 3, -4, 5, 1, -1, 2, 6, -3], shape: [3, 3, 2, 1], dtype: float32}
  nodes:
    half: MaxPool(x, ksize=[1, 2, 2, 1], strides=[1, 2, 2, 1], padding="SAME")
    same: DepthwiseConv2dNative(half, w, strides=[1, 1, 1, 1], padding="SAME")
  outputs: [same]

margins that depend on the size:
  works_in: [tflite]
  inputs: {x: "float32[batch, height, width, 1]"}
  constants:
    w: {value: [1, -2, 3, 4, -5, 6, 7, 8, -9], shape: [3, 3, 1, 1], dtype: float32}
  nodes:
    y: Conv2D(x, w, strides=[1, 2, 2, 1], padding="SAME")
  outputs: [y]
