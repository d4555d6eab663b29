# The shape function of this op reads past the end of a scalar's shape.
inputs: {ids: "int32[]", x: "float32[]"}
nodes:
  stats: {op: BoostedTreesAggregateStats, node_ids: ids, gradients: x, hessians: x, feature: ids, max_splits: 1, num_buckets: 1}
