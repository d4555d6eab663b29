"""Each request in turn: find its path, ask autodiff, and replace the substitutes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from graphdsl import registry
from graphdsl.diagnostics import DiagnosticError, Report, quoted
from graphdsl.edit.editor import GraphEditor
from graphdsl.edit.prune import without_unused_functions
from graphdsl.engine import messages
from graphdsl.engine.autodiff.client import Autodiff, Failure
from graphdsl.engine.shape_inference import ShapeInference
from graphdsl.ir.graph import Graph, Node, TensorId, show_dims
from graphdsl.ir.model import Gradient, Model
from graphdsl.ir.traversal import topological_order, upstream
from graphdsl.passes.gradients import forward
from graphdsl.passes.gradients.backward import BackwardPass
from graphdsl.passes.gradients.paths import Paths, is_differentiable
from graphdsl.passes.manager import PassContext
from graphdsl.registry.traits import ENTER_OPS, EXIT_OPS

_STOP_HINT = "to treat it as a constant, put a StopGradient on the path"


def derive(model: Model, context: PassContext) -> Model:
    """Replaces each gradient request by nodes. One that is reported as an error stays zeros."""
    if not model.gradients:
        return model
    graph, failed = model.graph, set[str]()
    with Autodiff() as autodiff:
        for number, request in enumerate(model.gradients):
            is_sound = not failed or failed.isdisjoint(upstream(graph.nodes, [request.of.node]))
            if is_sound and (derived := _derived(graph, request, number, autodiff, context.report)):
                graph = derived
            else:
                failed.update(request.results)
    graph = replace(graph, nodes={node.name: node for node in topological_order(graph.nodes)})
    return replace(model, gradients=[]).with_graph(without_unused_functions(graph))


def _derived(
    graph: Graph, request: Gradient, number: int, autodiff: Autodiff, report: Report
) -> Graph | None:
    try:
        _check_paths(graph, request)
        graph, request = _with_full_upstream(graph, request)
        graph, routes = forward.prepare(graph, request.wrt, request.of, f"g{number}")
        for node in map(graph.nodes.__getitem__, routes[""]):
            if node.op in ENTER_OPS | EXIT_OPS:
                place, hint = "in a loop of Enter and Exit", "write the loop with the op While"
                report.add(_no_gradient(node, request, place, hint), node.origin)
                return None
        editor = GraphEditor(graph, keep_order=False)
        backward = BackwardPass(graph, request, routes)
        try:
            found = backward.merge(autodiff.ask(backward.for_worker), editor)
        except Failure as failure:
            _report_failure(failure, backward.marked, request, report)
            return None
        _require_paths(request, [tensor is not None for tensor in found])
    except DiagnosticError as mistake:
        report.add(mistake, request.origin)
        return None
    for name, gradient in zip(request.results, found, strict=True):
        if gradient:  # the substitute's input only lent it a shape
            editor.replace_node(graph.nodes[name], [gradient], wait=False)
    return editor.finish()[0]


def _shown(tensor: TensorId) -> str:
    return quoted(str(tensor) if tensor.port else tensor.node)


def _check_paths(graph: Graph, request: Gradient) -> None:
    for field, tensors in (("of", [request.of]), ("wrt", request.wrt)):
        for tensor in tensors:
            dtype = registry.tensor_type(graph, tensor)
            node = graph.nodes[tensor.node]
            dtype = node.attrs["dtype"] if node.op == "VarHandleOp" else dtype
            if not is_differentiable(dtype):
                message = f"{_shown(tensor)} is {dtype}, and only floats have gradients"
                raise DiagnosticError("no-gradient", message, at=(_spellings(field),))
    _require_paths(request, Paths(graph).reached(graph.nodes, request.wrt, request.of))


def _spellings(field: str) -> tuple[str, ...]:
    return ("of", "minimize") if field == "of" else (field,)


def _require_paths(request: Gradient, reached: Sequence[bool]) -> None:
    if all(reached) or (request.optional and any(reached)):
        return
    cut = [index for index, found in enumerate(reached) if not found]
    names = ", ".join(_shown(request.wrt[index]) for index in cut[:10])
    names += ", ..." if len(cut) > 10 else ""
    message = f"{_shown(request.of)} has no gradient with respect to {names}"
    hint = "no path joins them, or each is cut by integers, rounding, an assignment or StopGradient"
    at = (_spellings("of"),) if request.optional else ("wrt", cut[0])
    raise DiagnosticError("no-gradient-path", message, hint, at=at)


def _with_full_upstream(graph: Graph, request: Gradient) -> tuple[Graph, Gradient]:
    """Broadcasts `upstream` to the shape of `of`: autodiff does not, and would give wrong sums."""
    of, seed = request.of, request.upstream
    if seed is None:
        return graph, request
    inference = ShapeInference(graph)
    wanted, given = inference.shape(of), inference.shape(seed)
    if wanted is not None and wanted == given and None not in wanted:
        return graph, request
    editor = GraphEditor(graph, keep_order=False)
    assembler = editor.assembler(Node(request.name, "NoOp", origin=request.origin))
    full = assembler.add("BroadcastTo", seed, assembler.add("Shape", of))
    graph, _ = editor.finish()
    if not ShapeInference(graph).accepts(full.node):
        message = f"upstream is {show_dims(given)}, but {_shown(of)} is {show_dims(wanted)}"
        raise DiagnosticError("shape-mismatch", message, at=("upstream",))
    return graph, request._replace(upstream=full)


def _no_gradient(node: Node, request: Gradient, detail: str, hint: str) -> DiagnosticError:
    message = f"{quoted(node.name)} ({node.op}) has no gradient {detail}".rstrip()
    see = (("needed by", request.origin),)
    return DiagnosticError("no-gradient", message, hint, key=True, see=see)


def _report_failure(
    failure: Failure, marked: list[Node], request: Gradient, report: Report
) -> None:
    node = None if failure.mark is None else marked[failure.mark]
    if node and failure.lacking:
        report.add(_no_gradient(node, request, failure.message, _STOP_HINT), node.origin)
    else:
        place = f" at {quoted(node.name)} ({node.op})" if node else ""
        message = f"TensorFlow's autodiff failed{place}: {messages.gist(failure.message)}"
        report.error("autodiff-failed", node.origin if node else request.origin, message, key=True)
