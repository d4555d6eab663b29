"""Tables of rows for `--data`: reading them piece by piece, as feeds, and writing results."""
