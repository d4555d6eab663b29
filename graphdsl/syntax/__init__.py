"""YAML text to and from a Spec, with a position for every key and value."""
