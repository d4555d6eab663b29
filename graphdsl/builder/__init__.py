"""Writing a Spec step by step from Python."""
