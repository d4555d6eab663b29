description: Sorts customers' messages by topic, from raw text to a label.
inputs: {text: "string[batch]", label: "string[batch]"}
constants: {words: {file: text_classifier_words.txt}, topics: [billing, delivery, repair]}
nodes:
  ids: std.text_vectorization(text, words)
  bag: sum(where(ids[..., None] > 0, std.embedding(ids, len(words) + 2, 16), 0), axis=1)
  logits: std.dense(bag, units=len(topics))
  topic: std.lookup(argmax(logits, axis=1), topics)
  loss: mean(SparseSoftmaxCrossEntropyWithLogits(logits, std.lookup(label, topics)))
training: {step: {minimize: loss, optimizer: adam, learning_rate: 0.05}}
outputs: [topic]
tests: {no_words_is_ln_3: {feed: {text: ["?!"], label: [repair]}, expect: {loss: 1.098612}}}
