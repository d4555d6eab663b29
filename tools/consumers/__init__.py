"""Installing, measuring and testing the real consumers. See docs/consumers.md."""

import os

# Expected values come from TensorFlow's plain kernels, which also refuse more than oneDNN's.
os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
