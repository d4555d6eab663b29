description: Square roots by Newton's method, in a loop that runs until they are close enough.

inputs:
  x: float64[count]  # not negative

# A loop's functions take its variables by name, and only those that they need.
subgraphs:
  not_yet:
    params: {precision: null}
    inputs: [guess, x, turns]
    nodes:
      miss: {op: Abs, x: {op: Sub, x: {op: Square, x: guess}, y: x}}
      far: {op: Any, input: {op: Greater, x: miss, y: {op: Mul, x: x, y: $precision}}, axis: 0}
    outputs: {again: {op: LogicalAnd, x: far, y: {op: Less, x: turns, y: 100}}}
  improve:
    inputs: [guess, x, turns]
    outputs:  # x is not among them, so it stays as it is
      guess: {op: Mul, x: {op: AddV2, x: guess, y: {op: RealDiv, x: x, y: guess}}, y: 0.5}
      turns: {op: AddV2, x: turns, y: 1}

nodes:
  newton:
    op: While
    input: {guess: {op: OnesLike, x: x}, x: x, turns: 0}
    cond: {use: not_yet, precision: 1e-12}
    body: improve

outputs: {root: newton.guess, turns: newton.turns}

tests:
  known_roots:
    feed: {x: [2, 9, 0.25]}
    expect: {root: [1.41421356237, 3, 0.5]}
    tolerance: 1e-10
  right_from_the_start:
    feed: {x: [1]}
    expect: {root: [1], turns: 0}
