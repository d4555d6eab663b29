params: {a: 1, b: 2}
variables:
  w: {shape: [$(max(a, b))]}
