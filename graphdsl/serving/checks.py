"""What is wrong with a model for serving. A warning is for what works, but is seldom meant."""

from __future__ import annotations

import math
from collections.abc import Container, Iterator

from graphdsl import registry
from graphdsl.analysis.calls import called_functions, effects, with_bodies
from graphdsl.diagnostics import DiagnosticError, Report, Severity, quoted
from graphdsl.engine.shape_inference import ShapeInference
from graphdsl.ir.graph import Graph, Node, TensorId, show_dims
from graphdsl.ir.model import Model, Signature
from graphdsl.ir.traversal import upstream
from graphdsl.ir.uses import Uses
from graphdsl.registry.traits import REQUIRED_INPUT_OPS, VARIABLE_OPS, Trait, ops_with, source_of
from graphdsl.serving.json_tensors import CARRIED
from graphdsl.serving.signatures import needed_by_any

_NO_AXIS = "it has no batch axis"
_AXIS_HINT = (
    "REST's `instances` and the server's batching need one open first axis on every "
    "input and output, as in float32[batch, 3]. Without it, send `inputs`."
)

_Fault = tuple[Node, DiagnosticError]


def changes_state(graph: Graph, signature: Signature) -> bool:
    """True if a request leaves something behind, in a variable, a table or a file."""
    nodes = map(graph.nodes.__getitem__, signature.needed(graph))
    return bool(effects(nodes, graph) & (Trait.WRITES_STATE | Trait.WRITES_FILE))


def check(model: Model, shapes: ShapeInference, written: Container[str], report: Report) -> None:
    """Checks a pruned model with its gradients, which had only the `written` nodes before.

    `shapes` is over the part that a loader runs.
    """
    checker = _Checker(model, shapes, report)
    for name, signature in model.signatures.items():
        checker.dtypes(name, signature)
        checker.batching(signature, {n for n in signature.needed(shapes.graph) if n in written})
    checker.ops()
    checker.inner_placeholders()
    checker.cut_weights()


class _Checker:
    def __init__(self, model: Model, shapes: ShapeInference, report: Report) -> None:
        self._model, self._inference, self._report = model, shapes, report
        self._graph, self._nodes = shapes.graph, shapes.graph.nodes
        self._uses = Uses(self._nodes)

    def _add(self, node: Node, problem: DiagnosticError, severity: Severity = "warning") -> None:
        if severity == "error" or problem.code not in node.allow:
            problem.key = True
            self._report.add(problem, node.origin, severity)

    def dtypes(self, name: str, signature: Signature) -> None:
        if not signature.inputs:
            message = f"the signature {quoted(name)} has no input, so REST cannot call it"
            self._report.warning("not-for-rest", self._model.origin, message, "gRPC can")
        inputs = [(key, item.tensor) for key, item in signature.inputs.items()]
        for key, tensor in (*inputs, *signature.outputs.items()):
            dtype, node = self._inference.dtype(tensor), self._nodes[tensor.node]
            if dtype.kind == "handle":
                message = f"{quoted(key)} is a {dtype}, which cannot leave or enter TensorFlow"
                self._add(node, DiagnosticError("invalid-fetch", message), "error")
            elif dtype not in CARRIED:
                message = f"{quoted(key)} is {dtype}, which REST cannot carry"
                hint = "gRPC can. For REST, Cast from or to float32 or int32 inside the graph."
                self._add(node, DiagnosticError("not-for-rest", message, hint))

    def batching(self, signature: Signature, needed: set[str]) -> None:
        """Refuses a mixing of rows, or else warns of the first fault: the rest mostly follow."""
        fixed = [t.node for t in signature.outputs.values() if not self._is_open(t)]
        reshapes = list(self._fixing_reshapes(signature, needed, fixed))
        for node, problem in (fault for fault in reshapes if self._mixes_rows(fault[0], signature)):
            problem.message += ", and so mixes the rows of different callers"
            problem.key = True
            return self._report.refuse(problem, node.origin, node.allow)
        if found := next(self._batch_faults(signature, reshapes), None):
            self._add(*found)
        return None

    def _mixes_rows(self, reshape: Node, signature: Signature) -> bool:
        """True if a larger batch is taken in, and not refused. An added axis mixes nothing."""
        before, after = map(self._inference.shape, (reshape.inputs[0], TensorId(reshape.name)))
        is_batched = any("batch" in (item.dims or ())[:1] for item in signature.inputs.values())
        keeps_rows = after == (1, *(before or ())) and not (is_batched and len(before or ()) == 1)
        return None in (after or ()) and not keeps_rows

    def _batch_faults(self, signature: Signature, reshapes: list[_Fault]) -> Iterator[_Fault]:
        def fault(tensor: TensorId, message: str) -> _Fault:
            return self._nodes[tensor.node], DiagnosticError("no-batch-axis", message, _AXIS_HINT)

        first: dict[object, str] = {}  # by first axis, the first input that has it
        for key, (tensor, _, sizes, optional) in signature.inputs.items():
            if sizes is not None and not optional and (not sizes or type(sizes[0]) is int):
                yield fault(tensor, f"input {quoted(key)} is {show_dims(sizes)}: {_NO_AXIS}")
            if sizes and sizes[0] and first.setdefault(sizes[0], key) and len(first) > 1:
                other = quoted(next(iter(first.values())))
                yield fault(tensor, f"inputs {other} and {quoted(key)} begin with different axes")
        if not signature.inputs:
            return
        fixed = {key: t for key, t in signature.outputs.items() if not self._is_open(t)}
        yield from reshapes
        for key, tensor in fixed.items():
            dims = show_dims(self._inference.shape(tensor))
            yield fault(tensor, f"output {quoted(key)} is {dims}: {_NO_AXIS}")

    def _is_open(self, tensor: TensorId) -> bool:
        dims = self._inference.shape(tensor)
        return dims is None or dims[:1] == (None,)

    def _fixing_reshapes(
        self, signature: Signature, needed: set[str], fixed_outputs: list[str]
    ) -> Iterator[_Fault]:
        fed = {item.tensor.node for item in signature.inputs.values()}
        from_inputs = fed | self._uses.downstream(fed, control=False)
        before_fixed = upstream(self._nodes, fixed_outputs)
        for node in self._nodes.values():
            if node.op != "Reshape" or node.name not in needed:
                continue
            data, dims = node.inputs[0], self._inference.shape(TensorId(node.name))
            is_batched = data.node in fed or self._inference.shape(data) is not None
            if not (is_batched and data.node in from_inputs and self._is_open(data) and dims):
                continue
            message = f"{quoted(node.name)} reshapes to {show_dims(dims)}, "
            matters = None not in dims or node.name in before_fixed or self._is_normalised(node)
            if dims[0] is not None and matters:
                hint = "write -1 or $batch as the first size"
                message += "which fixes the batch size"
                yield node, DiagnosticError("fixed-batch-size", message, hint)
            elif dims[0] is None and self._straddles_rows(signature, data, dims):
                message += "whose rows are not those of the batch"
                yield node, DiagnosticError("fixed-batch-size", message, "check its sizes")

    def _is_normalised(self, reshape: Node) -> bool:
        """True if a softmax takes the open axis whole, though a later node may split it again."""
        is_last = (self._inference.shape(TensorId(reshape.name)) or (0,))[-1] is None
        consumers = self._uses.consumers(reshape.name, control=False)
        return is_last and any(node.op in ("Softmax", "LogSoftmax") for node in consumers)

    def _straddles_rows(
        self, signature: Signature, data: TensorId, dims: tuple[int | None, ...]
    ) -> bool:
        """True if a row of the new shape takes values from several rows of a batched input."""
        tensor = source_of(self._nodes, data)
        own = next((i.dims for i in signature.inputs.values() if i.tensor == tensor), None) or ()
        old, new = own[1:], dims[1:]
        if own[:1] != ("batch",) or not all(type(size) is int and size for size in (*old, *new)):
            return False
        return math.prod(map(int, old)) % math.prod(map(int, new)) != 0  # type: ignore[arg-type]

    def ops(self) -> None:
        for node in with_bodies(self._graph, self._nodes):
            subject = f"{quoted(node.name)} ({node.op})"
            if node.op in ops_with(Trait.CALLS_PYTHON):
                message = f"{subject} calls Python, which a server does not have"
                hint = "write it with ops"
                self._add(node, DiagnosticError("python-op", message, hint), "error")
            elif node.op not in self._graph.functions and not registry.in_snapshot(node.op):
                message = f"{subject} is not one of TensorFlow's own ops"
                hint = "a stock TensorFlow Serving refuses it: build one with the op linked in"
                self._add(node, DiagnosticError("custom-op", message, hint))

    def inner_placeholders(self) -> None:
        """Refuses a Placeholder in a function's body that is not one of its arguments."""
        for name in called_functions(self._graph, self._nodes.values()):
            function = self._graph.functions[name]
            needed = upstream(function.nodes, function.roots()) - {*function.args}
            for node in map(function.nodes.__getitem__, sorted(needed)):
                if node.op in REQUIRED_INPUT_OPS:
                    message = f"{quoted(node.name)} is needed, but no request can feed it: "
                    message += f"it is inside the function {quoted(name)}"
                    hint = "in a spec, make it a constant or one of the function's inputs"
                    self._add(node, DiagnosticError("missing-input", message, hint), "error")

    def cut_weights(self) -> None:
        """Refuses a checkpoint that has to be copied whole, with weights that are cut away."""
        model = self._model
        if model.restore and model.restore.op in self._nodes:
            runs = needed_by_any(self._graph, model) | upstream(self._nodes, model.initializers)
            variables = (node for node in self._nodes.values() if node.op in VARIABLE_OPS)
            # A scalar integer is a count of steps.
            weights = (
                n for n in variables if n.attrs["dtype"].kind != "int" or n.attrs["shape"].dims
            )
            if cut := [node.name for node in weights if node.name not in runs]:
                message = f"no output needs {quoted(cut[0])}, yet the export would hold its value"
                hint = "this checkpoint has more than variables and tables, so it is copied whole"
                self._report.refuse(DiagnosticError("unused-weights", message, hint), model.origin)
