"""Read-only questions about a graph or a model, answered without TensorFlow."""
