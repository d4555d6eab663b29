"""What is wrong with a model for serving. An error could not work; a warning is seldom meant."""

from __future__ import annotations

import re
from collections.abc import Iterator

from graphdsl import registry, rules
from graphdsl.analysis.calls import effects, with_bodies
from graphdsl.diagnostics import DiagnosticError, Report, Severity, quoted
from graphdsl.engine.shape_inference import ShapeInference
from graphdsl.ir.graph import Graph, Node, TensorId, show_dims
from graphdsl.ir.model import Model, Signature
from graphdsl.ir.traversal import topological_order, upstream
from graphdsl.ir.uses import Uses
from graphdsl.passes import lowering
from graphdsl.registry.traits import BRANCH_OPS, MERGE_OPS, SWITCH_OPS, Trait, ops_with
from graphdsl.serving.json_tensors import CARRIED
from graphdsl.serving.signatures import needed_by

_TRAINING_FLAG = re.compile(r"training|is_train|learning_phase|phase_train", re.IGNORECASE)
_NO_AXIS = "it has no batch axis"
_FOR_INFERENCE = "export the model as it is built for inference: in a spec, use $training"
_AXIS_HINT = (
    "REST's `instances` and the server's batching need one open first axis on every "
    "input and output, as in float32[batch, 3]. Without it, send `inputs`."
)

_Fault = tuple[Node, DiagnosticError]


def changes_state(graph: Graph, signature: Signature) -> bool:
    """True if a request leaves something behind, in a variable, a table or a file."""
    nodes = map(graph.nodes.__getitem__, needed_by(graph, signature))
    return bool(effects(nodes, graph) & (Trait.WRITES_STATE | Trait.WRITES_FILE))


def check(model: Model, inference: ShapeInference, device: str | None, report: Report) -> None:
    """Checks a pruned and lowered model. `inference` is over the part that a loader runs."""
    checker = _Checker(model, inference, report)
    live: set[str] = set()
    for name, signature in model.signatures.items():
        needed = needed_by(inference.graph, signature)
        live |= needed
        checker.dtypes(name, signature)
        checker.batching(signature, needed)
    checker.ops()
    if device is None:
        checker.cpu_kernels()
    checker.files(live | upstream(inference.graph.nodes, model.initializers))
    checker.training(live)


def check_weights(model: Model, graph: Graph, report: Report) -> None:
    """Warns of random initial values, in a model that was given no weights."""
    drawn = [name for name, item in model.variables.items() if item.random and name in graph.nodes]
    drawn = [name for name in drawn if "untrained-weights" not in graph.nodes[name].allow]
    if drawn:
        others = f" and {len(drawn) - 1} more hold their" if drawn[1:] else " holds its"
        message = f"{quoted(drawn[0])}{others} random initial values"
        hint = "give trained ones with --weights"
        report.warning("untrained-weights", graph.nodes[drawn[0]].origin, message, hint, key=True)


class _Checker:
    def __init__(self, model: Model, inference: ShapeInference, report: Report) -> None:
        self._model, self._inference, self._report = model, inference, report
        self._graph, self._nodes = inference.graph, inference.graph.nodes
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
        """Reports the first fault in batching only, since the rest mostly follow from it."""
        if found := next(self._batch_faults(signature, needed), None):
            self._add(*found)

    def _batch_faults(self, signature: Signature, needed: set[str]) -> Iterator[_Fault]:
        def fault(tensor: TensorId, message: str) -> _Fault:
            return self._nodes[tensor.node], DiagnosticError("no-batch-axis", message, _AXIS_HINT)

        first: dict[object, str] = {}  # by first axis, the first input that has it
        for key, (tensor, _, sizes, _) in signature.inputs.items():
            if sizes is not None and (not sizes or type(sizes[0]) is int):
                yield fault(tensor, f"input {quoted(key)} is {show_dims(sizes)}: {_NO_AXIS}")
            if sizes and sizes[0] and first.setdefault(sizes[0], key) and len(first) > 1:
                other = quoted(next(iter(first.values())))
                yield fault(tensor, f"inputs {other} and {quoted(key)} begin with different axes")
        if not signature.inputs:
            return
        fixed = {key: t for key, t in signature.outputs.items() if not self._is_open(t)}
        yield from self._fixing_reshapes(signature, needed, [t.node for t in fixed.values()])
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
            if dims[0] is not None and (None not in dims or node.name in before_fixed):
                message = f"{quoted(node.name)} reshapes to {show_dims(dims)}, "
                message += "which fixes the batch size"
                hint = "write -1 or $batch as the first size"
                yield node, DiagnosticError("fixed-batch-size", message, hint)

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

    def cpu_kernels(self) -> None:
        """Reports what a CPU cannot run as written: without --device, a server has only that."""
        model = self._model.with_graph(self._graph)
        for found in rules.findings(model, self._inference, "cpu"):
            node, problem = found.node, DiagnosticError(found.code, found.message, found.hint)
            if found.severity != "error" or found.code in node.allow:
                continue
            if lowering.will_rewrite(node, "cpu"):
                message = f"{quoted(node.name)} ({node.op}) runs on a GPU only, as it is written"
                hint = "export with --device cpu, or with --device gpu for a server that has one"
                problem = DiagnosticError("needs-device", message, hint)
            self._add(node, problem, "error")

    def files(self, live: set[str]) -> None:
        assets = set(self._model.assets)
        from_assets = assets | self._uses.downstream(assets, control=False)
        for node in with_bodies(self._graph, live):
            if node.op not in ops_with(Trait.READS_FILE | Trait.WRITES_FILE):
                continue
            # A function's path comes from its caller, so there any asset is taken to be it.
            is_inner = self._nodes.get(node.name) is not node
            has_asset = assets if is_inner else from_assets.intersection(node.predecessors())
            if node.op in ops_with(Trait.WRITES_FILE) or not has_asset:
                message = f"{quoted(node.name)} ({node.op}) touches files on the server"
                hint = "a file that is written {asset: NAME} is copied into the export"
                self._add(node, DiagnosticError("touches-files", message, hint))

    def training(self, live: set[str]) -> None:
        always = live - self._branches(live)
        for node in with_bodies(self._graph, always, lambda call, _: call.op not in BRANCH_OPS):
            attrs, subject = node.attrs, quoted(node.name)
            if attrs.get("is_training") is True and attrs.get("dropout", True):
                message = f"{subject} ({node.op}) has is_training on"
            elif (node.op in ops_with(Trait.RANDOM) and not attrs.get("deterministic")) or (
                node.op in ops_with(Trait.SEEDED) and "dropout" in node.name.lower()
            ):
                message = f"{subject} draws random numbers for each request, as dropout does"
            elif _TRAINING_FLAG.search(node.name) and self._is_true(node):
                message = f"{subject} is true"
            else:
                continue
            self._add(node, DiagnosticError("training-mode", message, _FOR_INFERENCE))

    def _branches(self, live: set[str]) -> set[str]:
        """Returns the nodes between a Switch and its Merge, which run only if a flag says so."""
        inside: set[str] = set()
        for node in topological_order(self._nodes, live):
            follows = node.op not in MERGE_OPS and not inside.isdisjoint(node.predecessors())
            if follows or node.op in SWITCH_OPS:
                inside.add(node.name)
        return inside

    def _is_true(self, node: Node) -> bool:
        if node.op == "PlaceholderWithDefault" and self._nodes.get(node.name) is node:
            node = self._nodes[node.inputs[0].node]
            if _TRAINING_FLAG.search(node.name):
                return False  # the default is reported under its own name
        value = node.attrs["value"] if node.op == "Const" else None
        return bool(value and value.dtype.kind == "bool" and not value.shape and value.array())
