params: {n: 2}
constants:
  a: $($n * 2)
  b: $n * 2
  c: ${n}
