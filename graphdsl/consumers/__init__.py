"""Building for what loads the graph next: an older TensorFlow, or a converter."""
