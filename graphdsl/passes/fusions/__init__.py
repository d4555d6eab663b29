"""Keeping a graph right under the fusions that TensorFlow applies when it opens a session."""

from graphdsl.passes.fusions.barriers import add_barriers
from graphdsl.passes.fusions.empty_batch import reshape_empty_batches
from graphdsl.passes.fusions.switches import anchor_sums

__all__ = ["add_barriers", "anchor_sums", "reshape_empty_batches"]
