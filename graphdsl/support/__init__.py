"""Files, limits and the garbage collector."""
