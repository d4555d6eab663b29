"""Write TensorFlow graphs as YAML or pydantic models; check, build, run and serve them."""
