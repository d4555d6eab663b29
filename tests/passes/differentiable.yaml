# Each subgraph whose name starts with a capital is a case for test_gradients.py, which feeds its
# inputs at random. An input called `table` or `weight` is given a variable.
subgraphs:
  below:
    params: {limit: null}
    inputs: [i]
    outputs: {more: {op: Less, x: i, y: $limit}}
  turn:
    params: {by: 1}
    inputs: [i, v, a]
    outputs:
      i: {op: AddV2, x: i, y: $by}
      v: {op: Sin, x: {op: Mul, x: v, y: a}}
  swap:
    inputs: [i, a, b]
    outputs: {i: {op: AddV2, x: i, y: 1}, a: b, b: {op: Mul, x: {op: Sin, x: a}, y: b}}
  grow:
    inputs: [i, v]
    outputs:
      i: {op: AddV2, x: i, y: 1}
      v: {op: ConcatV2, values: [{op: Square, x: v}, {op: Sin, x: v}], axis: 0}
  outer_turn:
    inputs: [i, v, a]
    nodes:
      inner: {op: While, input: {i: i, v: v, a: a}, cond: {use: below, limit: 4}, body: turn}
    outputs: {i: {op: AddV2, x: i, y: 1}, v: inner.v}
  look_up:
    inputs: [i, v, table]
    nodes:
      row: {op: ResourceGather, resource: table, indices: {op: FloorMod, x: i, y: 2}, dtype: float64}
    outputs:
      i: {op: AddV2, x: i, y: 1}
      v: {op: Sin, x: {op: Mul, x: {op: Mul, x: v, y: row}, y: {op: Sum, input: table, axis: [0, 1]}}}
  with_a_passenger:
    inputs: [i, v, other]
    outputs:
      i: {op: AddV2, x: i, y: 1}
      v: {op: Sin, x: v}
      # Neither the missing gradient nor the infinite one may touch that of v.
      other: {op: AddV2, x: {op: TruncateMod, x: v, y: other}, y: {op: Sqrt, x: {op: Sub, x: v, y: v}}}
  product: {inputs: [v, a], outputs: {y: {op: Mul, x: {op: Exp, x: v}, y: a}}}
  sine: {inputs: [v], outputs: {y: {op: Sin, x: v}}}
  same: {inputs: [a], outputs: {y: a}}
  branching_turn:
    inputs: [i, v, a]
    nodes:
      either:
        op: If
        cond: {op: Equal, x: i, y: 1}
        input: {v: v, a: a}
        then_branch: product
        else_branch: sine
    outputs: {i: {op: AddV2, x: i, y: 1}, v: either.y}

  LoopFromOne:
    inputs: {x: "float64[3]", weight: "float64[3]"}
    nodes:
      loop: {op: While, input: {i: 1, v: x, a: weight}, cond: {use: below, limit: 4}, body: turn}
    outputs: {y: loop.v}
  LoopByTwo:
    inputs: {x: "float64[3]", a: "float64[3]"}
    nodes:
      loop:
        op: While
        input: {v: x, a: a, i: 0}
        cond: {use: below, limit: 6}
        body: {use: turn, by: 2}
    outputs: {y: loop.v}
  LoopOfNoTurns:
    inputs: {x: "float64[3]"}
    nodes:
      loop: {op: While, input: {i: 9, v: x, a: x}, cond: {use: below, limit: 4}, body: turn}
    outputs: {y: loop.v}
  LoopThatSwaps:
    inputs: {a: "float64[3]", b: "float64[3]"}
    nodes:
      loop: {op: While, input: {i: 0, a: a, b: b}, cond: {use: below, limit: 3}, body: swap}
    outputs: {y: loop.a}
  LoopThatGrows:
    inputs: {x: "float64[2]"}
    nodes:
      loop: {op: While, input: {i: 0, v: x}, cond: {use: below, limit: 2}, body: grow}
    outputs: {y: {op: EnsureShape, input: loop.v, shape: [8]}}
  LoopInALoop:
    inputs: {x: "float64[3]", weight: "float64[3]"}
    nodes:
      loop: {op: While, input: {i: 1, v: x, a: weight}, cond: {use: below, limit: 3}, body: outer_turn}
    outputs: {y: loop.v}
  LoopWithAPassenger:
    inputs: {x: "float64[3]"}
    nodes:
      loop:
        op: While
        input: {i: 0, v: x, other: x}
        cond: {use: below, limit: 2}
        body: with_a_passenger
    outputs: {y: loop.v}
  EmbeddingInALoop:
    inputs: {x: "float64[2]", table: "float64[3, 2]"}
    nodes:
      loop: {op: While, input: {i: 0, v: x, table: table}, cond: {use: below, limit: 3}, body: look_up}
    outputs: {y: loop.v}
  IfInALoop:
    inputs: {x: "float64[3]", weight: "float64[3]"}
    nodes:
      loop:
        op: While
        input: {i: 0, v: x, a: weight}
        cond: {use: below, limit: 3}
        body: branching_turn
    outputs: {y: loop.v}
  BothBranches:
    inputs: {x: "float64[3]", weight: "float64[3]"}
    nodes:
      first: {op: If, cond: true, input: {v: x, a: weight}, then_branch: product, else_branch: sine}
      second: {op: If, cond: false, input: {v: first, a: x}, then_branch: product, else_branch: sine}
    outputs: {y: second}
  Cases:
    inputs: {x: "float64[3]", a: "float64[3]"}
    nodes:
      first: {op: Case, branch_index: 1, input: {v: x, a: a}, branches: [sine, product, same]}
      second: {op: Case, branch_index: 2, input: {v: x, a: first}, branches: [sine, product, same]}
    outputs: {y: second}
  Calls:
    inputs: {x: "float64[3]", weight: "float64[3]"}
    nodes:
      first: {op: PartitionedCall, args: {v: x, a: x}, f: product}
      second: {op: StatefulPartitionedCall, args: {i: 1, v: first, a: weight}, f: outer_turn}
    outputs: {y: second.v}
  SwitchAndMerge:
    inputs: {x: "float64[3]"}
    nodes:
      fork: {op: Switch, data: x, pred: true}
    outputs:
      y: {op: Merge, inputs: [{op: Square, x: fork.output_false}, {op: Sin, x: fork.output_true}]}

  Embedding:
    inputs: {table: "float64[4, 2]"}
    nodes:
      rows: {op: ResourceGather, resource: table, indices: [[0, 2], [2, 2]], dtype: float64}
    outputs: {y: {op: Mul, x: rows, y: {op: GatherV2, params: table, indices: [1, 2], axis: 0}}}
  BatchedEmbedding:
    inputs: {table: "float64[2, 3, 2]"}
    outputs:
      y: {op: ResourceGather, resource: table, indices: [[0, 2], [1, 1]], batch_dims: 1, dtype: float64}
  PadWithAValue:
    inputs: {x: "float64[2]", filling: "float64[]"}
    outputs: {y: {op: PadV2, input: x, paddings: [[1, 2]], constant_values: filling}}
  CrossEntropyWithAnyLabels:
    inputs: {x: "float64[2, 3]", labels: "float64[2, 3]"}
    outputs: {y: {op: SoftmaxCrossEntropyWithLogits, features: x, labels: labels}}
  DilatedConvolution:
    inputs: {x: "float32[1, 4, 5, 1]", w: "float32[2, 2, 1, 1]"}
    nodes:
      padded: {<<: &conv {op: Conv2D, filter: w, strides: [1, 1, 1, 1]}, input: x, dilations: [1, 2, 3, 1], padding: SAME}
    outputs: {y: {<<: *conv, input: padded, dilations: [1, 2, 2, 1], padding: VALID}}
  DilatedConvolutionWithPaddings:
    inputs: {x: "float32[1, 4, 5, 1]", w: "float32[2, 2, 1, 1]"}
    outputs:
      y: {<<: *conv, input: x, dilations: [1, 2, 2, 1], padding: EXPLICIT, explicit_paddings: [0, 0, 1, 2, 0, 1, 0, 0]}
  DilatedConvolutionWithStrides:
    inputs: {x: "float32[1, 5, 6, 2]", w: "float32[2, 2, 2, 1]"}
    outputs: {y: {<<: *conv, input: x, strides: [1, 2, 2, 1], dilations: [1, 2, 3, 1], padding: SAME}}

  times: {inputs: [p, q], outputs: {y: {op: Mul, x: p, y: q}}}
  gap: {inputs: [p, q], outputs: {y: {op: Sub, x: {op: Sin, x: p}, y: q}}}
  BranchesGivenOneTensorTwice:
    inputs: {x: "float64[3]"}
    nodes:
      first: {<<: &pick {op: If, then_branch: times, else_branch: gap}, cond: true, input: {p: x, q: x}}
      second: {<<: *pick, cond: false, input: {p: first, q: first}}
    outputs: {y: {op: Case, branch_index: 0, branches: [times, gap], input: {p: second, q: second}}}
  BranchesGivenOneVariableTwice:
    inputs: {weight: "float64[3]"}
    outputs: {y: {<<: *pick, cond: true, input: {p: weight, q: weight}}}
  ConditionsThatAreNotBool:
    inputs: {x: "float64[3]", z: "float64[3]"}
    nodes:
      number: {<<: *pick, cond: 2, input: {p: x, q: z}}
      zero: {<<: *pick, cond: 0, input: {p: number, q: z}}
      vector: {<<: *pick, cond: [false], input: {p: zero, q: z}}
    outputs: {y: {<<: *pick, cond: x, input: {p: x, q: vector}}}

  GruCell:
    inputs:
      x: float32[2, 3]
      h: float32[2, 2]
      w_ru: float32[5, 4]
      w_c: float32[5, 2]
      b_ru: float32[4]
      b_c: float32[2]
    nodes:
      cell: {op: GRUBlockCell, x: x, h_prev: h, w_ru: w_ru, w_c: w_c, b_ru: b_ru, b_c: b_c}
    outputs: {y: cell.h}
  lstm:
    params: {op_name: null, clip: null, peephole: true}
    inputs: [x, cs, h, w, b, peep]
    nodes:
      # Computed on the way, so that nothing else holds their buffers.
      peeps: {op: Unpack, value: {op: Sin, x: peep}, num: 3}
      cell:
        <<: &operands
          {x: x, cs_prev: cs, h_prev: h, w: w, b: b, wci: "peeps:0", wcf: "peeps:1", wco: "peeps:2"}
        when: $(op_name == "LSTMBlockCell")
        op: LSTMBlockCell
        cell_clip: $clip
        use_peephole: $peephole
      sequence:
        <<: *operands
        when: $(op_name != "LSTMBlockCell")
        op: $op_name
        seq_len_max: 3
        cell_clip: $clip
        use_peephole: $peephole
    outputs:
      y:
        op: AddV2
        x: $("cell.h" if op_name == "LSTMBlockCell" else "sequence.h")
        y: $("cell.cs" if op_name == "LSTMBlockCell" else "sequence.cs")
  LstmCell:
    inputs:
      <<: &state
        cs: float32[2, 2]
        h: float32[2, 2]
        w: float32[5, 8]
        b: float32[8]
        peep: float32[3, 2]
      x: float32[2, 3]
    outputs:
      y: {<<: &all {use: lstm, x: x, cs: cs, h: h, w: w, b: b, peep: peep}, op_name: LSTMBlockCell, clip: 3, peephole: false}
  ClippedLstmCell:
    inputs: {<<: *state, x: "float32[2, 3]"}
    outputs: {y: {<<: *all, op_name: LSTMBlockCell, clip: 0.2}}
  ClippedBlockLstm:
    inputs: {<<: *state, x: "float32[4, 2, 3]"}
    outputs: {y: {<<: *all, op_name: BlockLSTM, clip: 0.2}}
  BlockLstmV2:
    inputs: {<<: *state, x: "float32[4, 2, 3]"}
    outputs: {y: {<<: *all, op_name: BlockLSTMV2, clip: 0}}
  ClippedBlockLstmV2:
    inputs: {<<: *state, x: "float32[4, 2, 3]"}
    outputs: {y: {<<: *all, op_name: BlockLSTMV2, clip: 0.2}}

  CudnnLstm:
    inputs: {x: "float64[3, 2, 1]", h: "float64[2, 2, 2]", c: "float64[2, 2, 2]", weight: "float64[80]"}
    nodes:
      rnn:
        op: CudnnRNNV3
        input: x
        input_h: h
        input_c: c
        params: weight
        sequence_lengths: [3, 2]
        direction: bidirectional
    outputs: {y: {op: ConcatV2, values: [{op: Reshape, tensor: rnn.output, shape: [6, 2, 2]}, rnn.output_c], axis: 0}}
  # Not in training, and with one tensor for both states, although a GRU reads only one.
  CudnnGruForInference:
    inputs: {x: "float64[3, 2, 1]", h: "float64[1, 2, 2]", weight: "float64[30]"}
    nodes:
      rnn: {op: CudnnRNN, input: x, input_h: h, input_c: h, params: weight, rnn_mode: gru, is_training: false}
    outputs: {y: rnn.output}
  CanonicalToParams:
    inputs: {w: "float64[2, 3]", r: "float64[2, 2]", bw: "float64[2]", br: "float64[2]"}
    nodes:
      packed:
        <<: &sizes {num_layers: 1, num_units: 2, input_size: 3, rnn_mode: rnn_tanh}
        op: CudnnRNNCanonicalToParams
        weights: [w, r]
        biases: [bw, br]
      unpacked: {<<: *sizes, op: CudnnRNNParamsToCanonical, params: {op: Cumsum, x: packed, axis: 0}, num_params: 2}
    outputs: {y: {op: AddV2, x: "unpacked.weights:1", y: "unpacked.biases:1"}}

  BatchNormInTraining:
    inputs: {x: "float32[2, 2, 1, 2]", scale: "float32[2]", offset: "float32[2]"}
    outputs:
      y: {op: FusedBatchNormV2, x: x, scale: scale, offset: offset, mean: [], variance: [], epsilon: 0.1}
  BatchNormInInference:
    inputs: {x: "float32[2, 2, 1, 3]", scale: "float32[2]", mean: "float32[2]", spread: "float32[2]"}
    outputs:
      y:
        op: FusedBatchNormV3
        x: x
        scale: scale
        offset: scale
        mean: mean
        variance: {op: Exp, x: spread}
        is_training: false
        data_format: NCHW
  AvgPoolChannelsFirst:
    inputs: {x: "float32[1, 2, 3, 3]"}
    outputs:
      y: {op: AvgPool, value: x, ksize: [1, 1, 2, 2], strides: [1, 1, 1, 1], padding: SAME, data_format: NCHW}
  MaxPoolThatKeepsTheSize:
    inputs: {x: "float32[1, 3, 3, 1]"}
    outputs: {y: {op: MaxPoolV2, input: x, ksize: [1, 2, 2, 1], strides: [1, 1, 1, 1], padding: SAME}}
  MaxPoolThatHalves:
    inputs: {x: "float32[1, 4, 2, 1]"}
    outputs: {y: {op: MaxPoolV2, input: x, ksize: [1, 2, 2, 1], strides: [1, 2, 2, 1], padding: VALID}}
