nodes:
  y: {op: StringUpper, input: hello world}
