description: Sorts customers' messages by topic, with a new head on the pretrained encoder.
subgraphs: {minilm: encoder.yaml}

inputs: {text: "string[batch]", label: "string[batch]"}
constants: {topics: [billing, delivery, repair]}

nodes:
  encoder: {use: minilm, text: text, trainable: false}
  head: std.dense(encoder, units=len(topics))
  topic: std.lookup(argmax(head, axis=1), topics)
  loss: mean(SparseSoftmaxCrossEntropyWithLogits(head, std.lookup(label, topics)))
  correct: {expr: topic == label, allow: [unused-node]}  # for --metric
  rate: 0.2 / sqrt(1 + float32(step.iterations))

training:
  step: {minimize: loss, optimizer: adamw, learning_rate: rate}

outputs: [topic]
