constants:
  table: {value: [1, 2, 3], shape: [2, 2]}
