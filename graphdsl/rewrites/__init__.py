"""Graph to Graph: device lowering, gradients, freezing and pruning."""
