# device: none
inputs:
  n: int32[2, 2]
  steps: float32[5, 2, 3]
  h: float32[1, 2, 4]
  p: float32[144]
  planes: int64[1, 4, 2, 2]
nodes:
  on_a_cpu: {op: MatMul, a: n, b: n}
  on_a_gpu: {op: CudnnRNNV3, input: steps, input_h: h, input_c: h, params: p, sequence_lengths: [5, 5]}
  on_a_tpu: {op: CrossReplicaSum, input: h, group_assignment: [[0]]}
  on_a_worker: {op: Neg, x: h, device: "/job:worker/replica:0/task:1/device:GPU:*"}
  old: {op: CudnnRNNV2, input: steps, input_h: h, input_c: h, params: p}  # warning: needs-device
  spread: {op: DepthToSpace, input: planes, block_size: 2, data_format: NCHW}  # warning: needs-device
  nowhere: {op: RealDiv, x: n, y: n}  # error: no-kernel
  cuda: {op: Neg, x: h, device: "cuda:0"}  # error: invalid-device
  waived: {op: RealDiv, x: n, y: n, allow: [no-kernel]}
  waived_other: {op: RealDiv, x: n, y: n, allow: [wrong-shape]}  # error: no-kernel
  downstream: {op: RealDiv, x: nowhere, y: n}
