description: The largest value in each window of an image with channels last, as Keras's MaxPooling2D.
params: {pool_size: 2, strides: $pool_size, padding: valid}
requires:
  pool_size: {test: $(min(pair(pool_size)) >= 1), expected: a number above 0 or a pair of them}
  strides: {test: $(min(pair(strides)) >= 1), expected: a number above 0 or a pair of them}
  padding:
    choices: [valid, same]
    test: $(0 <= pair(padding)[0] < pair(pool_size)[0] and 0 <= pair(padding)[1] < pair(pool_size)[1])
    expected: a number below pool_size or a pair of them
inputs:
  x: $T[batch, height, width, channels]
nodes:
  pooled:
    op: MaxPool
    input: x
    ksize: $([1] + pair(pool_size) + [1])
    strides: $([1] + pair(strides) + [1])
    padding: $(padding if is_text(padding) else 'EXPLICIT')
    explicit_paddings: $([] if is_text(padding) else [0, 0] + [pair(padding)[0]] * 2 + [pair(padding)[1]] * 2 + [0, 0])
outputs: {x: pooled}
