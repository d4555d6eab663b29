constants:
  table: {file: table.npy}
