"""Choosing, by its op, how a node's functions are compiled."""

from __future__ import annotations

from collections.abc import Sequence

from graphdsl.frontend.dtype_inference import Given
from graphdsl.frontend.functions import control_flow, datasets
from graphdsl.frontend.functions.calls import Call
from graphdsl.frontend.program import OperandSite, Value
from graphdsl.frontend.scope import Scope
from graphdsl.ir.graph import Attrs
from graphdsl.registry.traits import LOOP_OPS, RESULT_ATTRS
from graphdsl.schema import nodes


def add_functions(
    scope: Scope, node: nodes.Op, site: OperandSite, attrs: Attrs, given: Sequence[Given]
) -> Call:
    """Compiles the node's functions, and adds what follows from them to `attrs`."""
    call = Call(scope, node, site, attrs)
    call.inputs = {arg.name: item.tensor for arg, item, _ in given if isinstance(item, Value)}
    name = call.op.name
    if name in LOOP_OPS or name == "For":
        control_flow.loop(call)
    elif name in RESULT_ATTRS or name in ("RemoteCall", "TPUPartitionedCall"):
        control_flow.branches(call)
    else:
        datasets.add(call)
    return call
