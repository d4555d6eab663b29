variables:
  w: {shape: []}
training:
  step: {minimize: w, optimizer: adamx, lr: 0.1}
