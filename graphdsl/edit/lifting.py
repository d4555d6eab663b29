"""Moving constants out of functions: each becomes an argument, which the main graph passes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from graphdsl.analysis.calls import called_functions, callees
from graphdsl.edit.editor import GraphEditor
from graphdsl.edit.prune import without_unused_functions
from graphdsl.ir.graph import Graph, Node, Result, Shape, Tensor, TensorId
from graphdsl.ir.names import NameGenerator, with_function_names
from graphdsl.ir.uses import Uses
from graphdsl.registry.traits import ENTER_OPS, LOOP_OPS, RESULT_ATTRS


def lift_constants(graph: Graph, is_wanted: Callable[[Node], bool]) -> Graph:
    """Lifts the wanted Const nodes out of calls, branches and loops, but not out of datasets."""
    if not graph.functions:
        return graph
    editor = GraphEditor(graph)
    lifter, constants = _Lifter(editor, is_wanted), dict[Tensor, TensorId]()
    for node, tensors in lifter.callers(graph):
        for tensor in tensors:
            if tensor not in constants:
                constants[tensor] = editor.assembler(node).constant(tensor)
        editor.update(lifter.passing(node, {tensor: constants[tensor] for tensor in tensors}))
    return without_unused_functions(editor.finish()[0]) if constants else graph


def maybe_in_loops(body: Graph) -> set[str]:
    """Returns the nodes that come after an Enter. These cannot read a node outside their frame."""
    entries = [name for name, node in body.nodes.items() if node.op in ENTER_OPS]
    return Uses(body.nodes).downstream(entries, control=True) if entries else set()


class _Lifter:
    def __init__(self, main: GraphEditor, is_wanted: Callable[[Node], bool]) -> None:
        self._main, self._graph, self._is_wanted = main, main.original, is_wanted
        self._needs: dict[str, list[Tensor] | None] = {}
        self._copies: dict[object, str] = {}

    def callers(self, body: Graph) -> list[tuple[Node, list[Tensor]]]:
        """Returns each node that is to pass constants to its functions, with those constants."""
        found, in_loops = [], maybe_in_loops(body)
        for node in body.nodes.values():
            if (node.op in RESULT_ATTRS or node.op in body.functions) and node.name not in in_loops:
                needs = [self._needed_by(name) for name in callees(node, body)]
                if any(needs) and None not in needs:
                    found.append((node, [*dict.fromkeys(t for own in needs for t in own or ())]))
        return found

    def passing(self, node: Node, values: dict[Tensor, TensorId]) -> Node:
        """Returns the node with `values` as its last inputs, calling copies that take them."""
        is_loop = node.op in LOOP_OPS
        body = node.attrs["body"].name if is_loop else None
        names = {f: self._copy(f, tuple(values), f == body) for f in callees(node, self._graph)}
        attrs = dict(node.attrs)
        if node.op in RESULT_ATTRS:
            attrs["T" if is_loop else "Tin"] += tuple(tensor.dtype for tensor in values)
        for key in ("output_shapes", "_output_shapes") if is_loop else ():
            if attrs.get(key):
                attrs[key] += tuple(Shape(tensor.shape) for tensor in values)
        node = replace(node, inputs=(*node.inputs, *values.values()), attrs=attrs)
        return with_function_names(node, names.get)

    def _needed_by(self, name: str) -> list[Tensor] | None:
        """Returns the constants that a function is to take, or None if its signature must stay."""
        if name not in self._needs:
            graph, function = self._graph, self._graph.functions[name]
            body, self._needs[name] = graph.body(function), None
            # TensorFlow swaps a function for another that implements the same API.
            is_fixed = name in graph.gradient_functions or "api_implements" in function.attrs
            is_recursive = name in called_functions(graph, function.nodes.values())
            if not (function.generics or is_fixed or is_recursive):
                own = [node.attrs["value"] for node in self._constants(body)]
                self._needs[name] = own + [t for _, passed in self.callers(body) for t in passed]
        return self._needs[name]

    def _constants(self, body: Graph) -> list[Node]:
        in_loops = maybe_in_loops(body)
        return [n for n in body.nodes.values() if self._is_wanted(n) and n.name not in in_loops]

    def _copy(self, name: str, tensors: tuple[Tensor, ...], returns_them: bool) -> str:
        key = (name, tensors, returns_them)
        if key in self._copies:
            return self._copies[key]
        editor = self._main.copy_function(name, f"{name}_lifted")
        function, body = editor.body.functions[editor.name], editor.original
        names = NameGenerator(function.nodes, {result.name for result in function.results})
        args = {tensor: TensorId(names.fresh("constant")) for tensor in tensors}
        for tensor, arg in args.items():
            attrs = {"dtype": tensor.dtype, "shape": Shape(tensor.shape)}
            function.nodes[arg.node] = Node(arg.node, "Placeholder", (), attrs)
            function.args.append(arg.node)
            if returns_them:
                function.results.append(Result(names.fresh("constant"), tensor.dtype, arg))
        for node in self._constants(body):
            value = node.attrs["value"]
            inputs = (args[value],)
            editor.update(replace(node, op="Identity", inputs=inputs, attrs={"T": value.dtype}))
        for node, passed in self.callers(body):
            editor.update(self.passing(node, {tensor: args[tensor] for tensor in passed}))
        return self._copies.setdefault(key, editor.name)
