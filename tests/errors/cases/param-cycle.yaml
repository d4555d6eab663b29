params:
  a: $(b + 1)
  b: $(a + 1)
