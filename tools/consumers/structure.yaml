# Specs of what no single op shows: loops, branches, lists, calls and optional inputs.
# Each has its feeds as tests. `works_in` names the converters that must not refuse it.
loop:
  works_in: [tflite, onnx, tfjs]
  inputs: {x: "float32[batch, 2]"}
  subgraphs:
    large:
      inputs: [x]
      outputs: {more: {op: Greater, x: {op: Max, input: x, axis: [0, 1]}, y: 1}}
    halve:
      inputs: [x, turns]
      outputs: {x: {op: Mul, x: x, y: 0.5}, turns: {op: AddV2, x: turns, y: 1}}
  nodes:
    loop: {op: While, input: {x: x, turns: 0}, cond: large, body: halve}
  outputs: {small: loop.x, turns: loop.turns}
  feeds: [{x: [[9, 1], [2, 3]]}, {x: [[0.5, 0.25]]}]

nested_loops:
  works_in: [tflite, onnx, tfjs]
  inputs: {x: "float32[2]", count: "int32[]"}
  subgraphs:
    unfinished:
      inputs: [i, count]
      outputs: {more: {op: Less, x: i, y: count}}
    inner:
      inputs: [i, x]
      outputs: {i: {op: AddV2, x: i, y: 1}, x: {op: Softsign, features: {op: AddV2, x: x, y: 1}}}
    outer:
      inputs: [i, x]
      nodes:
        loop: {op: While, input: {i: 0, count: i, x: x}, cond: unfinished, body: inner}
      outputs: {i: {op: AddV2, x: i, y: 1}, x: {op: Mul, x: loop.x, y: 3}}
  nodes:
    loop: {op: While, input: {i: 0, count: count, x: x}, cond: unfinished, body: outer}
  outputs: {y: loop.x}
  feeds: [{x: [1, -4], count: 3}, {x: [1, 2], count: 0}]

growing_loop:
  works_in: []
  inputs: {x: "float32[2]"}
  subgraphs:
    short:
      inputs: [x]
      outputs: {more: {op: Less, x: {op: Size, input: x}, y: 7}}
    double:
      inputs: [x]
      outputs: {x: {op: ConcatV2, values: [x, {op: Neg, x: x}], axis: 0}}
  nodes:
    loop: {op: While, input: {x: x}, cond: short, body: double}
  outputs: {y: loop.x}
  feeds: [{x: [1, 2]}]

branch:
  works_in: [tflite, onnx, tfjs]
  inputs: {x: "float32[batch, 2]", flag: "bool[]"}
  subgraphs:
    rectify: {inputs: [x], outputs: {y: {op: Relu, features: x}}}
    bend: {inputs: [x], outputs: {y: {op: Softplus, features: x}}}
  nodes:
    y: {op: If, cond: flag, input: {x: x}, then_branch: rectify, else_branch: bend}
  outputs: [y]
  feeds: [{x: [[1, -2]], flag: true}, {x: [[1, -2], [3, 0]], flag: false}]

branch_on_a_number:
  works_in: [tflite, onnx, tfjs]
  inputs: {x: "float32[2]", flag: "int32[]"}
  subgraphs:
    keep: {inputs: [x], outputs: {y: x}}
    negate: {inputs: [x], outputs: {y: {op: Neg, x: x}}}
  nodes:
    y: {op: If, cond: flag, input: {x: x}, then_branch: keep, else_branch: negate}
  outputs: [y]
  feeds: [{x: [1, -2], flag: 2}, {x: [1, -2], flag: 0}]

case:
  works_in: [tflite, onnx, tfjs]
  inputs: {x: "float32[2]", index: "int32[]"}
  subgraphs:
    negate: {inputs: [x], outputs: {y: {op: Neg, x: x}}}
    square: {inputs: [x], outputs: {y: {op: Square, x: x}}}
    squash: {inputs: [x], outputs: {y: {op: Tanh, x: x}}}
  nodes:
    y: {op: Case, branch_index: index, input: {x: x}, branches: [negate, square, squash]}
  outputs: [y]
  feeds: [{x: [3, -2], index: 0}, {x: [3, -2], index: 1}, {x: [3, -2], index: 2}, {x: [3, -2], index: -1}]

list_written_backwards:
  works_in: [tflite, onnx, tfjs]
  inputs: {x: "float32[3, batch, 2]", first: "float32[batch, 2]"}
  subgraphs:
    unfinished:
      inputs: [i]
      outputs: {more: {op: GreaterEqual, x: i, y: 0}}
    step:
      inputs: [i, items, kept, state]
      nodes:
        item: {op: TensorListGetItem, input_handle: items, index: i, element_shape: [-1, 2], element_dtype: float32}
        next: {op: Tanh, x: {op: AddV2, x: state, y: item}}
      outputs:
        i: {op: Sub, x: i, y: 1}
        kept: {op: TensorListSetItem, input_handle: kept, index: i, item: next}
        state: next
  nodes:
    items: {op: TensorListFromTensor, tensor: x, element_shape: [-1, 2]}
    kept: {op: TensorListReserve, element_shape: [-1, 2], num_elements: 3, element_dtype: float32}
    loop: {op: While, input: {i: 2, items: items, kept: kept, state: first}, cond: unfinished, body: step}
    y: {op: TensorListStack, input_handle: loop.kept, element_shape: [-1, 2], element_dtype: float32}
  outputs: [y]
  feeds: [{x: [[[1, 2]], [[0, -1]], [[0.5, 0.25]]], first: [[0, 1]]}]

call:
  works_in: [tflite, onnx, tfjs, opencv]
  inputs: {x: "float32[batch, 2]"}
  subgraphs:
    squash: {inputs: [x], outputs: {y: {op: Tanh, x: x}}}
  nodes:
    y: {op: PartitionedCall, args: {x: x}, f: squash}
  outputs: [y]
  feeds: [{x: [[1, -2]]}]

optional_input:
  works_in: [tflite, onnx, tfjs]
  inputs:
    x: "float32[batch, 2]"
    temperature: {dtype: float32, shape: [], default: 2}
  nodes:
    y: {op: RealDiv, x: x, y: temperature}
  outputs: [y]
  feeds: [{x: [[1, -2]], temperature: 4}]

input_of_any_rank:
  works_in: []
  inputs: {x: float32}
  nodes:
    y: {op: Tanh, x: x}
  outputs: [y]
  feeds: [{x: [[1, -2]]}, {x: [3]}]

checked_values:
  works_in: [tflite, onnx, tfjs, opencv]
  inputs: {x: "float32[batch, 2]"}
  nodes:
    positive: {op: Assert, condition: {op: Greater, x: {op: Min, input: x, axis: [0, 1]}, y: 0}, data: [x]}
    y: {op: Log, x: {op: CheckNumerics, tensor: x, message: x}, after: [positive]}
  outputs: [y]
  feeds: [{x: [[1, 2]]}]

outputs_that_compute_nothing:
  works_in: []
  inputs: {x: "float32[batch, 2]"}
  nodes:
    y: {op: Tanh, x: x}
    fixed: {op: Sqrt, x: [4.0, 9.0]}
  outputs: {y: y, again: y, echo: x, fixed: fixed}
  feeds: [{x: [[1, 2]]}]

layers_with_a_bias:
  works_in: [tflite, onnx, tfjs, opencv]
  inputs: {x: "float32[batch, 2, 2, 2]"}
  nodes:
    scaled: {op: Sub, x: {op: Mul, x: x, y: [0.5, 2]}, y: [1, -1]}
    edges: {use: std.conv2d, x: scaled, filters: 3, kernel_size: 2, padding: same}
    shifted: {op: BiasAdd, value: {op: Relu, features: edges}, bias: [1, 2, 3]}
    flat: {op: Reshape, tensor: shifted, shape: [-1, 12]}
    y: {op: BiasAdd, value: {op: MatMul, a: flat, b: {value: 0.5, shape: [12, 2]}}, bias: [1, -1]}
  outputs: [shifted, y]
  feeds: [{x: [[[[1, 2], [3, 4]], [[5, 6], [7, 8]]], [[[0, -2], [3, 1]], [[2, 6], [-7, 8]]]]}]

updated_and_read_again:
  works_in: [tflite, onnx, tfjs]
  inputs: {x: "float32[2]"}
  nodes:
    y: {op: Exp, x: x}
    swapped: {op: TensorScatterUpdate, tensor: y, indices: [[1], [0]], updates: y}
  outputs: [y, swapped]
  feeds: [{x: [1, 2]}]

# What a converter may fuse, though another node or the caller reads a part of it.
shared_chains:
  works_in: [tflite, onnx, tfjs]
  inputs: {x: "float32[batch, 1, 2, 2]"}
  constants: {w: [[[[2.0], [-3]]]], v: [[[[1.0, -2], [3, 0.5]]]], b: [0.5, -1], c: [2.0, 3]}
  nodes:
    biased: BiasAdd(DepthwiseConv2dNative(x, w, strides=[1, 1, 1, 1], padding="SAME"), b)
    both: concat([biased, relu(biased)], axis=-1)
    active: relu(DepthwiseConv2dNative(both[..., 1:3], w, strides=[1, 1, 1, 1], padding="SAME"))
    product: Conv2D(x, v, strides=[1, 1, 1, 1], padding="SAME")
    normal: FusedBatchNormV3(product, c, b, b, c, is_training=false).y
    positive: relu(x)
    leaky: positive + b * relu(-x)
  outputs: [both, active, product, normal, positive, leaky]
  feeds: [{x: [[[[1, 2], [-3, -4]]]]}]
