# A GRU's forward pass and its gradients, written out. Under cuDNN 9 only the V3 ops run, so build
# this with --device gpu or --device cpu; either rewrites the pair under the same names.
params:
  features: 2
  hidden: 3

inputs:
  x: float32[time, 1, $features]

constants:
  zero_state: {value: 0, shape: [1, 1, $hidden]}
  no_cell: 0.0 # a GRU has no cell state, but the op has the input

variables:
  weights:
    shape: [$(3 * hidden * (features + hidden + 2))]
    init: {uniform: [-0.5, 0.5], seed: 1}

nodes:
  rnn: {op: CudnnRNNV2, input: x, input_h: zero_state, input_c: no_cell, params: weights, rnn_mode: gru}
  # The gradients of the sum of all outputs.
  backprop:
    op: CudnnRNNBackpropV2
    input: x
    input_h: zero_state
    input_c: no_cell
    params: weights
    output: rnn.output
    output_h: rnn.output_h
    output_c: rnn.output_c
    output_backprop: {op: OnesLike, x: rnn.output}
    output_h_backprop: zero_state
    output_c_backprop: no_cell
    reserve_space: rnn.reserve_space
    host_reserved: rnn.host_reserved
    rnn_mode: gru

outputs:
  sequence: rnn.output
  d_x: backprop.input_backprop
  d_weights: backprop.params_backprop

tests:
  # One step from the GRU's equations, and its gradient by finite differences.
  one_step:
    feed:
      x: [[[1, 2]]]
      weights: {value: 0.1, shape: [63]}
    expect:
      sequence: [[[0.163065, 0.163065, 0.163065]]]
      d_x: [[[0.063848, 0.063848]]]
