# The kernel aborts on several numbers of buckets, which nothing can know before x is fed.
inputs: {x: float32}
nodes:
  log: {op: PrintV2, input: {value: ran}, output_stream: "file://log.txt"}
  say: {op: PrintV2, input: {value: hello}}
  before: {op: Mul, x: x, y: [1., 1.], after: [log, say]}
  cross:
    op: SparseCrossHashed
    indices: [[[0, 0]]]
    values: [[1]]
    shapes: [[1, 1]]
    dense_inputs: [[[1]]]
    num_buckets: {op: Cast, x: before, DstT: int64}
    strong_hash: false
    salt: [1, 2]
  y: {op: Neg, x: cross.output_values}
tests:
  flat: {feed: {x: [1]}, expect: {y: [0]}}
