# Sentences are padded to the longest of their batch; `lengths` says where each one ends.
description: Tags each word of a sentence, with two layers of bidirectional LSTM.

params: {vocabulary: 100, width: 16, hidden: 32, classes: 5}

inputs:
  words: int32[batch, time]
  lengths: int32[batch]
  tags: int32[batch, time]

nodes:
  vectors: std.embedding(words, input_dim=$vocabulary, output_dim=$width)
  # CudnnRNNV3 on a GPU; on a CPU, loops that compute the same from the same weights.
  lstm: {use: std.rnn, repeat: 2, x: vectors, lengths: lengths, units: $hidden, bidirectional: true}
  logits: std.dense(lstm, units=$classes)
  predicted: ArgMax(logits, 2, output_type=int32)

  # The loss is the mean over real words. The tags of the padding may be anything.
  is_word: arange($time) < lengths[:, None]
  errors: SparseSoftmaxCrossEntropyWithLogits(logits[is_word], tags[is_word])
  loss: mean(errors)

training:
  step: {minimize: loss, optimizer: adam, learning_rate: 0.01, clip_norm: 5}

outputs: {scores: logits, predicted: predicted}

tests:
  # From the same network in Keras, given these initial weights.
  padded_batch:
    feed: {words: [[5, 17, 42], [99, 0, 0]], lengths: [3, 1], tags: [[0, 1, 2], [4, -1, -1]]}
    expect: {loss: 1.6086148}
    tolerance: 1e-6
