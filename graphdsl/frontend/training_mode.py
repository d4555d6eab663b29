"""Leaving out of a build for inference the steps that `$training` would change.

With dropout off and a batch norm's averages fixed, such a step would train another model.
"""

from __future__ import annotations

from dataclasses import replace

from graphdsl import emit
from graphdsl.analysis.calls import called_functions
from graphdsl.diagnostics import Report, quoted
from graphdsl.edit.prune import prune_graph
from graphdsl.frontend import variables
from graphdsl.ir.graph import Graph, Node, Tensor
from graphdsl.ir.model import DEFAULT_SIGNATURE, Model, TrainingStep
from graphdsl.ir.traversal import upstream
from graphdsl.ir.uses import Uses


def for_inference(model: Model, in_training: Model | None, report: Report) -> Model:
    """Returns the model less those steps. `in_training` is None if that build has errors."""
    if in_training is not None:
        extra = in_training.variables.keys() - model.variables.keys()
        trained = {name for name, item in in_training.variables.items() if item.trained}
        known = {
            n: v._replace(trained=v.trained or n in trained) for n, v in model.variables.items()
        }
        model = replace(model, variables=known, training_state=model.training_state | extra)
    steps = [step for step in model.steps.values() if _differs(step, model, in_training)]
    return _without(model, steps, report) if steps else model


def _differs(step: TrainingStep, model: Model, other: Model | None) -> bool:
    if other is None:
        return True
    ours, theirs = _parts(model.graph, step.name), _parts(other.graph, step.name)
    return ours.keys() != theirs.keys() or not all(_same(n, theirs[k]) for k, n in ours.items())


def _parts(graph: Graph, root: str) -> dict[tuple[str, str], Node]:
    nodes = [graph.nodes[name] for name in upstream(graph.nodes, [root])]
    bodies = {name: graph.functions[name].nodes.values() for name in called_functions(graph, nodes)}
    return {(body, n.name): n for body, found in {"": nodes, **bodies}.items() for n in found}


def _same(one: Node, other: Node) -> bool:
    def same(value: object, twin: object) -> bool:
        if isinstance(value, Tensor) and isinstance(twin, Tensor) and value.dtype.size:
            # Compared as they are stored, since encoding a large one is slow.
            ours, theirs = ((t.dtype, t.shape, t.values.tobytes()) for t in (value, twin))
            return ours == theirs
        return emit.same_attr(value, twin)

    edges = [(n.op, n.inputs, set(n.control_inputs), n.attrs.keys()) for n in (one, other)]
    # Without dropout a cuDNN RNN computes the same in either mode, and has a gradient in both.
    keys = one.attrs.keys() - ({"is_training"} if one.attrs.get("dropout") == 0 else set())
    return edges[0] == edges[1] and all(same(one.attrs[key], other.attrs[key]) for key in keys)


def _without(model: Model, steps: list[TrainingStep], report: Report) -> Model:
    """Drops the steps, whatever waits for them, and the nodes and state that only they need."""
    nodes, added_at = model.graph.nodes, model.origin.at("variables")
    added = {name for name, node in nodes.items() if node.origin == added_at}
    uses, cause, own = Uses(nodes), dict[str, str](), set[str]()
    for step in steps:
        cause |= dict.fromkeys([step.name, *uses.downstream([step.name], control=True)], step.name)
        inside = [name for name in nodes if name.startswith(f"{step.name}/")]
        own.update(n for n in inside if _is_within(nodes[n], step))
        cause |= dict.fromkeys(own - cause.keys(), step.name)
    kept = upstream(nodes, nodes.keys() - cause.keys() - added)
    for name, variable in model.variables.items():
        if name in kept:
            kept |= upstream(nodes, [variable.assign, variable.value.node])
    smaller = model.with_graph(prune_graph(model.graph, kept))
    staying = kept | added
    smaller.left_out = {name: step for name, step in cause.items() if name not in staying}
    variables.add_state_nodes(smaller, added_at)
    pairs = list(zip(model.tests, smaller.tests, strict=True))
    smaller.tests = [new for old, new in pairs if old.fetched == new.fetched]
    lost = [("test", old.name, old.origin) for old, new in pairs if old.fetched != new.fetched]
    for name in model.outputs.keys() - smaller.outputs.keys():
        lost.append(("output", name, nodes[model.outputs[name].node].origin))
    for name in model.signatures.keys() - smaller.signatures.keys() - {DEFAULT_SIGNATURE}:
        lost.append(("signature", name, model.origin.at("signatures", name)))
    for kind, name, origin in lost:
        message = f"the {kind} {quoted(name)} is left out, since its step depends on $training"
        report.warning("left-out", origin, message, "to keep it, --set training=true", key=True)
    if model.signatures and not smaller.signatures and smaller.outputs:
        smaller.signatures = {DEFAULT_SIGNATURE: smaller.signature(dict(smaller.outputs))}
    return smaller


def _is_within(node: Node, step: TrainingStep) -> bool:
    return node.origin.path[: len(step.origin.path)] == step.origin.path
