"""TensorFlow's protocol buffer messages, without importing TensorFlow."""
