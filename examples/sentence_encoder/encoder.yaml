description: all-MiniLM-L6-v2, which turns each text into 384 numbers of length 1.
params: {layers: 6, width: 384, heads: 12, epsilon: 1e-12}

subgraphs:
  wordpiece: wordpiece.yaml
  layer:
    params: {heads: null, epsilon: null}
    inputs: {x: "float32[batch, time, width]", mask: "bool[batch, time]"}
    nodes:
      attention: std.attention(x, attention_mask=mask[:, None], num_heads=$heads, key_dim=$width // $heads)
      mixed: std.layer_norm(x + attention, epsilon=$epsilon)
      wide: std.dense(mixed, 4 * $width)
      narrow: std.dense(gelu(wide), $width)
      result: std.layer_norm(mixed + narrow, epsilon=$epsilon)
    outputs: {x: result}

inputs: {text: "string[batch]"}
constants: {vocabulary: {file: minilm/vocab.txt}}
variables:
  positions: float32[512, $width]
  segment: float32[$width]

nodes:
  tokens: wordpiece(text, vocabulary, longest=256)
  words: std.embedding(tokens.ids, len(vocabulary), $width)
  start: std.layer_norm(words + segment + positions[:words.shape[1]], epsilon=$epsilon)
  stack: layer(start, tokens.mask, $heads, $epsilon, repeat=$layers)
  total: sum(where(tokens.mask[..., None], stack, 0), axis=1)
  embedding: total * rsqrt(sum(total ** 2, axis=1, keepdims=true))

weights:
  words: {torch: embeddings.word_embeddings}
  positions: array("embeddings.position_embeddings.weight")
  segment: array("embeddings.token_type_embeddings.weight")[0]
  start: {torch: embeddings.LayerNorm}
  stack/{i}/attention/{part}: {torch: "encoder.layer.{i}.attention.self.{part}"}
  stack/{i}/attention/attention_output: {torch: "encoder.layer.{i}.attention.output.dense"}
  stack/{i}/mixed: {torch: "encoder.layer.{i}.attention.output.LayerNorm"}
  stack/{i}/wide: {torch: "encoder.layer.{i}.intermediate.dense"}
  stack/{i}/narrow: {torch: "encoder.layer.{i}.output.dense"}
  stack/{i}/result: {torch: "encoder.layer.{i}.output.LayerNorm"}

outputs: [embedding]

tests:
  as_published:
    feed: {text: {file: reference.npz, key: text}}
    expect:
      tokens.ids: {file: reference.npz, key: ids}
      embedding: {file: reference.npz, key: embedding}
