"""Building for what loads the graph next."""
