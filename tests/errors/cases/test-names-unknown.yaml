inputs:
  x: float32[batch, 3]
nodes:
  score: {op: Neg, x: x}
tests:
  one:
    feed: {xx: [[1, 2, 3]]}
    expect: {scores: [[-1, -2, -3]]}
