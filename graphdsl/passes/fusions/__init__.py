"""Keeping a graph right under the fusions that TensorFlow applies when it opens a session."""

from graphdsl.passes.fusions.barriers import add_barriers
from graphdsl.passes.fusions.empty_batch import reshape_empty_batches
from graphdsl.passes.fusions.inlined_names import keep_inlined_names_apart
from graphdsl.passes.fusions.switches import anchor_sums
from graphdsl.passes.fusions.waits import keep_waited_arithmetic

# What a graph needs on any device.
SAFEGUARDS = (add_barriers, anchor_sums, keep_waited_arithmetic, keep_inlined_names_apart)

__all__ = ["SAFEGUARDS", "add_barriers", "reshape_empty_batches"]
