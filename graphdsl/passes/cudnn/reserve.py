"""Whether a backprop op may use its reserve space as it is: cuDNN overwrites that buffer."""

from __future__ import annotations

from enum import Enum, auto

from graphdsl import registry
from graphdsl.ir.graph import Node, TensorId
from graphdsl.passes.cudnn.call import BACKPROP_OPS, FORWARD_OPS
from graphdsl.passes.rewriter import RewriteContext
from graphdsl.registry.traits import source_of


class Access(Enum):
    OWN = auto()  # no other op will read the buffer
    FORWARD_AGAIN = auto()  # another backprop op has it, and a second forward op makes its like
    COPY = auto()


def access(site: RewriteContext, backprop: Node) -> Access:
    """Returns how the backprop op comes by a reserve space that no other op overwrites.

    It takes a copy where there is dropout, since a second forward op would draw other masks, and
    where the buffer passes through a call, a loop or a branch, beyond which anything may read it.
    """
    nodes = site.editor.original.nodes
    source = source_of(nodes, registry.named_inputs(backprop)["reserve_space"][0])
    producer = nodes[source.node].op
    readers = _backprops_of(site, source) if producer in (*FORWARD_OPS, "DeepCopy") else None
    if readers is None or (len(readers) > 1 and backprop.attrs["dropout"]):
        return Access.COPY
    return Access.OWN if backprop.name == min(readers) else Access.FORWARD_AGAIN


def _backprops_of(site: RewriteContext, source: TensorId) -> set[str] | None:
    """Returns the backprop ops that read the tensor, or None if anything else has it too."""
    nodes, function = site.editor.original.nodes, site.editor.function
    results = {result.tensor for result in function.results} if function else set()
    found, pending = set(), [source]
    while pending:
        if (tensor := pending.pop()) in results:
            return None
        for node, index in site.uses.of(tensor):
            if node.op in BACKPROP_OPS:
                found.add(node.name)
            elif source_of(nodes, passed := TensorId(node.name, index)) == source:
                pending.append(passed)
            else:
                return None
    return found
