constants:
  table: {value: 1, file: table.npy}
