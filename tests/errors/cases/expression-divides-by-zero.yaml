params: {heads: 0}
constants:
  c: $(64 // heads)
