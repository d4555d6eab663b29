"""Looking inside a run: `--check-numerics`, `--stats`, `--profile` and `--trace`."""
