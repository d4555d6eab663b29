variables:
  w: {init: ones}
