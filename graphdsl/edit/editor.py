"""The editor through which a pass changes one body: the main graph, or a function's."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from graphdsl import registry
from graphdsl.analysis.calls import MAIN, effects, inlinable
from graphdsl.edit.assembler import Assembler, insert
from graphdsl.edit.inlining import copy_body, forwarding
from graphdsl.edit.notes import without_notes, without_stale_notes
from graphdsl.ir.graph import Function, Graph, Node, TensorId
from graphdsl.ir.names import free_name, with_colocation
from graphdsl.ir.uses import Uses
from graphdsl.registry.traits import ENTER_OPS, PLACEHOLDER_OPS, SWITCH_OPS

_RESULT = ""  # stands for the function's results among a node's consumers


class GraphEditor:
    """Copies on the first write, so the graph that it is given never changes.

    `body` and `uses` are always current. With `keep_order`, new nodes end up where their owner
    stood, for readers that take a graph in order; without it they stay at the end.
    """

    def __init__(self, graph: Graph, name: str = MAIN, *, keep_order: bool = True) -> None:
        self.name, self._graph, self._keep_order = name, graph, keep_order
        self.function = graph.functions[name] if name != MAIN else None
        self.original = self.body = graph.body(self.function) if self.function else graph
        self.uses = Uses(self.body.nodes)
        self._is_changed = False
        self._added: dict[str, list[str]] = {}  # by owner
        self._gates: dict[str, str] = {}  # by owner
        self._moved: dict[TensorId, TensorId] = {}
        self._rewired: dict[str, list[str]] = {}  # by producer, its former consumers
        self._successors: dict[str, list[TensorId]] = {}  # by producer, what took over from it

    @cached_property
    def has_frames(self) -> bool:
        """True if the body has control flow made of Switch and Merge, and not of functions."""
        return any(node.op in SWITCH_OPS for node in self.original.nodes.values())

    @cached_property
    def _maybe_in_frames(self) -> set[str]:
        nodes, ops = self.original.nodes, SWITCH_OPS | ENTER_OPS
        roots = [name for name, node in nodes.items() if node.op in ops] if self.has_frames else []
        return Uses(nodes).downstream(roots, control=True)

    @cached_property
    def _in_order(self) -> set[str]:
        """The nodes that have an effect or a control input, or come after one that has."""
        graph = self.original
        roots = [name for name, n in graph.nodes.items() if n.control_inputs or effects([n], graph)]
        return Uses(graph.nodes).downstream(roots, control=True).union(roots)

    def nodes(self) -> Iterator[Node]:
        """Yields each node that the body began with and still has, as it is by then."""
        return (self.body.nodes[name] for name in self.original.nodes if name in self.body.nodes)

    def assembler(self, owner: Node) -> Assembler:
        """Returns an assembler whose nodes get the owner's name, origin, device and waivers."""
        assembler = Assembler(self._writable(), owner.name, owner.origin, owner.device)
        assembler.insert = lambda n: self.add(replace(without_notes(n), allow=owner.allow), owner)
        return assembler

    def inputs(self, owner: Node) -> Sequence[TensorId]:
        """Returns the owner's inputs as new nodes must read them: not before it could have run."""
        return self._gated(owner) if owner.control_inputs or self.has_frames else owner.inputs

    def add(self, node: Node, owner: Node) -> None:
        """Adds a node on the owner's behalf. One with the owner's name takes its place."""
        if _is_source(node) and owner.name in self._maybe_in_frames:
            self._gated(owner)
        self.insert(node, owner)

    def insert(self, node: Node, owner: Node) -> None:
        """Like `add`, for a caller that itself keeps a node with no input in its branch or loop."""
        nodes = self._writable().nodes
        old = nodes.pop(node.name, None) if node.name == owner.name else None
        node = without_stale_notes(old, node, self.body) if old else node
        insert(self.body, node)
        if node.name != owner.name:
            self._added.setdefault(owner.name, []).append(node.name)
        self._note(old, node)

    def update(self, node: Node) -> None:
        """Puts a changed node in place of the one of its name."""
        nodes = self._writable().nodes
        old = nodes[node.name]
        nodes[node.name] = without_stale_notes(old, node, self.body)
        self._note(old, nodes[node.name])

    def replace_node(self, node: Node, outputs: Sequence[TensorId], *, wait: bool = True) -> None:
        """Makes the node pass on `outputs`. Its name, consumers and control inputs stay.

        With `wait`, an input that is no longer read still runs first, if that can matter.
        """
        kinds = [registry.tensor_type(self.body, tensor) for tensor in outputs]
        new = forwarding(self.body.nodes[node.name], outputs, kinds)
        new.control_inputs += self._unread(node, outputs) if wait else ()
        if shapes := node.attrs.get("_output_shapes"):
            new.attrs["_output_shapes"] = shapes
        self.insert(new, node)

    def replace_all_uses(self, old: TensorId, new: TensorId) -> None:
        """Makes the consumers of `old`, and the function's results, read `new` instead.

        `new` may consume `old` directly, but must not depend on it through another node.
        """
        self._writable()
        new = self._moved[old] = self._current(new)
        rewired, self._is_changed = self._rewired.setdefault(old.node, []), True
        for node in dict.fromkeys(use.node for use in self.uses.of(old)):
            if node.name != new.node:
                inputs = tuple(new if tensor == old else tensor for tensor in node.inputs)
                self.update(replace(node, inputs=inputs))
                rewired.append(node.name)
        for port, result in enumerate(self.function.results if self.function else ()):
            if self.function and result.tensor == old:
                self.function.results[port] = result._replace(tensor=new)
                rewired.append(_RESULT)
        self._successors.setdefault(old.node, []).append(new)

    def remove(self, node: Node) -> None:
        """Removes a node that nothing reads. Whatever waited for it inherits its control inputs."""
        nodes = self._writable().nodes
        if consumer := next(iter(self.uses.consumers(node.name, control=False)), None):
            raise ValueError(f"{consumer.name} still reads {node.name}")
        if self.function and node.name in self.function.args:
            raise ValueError(f"{node.name} is an argument of {self.name}")
        node, rewired = nodes.pop(node.name), self._rewired.pop(node.name, [])
        self._note(node, None)
        if sources := list(map(self._current, self._successors.pop(node.name, ()))):
            node = replace(node, control_inputs=node.control_inputs + self._unread(node, sources))
        handed = tuple(dict.fromkeys((*node.control_inputs, *(t.node for t in sources))))
        for other in self.uses.consumers(node.name, control=True):
            self._wait(other, handed, instead_of=node.name)
        for name in filter(nodes.__contains__, rewired if node.control_inputs else ()):
            self._wait(nodes[name], node.control_inputs)
        if function := self.function:
            must_run = {*function.control.values(), *function.args}
            needed = node.control_inputs if _RESULT in rewired else ()
            control = {label: name for label, name in function.control.items() if name != node.name}
            for name in handed if node.name in must_run else needed:
                if name not in must_run:
                    control[free_name(name, control)] = name
            function.control = control

    def inline(self, call: Node, *, force: bool = False, as_drawn: bool = False) -> list[Node]:
        """Replaces a call by its function's body. Returns the new nodes: none if not `inlinable`.

        `as_drawn` is for a graph that will not run: the arguments stay as nodes, and nothing waits.
        """
        if (function := inlinable(call, self.body, force)) is None:
            return []
        assembler, start, inner = self.assembler(call), None, self.body.nodes[call.name]
        if not as_drawn:
            # A control input alone neither reads a reference variable nor follows a Switch.
            body = self.body
            kinds = (registry.output_types(body.nodes[n], body)[port] for n, port in inner.inputs)
            if call.name in self._maybe_in_frames or any(kind.is_reference for kind in kinds):
                inner = replace(inner, inputs=self._gated(inner))
            start = assembler.add("NoOp", after=dict.fromkeys(inner.predecessors())).node
        nodes = copy_body(inner, function, self.body, assembler.fresh_name, start)
        for node in nodes:
            self.insert(node, call)
        return nodes

    def add_function(self, function: Function) -> None:
        self._writable().functions[function.name] = function
        self._is_changed = True

    def copy_function(self, name: str, stem: str) -> GraphEditor:
        """Adds a copy of a function, to specialise for one caller, and returns its editor."""
        function = self.body.functions[name]
        attrs = {key: value for key, value in function.attrs.items() if key != "_input_shapes"}
        copy = replace(function, name=free_name(stem, self.body.functions), attrs=attrs)
        self.add_function(copy)
        editor = GraphEditor(self.body, copy.name, keep_order=self._keep_order)
        editor._writable(self.body.functions)
        return editor

    def finish(self) -> tuple[Graph, dict[TensorId, TensorId]]:
        """Returns the whole graph, the same object if unchanged, and the main graph's moves."""
        if not self._is_changed:
            return self._graph, {}
        nodes = self.body.nodes
        # A node with no input would run outside its owner's branch or loop.
        for owner, gate in self._gates.items() if self.has_frames else ():
            for node in filter(None, map(nodes.get, [*self._added[owner], owner])):
                if _is_source(node) and node.name != gate:
                    self._wait(node, [gate])
        if gone := self.original.nodes.keys() - nodes.keys():
            for node in [node for node in nodes.values() if "_class" in node.attrs]:
                attrs = with_colocation(node.attrs, lambda name: None if name in gone else name)
                self.update(replace(node, attrs=attrs))
        if self._keep_order and self._added:
            ordered: dict[str, Node] = {}
            for name in (*self.original.nodes, *nodes):
                self._place(name, ordered)
            nodes.clear()
            nodes.update(ordered)
        if self.function:
            return replace(self._graph, functions=self.body.functions), {}
        return self.body, {old: self._current(new) for old, new in self._moved.items()}

    def _writable(self, library: dict[str, Function] | None = None) -> Graph:
        if self.body is self.original:
            nodes = self.uses.nodes = dict(self.body.nodes)
            functions = library or dict(self.body.functions)
            self.body = replace(self.body, nodes=nodes, functions=functions)
            if old := self.function:
                self.function = replace(old, args=[*old.args], nodes=nodes, results=[*old.results])
                self.body.functions[self.name] = self.function
        return self.body

    def _note(self, old: Node | None, new: Node | None) -> None:
        self._is_changed = True
        self.uses.update(old, new)

    def _gated(self, owner: Node) -> tuple[TensorId, ...]:
        """Returns the inputs through a gate: a node that is ready, or dead, when the owner is."""
        if owner.name not in self._gates:
            op = "IdentityN" if owner.inputs else "NoOp"
            name = self._gates[owner.name] = free_name(f"{owner.name}/{op}", self.body.nodes)
            inputs = [list(map(self._current, owner.inputs))] if owner.inputs else []
            self.assembler(owner).add(op, *inputs, name=name, after=owner.control_inputs)
        return tuple(TensorId(self._gates[owner.name], port) for port in range(len(owner.inputs)))

    def _unread(self, node: Node, outputs: Sequence[TensorId]) -> tuple[str, ...]:
        """Returns the producers that must still run first, though `outputs` do not read them."""
        nodes, new = self.body.nodes, {*(t.node for t in outputs), *self._added.get(node.name, ())}
        kept = new.union(node.control_inputs, *(nodes[n].predecessors() for n in new if n in nodes))
        unread = dict.fromkeys(tensor.node for tensor in node.inputs if tensor.node not in kept)
        return tuple(name for name in unread if name in self._in_order)

    def _current(self, tensor: TensorId) -> TensorId:
        while tensor.node not in self.body.nodes and tensor in self._moved:
            tensor = self._moved[tensor]
        return tensor

    def _wait(self, node: Node, names: Sequence[str], instead_of: str | None = None) -> None:
        """Gives a node more control inputs: at the end, or in place of one."""
        groups = (names if name == instead_of else [name] for name in node.control_inputs)
        found = [*(name for group in groups for name in group), *names]
        self.update(replace(node, control_inputs=tuple(dict.fromkeys(found))))

    def _place(self, name: str, ordered: dict[str, Node]) -> None:
        for added in self._added.pop(name, ()):
            self._place(added, ordered)
        if name in self.body.nodes:
            ordered.setdefault(name, self.body.nodes[name])


def _is_source(node: Node) -> bool:
    return not node.inputs and node.op not in PLACEHOLDER_OPS
