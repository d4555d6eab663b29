"""Transformations of a model: device lowering, gradients, freezing and pruning."""
