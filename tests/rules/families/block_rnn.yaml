# device: cpu
inputs:
  x: float32[2, 4]
  xs: float32[5, 2, 4]
  h: float32[2, 3]
  hs: float32[5, 2, 3]
  last: float32[1, 2, 3]
  flat: float32[4]
  w: float32[7, 12]
  b: float32[12]
  peep: float32[3]
  w_ru: float32[7, 6]
  w_c: float32[7, 3]
  b_ru: float32[6]
nodes:
  gru: {op: GRUBlockCell, x: x, h_prev: h, w_ru: w_ru, w_c: w_c, b_ru: b_ru, b_c: peep}
  gru_back: {op: GRUBlockCellGrad, x: x, h_prev: h, w_ru: w_ru, w_c: w_c, b_ru: b_ru, b_c: peep, r: gru.r, u: gru.u, c: gru.c, d_h: h}
  gru_gates: {op: GRUBlockCellGrad, x: x, h_prev: h, w_ru: w_ru, w_c: w_c, b_ru: b_ru, b_c: peep, r: gru.u, u: gru.r, c: gru.c, d_h: h}  # error: wrong-pairing
  gru_weights: {op: GRUBlockCell, x: x, h_prev: h, w_ru: w_c, w_c: w_c, b_ru: b_ru, b_c: peep}  # error: wrong-shape
  unused_peephole: {op: LSTMBlockCell, x: x, cs_prev: h, h_prev: h, w: w, wci: flat, wcf: peep, wco: peep, b: b}
  used_peephole: {op: LSTMBlockCell, x: x, cs_prev: h, h_prev: h, w: w, wci: flat, wcf: peep, wco: peep, b: b, use_peephole: true}  # error: wrong-shape

  # Each of these four aborts the process.
  flat_x: {op: LSTMBlockCell, x: flat, cs_prev: h, h_prev: h, w: w, wci: peep, wcf: peep, wco: peep, b: b}  # error: shape-mismatch
  scalar_wci: {op: LSTMBlockCellGrad, x: x, cs_prev: h, h_prev: h, w: w, wci: 0.0, wcf: peep, wco: peep, b: b, i: h, cs: h, f: h, o: h, ci: h, co: h, cs_grad: h, h_grad: h, use_peephole: false}  # error: wrong-shape
  deep_grad: {op: LSTMBlockCellGrad, x: x, cs_prev: h, h_prev: h, w: w, wci: peep, wcf: peep, wco: peep, b: b, i: h, cs: h, f: h, o: h, ci: h, co: h, cs_grad: h, h_grad: last, use_peephole: false}  # error: wrong-shape
  last_step: {op: BlockLSTMGradV2, seq_len_max: 5, x: xs, cs_prev: h, h_prev: h, w: w, wci: peep, wcf: peep, wco: peep, b: b, i: hs, cs: hs, f: hs, o: hs, ci: hs, co: hs, h: hs, cs_grad: hs, h_grad: last, use_peephole: false}  # error: wrong-shape

  v1: {op: BlockLSTM, seq_len_max: 5, x: xs, cs_prev: h, h_prev: h, w: w, wci: peep, wcf: peep, wco: peep, b: b}
  v2: {op: BlockLSTMV2, seq_len_max: 4, x: xs, cs_prev: h, h_prev: h, w: w, wci: peep, wcf: peep, wco: peep, b: b}
  back: {op: BlockLSTMGradV2, seq_len_max: 4, x: xs, cs_prev: h, h_prev: h, w: w, wci: peep, wcf: peep, wco: peep, b: b, i: v2.i, cs: v2.cs, f: v2.f, o: v2.o, ci: v2.ci, co: v2.co, h: v2.h, cs_grad: hs, h_grad: hs, use_peephole: false}
  gate_order: {op: BlockLSTMGrad, seq_len_max: 4, x: xs, cs_prev: h, h_prev: h, w: w, wci: peep, wcf: peep, wco: peep, b: b, i: v2.i, cs: v2.cs, f: v2.f, o: v2.o, ci: v2.ci, co: v2.co, h: v2.h, cs_grad: hs, h_grad: hs, use_peephole: false}  # error: wrong-pairing
  clipped: {op: BlockLSTMGrad, seq_len_max: 5, x: xs, cs_prev: h, h_prev: h, w: w, wci: peep, wcf: peep, wco: peep, b: b, i: v1.i, cs: v1.cs, f: v1.f, o: v1.o, ci: v1.ci, co: v1.co, h: v1.h, cs_grad: hs, h_grad: hs, use_peephole: false}  # error: clipped-gradient
  too_long: {op: BlockLSTM, seq_len_max: 6, x: xs, cs_prev: h, h_prev: h, w: w, wci: peep, wcf: peep, wco: peep, b: b}  # error: out-of-range
  early: {op: BlockLSTM, seq_len_max: 3, x: xs, cs_prev: h, h_prev: h, w: w, wci: peep, wcf: peep, wco: peep, b: b}
  gate: {op: Neg, x: early.o}
