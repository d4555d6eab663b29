description: Looks up a vector for each integer, as Keras's Embedding.
params: {input_dim: null, output_dim: null, dtype: float32}
inputs: [x]
variables:
  embeddings: {dtype: $dtype, shape: [$input_dim, $output_dim], init: {uniform: [-0.05, 0.05]}}
nodes:
  rows: GatherV2(embeddings, x, axis=0)  # not embeddings[x], which would take -1 for the last row
outputs: {x: rows}
