# Reads scikit-learn's 8 x 8 digits. docs/training.md shows how to make digits.npz and train this.
description: A small CNN with batch norm and dropout.

params: {filters: 16}

inputs:
  images: float32[batch, 8, 8, 1]
  labels: int64[batch]

subgraphs:
  block:
    params: {filters: null}
    inputs: [x]
    nodes:
      conv: std.conv2d(x, $filters, kernel_size=3, padding="same", use_bias=false)
      norm: std.batch_norm(conv, momentum=0.9)
    outputs: {x: {expr: relu(norm)}}

nodes:
  blocks: {use: block, repeat: 2, x: images, filters: $(filters * 2 ** index)}
  pooled: std.max_pool(blocks, pool_size=2)
  flat: reshape(pooled, [-1, prod(pooled.shape[1:])])
  thinned: std.dropout(flat, rate=0.3)  # acts only under `graphdsl train`
  logits: std.dense(thinned, units=10)
  probabilities: softmax(logits)
  digit: argmax(logits, axis=1)
  errors: SparseSoftmaxCrossEntropyWithLogits(logits, labels)
  loss: mean(errors)

training:
  step: {minimize: loss, optimizer: adam, learning_rate: 2e-3}

outputs: [probabilities, digit]

tests:
  # Biases start at zero, so a blank image is any digit with chance 1/10, and the loss is ln 10.
  blank_image:
    feed: {images: {value: 0, shape: [1, 8, 8, 1]}, labels: [7]}
    expect: {probabilities: {value: 0.1, shape: [1, 10]}, loss: 2.302585}
  # From the same network in Keras, given these initial weights.
  white_image:
    feed: {images: {value: 1, shape: [1, 8, 8, 1]}, labels: [7]}
    expect: {loss: 2.44115}
