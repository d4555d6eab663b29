variables:
  v: {shape: [2], init: glorot}
  w: {shape: [2], init: {unifrom: [0, 1]}}
