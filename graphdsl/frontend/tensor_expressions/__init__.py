"""Expands an expression on tensors, such as `x - mean(x)`, into ordinary nodes."""
