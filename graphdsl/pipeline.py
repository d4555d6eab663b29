"""The stages from a file or a Spec to a checked graph for a device, in their order."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, NamedTuple

from graphdsl import emit, formats, rules
from graphdsl.analysis.calls import effects
from graphdsl.consumers.consumer import Consumer
from graphdsl.diagnostics import (
    NOWHERE,
    Diagnostic,
    Report,
    SpecError,
    quoted,
    run_error,
    spec_error,
)
from graphdsl.engine import cluster, gpu_setup, loader, session, visible_gpus
from graphdsl.engine.dimension_names import DimensionNames
from graphdsl.engine.rejections import add_rejections, verify_rewritten_bodies
from graphdsl.engine.shape_inference import ShapeInference
from graphdsl.formats.init_ops import expecting, started_for, warn_of_random_values, with_init
from graphdsl.formats.meta_graph import main_signature
from graphdsl.frontend import Compiled, compile_spec
from graphdsl.ir.devices import Device
from graphdsl.ir.graph import Array
from graphdsl.ir.model import Model
from graphdsl.ir.traversal import upstream
from graphdsl.ir.uses import Uses
from graphdsl.passes import lowering
from graphdsl.passes.cut import WHOLE, Selection, cut
from graphdsl.passes.manager import Pass, PassContext, run_passes
from graphdsl.passes.prune import keep_needed, prune
from graphdsl.passes.rank_guards import guard_ranks
from graphdsl.passes.stale_notes import drop_stale_notes
from graphdsl.passes.xla import compile_loops
from graphdsl.registry.traits import Trait
from graphdsl.rules import never_run
from graphdsl.rules.shipping import untrained
from graphdsl.runtime import running
from graphdsl.schema.spec import Spec
from graphdsl.support import gc_pause
from graphdsl.support.files import StrPath
from graphdsl.syntax.reader import read_file

Weights = StrPath | Mapping[str, Any] | Sequence[StrPath | Mapping[str, Any]]
Params = Mapping[str, Any] | None

_WITH_SIGNATURES = ("SavedModel", "MetaGraphDef")


class Analysis(NamedTuple):
    """With errors, `model` holds the nodes that they did not touch, or is None if unreadable."""

    model: Model | None
    shapes: ShapeInference | None
    diagnostics: list[Diagnostic]


def analyze(
    source: Spec | StrPath, params: Params = None, device: Device | None = None
) -> Analysis:
    """Reads and checks a model, and never raises SpecError. No pass runs, so no autodiff either."""
    model, shapes, report = None, None, Report()
    with suppress(SpecError), _reporting(report):
        model, shapes = read(source, params, report)
        _check(model := with_init(model), shapes, device, report)
    return Analysis(model, shapes, report.diagnostics)


def build(
    source: Spec | StrPath,
    params: Params,
    device: Device | None,
    report: Report,
    freeze: bool = False,
    weights: Weights | None = None,
    *,
    optimize: bool = False,
    selection: Selection = WHOLE,
    consumer: Consumer | None = None,
) -> Model:
    """Warnings go to the report. Errors do too, and then SpecError is raised with all of them."""
    with _reporting(report):
        if consumer:
            device, freeze = consumer.device(device), freeze or consumer.is_converter
        is_spec = isinstance(source, Spec) or formats.is_spec(source)
        if selection or (freeze and not is_spec):
            whole = read_unchecked(source, params, report, selection.outputs)
            values = weight_values(whole, weights)
            model = _part(whole, selection, freeze, report)
        else:
            found, _, diagnostics = analyze(source, params, device)
            report.extend(diagnostics)
            report.raise_errors()
            assert found is not None
            whole, model, values = found, found, weight_values(found, weights)
        with expecting(weights, model):
            if model is not whole:
                _check(model, ShapeInference(model.graph), device, report)
            # Only in a spec that is built whole may callers feed what is not an input.
            passes = _passes(model, freeze, optimize, model is not whole)
            return _transform(model, passes, device, report, values, consumer)


def _part(model: Model, selection: Selection, freeze: bool, report: Report) -> Model:
    """Returns what the selection needs of a model, before anything that it does not is checked."""
    if freeze and model.kind in _WITH_SIGNATURES and model.signatures:
        name = selection.signature or main_signature(model.signatures)
        model = cut(model, replace(selection, signature=name), report)
        (signature,) = model.signatures.values()
        selection = Selection(() if selection.inputs else list(signature.inputs))
    model = with_init(cut(model, selection, report))
    report.raise_errors()
    return run_passes(model, [keep_needed], report)


def _passes(
    model: Model, freeze: bool = False, optimize: bool = False, is_part: bool = False
) -> list[Pass]:
    """Returns the passes of a build, in order. Each is imported only where it is needed."""
    passes: list[Pass] = [drop_stale_notes]
    if freeze or optimize:
        from graphdsl.passes import assets, interface, optimizer
        from graphdsl.passes import freeze as freezing
    if freeze:
        passes += [freezing.keep_freezable, assets.adopt_vocabularies, freezing.check_for_inference]
    if model.gradients:
        from graphdsl.passes.gradients import derive

        passes.append(derive)
    if optimize or (freeze and is_part):
        passes.append(interface.fix_defaults)
    if freeze:
        # A variable that only a dead branch writes can be frozen, and a frozen one may be a flag.
        passes += [optimizer.fold_conditions, assets.embed_assets, assets.hide_table_paths]
        passes += [freezing.freeze, optimizer.fold_conditions]
        passes += [interface.name_after_signature] if model.kind in _WITH_SIGNATURES else []
    return [*passes, *([optimizer.optimize] if optimize else []), lowering.lower]


def _transform(
    model: Model,
    passes: Sequence[Pass],
    device: Device | None,
    report: Report,
    weights: Mapping[str, Array] | None = None,
    consumer: Consumer | None = None,
    is_last: bool = True,
) -> Model:
    """Runs passes on a checked model and checks the result, which can add only errors.

    The last pass is lowering, whose place a consumer's passes take.
    """
    if consumer:
        from graphdsl.consumers.stages import passes_for

        passes = [*passes[:-1], *passes_for(consumer, is_last)]
    # Spelling the graph for an older reader is no reason to check it again.
    passes, spelling = (passes[:-1], passes[-1:]) if consumer and is_last else (passes, ())
    result = run_passes(model, passes, report, device, weights)
    if result.graph is not model.graph:
        verify_rewritten_bodies(model.graph, result.graph, again := Report())
        with suppress(SpecError), _reporting(again):
            _check(result, ShapeInference(result.graph), device, again)
        report.extend(found for found in again.diagnostics if found.severity == "error")
    result = run_passes(result, spelling, report) if spelling else result
    return replace(result, lowered_for=None if consumer and consumer.is_converter else device)


def open_model(path: StrPath, params: Params = None, report: Report | None = None) -> Model:
    """Returns any kind of model as it is written: a spec is built, and a graph only read."""
    report = report or Report()
    if formats.is_spec(path):
        return build(path, params, None, report)
    return read(path, params, report).model


def read_unchecked(
    path: Spec | StrPath, params: Params, report: Report, fetches: Iterable[str] = ()
) -> Model:
    """Returns a model to prune before it is checked. A spec that does not compile is refused."""
    model = read(path, params, report, fetches).model
    if report.failed:
        for_device(model, None, report)  # raises, with the other mistakes as well
    return model


def select(model: Model, selection: Selection, report: Report) -> Model:
    """Cuts a model that may not have been checked yet. With nothing selected, it stays whole."""
    with _reporting(report):
        return cut(model, selection, report) if selection else model


def for_device(model: Model, device: Device | None, report: Report | None = None) -> Model:
    """Checks a model for the device, and runs the passes of a build on it."""
    with _reporting(report := report or Report()):
        _check(model, ShapeInference(model.graph), device, report)
        return _transform(model, _passes(model), device, report)


def checked(model: Model, device: Device, report: Report) -> Model:
    """The first half of `for_device`: the model is checked, but its ops are as written."""
    with _reporting(report):
        _check(model, ShapeInference(model.graph), device, report)
        return run_passes(model, _passes(model)[:-1], report, device)


def for_serving(
    model: Model,
    device: Device,
    report: Report,
    weights: Mapping[str, Array],
    optimize: bool,
    consumer: Consumer | None = None,
) -> Model:
    """The second half, for a model of which only the signatures will be called."""
    from graphdsl.passes import freeze, interface, precompute

    passes: list[Pass] = [interface.fix_defaults, precompute.optimize_for_serving]
    if consumer and consumer.is_converter:
        passes, optimize = [freeze.freeze], True
    passes = [*(passes if optimize else []), lowering.lower]
    with _reporting(report):
        return _transform(model, passes, device, report, weights, consumer, is_last=False)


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
    needed = () if model.init_is_known else upstream(graph.nodes, roots)
    if effects((graph.nodes[name] for name in needed), graph) & Trait.STATE:
        model = with_init(model)
        warn_of_random_values(model, roots, report)
    model = prune(started_for(model, roots), PassContext(graph, report), [*roots, *fed])
    return for_device(model, device, report)


def initial_weights(
    model: Model, roots: Iterable[str], weights: Weights | None = None
) -> str | None:
    """Returns a remark, if the roots need variables that mean little until they are trained."""
    given: set[str] = set()
    if weights is not None:
        from graphdsl.runtime.weights import covered

        given = covered(weights, model)
    names = untrained.find(model, upstream(model.graph.nodes, roots), given)
    if not names:
        return None
    return f"{untrained.describe(names)}; trained ones come from --weights"


def remarks_on_build(model: Model) -> Iterator[str]:
    """Yields what a GraphDef of this model lacks, which its user may not expect."""
    if model.restore:
        yield "the graph holds no weights: for them, add --freeze"
    nodes = (node for body in model.graph.bodies() for node in body.nodes.values())
    if model.lowered_for is None and any(lowering.will_rewrite(node, "cpu") for node in nodes):
        yield "the graph has ops that need a GPU: for a CPU, add --device cpu"


def open_session(
    model: Model,
    device: Device,
    xla: bool = False,
    target: str = "",
    weights: Weights | None = None,
    once: bool = False,
    runner: Callable[..., running.Runner] = running.Runner,
) -> running.Runner:
    """Opens a session on a checked model, which is lowered first if it needs to be."""
    with _reporting(report := Report()):
        passes: list[Pass] = [] if model.lowered_for == device else [lowering.lower]
        passes += [guard_ranks, compile_loops] if xla else [guard_ranks]
        lowered = run_passes(model, passes, report, device)
        verify_rewritten_bodies(model.graph, lowered.graph, report)
    options = session.Options(gpu=device == "gpu", xla=xla, target=target, once=once)
    return runner(lowered, options, weight_values(model, weights))


def choose_device(
    wanted: str, report: Report, model: Model | None = None, target: str = ""
) -> Device:
    """Returns the device to run on, and warns of a faulty GPU set-up. A `target` needs `model`."""
    if wanted not in ("auto", "cpu", "gpu"):
        message = f"the device cannot be {quoted(wanted)}"
        raise run_error("invalid-choice", message, "it is auto, cpu or gpu")
    if wanted == "cpu":
        return "cpu"
    if target and model:
        if cluster.has_gpu(model.graph, target):
            return "gpu"
        if wanted == "gpu":
            raise run_error("no-gpu", f"TensorFlow finds no GPU at {target}", "use --device cpu")
        return "cpu"
    if wanted == "auto" and not loader.may_have_accelerator():
        return "cpu"
    setup = gpu_setup.diagnose()
    if wanted == "gpu" and not setup.usable:
        _, reason, cure = setup.why_none
        raise run_error("no-gpu", f"TensorFlow finds no GPU: {reason}", cure)
    for _, reason, cure in setup.problems:
        message = reason if setup.usable else f"the CPU is used: {reason}"
        report.warning("gpu-setup", NOWHERE, message, cure)
    return "gpu" if setup.usable else "cpu"


def can_use_xla(model: Model, report: Report) -> bool:
    """False, with a warning, if the model names a GPU that this process's XLA cannot reach."""
    devices = {node.device for body in model.graph.bodies() for node in body.nodes.values()}
    if beyond := visible_gpus.beyond_xla(devices):
        message = f"XLA is left off, since the first GPU session did not use GPU {beyond[0]}"
        report.warning("gpu-setup", NOWHERE, message, visible_gpus.XLA_HINT)
    return not beyond


def read(
    source: Spec | StrPath, params: Params, report: Report, fetches: Iterable[str] = ()
) -> Compiled:
    """Compiles a spec as far as its mistakes allow, or reads a graph. Shapes are not checked.

    `fetches` are what this command will run by name.
    """
    with _reporting(report, raising=False):
        if isinstance(source, Spec) or formats.is_spec(source):
            spec = source if isinstance(source, Spec) else read_file(source, report)
            if spec is None:
                raise SpecError([])
            named = frozenset(fetch.partition(":")[0] for fetch in fetches)
            compiled = compile_spec(spec, params or {}, report, lowering.will_rewrite, named)
            if not report.failed:
                never_run.check(compiled.model, report, named)
            return compiled
        model = formats.read_model(source)
        if params:
            raise spec_error("unknown-param", "only a spec has params to set", None, model.origin)
        return Compiled(model, ShapeInference(model.graph))


@contextmanager
def _reporting(report: Report, raising: bool = True) -> Iterator[None]:
    """Raises one SpecError with every error of the block and of the report."""
    try:
        with gc_pause.paused():
            yield
    except SpecError as error:
        report.extend(error.diagnostics)
        raise type(error)(report.diagnostics) from None
    if raising:
        report.raise_errors()


def _check(model: Model, shapes: ShapeInference, device: Device | None, report: Report) -> None:
    graph, is_partial = model.graph, report.failed
    rejections = shapes.verify()
    failed = rules.check(model, shapes, device, report, lowering.will_rewrite)
    skip = failed | Uses(graph.nodes).downstream(failed, control=False)
    names = DimensionNames(model, shapes)
    add_rejections(rejections, shapes, report, skip, is_partial, model.origin, names)
    emit.check_size(graph)
    report.raise_errors()


def weight_values(model: Model, weights: Weights | None) -> Mapping[str, Array]:
    if weights is None:
        return {}
    from graphdsl.runtime.weights import read_weights

    return read_weights(weights, model)
