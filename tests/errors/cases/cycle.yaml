nodes:
  a: {op: Neg, x: c}
  b: {op: Neg, x: a}
  c: {op: Neg, x: b}
