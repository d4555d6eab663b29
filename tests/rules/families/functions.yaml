# device: cpu
inputs:
  x: float32[2, 3]
subgraphs:
  past_the_end:
    inputs: {x: null}
    nodes:
      row: {op: GatherV2, params: x, indices: 2, axis: 0}  # error: index-out-of-range
    outputs: [row]
  for_xla:
    inputs: {x: null}
    nodes:
      sums: {op: SegmentSumV2, data: x, segment_ids: [0, 1], num_segments: 2}
    outputs: [sums]
nodes:
  called: {op: PartitionedCall, args: {x: x}, f: past_the_end}
  compiled: {op: PartitionedCall, args: {x: x}, f: for_xla, attrs: {_XlaMustCompile: true}}
