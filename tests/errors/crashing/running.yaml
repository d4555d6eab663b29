# The kernel aborts on an x of rank 1, which nothing can know before it is fed.
inputs: {x: float32}
constants:
  m: {value: 0, dtype: float32, shape: [1, 1]}
  w: {value: 0, dtype: float32, shape: [2, 4]}
  p: {value: 0, dtype: float32, shape: [1]}
  b: {value: 0, dtype: float32, shape: [4]}
nodes:
  log: {op: PrintV2, input: {value: ran}, output_stream: "file://log.txt"}
  say: {op: PrintV2, input: {value: hello}}
  before: {op: Neg, x: x, after: [log, say]}
  cell: {op: LSTMBlockCell, x: before, cs_prev: m, h_prev: m, w: w, wci: p, wcf: p, wco: p, b: b}
  y: {op: Neg, x: cell.h}
tests:
  flat: {feed: {x: [1]}, expect: {y: [[0]]}}
