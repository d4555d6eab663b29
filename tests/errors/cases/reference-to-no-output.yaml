nodes:
  nothing: {op: NoOp}
  y: {op: Neg, x: nothing}
