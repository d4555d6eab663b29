"""`graphdsl doctor`: the GPU set-up, and whether each GPU computes what the CPU does."""
