"""Bounds on what a file may ask for. Each is far above real use; docs/errors.md lists them."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

FILE_BYTES = 1 << 29
NESTING = 100
ALIAS_EXPANSION = 5_000_000
EXPRESSION_LENGTH = 2_000
EXPRESSION_NUMBER_BITS = 256
EXPRESSION_ITEMS = 100_000
SUBGRAPH_DEPTH = 50
NODES = 4_000_000
NODE_OUTPUTS = 1_000_000
RANK = 64
ROW_BYTES = 1 << 28

# Protocol buffers use signed 32-bit lengths, so TensorFlow cannot read a larger GraphDef.
GRAPH_BYTES = (1 << 31) - 1

# A packed array may be this large whatever its file's size, and larger only if it is hardly packed.
UNPACKED_BYTES = GRAPH_BYTES
PACKING_RATIO = 100

_CALLS_FOR_A_LEVEL = 10


@contextmanager
def room_to_nest() -> Iterator[None]:
    """Raises Python's recursion limit, which is too low for deep nodes in deep subgraphs."""
    before = sys.getrecursionlimit()
    needed = SUBGRAPH_DEPTH * NESTING * _CALLS_FOR_A_LEVEL
    sys.setrecursionlimit(max(before, needed))
    try:
        yield
    finally:
        if before < needed:
            sys.setrecursionlimit(before)
