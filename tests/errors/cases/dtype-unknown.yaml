inputs:
  a: flaot32[3]
  b: int[3]
  c: {dtype: fp16, shape: [3]}
