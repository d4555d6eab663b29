"""Compiling a whole spec."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from graphdsl import registry
from graphdsl.diagnostics import DiagnosticError, Origin, Report, file_origin, quoted, suggest
from graphdsl.diagnostics.waivers import is_waived
from graphdsl.engine.dimension_names import DimensionNames
from graphdsl.engine.shape_inference import ShapeInference
from graphdsl.frontend import (
    entries,
    inputs,
    op_nodes,
    outputs,
    requirements,
    shared_writes,
    size,
    startup_order,
    subgraphs,
    training,
    training_mode,
    unused,
    variables,
    weight_entries,
)
from graphdsl.frontend.functions import library, library_calls
from graphdsl.frontend.params import Params
from graphdsl.frontend.program import FAILURES, Choices, Definition, Program
from graphdsl.frontend.scope import Scope
from graphdsl.frontend.tensor_expressions import evaluator
from graphdsl.ir.graph import Graph, Versions
from graphdsl.ir.model import Model
from graphdsl.ir.traversal import upstream
from graphdsl.rules.context import WillRewrite
from graphdsl.schema import scalars
from graphdsl.schema.base import PartSource, source_of
from graphdsl.schema.spec import Spec
from graphdsl.support import guard, limits
from graphdsl.support.project import Project
from graphdsl.syntax.document import Document


class Compiled(NamedTuple):
    """The result of compiling. After errors, the model holds the nodes that they did not touch."""

    model: Model
    inference: ShapeInference


class _Compiler:
    add_node = staticmethod(op_nodes.add_node)
    add_expression = staticmethod(evaluator.add_expression)
    compile_entries = staticmethod(entries.compile_entries)
    dependencies = staticmethod(entries.dependencies)
    step_counter = staticmethod(training.step_counter)
    function_ref = staticmethod(library_calls.function_ref)

    def __init__(self, program: Program) -> None:
        will_rewrite = program.choices.will_rewrite
        self.weights = weight_entries.WeightEntries(
            program, lambda spec, report: compile_spec(spec, {}, report, will_rewrite)
        )

    def add_weights(self, scope: Scope, declared: list[str]) -> None:
        self.weights.add(scope, declared)


def compile_spec(
    spec: Spec,
    params: Mapping[str, Any],
    report: Report,
    will_rewrite: WillRewrite,
    fetched: frozenset[str] = frozenset(),
) -> Compiled:
    source, choices = source_of(spec), Choices(will_rewrite, fetched)
    document = source if isinstance(source, Document) else None
    name = Path(document.name).stem if document else "graph"
    folder = document.folder if document else Path.cwd()
    project = Project.around(folder) if document else None
    definition = Definition(name, spec, Origin(PartSource(spec)), folder, project)
    if document:
        guard.note_read(folder / Path(document.name).name)
        choices.files[(folder / Path(document.name).name).resolve()] = (spec, [])
    program = _compile(definition, params, choices, report.failed)
    report.extend(program.report.diagnostics)
    model = program.model
    is_set = "training" in params or program.is_training
    if model.gradients and program.reads_training and not (is_set or report.failed):
        again = Choices(will_rewrite, files=choices.files, arrays=choices.arrays)
        other = _compile(definition, {**params, "training": True}, again, failed=False)
        in_training = None if other.report.failed else other.model
        model = training_mode.for_inference(model, in_training, report)
    is_same = model.graph is program.model.graph
    inference = program.root.inference if is_same else ShapeInference(model.graph)
    if not report.failed and not is_waived("dimensions-differ"):
        _warn_of_disagreements(DimensionNames(model, inference), report)
    return Compiled(model, inference)


def _warn_of_disagreements(dimensions: DimensionNames, report: Report) -> None:
    seen = set()
    for node, names in dimensions.disagreements():
        if frozenset(names) not in seen and "dimensions-differ" not in node.allow:
            message = f"{node.op} needs the dimensions {' and '.join(map(quoted, names))} to agree"
            hint = "give them one name, so that what is fed is checked; or is an axis misplaced?"
            report.warning("dimensions-differ", node.origin, message, hint, key=True)
        seen.add(frozenset(names))


def _compile(
    definition: Definition, params: Mapping[str, Any], choices: Choices, failed: bool
) -> Program:
    while True:
        with limits.room_to_nest():
            program = _attempt(definition, params, choices, failed)
        if not program.stale:
            return program


def _attempt(
    definition: Definition, given: Mapping[str, Any], choices: Choices, failed: bool
) -> Program:
    spec, origin = definition.spec, definition.origin
    graph = Graph(Versions(registry.GRAPH_VERSION))
    model = Model(graph, definition.name, origin, declares_variables=True)
    model.is_imported = spec.versions is not None
    program = Program(model, choices)
    program.broken = failed
    overrides = _overrides(program, spec, given)
    program.files.offer(overrides, definition.folder)
    params = Params(program, spec.params, overrides, origin, "", False)
    compiler = _Compiler(program)
    scope = Scope(compiler, program.root, definition, origin, params)
    try:
        program.is_training = params.training()
        model.name = params.field(spec, "name", "") or model.name
    except FAILURES as error:
        program.fail(error, origin)
        params.values["training"] = False
    size.check(scope)
    _set_versions(scope)
    library.start(scope)
    placeholders = [n for n, node in spec.nodes.items() if getattr(node, "op", "") == "Placeholder"]
    computed = [name for name, entry in spec.inputs.items() if inputs.has_computed_default(entry)]
    entries.compile_entries(scope, [*(spec.inputs.keys() - computed), *placeholders])
    inputs_by_dim = inputs.name_dimensions(scope)
    if computed:  # such a default may read the other inputs' sizes
        entries.compile_entries(scope, computed)
        inputs_by_dim = inputs.name_dimensions(scope)
    params.check_all()
    requirements.check(scope)
    entries.compile_entries(scope)
    subgraphs.add_initializers(scope)
    outputs.add_outputs(scope)
    compiler.add_weights(scope, list(program.declared))
    library.finish(scope)
    subgraphs.finish_body(program.root)
    if spec.init is not None or model.variables or model.initializers:
        _add_state(program)
    elif model.is_imported:
        model.init_is_known = False  # it starts as the GraphDef that it was made from
    in_order = (*spec.inputs, *model.inputs)
    model.inputs = {name: model.inputs[name] for name in in_order if name in model.inputs}
    _choose_size_sources(program, inputs_by_dim)
    outputs.add_signatures(scope)
    outputs.add_tests(scope)
    if not program.broken:
        compiler.weights.finish()
        training.warn_of_moving_averages(program)
        shared_writes.order_in_main(program.root, model)
    if not program.broken and not program.report.failed:
        unused.note(scope)
        unused.warn(program)
        unused.refuse_unread_copies(program)
    return program


def _add_state(program: Program) -> None:
    model, origin = program.model, program.model.origin.at("variables")
    variables.check_state_names(program)
    if not program.broken:
        startup_order.wait_for_variables(model)
        with program.reporting(origin, go_on=True):
            variables.add_state_nodes(model, origin)
        variables.note_trained(model)


def _overrides(program: Program, spec: Spec, given: Mapping[str, Any]) -> dict[str, Any]:
    values, origin = {}, program.model.origin
    for name, value in given.items():
        try:
            values[name] = _read_override(spec, name, value)
        except FAILURES as error:
            place = origin.at("params", name) if spec.params else file_origin(origin.span().file)
            program.fail(error, place)
    return values


def _read_override(spec: Spec, name: str, value: Any) -> Any:
    """Reads a value from `--set`. One for a param whose default is text stays text."""
    if name not in spec.params and name != "training":
        message = f"there is no param called {quoted(name)} to set"
        hint = suggest(str(name), spec.params, "params") or "this spec has no params"
        raise DiagnosticError("unknown-param", message, hint, key=True)
    default = spec.params.get(name, False)
    if type(default) is bool:
        return scalars.read_bool(value)
    is_text = type(default) is str and not scalars.is_expression(default) and isinstance(value, str)
    return scalars.read_text(value) if is_text else scalars.read_data(value)


def _set_versions(scope: Scope) -> None:
    if scope.spec.versions is None:
        return
    with scope.program.reporting(scope.origin.at("versions"), go_on=True):
        found: Any = scope.params.resolve(scope.spec.versions, "")
        producer = registry.GRAPH_VERSION if found.producer is None else found.producer
        bad_consumers = tuple(found.bad_consumers or ())
        scope.body.graph.versions = Versions(producer, found.min_consumer or 0, bad_consumers)


def _choose_size_sources(program: Program, inputs_by_dim: Mapping[str, list[str]]) -> None:
    """Reads `$batch` from an input that the outputs need anyway, not from the labels, say."""
    model, chosen = program.model, program.choices.size_sources
    reads = {dim: node for (dim, path), node in program.size_reads.items() if not path}
    open_dims = [dim for dim in reads if len(inputs_by_dim.get(dim, ())) > 1 and dim not in chosen]
    if not open_dims or program.broken:
        return
    roots = [tensor.node for tensor in model.outputs.values()]
    needs = [upstream(model.graph.nodes, [root], reads.values()) for root in roots]
    for dim in open_dims:
        uses = [needed for needed in needs if reads[dim] in needed]
        chosen[dim] = max(inputs_by_dim[dim], key=lambda name: sum(name in use for use in uses))
        program.stale |= chosen[dim] != inputs_by_dim[dim][0]
