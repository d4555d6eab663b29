"""SavedModel export, and a local server that speaks TensorFlow Serving's REST protocol."""
