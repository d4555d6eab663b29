inputs: {x: float32}
subgraphs:
  more: {inputs: [i], outputs: {go: {op: Less, x: i, y: 3}}}
  step:
    inputs: [x, i]
    constants:
      m: {value: 0, dtype: float32, shape: [1, 1]}
      w: {value: 0, dtype: float32, shape: [2, 4]}
      p: {value: 0, dtype: float32, shape: [1]}
      b: {value: 0, dtype: float32, shape: [4]}
    nodes:
      cell: {op: LSTMBlockCell, x: x, cs_prev: m, h_prev: m, w: w, wci: p, wcf: p, wco: p, b: b}
    outputs: {x: cell.h, i: {op: AddV2, x: i, y: 1}}
nodes:
  cell: {op: Neg, x: x}  # of the same name, and not to blame
  loop: {op: While, input: {x: cell, i: 0}, cond: more, body: step}
outputs: {y: loop.x}
