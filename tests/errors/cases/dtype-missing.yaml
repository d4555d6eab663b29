inputs:
  x: {shape: [3]}
