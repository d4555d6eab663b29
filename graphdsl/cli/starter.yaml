# A graphdsl spec. Try `graphdsl test`, `graphdsl run --random` and `graphdsl build` on it.
graphdsl: 1

params: # fixed at build time; change one with --set classes=5
  classes: 2

inputs: # what callers feed; `batch` is any size
  x: float32[batch, 3]

variables: # `graphdsl build --freeze` makes them constants
  weights: {shape: [3, $classes], init: {value: 0.5}}

nodes: # TensorFlow ops under their own names; `graphdsl ops MatMul` lists an op's fields
  logits: {op: MatMul, a: x, b: weights}
  probabilities: {op: Softmax, logits: logits}

outputs: [probabilities]

tests:
  equal_weights_give_equal_odds:
    feed: {x: [[1, 2, 3]]}
    expect:
      probabilities: {value: $(1 / classes), shape: [1, $classes]}
