"""Importing a whole model. The spec is compiled and compared before it is handed over."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from graphdsl import emit, rules
from graphdsl.diagnostics import Diagnostic, Path, Report, SpecError, quoted, spec_error
from graphdsl.diagnostics.rendering import Span
from graphdsl.edit.prune import prune_graph
from graphdsl.engine.rejections import add_rejections
from graphdsl.engine.shape_inference import ShapeInference
from graphdsl.formats.init_ops import started_for, with_init
from graphdsl.formats.meta_graph import PREDICT, main_signature
from graphdsl.formats.reading import read_with_meta_graph
from graphdsl.frontend import compile_spec
from graphdsl.importer import faults, functions, saved_model, waivers
from graphdsl.importer.body import Body
from graphdsl.importer.values import Large, Values
from graphdsl.ir.graph import Graph, Node, Tensor, TensorId
from graphdsl.ir.model import Model, Purpose, Signature
from graphdsl.ir.names import free_name, plain_name
from graphdsl.passes.cut import WHOLE, Selection, cut
from graphdsl.passes.lowering import will_rewrite
from graphdsl.registry.traits import PLACEHOLDER_OPS, VARIABLE_OPS
from graphdsl.schema.base import traced
from graphdsl.schema.scalars import escaped
from graphdsl.schema.spec import Spec, read_spec
from graphdsl.support import gc_pause
from graphdsl.support.files import StrPath
from graphdsl.version import SPEC_FORMAT


class Imported(NamedTuple):
    spec: Spec
    large: list[Large]
    faults: Sequence[Diagnostic] = ()  # why TensorFlow refuses the graph; the spec has them too
    is_valid: bool = True  # otherwise it has nodes that no model describes, and can only be saved

    def valid_spec(self) -> Spec:
        if not self.is_valid:
            raise SpecError(self.faults)
        return self.spec


class _Entries:
    """Locates a place by its entry, since a spec that is not yet written has no lines."""

    def locate(self, path: Path, key: bool) -> Span:
        owner = ""
        if len(path) > 1 and path[0] == "subgraphs":
            owner, path = f"the function {quoted(str(path[1]))}", path[2:]
        entry = f"the node {quoted(str(path[1]))}" if len(path) > 1 else ""
        return Span(" in ".join(filter(None, (entry, owner))) or "the graph")


@gc_pause.paused()
def import_model(path: StrPath, report: Report, selection: Selection = WHOLE) -> Imported:
    """Returns the model's spec. What is waived or dropped goes to the report as warnings."""
    model, meta = read_with_meta_graph(path, report)
    if selection:
        model = _selected(model, selection, report)
    model = faults.without_unknown_leftovers(model, report)
    inference = ShapeInference(model.graph)
    found = faults.find_faults(model, inference)
    try:
        variables: dict[str, saved_model.Stored] = {}
        is_exact = meta is None or not saved_model.has_more_than_a_graph(model, meta, report)
        if not is_exact:
            model, variables = saved_model.unpack(model, meta, report, is_cut=bool(selection))
            inference = ShapeInference(model.graph)
            found = found and faults.find_faults(model, inference)
        is_exact = is_exact and not selection
        model = waivers.add_waivers(model, inference, report)
        model = waivers.spare_unread(model) if is_exact else model
        del inference
        values = Values()
        data = _sections(model, variables, values, is_exact)
        if found:
            faulty, is_valid = faults.read_faulty(data)
            return Imported(faulty, values.large, found, is_valid)
    except (LookupError, TypeError, ValueError, AttributeError):
        # A graph can be broken in ways that leave nothing to write, such as a dtype that is text.
        if found:
            raise SpecError(found) from None
        raise
    spec, errors = read_spec(data)
    if spec is None or errors:
        place = _Entries().locate(errors[0].at, key=True)
        raise _cannot_import(model, f"{place}: {errors[0].message}")
    _compare(model, spec, is_exact)
    return Imported(spec, values.large)


def _selected(model: Model, selection: Selection, report: Report) -> Model:
    """Returns the selected part. A bare graph keeps as much of its `init` as that needs."""
    model = cut(model, selection, report)
    report.raise_errors()
    roots = model.roots(Purpose.SERVE)
    started = started_for(with_init(model), roots)
    graph = prune_graph(started.graph, [*roots, *started.startup_roots()])
    return (started if model.init_is_known else model).with_graph(graph)


def _sections(
    model: Model, variables: Mapping[str, saved_model.Stored], values: Values, is_exact: bool
) -> dict[str, Any]:
    graph = model.graph
    shallow = functions.shallow_functions(graph)
    kept = [*model.roots(Purpose.SERVE), *model.assets, *model.initializers]
    body = Body(graph, None, values, kept, shallow, variables)
    versions = graph.versions._replace(bad_consumers=list(graph.versions.bad_consumers))  # type: ignore[arg-type]
    data = {
        "graphdsl": SPEC_FORMAT,
        "versions": {k: v for k, v in versions._asdict().items() if v or k == "producer"},
        **body.sections(variables, model.assets),
        "variables": {n: _variable(graph.nodes[n], item, values) for n, item in variables.items()},
        "subgraphs": {
            name: functions.subgraph(graph, function, values, shallow)
            for name, function in graph.functions.items()
        },
    }
    if model.initializers:
        data["init"] = model.initializers
    if is_exact:
        return data | {"outputs": _outputs(body, model.outputs)}
    return data | _interface(model, body)


def _variable(node: Node, stored: saved_model.Stored, values: Values) -> dict[str, Any]:
    value, init = stored.value, values.tensor(stored.value, node.name)
    if isinstance(init, dict):
        init = {"value": init["value"]}
    entry = {"dtype": value.dtype.name, "shape": list(value.shape), "init": init}
    if not stored.trainable:
        entry["trainable"] = False
    return entry | ({"device": escaped(node.device)} if node.device else {})


def _outputs(body: Body, outputs: Mapping[str, TensorId]) -> Any:
    written = {name: body.reference(tensor) for name, tensor in outputs.items()}
    return list(written) if list(written) == list(written.values()) else written


def _interface(model: Model, body: Body) -> dict[str, Any]:
    """Returns `outputs` and `signatures`, each in its plain form where that says the same."""
    nodes, signatures = model.graph.nodes, model.signatures
    if not signatures:
        return {"outputs": []}
    main = signatures[main_signature(signatures)]
    outputs = _named_outputs(nodes, main.outputs)
    found: dict[str, Any] = {"outputs": _outputs(body, outputs)}
    if outputs.keys() == main.outputs.keys() and not _method(main):
        placeholders = {n: TensorId(n) for n, node in nodes.items() if node.op in PLACEHOLDER_OPS}
        given = {key: item.tensor for key, item in main.inputs.items()}
        if list(signatures) == ["serving_default"] and given == placeholders:
            needed = replace(model, inputs=main.inputs).signature(main.outputs).inputs
            if len(needed) == len(given):
                return found
    found["signatures"] = {
        name: {
            "inputs": {key: body.reference(item.tensor) for key, item in signature.inputs.items()},
            "outputs": {key: body.reference(tensor) for key, tensor in signature.outputs.items()},
            **_method(signature),
        }
        for name, signature in signatures.items()
    }
    return found


def _method(signature: Signature) -> dict[str, str]:
    method = signature.method or PREDICT
    return {} if method == PREDICT else {"method": escaped(method)}


def _named_outputs(nodes: dict[str, Node], outputs: dict[str, TensorId]) -> dict[str, TensorId]:
    """Renames each output whose name no new node can have, since an output becomes a node."""
    named: dict[str, TensorId] = {}
    for key, tensor in outputs.items():
        name = key
        if tensor != TensorId(key) or nodes[key].op in VARIABLE_OPS:
            name = plain_name(key)
            taken = (nodes, saved_model.ADDED_NAMES, named, () if name == key else outputs)
            if any(name in names for names in taken):
                name = free_name(f"{name}_", *taken, outputs)
        named[name] = tensor
    return named


def _compare(model: Model, spec: Spec, is_exact: bool) -> None:
    report = Report()
    built, inference = compile_spec(traced(spec.model_copy(), _Entries()), {}, report, will_rewrite)
    # An exact copy of a graph that has been checked needs no check of its own.
    if not is_exact and not report.failed:
        add_rejections(inference.verify(), inference, report, origin=model.origin)
        rules.check(built, inference, None, report, will_rewrite)
    if report.failed:
        first = next(d for d in report.diagnostics if d.severity == "error")
        raise _cannot_import(model, f"{first.file}: {first.message}")
    rebuilt = built.graph
    bodies = [(model.graph, rebuilt)] if is_exact else []
    for name, function in model.graph.functions.items():
        other = rebuilt.functions[name]
        if (function.results, function.stateful) != (other.results, other.stateful):
            raise _cannot_import(model, f"the results of the function {quoted(name)} would change")
        bodies.append((model.graph.body(function), rebuilt.body(other)))
    for before, after in bodies:
        if name := _first_difference(before, after):
            raise _cannot_import(model, f"the node {quoted(name)} would change")


def _first_difference(one: Graph, other: Graph) -> str:
    for name, node in one.nodes.items():
        twin = other.nodes.get(name)
        if twin is None or not _same(node, twin):
            return name
    return min(other.nodes.keys() - one.nodes.keys(), default="")


def _same(one: Node, other: Node) -> bool:
    if (one.op, one.inputs, one.device) != (other.op, other.inputs, other.device):
        return False
    if set(one.control_inputs) != set(other.control_inputs):
        return False
    return all(k in other.attrs and _same_value(v, other.attrs[k]) for k, v in one.attrs.items())


def _same_value(one: Any, other: Any) -> bool:
    if type(one) is tuple and type(other) is tuple:
        return len(one) == len(other) and all(map(_same_value, one, other))
    if type(one) is not Tensor or type(other) is not Tensor:
        return emit.same_attr(one, other)
    if (one.dtype, one.shape) != (other.dtype, other.shape):
        return False
    # The last value fills the rest, so nothing beyond the longer list can differ.
    shape = (min(one.size, max(one.values.size, other.values.size, 1)),)
    left, right = (replace(tensor, shape=shape).array() for tensor in (one, other))
    if left.dtype == object:
        return bool(left.tolist() == right.tolist())
    return left.tobytes() == right.tobytes()


def _cannot_import(model: Model, reason: str) -> SpecError:
    message = f"a spec cannot say all that this graph does: {reason}"
    hint = "`run` and `export` still take the file as it is"
    return spec_error("cannot-import", message, hint, model.origin)
