inputs:
  n: int8[3]
nodes:
  a: {op: AddV2, x: n, y: 300}
  b: {op: AddV2, x: n, y: 1.5}
