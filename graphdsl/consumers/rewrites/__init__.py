"""Exact equivalents of a node, in other ops or in another form of its own.

For one node they are tried in the order of `TABLE`, which keeps the op wherever that will do.
Exact means the same function, to the rounding of its dtype.
"""

from graphdsl.consumers.rewrites import (
    arithmetic,
    cells,
    forms,
    functions,
    indexing,
    layers,
    shapes,
    slices,
    windows,
)

TABLE = [
    rewrite
    for module in (forms, arithmetic, functions, shapes, slices, indexing, windows, layers, cells)
    for rewrite in module.TABLE
]
