# One step of TensorFlow's block GRU, and its gradients.
inputs:
  x: float32[batch, 2]
  h_prev: float32[batch, 2]
  d_h: float32[batch, 2]

constants:
  w_ru: [[0.1, -0.2, 0.3, 0.4], [0.5, 0.1, -0.3, 0.2], [-0.4, 0.3, 0.2, 0.1], [0.2, 0.2, -0.1, -0.5]]
  w_c: [[0.3, -0.1], [0.2, 0.4], [-0.5, 0.1], [0.1, 0.6]]
  b_ru: {value: 0.1, shape: [4]}
  b_c: {value: 0, shape: [2]}

nodes:
  cell: {op: GRUBlockCell, x: x, h_prev: h_prev, w_ru: w_ru, w_c: w_c, b_ru: b_ru, b_c: b_c}
  grad:
    op: GRUBlockCellGrad
    x: x
    h_prev: h_prev
    w_ru: w_ru
    w_c: w_c
    b_ru: b_ru
    b_c: b_c
    r: cell.r
    u: cell.u
    c: cell.c
    d_h: d_h
  # The op gives the gradient before the gates' activation; that of their weights follows from it.
  d_w_ru:
    op: MatMul
    a: {op: ConcatV2, values: [x, h_prev], axis: 1}
    b: grad.d_r_bar_u_bar
    transpose_a: true

outputs:
  h: cell.h
  d_x: grad.d_x
  d_h_prev: grad.d_h_prev
  d_w_ru: d_w_ru

tests:
  # From the cell's equations, and by finite differences.
  one_row:
    feed: {x: [[1, 2]], h_prev: [[0.5, -0.5]], d_h: [[1, 1]]}
    expect:
      h: [[0.478724, -0.264237]]
      d_x: [[0.036767, 0.098006]]
