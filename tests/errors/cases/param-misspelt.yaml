params: {hidden: 8}
variables:
  w: {shape: [$hiden]}
