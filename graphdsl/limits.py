"""Bounds on what a file may ask for. Each is far above real use; docs/errors.md lists them."""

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

# Protocol buffers use signed 32-bit lengths, so TensorFlow cannot read a larger GraphDef.
GRAPH_BYTES = (1 << 31) - 1
