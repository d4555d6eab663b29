"""TensorFlow's autodiff, which runs in a worker process."""
