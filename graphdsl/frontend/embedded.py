"""An existing GraphDef as a subgraph: the part between its inputs and outputs is copied in."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from graphdsl import formats, registry, rules
from graphdsl.analysis.calls import called_functions
from graphdsl.analysis.tensor_names import find_tensor
from graphdsl.diagnostics import DiagnosticError, Origin, SpecError, quoted, suggest
from graphdsl.edit.assembler import Assembler
from graphdsl.engine.rejections import report_rejections
from graphdsl.engine.shape_inference import ShapeInference
from graphdsl.frontend import operands
from graphdsl.frontend.program import (
    AlreadyReported,
    Definition,
    Located,
    OperandSite,
    Value,
    under,
)
from graphdsl.frontend.scope import Scope
from graphdsl.ir.devices import merge_devices
from graphdsl.ir.dtypes import DType
from graphdsl.ir.graph import Function, Graph, Node, TensorId
from graphdsl.ir.model import Model
from graphdsl.ir.names import free_name, with_function_names, with_node_names
from graphdsl.ir.traversal import reachable, upstream
from graphdsl.registry.traits import PLACEHOLDER_OPS, STORED_OPS, VARIABLE_OPS
from graphdsl.schema import scalars
from graphdsl.schema.existing import GraphFile
from graphdsl.schema.spec import Spec


class Embedded(NamedTuple):
    """The part of a file that a subgraph stands for."""

    model: Model
    nodes: dict[str, Node]
    inputs: dict[str, TensorId]
    outputs: dict[str, TensorId]
    initializers: list[str]
    functions: dict[str, Function]

    def dtype(self, tensor: TensorId) -> DType:
        return registry.tensor_type(self.model.graph, tensor)


def define(scope: Scope, name: str, written: GraphFile, parent: Definition) -> Definition:
    """Defines a subgraph whose spec only declares inputs and outputs; `fill` makes the nodes."""
    origin, known = parent.origin.at("subgraphs", name), scope.program.library.graph_files
    with scope.program.reporting(origin):
        try:
            entry = scope.params.resolve(written, name)
            key = (id(written), repr(entry))
            if key not in known:
                part = _read(scope, entry, parent, origin)
                inputs = {alias: _input_type(part, tensor) for alias, tensor in part.inputs.items()}
                spec = Spec(inputs=inputs, outputs=list(part.outputs))
                known[key] = Definition(name, spec, origin, parent.folder, None, embedded=part)
        except SpecError as error:
            scope.program.report.extend(error.diagnostics)
            raise AlreadyReported from None
    return known[key]


def _read(scope: Scope, entry: Any, parent: Definition, origin: Origin) -> Embedded:
    with under("file"):
        path = scope.program.named_file(parent, entry.file)
    if "\0" in entry.file or not path.exists():
        message = f"{quoted(entry.file, 300)} is not a file"
        raise DiagnosticError("cannot-read", message, f"looked in {parent.folder}", at=("file",))
    if formats.is_spec(path):
        message = f"{quoted(entry.file)} is a spec, not a GraphDef"
        hint: str | None = "give its path alone, with no mapping"
        raise DiagnosticError("wrong-kind-of-file", message, hint, at=("file",))
    model = formats.read_model(path)
    outputs = model.outputs
    if entry.outputs is not None:
        outputs = _tensors(model, entry.outputs, "outputs", model.outputs)
    inputs = {name: item.tensor for name, item in model.inputs.items() if not item.optional}
    if entry.inputs is not None:
        every_input = {name: item.tensor for name, item in model.inputs.items()}
        inputs = _tensors(model, entry.inputs, "inputs", every_input)
    initializers = [*model.initializers, *(entry.init or ())]
    for name in initializers:
        if name not in model.graph.nodes:
            message = f"the file has no node called {quoted(name)}"
            hint = suggest(name, model.graph.nodes)
            raise DiagnosticError("unknown-name", message, hint, at=("init",))
    nodes = _between(model.graph, set(inputs.values()), list(outputs.values()), initializers)
    if entry.inputs is None:
        used = {*outputs.values(), *(tensor for node in nodes.values() for tensor in node.inputs)}
        inputs = {name: tensor for name, tensor in inputs.items() if tensor in used}
    called = called_functions(model.graph, nodes.values(), gradients=True)
    functions = {name: model.graph.functions[name] for name in called}
    part = Embedded(model, nodes, inputs, outputs, initializers, functions)
    _check(scope, part)
    return _verified(scope, part, origin)


def _tensors(
    model: Model, written: Any, field: str, own: Mapping[str, TensorId]
) -> dict[str, TensorId]:
    """Returns the tensors that `inputs` or `outputs` lists, by their names in the subgraph."""

    def find(text: str) -> TensorId:
        try:
            found = own.get(text) or find_tensor(model, text)
        except (LookupError, TypeError):
            message = f"{quoted(text)} has an unknown op or bad attributes"
            raise DiagnosticError("invalid-graph", message) from None
        except DiagnosticError as mistake:
            mistake.hint = mistake.hint or suggest("", own, field)
            raise
        if isinstance(found, str):
            raise DiagnosticError("unknown-output", f"{quoted(text)} has no output")
        return found

    is_list = isinstance(written, list)
    names = [text.removesuffix(":0").replace(":", "_") for text in written] if is_list else written
    with under(field):
        found = scalars.read_each(find, enumerate(written) if is_list else written.items())
    return dict(zip(names, found, strict=True))


def _between(
    graph: Graph, fed: set[TensorId], outputs: list[TensorId], targets: list[str]
) -> dict[str, Node]:
    """Returns the nodes that the outputs and targets need, stopping at the fed tensors."""
    fed_nodes = {tensor.node for tensor in fed}

    def predecessors(name: str) -> Iterator[str]:
        if node := graph.nodes.get(name):
            yield from (tensor.node for tensor in node.inputs if tensor not in fed)
            yield from (other for other in node.control_inputs if other not in fed_nodes)

    roots = [tensor.node for tensor in outputs if tensor not in fed]
    needed = set(reachable(roots + targets, predecessors))
    return {name: node for name, node in graph.nodes.items() if name in needed}


def _check(scope: Scope, part: Embedded) -> None:
    model, producer = part.model, scope.body.graph.versions.producer
    # A variable that no checkpoint fills, such as one for an asset's path, is set by the init op.
    restored = upstream(model.graph.nodes, [model.restore.op] if model.restore else [])
    for node in part.nodes.values():
        if node.op in PLACEHOLDER_OPS and not node.inputs:
            message = f"these outputs also need {quoted(node.name)}"
            hint = "add it to inputs"
            raise DiagnosticError("missing-field", message, hint, at=("inputs",), key=True)
        if node.name in restored and node.op in STORED_OPS:
            message = f"this graph is not frozen: a checkpoint fills {quoted(node.name)}"
            hint = "turn it into a spec with `graphdsl import`, and use that"
            raise DiagnosticError("unsupported", message, hint, at=("file",))
        if node.op in VARIABLE_OPS and not part.initializers:
            message = f"this graph is not frozen: it reads the variable {quoted(node.name)}"
            hint = "freeze it, or list the node that gives it its value under `init`"
            raise DiagnosticError("unsupported", message, hint, at=("file",))
        removed_in = getattr(registry.find(node.op), "removed_in", None)
        if removed_in is not None and producer >= removed_in:
            message = f"this graph has {node.op}, which was removed in graph version {removed_in}"
            hint = f"give the spec versions: {{producer: {model.graph.versions.producer}}}"
            raise DiagnosticError("removed-op", message, hint, at=("file",))


def _verified(scope: Scope, part: Embedded, origin: Origin) -> Embedded:
    """Has TensorFlow check the part. Our rules' findings are waived: a file has no `allow`."""
    alone = Graph(part.model.graph.versions, functions=part.functions)
    assembler = Assembler(alone, "", origin)
    substitutes = {}
    for index, tensor in enumerate(part.inputs.values()):
        substitutes[tensor] = assembler.placeholder(part.dtype(tensor), None, f"input/{index}")
    alone.nodes |= _copies(part, "file/", substitutes)
    inference = ShapeInference(alone)
    if report_rejections(inference, scope.program.report):
        raise AlreadyReported
    originals = {alone.nodes[f"file/{name}"]: node for name, node in part.nodes.items()}
    waived: dict[Node, Node] = {}
    will_rewrite = scope.program.choices.will_rewrite
    for node, _, code, *_ in rules.findings(
        Model(alone, "", is_imported=True), inference, None, will_rewrite
    ):
        own = originals.get(node, node)
        waived[own] = replace(own, allow=(*waived.get(own, own).allow, code))
    graph = replace(alone, nodes=part.nodes).map_nodes(lambda node: waived.get(node, node))
    return part._replace(nodes=graph.nodes, functions=graph.functions)


def _input_type(part: Embedded, tensor: TensorId) -> dict[str, Any]:
    dims = next((item.dims for item in part.model.inputs.values() if item.tensor == tensor), None)
    return {"dtype": part.dtype(tensor).name, "shape": None if dims is None else list(dims)}


def _copies(part: Embedded, prefix: str, given: Mapping[TensorId, TensorId]) -> dict[str, Node]:
    names = {name: prefix + name for name in part.nodes}
    substitutes = {tensor.node: other.node for tensor, other in given.items()} | names
    copies = {}
    for node in part.nodes.values():
        copy = copies[names[node.name]] = with_node_names(node, names)
        renamed = zip(node.inputs, copy.inputs, strict=True)
        copy.inputs = tuple(given.get(old, new) for old, new in renamed)
        copy.control_inputs = tuple(substitutes.get(name, name) for name in node.control_inputs)
    return copies


def fill(scope: Scope, part: Embedded) -> dict[str, Located]:
    """Copies the nodes in, once the inputs are bound, and returns the outputs."""
    body, model, (device, after) = scope.body, scope.program.model, scope.context
    prefix = scope.prefix or free_name("graph", part.inputs) + "/"
    if (part.initializers or part.model.assets.keys() & part.nodes.keys()) and not body.is_root:
        message = "a graph with an init op or assets cannot be used in a function"
        raise DiagnosticError("unsupported", message)

    def site(name: str) -> OperandSite:
        return OperandSite(f"{prefix}inputs/{name}", scope.origin, scope.context)

    given = {}
    for name, tensor in part.inputs.items():
        operand = scope.bindings[name].tensors[0]
        given[tensor] = operands.materialize(body, operand, site(name), part.dtype(tensor)).tensor
    functions, copies = _add_functions(scope, part), _copies(part, prefix, given)
    function_nodes = (node for f in part.functions.values() for node in f.nodes.values())
    in_functions = {node.attrs.get("shared_name") for node in function_nodes}
    for copy in copies.values():
        node = with_function_names(copy, functions.get)
        # Two copies, or two files, must not share a loop's frame or a table.
        for key in ("frame_name", "shared_name"):
            if isinstance(text := node.attrs.get(key), str) and text and text not in in_functions:
                node.attrs[key] = scope.path + text
        if not any(other in copies for other in node.predecessors()):
            node.control_inputs = tuple(dict.fromkeys((*node.control_inputs, *after)))
        node.device = merge_devices(device, node.device)
        node.origin = scope.origin.at("file")
        body.add(node)
    model.initializers += (prefix + name for name in part.initializers)
    model.assets |= {prefix + n: path for n, path in part.model.assets.items() if n in part.nodes}
    outputs: dict[str, Located] = {}
    for name, tensor in part.outputs.items():
        copied = given.get(tensor, TensorId(prefix + tensor.node, tensor.port))
        outputs[name] = (Value(copied, part.dtype(tensor)), site(name))
    return outputs


def _add_functions(scope: Scope, part: Embedded) -> dict[str, str]:
    """Adds the file's functions, once, and returns the name that each has in this graph."""
    graph, library, source = scope.body.graph, scope.program.library, part.model.graph
    if id(part) not in library.embedded:
        names = library.embedded[id(part)] = {}
        for name in sorted(part.functions):
            names[name] = free_name(name, graph.functions, library.taken)
            library.taken.add(names[name])
        for name, function in part.functions.items():
            nodes = {key: with_function_names(n, names.get) for key, n in function.nodes.items()}
            graph.functions[names[name]] = replace(function, name=names[name], nodes=nodes)
            if source.gradient_functions.get(name) in names:
                graph.gradient_functions[names[name]] = names[source.gradient_functions[name]]
    return library.embedded[id(part)]
