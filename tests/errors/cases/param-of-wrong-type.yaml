params: {hidden: wide}
variables:
  w: {shape: [$(hidden * 2.5)]}
