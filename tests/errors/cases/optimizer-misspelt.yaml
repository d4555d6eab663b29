variables:
  w: {shape: []}
training:
  step: {minimize: w, optimizer: adamw, lr: 0.1}
