"""Running the optimiser's steps until none finds anything more to do."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from itertools import islice

from graphdsl.analysis.calls import MAIN, callees_first
from graphdsl.edit.editor import GraphEditor
from graphdsl.edit.notes import without_notes
from graphdsl.edit.prune import prune_function, prune_graph
from graphdsl.engine.shape_inference import ShapeInference
from graphdsl.ir.graph import Graph, Node
from graphdsl.ir.model import Model
from graphdsl.passes.fusions import SAFEGUARDS
from graphdsl.passes.fusions.inlined_names import keep_inlined_names_apart
from graphdsl.passes.lowering import rewrite_ops
from graphdsl.passes.manager import PassContext, run_passes
from graphdsl.passes.optimizer import (
    affine,
    biases,
    calls,
    captures,
    conditions,
    constants,
    copies,
    merging,
    padding,
    products,
    reshapes,
    shapes,
    transposes,
)
from graphdsl.passes.optimizer.body import Body
from graphdsl.passes.optimizer.boundary import Boundary, boundary_of
from graphdsl.passes.optimizer.budget import Budget
from graphdsl.registry.traits import PLACEHOLDER_OPS

# Edits one body, and returns how many of its rewrites it made.
Step = Callable[[Body], int]

# Each under what it counts. Merging comes late, since weights that are shared are not rescaled.
_STEPS: dict[str, Step] = {
    "calls inlined": calls.inline_calls,
    "copies dropped": copies.drop_copies,
    "shapes resolved": shapes.resolve_shapes,
    "constants folded": constants.fold_constants,
    "conditions folded": conditions.fold_conditions,
    "transposes cancelled": transposes.cancel_transposes,
    "reshapes cancelled": reshapes.cancel_reshapes,
    "matrix products made faster": products.use_matmul,
    "constants moved into functions": captures.sink_constants,
    "scales and biases folded": affine.fold_affine,
    "biases joined": biases.join_biases,
    "paddings folded": padding.fold_padding,
    "equal nodes merged": merging.merge_equal_nodes,
}
# Real models settle in four or five. The bound keeps the time linear for any graph.
_MOST_ROUNDS = 12


def optimize(model: Model, context: PassContext, boundary: Boundary | None = None) -> Model:
    """Returns a model with the same outputs. Its `optimizations` count what was done.

    Ops are rewritten for the context's device on the way, since that leaves more to fold.
    """
    boundary = boundary or boundary_of(model)
    graph, done = _settled(_without_notes(model.graph, boundary), boundary, _STEPS)
    model = run_passes(model.with_graph(graph), [rewrite_ops], context.report, context.device)
    if model.graph is not graph:
        graph, more = _settled(model.graph, boundary, _STEPS)
        done += more
    editor = GraphEditor(graph)
    copies.absorb_named_copies(
        Body(editor, boundary, partial(ShapeInference, graph), Budget(graph))
    )
    model = replace(model.with_graph(editor.finish()[0]), optimizations=+done)
    # The chains that the steps made may be fused wrongly. For a device, lowering sees to that.
    return model if context.device else run_passes(model, SAFEGUARDS, context.report)


def fold_conditions(model: Model, context: PassContext) -> Model:
    """Drops the branches that a constant rules out. Whatever can be fetched keeps its name."""
    if not any(map(conditions.has_conditions, model.graph.bodies())):
        return model
    steps = {"": conditions.fold_conditions}
    folded = model.with_graph(_settled(model.graph, boundary_of(model), steps)[0])
    return keep_inlined_names_apart(folded, context)


def fold_constants(model: Model, context: PassContext) -> Model:
    """Drops copies and computes what is constant. Every other node keeps its op."""
    steps = (copies.drop_copies, shapes.resolve_shapes, constants.fold_constants)
    labelled = {label: step for label, step in _STEPS.items() if step in steps}
    return model.with_graph(_settled(model.graph, boundary_of(model), labelled)[0])


def _without_notes(graph: Graph, boundary: Boundary) -> Graph:
    """Drops the inner nodes' shape notes, which nothing has checked in a function's body."""

    def bare(node: Node) -> Node:
        is_named = node.name in boundary.kept and graph.nodes.get(node.name) is node
        is_outer = is_named or node.op in PLACEHOLDER_OPS
        return node if is_outer else without_notes(node, ("_output_shapes",))

    return graph.map_nodes(bare)


def _settled(
    graph: Graph, boundary: Boundary, steps: Mapping[str, Step]
) -> tuple[Graph, Counter[str]]:
    done, state = Counter[str](), _State(graph, boundary)
    for _ in range(_MOST_ROUNDS):
        before = state.graph
        for label, step in steps.items():
            done[label] += state.apply(step)
        if state.graph is before:
            break
    return state.graph, done


class _State:
    """The graph so far. A step skips the bodies that are as it last left them unchanged."""

    def __init__(self, graph: Graph, boundary: Boundary) -> None:
        self.graph, self._boundary = graph, boundary
        self._idle: dict[tuple[Step, str], object] = {}
        self._shapes: dict[str, tuple[object, ShapeInference]] = {}
        self._prune({MAIN, *graph.functions})
        self._budget = Budget(self.graph)

    def apply(self, step: Step) -> int:
        count, changed = 0, set[str]()
        for name in callees_first(self.graph):
            nodes = self.graph.functions[name].nodes if name != MAIN else self.graph.nodes
            is_generic = name != MAIN and self.graph.functions[name].generics
            if is_generic or self._idle.get((step, name)) is nodes:
                continue
            editor = GraphEditor(self.graph, name)
            count += step(
                Body(editor, self._boundary, partial(self._shapes_of, editor), self._budget)
            )
            if (graph := editor.finish()[0]) is self.graph:
                self._idle[step, name] = nodes
            else:
                added = islice(
                    reversed(graph.functions), len(graph.functions) - len(self.graph.functions)
                )
                changed.update([name], added)
                self.graph = graph
        if changed:
            self._prune(changed)
        return count

    def _shapes_of(self, editor: GraphEditor) -> ShapeInference:
        nodes, found = editor.original.nodes, self._shapes.get(editor.name)
        if found is None or found[0] is not nodes:
            fed = editor.function.args if editor.function else self._boundary.fed
            certain = shapes.with_certain_shapes(editor.original, fed, editor.function is not None)
            found = self._shapes[editor.name] = nodes, ShapeInference(certain)
        return found[1]

    def _prune(self, bodies: set[str]) -> None:
        graph = self.graph
        pruned = {name: prune_function(graph, name) for name in bodies & graph.functions.keys()}
        graph = prune_graph(replace(graph, functions=graph.functions | pruned), self._boundary.kept)
        is_same = MAIN not in bodies and len(graph.nodes) == len(self.graph.nodes)
        self.graph = replace(graph, nodes=self.graph.nodes) if is_same else graph
