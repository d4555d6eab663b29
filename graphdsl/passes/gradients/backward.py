"""What is sent to autodiff, and how its response gets back into the graph.

Only the nodes on the path are sent. Whatever else they read is a Placeholder of the same shape, so
no weights are copied, and nothing off the path is evaluated or need have a gradient.
"""

from __future__ import annotations

from dataclasses import replace

from graphdsl import decode, emit, registry
from graphdsl.analysis.calls import callees
from graphdsl.edit.editor import GraphEditor
from graphdsl.edit.prune import without_unused_functions
from graphdsl.engine.autodiff.client import MARK, GradientRequest, GradientResponse, Route
from graphdsl.engine.shape_inference import ShapeInference
from graphdsl.ir.graph import Function, Graph, Node, Shape, Tensor, TensorId
from graphdsl.ir.model import Gradient
from graphdsl.ir.names import free_name
from graphdsl.ir.traversal import topological_order, upstream
from graphdsl.passes.gradients.forward import Routes
from graphdsl.registry.traits import Trait, traits

_OURS = (MARK, "_output_shapes")


class BackwardPass:
    """One request to autodiff, and its response. `marked[mark]` is a node that was sent."""

    def __init__(self, graph: Graph, request: Gradient, routes: Routes) -> None:
        self.marked: list[Node] = []
        self._graph, self._request = graph, request
        stem = f"{request.name}/backward"
        rests = (name.removeprefix(stem) for name in graph.nodes if name.startswith(stem))
        self._scope = free_name(stem, {stem + rest.partition("/")[0] for rest in rests})
        self._inference = ShapeInference(graph)
        self._routes: dict[int, Route] = {}
        self._sent: dict[str, Node] = {}
        self._substitutes: dict[TensorId, TensorId] = {}
        self.for_worker = self._for_worker(routes)

    def merge(self, response: GradientResponse, editor: GraphEditor) -> list[TensorId | None]:
        """Adds the backward pass to the graph, and returns the gradient for each `wrt`."""
        graph, theirs = self._graph, decode.from_bytes(response.graph_def)
        real = {substitute: tensor for tensor, substitute in self._substitutes.items()}
        prefix = f"{self._scope}/"
        names = {
            name: name if name in self._sent or name.startswith(prefix) else prefix + name
            for name in theirs.nodes
        }

        def ours(tensor: TensorId) -> TensorId:
            return real.get(tensor) or TensorId(names[tensor.node], tensor.port)

        added = {}
        for name, node in theirs.nodes.items():
            if name not in self._sent:
                after = tuple(ours(TensorId(other)).node for other in node.control_inputs)
                node = replace(node, name=names[name], inputs=tuple(map(ours, node.inputs)))
                added[node.name] = self._restored(replace(node, control_inputs=after))
            elif any(node.functions()):
                old = graph.nodes[name]
                attrs = {key: value for key, value in node.attrs.items() if key[0] != "_"}
                attrs = {k: v for k, v in old.attrs.items() if k not in _OURS} | attrs
                editor.update(replace(old, inputs=tuple(map(ours, node.inputs)), attrs=attrs))
        found = [ours(decode.parse_tensor_id(n)) if n else None for n in response.gradients]
        nodes, owner = editor.body.nodes, Node(self._scope, "NoOp")
        read = (tensor for name in self._sent if name in nodes for tensor in nodes[name].inputs)
        roots = [tensor.node for tensor in (*found, *read) if tensor]
        needed = upstream(added, roots)
        for node in (node for name, node in added.items() if name in needed):
            editor.add(node, owner)
        for name in sorted(theirs.functions.keys() - graph.functions.keys()):
            editor.add_function(self._restored_function(theirs.functions[name]))
        return found

    def _for_worker(self, routes: Routes) -> GradientRequest:
        graph, request = self._graph, self._request
        ends = [request.of, *request.wrt, *filter(None, [request.upstream])]
        wanted = self._with_their_handles(list(routes[""]), ends)
        self._sent = {name: graph.nodes[name] for name in wanted}
        for name in wanted:
            node = self._marked(graph.nodes[name], routes[""].get(name), self._inference)
            inputs = tuple(map(self._tensor, node.inputs))
            self._sent[name] = replace(node, inputs=inputs, control_inputs=())
        of, *wrt = (str(self._tensor(tensor)) for tensor in ends)
        seed = wrt.pop() if request.upstream else None
        nodes = {node.name: node for node in topological_order(self._sent)}
        sent = without_unused_functions(replace(graph, nodes=nodes))
        for name, function in sent.functions.items():
            inference, inner = ShapeInference(graph.body(function)), routes.get(name, {})
            nodes = {n: self._marked(v, inner.get(n), inference) for n, v in function.nodes.items()}
            sent.functions[name] = replace(function, nodes=nodes)
        return GradientRequest(emit.to_bytes(sent), self._routes, of, wrt, seed, self._scope)

    def _with_their_handles(self, names: list[str], ends: list[TensorId]) -> list[str]:
        """Adds the producers of handles: a Placeholder cannot say what a resource holds."""
        nodes, found = self._graph.nodes, dict.fromkeys(names)
        pending = [*ends, *(tensor for name in names for tensor in nodes[name].inputs)]
        while pending:
            tensor = pending.pop()
            if tensor.node not in found and self._inference.dtype(tensor).kind == "handle":
                found[tensor.node] = None
                pending += nodes[tensor.node].inputs
        return list(found)

    def _tensor(self, tensor: TensorId) -> TensorId:
        if tensor.node not in self._sent and tensor not in self._substitutes:
            name = f"{self._scope}/given/{len(self._substitutes)}"
            dtype = self._inference.dtype(tensor)
            # Many gradients are simpler, or only possible, with known axes and sizes.
            value = self._inference.value(tensor) if dtype.kind == "int" else None
            if value is None:
                op, attrs = "Placeholder", {"shape": Shape(self._inference.shape(tensor))}
            else:
                op, attrs = "Const", {"value": Tensor.of(value, dtype)}  # type: ignore[dict-item]
            self._sent[name] = Node(name, op, (), {"dtype": dtype, **attrs})
            self._substitutes[tensor] = TensorId(name)
        return self._substitutes.get(tensor, tensor)

    def _marked(self, node: Node, route: Route | None, inference: ShapeInference) -> Node:
        attrs = {key: value for key, value in node.attrs.items() if key != "_class"}
        attrs[MARK] = len(self.marked)
        self.marked.append(node)
        if traits(node.op) & Trait.DOES_IO and not callees(node, self._graph):
            attrs["_kernel"] = MARK  # there is no such kernel, so shape inference cannot run it
        if route:
            self._routes[attrs[MARK]] = route
        if node.inputs:
            ports = range(len(registry.output_types(node, self._graph)))
            shapes = (inference.shape(TensorId(node.name, port)) for port in ports)
            attrs["_output_shapes"] = tuple(map(Shape, shapes))
        return replace(node, attrs=attrs)

    def _restored(self, node: Node) -> Node:
        """Returns a node of the response with its old origin, or else that of the request."""
        old = self.marked[node.attrs[MARK]] if MARK in node.attrs else None
        attrs = {key: value for key, value in node.attrs.items() if key not in (*_OURS, "_class")}
        if attrs.get("_kernel") == MARK:
            del attrs["_kernel"]
        if node.op == "Placeholder" and (shapes := node.attrs.get("_output_shapes")):
            attrs["shape"] = shapes[0]
        if node.op == "Placeholder" and old:
            attrs = old.attrs
        origin, allow = (old.origin, old.allow) if old else (self._request.origin, ())
        # TensorFlow takes control inputs from a set, so their order is a matter of chance.
        after = tuple(sorted(node.control_inputs))
        return replace(node, attrs=attrs, control_inputs=after, origin=origin, allow=allow)

    def _restored_function(self, function: Function) -> Function:
        needed = upstream(function.nodes, [*function.args, *function.roots()])
        nodes = {n: self._restored(node) for n, node in function.nodes.items() if n in needed}
        return replace(function, nodes=nodes)
