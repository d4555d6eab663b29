params: {hidden: null}
variables:
  w: {shape: [$hidden]}
