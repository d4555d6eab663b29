description: Attention of x to value, by default to itself, as Keras's MultiHeadAttention.
params:
  num_heads: null
  key_dim: null
  value_dim: $key_dim
  output_shape: $width
  dropout: 0
  use_bias: true
  use_causal_mask: false
  use_cache: $past
  compute_dtype: $('float32' if T in ['float16', 'bfloat16'] else T)
requires:
  dropout: {test: $(0 <= dropout < 1), expected: a number from 0 to below 1}

inputs:
  x: $T[batch, targets, width]
  value: {dtype: $T, shape: [batch, sources, value_width], default: x}
  key: {dtype: $T, shape: [batch, sources, key_width], default: value}
  attention_mask: {dtype: bool, optional: true}
  past: {dtype: $T, shape: [batch, num_heads, earlier, $(key_dim + value_dim)], optional: true}

# Each kernel starts as Glorot's would for one matrix, with the heads side by side.
variables:
  query/kernel:
    dtype: $T
    shape: [$width, $num_heads, $key_dim]
    init: {glorot_uniform: true, fans: [$width, $(num_heads * key_dim)]}
  key/kernel:
    dtype: $T
    shape: [$key_width, $num_heads, $key_dim]
    init: {glorot_uniform: true, fans: [$key_width, $(num_heads * key_dim)]}
  value/kernel:
    dtype: $T
    shape: [$value_width, $num_heads, $value_dim]
    init: {glorot_uniform: true, fans: [$value_width, $(num_heads * value_dim)]}
  attention_output/kernel:
    dtype: $T
    shape: [$num_heads, $value_dim, $output_shape]
    init: {glorot_uniform: true, fans: [$(num_heads * value_dim), $output_shape]}
  query/bias: {when: $use_bias, dtype: $T, shape: [$num_heads, $key_dim]}
  key/bias: {when: $use_bias, dtype: $T, shape: [$num_heads, $key_dim]}
  value/bias: {when: $use_bias, dtype: $T, shape: [$num_heads, $value_dim]}
  attention_output/bias: {when: $use_bias, dtype: $T, shape: [$output_shape]}

subgraphs:
  # One MatMul over all positions, with the heads side by side. The result is [batch, heads, length, depth].
  by_head:
    inputs: {x: "$T[batch, length, size]", kernel: "$T[size, heads, depth]", bias: {optional: true}}
    nodes:
      product: MatMul(reshape(x, [-1, $size]), reshape(kernel, [$size, -1]))
      flat: BiasAdd(product, ravel(bias)) if $bias else product
      split: transpose(reshape(flat, [$batch, $length, $heads, $depth]), [0, 2, 1, 3])

nodes:
  queries: by_head(x, query.kernel, query.bias if $use_bias else None)
  new_keys: by_head(key, key.kernel, key.bias if $use_bias else None)
  new_values: by_head(value, value.kernel, value.bias if $use_bias else None)
  keys: concat([past[..., :$key_dim], new_keys], axis=2) if $past else new_keys
  values: concat([past[..., $key_dim:], new_values], axis=2) if $past else new_values

  logits: astype(queries, $compute_dtype) * $key_dim ** -0.5 @ astype(keys, $compute_dtype).mT
  causal:
    when: $use_causal_mask
    expr: arange(keys.shape[2]) <= expand_dims(arange($targets) + $earlier if $past else arange($targets), 1)
  given:
    when: $attention_mask
    expr: expand_dims(attention_mask, 1) if attention_mask.ndim == 3 else attention_mask
  allowed:
    when: $(attention_mask or use_causal_mask)
    expr: given & causal if $(attention_mask and use_causal_mask) else given if $attention_mask else causal
  # The outer `where` gives zeros for a position that may attend to nothing.
  weights: >
    where(allowed, softmax(where(allowed, logits, -1e9)), 0)
    if $(attention_mask or use_causal_mask) else softmax(logits)
  scores: std.dropout(astype(weights, $T), rate=$dropout)

  mixed: reshape(transpose(scores @ values, [0, 2, 1, 3]), [-1, $num_heads * $value_dim])
  product: MatMul(mixed, reshape(attention_output.kernel, [$num_heads * $value_dim, -1]))
  result: reshape(BiasAdd(product, attention_output.bias) if $use_bias else product, [$batch, $targets, $output_shape])

outputs:
  x: result
  attention_scores: scores
  present: {when: $use_cache, expr: "concat([keys, values], axis=-1)"}
