"""The stages from a file or a Spec to a checked graph for a device, in their order."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from graphdsl import emit, formats, registry, rules
from graphdsl.analysis.tensor_names import named_ports
from graphdsl.diagnostics import Report, SpecError, quoted, run_error, spec_error
from graphdsl.edit.prune import prune
from graphdsl.engine import cluster, session
from graphdsl.engine.rejections import add_rejections
from graphdsl.engine.shape_inference import ShapeInference
from graphdsl.formats.init_ops import warn_of_random_values, with_init
from graphdsl.formats.meta_graph import VARIABLE_OPS
from graphdsl.frontend import Compiled, compile_spec
from graphdsl.ir.devices import Device
from graphdsl.ir.graph import Array, TensorId
from graphdsl.ir.model import Model
from graphdsl.ir.traversal import upstream
from graphdsl.ir.uses import Uses
from graphdsl.passes import lowering
from graphdsl.runtime import running
from graphdsl.schema.spec import Spec
from graphdsl.support import gc_pause
from graphdsl.support.files import StrPath
from graphdsl.syntax.reader import read_file

Weights = StrPath | Mapping[str, Any]
Params = Mapping[str, Any] | None


def build(
    source: Spec | StrPath,
    params: Params,
    device: Device | None,
    report: Report,
    freeze: bool = False,
    weights: Weights | None = None,
) -> Model:
    """Warnings go to the report. Errors do too, and then SpecError is raised with all of them."""
    with _reporting(report):
        model, inference = read(source, params, report)
        model, checked = with_init(model), model.graph
        if freeze:
            _require_freezable(model)
        _check(model, inference, device, report)
        if freeze:
            from graphdsl.passes.freeze import freeze as frozen

            values = weight_values(model, weights)
            wanted = [tensor.node for tensor in model.outputs.values()]
            model = frozen(_with_gradients(narrowed(model, wanted), report), values, report)
        model = _lowered(_with_gradients(model, report), device, report)
        if model.graph is not checked:
            _check_rewritten(model, device, report)
        return model


def _require_freezable(model: Model) -> None:
    """Only a spec says which nodes make up a variable, and what its value is."""
    nodes = (node for body in model.graph.bodies() for node in body.nodes.values())
    if model.kind != "spec" and any(node.op in VARIABLE_OPS for node in nodes):
        message = f"only a spec's variables can be frozen, and this is a {model.kind}"
        hint = "`graphdsl import` it first, and build that spec with --freeze"
        if model.kind == "GraphDef":
            hint = "it holds no weights: freeze its spec, or `graphdsl import` its SavedModel first"
        raise spec_error("cannot-freeze", message, hint, model.origin)


def open_model(path: StrPath, params: Params = None, report: Report | None = None) -> Model:
    """Any kind of model as it is written. A spec is built, and a graph is only read."""
    report = report or Report()
    return (
        build(path, params, None, report)
        if formats.is_spec(path)
        else read(path, params, report).model
    )


def for_device(model: Model, device: Device | None, report: Report | None = None) -> Model:
    """The model checked for the device, and rewritten to suit it."""
    with _reporting(report := report or Report()):
        _check(model, ShapeInference(model.graph), device, report)
        lowered = _lowered(_with_gradients(model, report), device, report)
        if lowered.graph is not model.graph:
            _check_rewritten(lowered, device, report)
        return lowered


def for_fetches(
    model: Model,
    fetches: Sequence[str] | None,
    feeds: Iterable[str],
    device: Device,
    report: Report,
) -> Model:
    """Like `for_device`, but a node that the fetches do not need is neither checked nor kept."""
    with _reporting(report):
        wanted, targets = running.find_fetches(model, fetches)
        fed = [running.find_input(model, name).tensor.node for name in feeds]
    roots, graph = [*(tensor.node for tensor in wanted.values()), *targets], model.graph
    # A bare graph's `init` may be broken, which must not stop a run that has no use for it.
    if model.kind == "GraphDef" and any(
        registry.is_stateful(graph.nodes[name], graph) for name in upstream(graph.nodes, roots)
    ):
        model = with_init(model)
        warn_of_random_values(model, roots, report)
    return for_device(narrowed(model, [*roots, *fed]), device, report)


def open_session(
    model: Model,
    device: Device,
    xla: bool = False,
    target: str = "",
    weights: Weights | None = None,
) -> running.Runner:
    """For a checked model. It is lowered if it needs to be."""
    with _reporting(report := Report()):
        model = _lowered(model, device, report)
    return running.Runner(
        model,
        session.Options(gpu=device == "gpu", xla=xla, target=target),
        weight_values(model, weights),
    )


def choose_device(wanted: str, model: Model, target: str = "") -> Device:
    if wanted not in ("auto", "cpu", "gpu"):
        raise run_error(
            "invalid-choice", f"the device cannot be {quoted(wanted)}", "it is auto, cpu or gpu"
        )
    if wanted == "cpu":
        return "cpu"
    if cluster.has_gpu(model.graph, target) if target else session.has_gpu():
        return "gpu"
    if wanted == "gpu":
        hint = "use --device cpu or auto. A GPU needs its driver, and graphdsl's extra `gpu`"
        raise run_error("no-gpu", "TensorFlow finds no GPU", hint)
    return "cpu"


def read(source: Spec | StrPath, params: Params, report: Report) -> Compiled:
    """Compiles a spec as far as its mistakes allow, or reads a graph. Shapes are not checked."""
    with _reporting(report, raising=False):
        if isinstance(source, Spec):
            return compile_spec(source, params or {}, report)
        if formats.is_spec(source):
            spec = read_file(source, report)
            if spec is None:
                raise SpecError([])
            return compile_spec(spec, params or {}, report)
        model = formats.read_model(source)
        if params:
            raise spec_error("unknown-param", "only a spec has params to set", None, model.origin)
        return Compiled(model, ShapeInference(model.graph))


@contextmanager
def _reporting(report: Report, raising: bool = True) -> Iterator[None]:
    """Gathers every error into one."""
    try:
        with gc_pause.paused():
            yield
    except SpecError as error:
        report.extend(error.diagnostics)
        raise type(error)(report.diagnostics) from None
    if raising:
        report.raise_errors()


def _check(model: Model, inference: ShapeInference, device: Device | None, report: Report) -> None:
    graph, partial = model.graph, report.failed
    rejections = inference.verify()
    failed = rules.check(
        model,
        inference,
        device,
        report,
        lambda node: bool(device and lowering.will_rewrite(node, device)),
    )
    skip = failed | Uses(graph.nodes).downstream(failed, control=False)
    add_rejections(rejections, inference, report, skip, partial, model.origin)
    emit.check_size(graph)
    report.raise_errors()


def _check_rewritten(model: Model, device: Device | None, report: Report) -> None:
    """What was written has had its warnings; the nodes made since can add only errors."""
    report.raise_errors()
    again = Report()
    try:
        _check(model, ShapeInference(model.graph), device, again)
    except SpecError as error:
        raise SpecError(d for d in error.diagnostics if d.severity == "error") from None


def weight_values(model: Model, weights: Weights | None) -> dict[str, Array]:
    if weights is None:
        return {}
    from graphdsl.runtime.weights import check_weights, read_weights

    if isinstance(weights, Mapping):
        return check_weights(weights, model, model.origin)
    return read_weights(weights, model)


def _with_gradients(model: Model, report: Report) -> Model:
    if not model.gradients:
        return model
    from graphdsl.passes.gradients import derive

    model = derive(model, report)
    report.raise_errors()
    return model


def _lowered(model: Model, device: Device | None, report: Report) -> Model:
    graph = lowering.lower(model.graph, device, report) if device else model.graph
    if graph is model.graph:
        return model
    aliases = {}
    for name, node in model.graph.nodes.items():
        if name in graph.nodes and graph.nodes[name].op != node.op:
            for output, ports in named_ports(node, model.graph).items():
                if isinstance(ports, int):
                    aliases[f"{name}.{output}"] = TensorId(name, ports)
                else:
                    aliases |= {
                        f"{name}.{output}:{i}": TensorId(name, port) for i, port in enumerate(ports)
                    }
    return replace(model, graph=graph, aliases=aliases | model.aliases)


def narrowed(model: Model, roots: list[str]) -> Model:
    """The model with only what the roots and its start-up need, and so perhaps no autodiff."""
    roots = [*roots, *(item.tensor.node for item in model.inputs.values()), *model.initializers]
    roots += [
        name
        for step in model.startup
        for name in (step.target, *(tensor.node for tensor in step.feeds))
    ]
    roots += [variable.value.node for variable in model.variables.values()]
    graph, wanted = prune(model.graph, roots), []
    for request in reversed(model.gradients):
        if any(name in graph.nodes for name in request.results):
            wanted.append(request)
            roots += request.results
            graph = prune(model.graph, roots)
    if len(graph.nodes) == len(model.graph.nodes):
        return model
    aliases = {name: tensor for name, tensor in model.aliases.items() if tensor.node in graph.nodes}
    return replace(model, graph=graph, gradients=wanted[::-1], aliases=aliases)
