inputs:
  x: float32[batch, 3]
nodes:
  y: {op: tf.nn.softmax, logits: x}
  m: {op: reduce_mean, input: x, axis: 0}
