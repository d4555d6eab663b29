description: A transformer encoder of six blocks.

params: {vocabulary: 1000, longest: 128, width: 64, heads: 4, blocks: 6, dropout: 0.1}

inputs:
  tokens: int32[batch, time]  # 0 is padding

subgraphs:
  block:
    params: {heads: null, dropout: null}
    inputs: {x: "float32[batch, time, width]", mask: "bool[batch, 1, time]"}
    nodes:
      attention: std.attention(x, attention_mask=mask, num_heads=$heads, key_dim=$width // $heads)
      first: std.layer_norm(x + std.dropout(attention, $dropout))
      wide: std.dense(first, units=4 * $width)
      narrow: std.dense(relu(wide), units=$width)
      second: std.layer_norm(first + std.dropout(narrow, $dropout))
    outputs: {x: second}

nodes:
  words: std.embedding(tokens, input_dim=$vocabulary, output_dim=$width)
  places: std.embedding(arange($time), input_dim=$longest, output_dim=$width)
  # Each copy's x feeds the next; all get the same mask, and each has weights of its own.
  encoder: block(words + places, mask=tokens[:, None] != 0, heads=$heads, dropout=$dropout, repeat=$blocks)
  glimpse: encoder[:, :1, :3]

outputs: {encoded: encoder}

tests:  # From the same network in Keras, given these initial weights.
  three_tokens: {feed: {tokens: [[7, 300, 42]]}, expect: &keras {glimpse: [[[0.358587, -1.114849, -1.02605]]]}}
  padding_changes_nothing: {feed: {tokens: [[7, 300, 42, 0, 0]]}, expect: *keras}
