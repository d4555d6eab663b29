description: Square roots by Newton's method, in a loop that runs until they are close enough.

inputs:
  x: float32[count]  # not negative

# A loop's functions take its variables by name, and only those that they need.
subgraphs:
  not_yet:
    params: {precision: null}
    inputs: [guess, x, turns]
    nodes:
      again: any(abs(guess ** 2 - x) > x * $precision) & (turns < 100)
  improve:
    inputs: [guess, x, turns]
    outputs:  # x is not among them, so it stays as it is
      guess: {expr: (guess + x / guess) * 0.5}
      turns: {expr: turns + 1}

nodes:
  newton:
    op: While
    input: {guess: {expr: ones_like(x)}, x: x, turns: 0}
    cond: {use: not_yet, precision: 1e-6}
    body: improve

outputs: {root: newton.guess, turns: newton.turns}

tests:
  known_roots:
    feed: {x: [2, 9, 0.25]}
    expect: {root: [1.4142136, 3, 0.5]}
    tolerance: 1e-5
  right_from_the_start:
    feed: {x: [1]}
    expect: {root: [1], turns: 0}
