"""Breaking the chains that TensorFlow would fuse wrongly, with an Identity that Grappler keeps."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

from graphdsl.edit.editor import GraphEditor
from graphdsl.ir.graph import TensorId
from graphdsl.ir.model import Model
from graphdsl.passes.fusions import arithmetic, contractions, norms, sums
from graphdsl.passes.fusions.sites import KEPT, Bodies, Site
from graphdsl.passes.manager import PassContext, edit_bodies

# From a node to the tensors that need a barrier on its account.
Hazard = Callable[[Site], Iterator[Site]]

_TABLE: dict[str, list[Hazard]] = {
    "BiasAdd BiasAddV1": [contractions.bias, contractions.inexact_activation, sums.swapped_bias],
    "Add AddV2": [
        contractions.bias,
        contractions.inexact_activation,
        contractions.residual,
        contractions.scaled_batch_product,
    ],
    "AddN": [contractions.residual],
    "FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3": [contractions.batch_norm],
    "Conv2D Conv3D": [contractions.padded_convolution],
    "Tanh": [contractions.tanh],
    "LeakyRelu": [contractions.leaky_relu],
    "Softplus": [contractions.softplus],
    "Maximum": [contractions.maximum],
    "Elu": [contractions.elu],
    "Relu": [norms.relu],
    "Rsqrt Sqrt": [norms.rsqrt],
    "Mul": [norms.reshaped_batch_norm, arithmetic.scaled_convolution],
}
_OF_ANY_DTYPE: dict[str, list[Hazard]] = {
    "Pow": [arithmetic.power],
    "Sub": [arithmetic.unsigned_difference],
}
_HAZARDS = {op: hazards for ops, hazards in _TABLE.items() for op in ops.split()} | _OF_ANY_DTYPE


def add_barriers(model: Model, context: PassContext) -> Model:
    broken: dict[str, dict[TensorId, None]] = {}
    for site in Bodies(context).sites(_HAZARDS):
        if site.op in _OF_ANY_DTYPE or site.node.attrs["T"].kind == "float":
            for found in (found for hazard in _HAZARDS[site.op] for found in hazard(site)):
                broken.setdefault(found.body, {})[found.tensor] = None

    def edit(editor: GraphEditor) -> None:
        for tensor in broken.get(editor.name, ()):
            _add_barrier(editor, tensor)

    return edit_bodies(model, edit) if broken else model


def _add_barrier(editor: GraphEditor, tensor: TensorId) -> None:
    """Makes every consumer read the tensor through one barrier, so that they still share it."""
    consumers = dict.fromkeys(use.node for use in editor.uses.of(tensor))
    owner = next(iter(consumers), editor.body.nodes[tensor.node])
    assembler = editor.assembler(owner)
    name = assembler.fresh_name("unfused")
    barrier = assembler.add("Identity", tensor, name=name, after=(), **{KEPT: True})
    if editor.function:
        editor.replace_all_uses(tensor, barrier)
        return
    for node in consumers:
        inputs = tuple(barrier if x == tensor else x for x in node.inputs)
        editor.update(replace(node, inputs=inputs))
