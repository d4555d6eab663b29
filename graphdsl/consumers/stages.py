"""The passes that end a build for a consumer, in their order."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from graphdsl import registry
from graphdsl.consumers import bodies, branches, counters, legality, lists, opencv, plain, tfjs
from graphdsl.consumers.consumer import Consumer
from graphdsl.consumers.spelling import for_older_reader
from graphdsl.diagnostics import Report
from graphdsl.ir.graph import Graph
from graphdsl.ir.model import Model
from graphdsl.passes import lowering
from graphdsl.passes.manager import Pass, PassContext, run_passes
from graphdsl.passes.patterns import Pattern, apply_patterns

# An equivalent may hide a shape that its consumers need, so they are looked at again.
_MOST_ROUNDS = 3


def passes_for(consumer: Consumer, is_last: bool = True) -> list[Pass]:
    """Returns what takes the place of lowering. A converter must be given a frozen model.

    Unless they are the last, more will be added to the graph, and `finished` judges all of it.
    If they are, the final one only changes how the graph is spelt.
    """
    rewrite, judge = (partial(run, consumer=consumer) for run in (_rewrite, legality.judge))
    spell = partial(_spell, consumer=consumer)
    if not consumer.is_converter:
        # What is rewritten may form a chain that TensorFlow fuses wrongly, which lowering mends.
        passes: list[Pass] = [lowering.rewrite_ops, rewrite, lowering.lower]
        passes = (
            passes if consumer.has("DisableCopyOnRead") else [plain.without_copy_hints, *passes]
        )
        return [*passes, judge, spell] if is_last else passes
    from graphdsl.passes.interface import fix_defaults
    from graphdsl.passes.optimizer import optimize

    passes = [fix_defaults, plain.without_directions, plain.only_outputs, optimize]
    passes += [plain.without_directions, branches.as_nested_ifs, branches.on_booleans]
    passes += [lists.as_tensors, _tidy, partial(_rewrite_and_judge, consumer=consumer)]
    passes += [counters.add_counters] if consumer.name == "onnx" else []
    passes += [tfjs.break_shared_chains] if consumer.name == "tfjs" else []
    passes += opencv.PASSES if consumer.name == "opencv" else ()
    return [*passes, spell]


def finished(graph: Graph, consumer: Consumer) -> Graph:
    """Returns an export's whole graph, with its saver, as the consumer reads it, or raises."""
    if not consumer.is_converter:
        run_passes(Model(graph, ""), [partial(legality.judge, consumer=consumer)], Report())
    return for_older_reader(graph, consumer)


def _tidy(model: Model, context: PassContext) -> Model:
    """Folds constants and drops copies, but fuses nothing that was taken apart on purpose."""
    from graphdsl.passes.optimizer import fold_constants

    return run_passes(model, [fold_constants, bodies.specialize], context.report)


def _rewrite(model: Model, context: PassContext, consumer: Consumer) -> Model:
    """Replaces each node that the consumer does not take, if it has an equivalent."""
    return _rewritten(model, context, consumer)[0]


def _rewrite_and_judge(model: Model, context: PassContext, consumer: Consumer) -> Model:
    """One pass, so that the judgement has the shapes that the last round inferred."""
    return legality.judge(*_rewritten(model, context, consumer), consumer)


def _rewritten(model: Model, context: PassContext, consumer: Consumer) -> tuple[Model, PassContext]:
    search = None
    for _ in range(_MOST_ROUNDS):
        found = (node for node, *_ in legality.illegal_nodes(consumer, context))
        if not (illegal := {node for node in found if registry.in_snapshot(node.op)}):
            break
        from graphdsl.consumers.search import Search

        search = search or Search(consumer)
        pattern = Pattern(
            frozenset(node.op for node in illegal), search.replace, illegal.__contains__
        )
        if (model := apply_patterns(model, context, [pattern])).graph is context.graph:
            break
        model = _tidy(model, context) if consumer.is_converter else model
        context = PassContext(model.graph, context.report, context.device)
    return model, context


def _spell(model: Model, context: PassContext, consumer: Consumer) -> Model:
    return replace(model, graph=for_older_reader(model.graph, consumer))
