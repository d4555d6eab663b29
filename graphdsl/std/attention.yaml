description: Attention of x to value, by default to itself, as Keras's MultiHeadAttention.
params:
  num_heads: null
  key_dim: null
  value_dim: $key_dim
  output_shape: $width
  dropout: 0
  use_bias: true
  use_causal_mask: false
inputs:
  x: $T[batch, targets, width]
  value: {dtype: $T, shape: [batch, sources, value_width], default: x}
  key: {dtype: $T, shape: [batch, sources, key_width], default: value}
  attention_mask: {dtype: bool, shape: [...mask_dims], default: true}
# Each kernel starts as Glorot's would for one matrix, with the heads side by side.
variables:
  query/kernel:
    dtype: $T
    shape: [$width, $num_heads, $key_dim]
    init: {uniform: [$(-(6 / (width + num_heads * key_dim)) ** 0.5), $((6 / (width + num_heads * key_dim)) ** 0.5)]}
  key/kernel:
    dtype: $T
    shape: [$key_width, $num_heads, $key_dim]
    init: {uniform: [$(-(6 / (key_width + num_heads * key_dim)) ** 0.5), $((6 / (key_width + num_heads * key_dim)) ** 0.5)]}
  value/kernel:
    dtype: $T
    shape: [$value_width, $num_heads, $value_dim]
    init: {uniform: [$(-(6 / (value_width + num_heads * value_dim)) ** 0.5), $((6 / (value_width + num_heads * value_dim)) ** 0.5)]}
  attention_output/kernel:
    dtype: $T
    shape: [$num_heads, $value_dim, $output_shape]
    init: {uniform: [$(-(6 / (output_shape + num_heads * value_dim)) ** 0.5), $((6 / (output_shape + num_heads * value_dim)) ** 0.5)]}
  query/bias: {when: $use_bias, dtype: $T, shape: [$num_heads, $key_dim]}
  key/bias: {when: $use_bias, dtype: $T, shape: [$num_heads, $key_dim]}
  value/bias: {when: $use_bias, dtype: $T, shape: [$num_heads, $value_dim]}
  attention_output/bias: {when: $use_bias, dtype: $T, shape: [$output_shape]}
subgraphs:
  # Without `to`, widens float16 and bfloat16, in which squares overflow and sums stop growing.
  cast:
    params: {to: "$('float32' if T in ['float16', 'bfloat16'] else T)"}
    inputs: {x: $T}
    nodes: {cast: {when: $(T != to), op: Cast, x: x, DstT: $to}}
    outputs: {x: $('cast' if T != to else 'x')}
  # One MatMul over all positions, with the heads side by side. `size` is that of a position.
  project:
    params: {size: null, use_bias: null}
    inputs: [x, kernel, bias]
    nodes:
      product:
        op: MatMul
        a: {op: Reshape, tensor: x, shape: [-1, $size]}
        b: {op: Reshape, tensor: kernel, shape: [$size, -1]}
      biased: {when: $use_bias, op: BiasAdd, value: product, bias: {op: Reshape, tensor: bias, shape: [-1]}}
    outputs: {x: $('biased' if use_bias else 'product')}
  by_head:
    params: {use_bias: null}
    inputs: {x: "$T[batch, length, size]", kernel: "$T[size, heads, depth]", bias: $T}
    nodes:
      flat: {use: project, x: x, kernel: kernel, bias: bias, size: $size, use_bias: $use_bias}
      split: {op: Reshape, tensor: flat, shape: [$batch, $length, $heads, $depth]}
    outputs: {x: {op: Transpose, x: split, perm: [0, 2, 1, 3]}}
nodes:
  queries: {use: by_head, x: x, kernel: query/kernel, bias: $('query/bias' if use_bias else 'x'), use_bias: $use_bias}
  keys: {use: by_head, x: key, kernel: key/kernel, bias: $('key/bias' if use_bias else 'x'), use_bias: $use_bias}
  values: {use: by_head, x: value, kernel: value/kernel, bias: $('value/bias' if use_bias else 'x'), use_bias: $use_bias}
  logits:
    op: BatchMatMulV2
    x: {op: Mul, x: {use: cast, x: queries}, y: $(key_dim ** -0.5)}
    y: {use: cast, x: keys}
    adj_y: true
  given: {when: $(len(mask_dims) > 0), op: ExpandDims, input: attention_mask, axis: -3}
  allowed:
    when: $(use_causal_mask or len(mask_dims) > 0)
    op: LogicalAnd
    x: $('given' if len(mask_dims) > 0 else 'attention_mask')
    y: $('earlier' if use_causal_mask else true)
  earlier:
    when: $use_causal_mask
    op: MatrixBandPart
    input: {op: Fill, dims: [$targets, $sources], value: true}
    num_lower: -1
    num_upper: 0
  # The second choice gives zeros for a position that may attend to nothing.
  masked:
    when: $(use_causal_mask or len(mask_dims) > 0)
    op: SelectV2
    condition: allowed
    t: {op: Softmax, logits: {op: SelectV2, condition: allowed, t: logits, e: -1e9}}
    e: 0
  unmasked: {when: $(not (use_causal_mask or len(mask_dims) > 0)), op: Softmax, logits: logits}
  scores:
    use: std.dropout
    x: {use: cast, x: $('masked' if use_causal_mask or len(mask_dims) > 0 else 'unmasked'), to: $T}
    rate: $dropout
  merged:
    use: project
    x: {op: Transpose, x: {op: BatchMatMulV2, x: scores, y: values}, perm: [0, 2, 1, 3]}
    kernel: attention_output/kernel
    bias: $('attention_output/bias' if use_bias else 'x')
    size: $(num_heads * value_dim)
    use_bias: $use_bias
  result: {op: Reshape, tensor: merged, shape: [$batch, $targets, $output_shape]}
outputs: {x: result, attention_scores: scores}
