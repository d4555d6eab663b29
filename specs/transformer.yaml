description: A transformer encoder of six blocks.

params: {vocabulary: 1000, longest: 128, width: 64, heads: 4, blocks: 6, dropout: 0.1}

inputs:
  tokens: int32[batch, time]  # 0 is padding

subgraphs:
  block:
    params: {heads: null, dropout: null}
    inputs: {x: "float32[batch, time, width]", mask: "bool[batch, 1, time]"}
    nodes:
      attention: {use: std.attention, x: x, attention_mask: mask, num_heads: $heads, key_dim: $(width // heads)}
      first: {use: std.layer_norm, x: {op: AddV2, x: x, y: {use: std.dropout, x: attention, rate: $dropout}}}
      wide: {use: std.dense, x: first, units: $(4 * width)}
      narrow: {use: std.dense, x: {op: Relu, features: wide}, units: $width}
      second: {use: std.layer_norm, x: {op: AddV2, x: first, y: {use: std.dropout, x: narrow, rate: $dropout}}}
    outputs: {x: second}

nodes:
  words: {use: std.embedding, x: tokens, input_dim: $vocabulary, output_dim: $width}
  places: {use: std.embedding, x: {op: Range, start: 0, limit: $time, delta: 1}, input_dim: $longest, output_dim: $width}
  # Each copy's x feeds the next; all get the same mask, and each has weights of its own.
  encoder:
    use: block
    repeat: $blocks
    x: {op: AddV2, x: words, y: places}
    mask: {op: ExpandDims, input: {op: NotEqual, x: tokens, y: 0}, axis: 1}
    heads: $heads
    dropout: $dropout
  glimpse: {op: Slice, input: encoder, begin: [0, 0, 0], size: [-1, 1, 3]}

outputs: {encoded: encoder}

tests:  # From the same network in Keras, given these initial weights.
  three_tokens: {feed: {tokens: [[7, 300, 42]]}, expect: &keras {glimpse: [[[0.358587, -1.114849, -1.02605]]]}}
  padding_changes_nothing: {feed: {tokens: [[7, 300, 42, 0, 0]]}, expect: *keras}
