"""The editor through which a pass changes one body: the main graph, or a function's."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from graphdsl import registry
from graphdsl.analysis.calls import MAIN, inlinable, is_pure
from graphdsl.edit.assembler import Assembler, insert
from graphdsl.edit.notes import without_notes, without_stale_notes
from graphdsl.ir.devices import merge_devices
from graphdsl.ir.dtypes import DType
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

    def assembler(self, owner: Node) -> Assembler:
        """Returns an assembler whose nodes get the owner's name, origin, device and waivers."""
        assembler = Assembler(self._writable(), owner.name, owner.origin, owner.device)
        assembler.insert = lambda n: self.add(replace(without_notes(n), allow=owner.allow), owner)
        return assembler

    def inputs(self, owner: Node) -> Sequence[TensorId]:
        """Returns the owner's inputs as new nodes must read them: not before it could have run."""
        if not (owner.control_inputs or self.has_frames):
            return owner.inputs
        return [TensorId(self._gate(owner), port) for port in range(len(owner.inputs))]

    def add(self, node: Node, owner: Node) -> None:
        """Adds a node on the owner's behalf. One with the owner's name takes its place."""
        if (
            not node.inputs
            and node.op not in PLACEHOLDER_OPS
            and owner.name in self._maybe_in_frames
        ):
            self._gate(owner)
        self._append(node, owner)

    def update(self, node: Node) -> None:
        """Puts a changed node in place of the one of its name."""
        nodes = self._writable().nodes
        old = nodes[node.name]
        nodes[node.name] = without_stale_notes(old, node, self.body)
        self._note(old, nodes[node.name])

    def replace_node(self, node: Node, outputs: Sequence[TensorId]) -> None:
        """Makes the node pass on `outputs`. Its name, consumers and control inputs stay."""
        kinds = [registry.tensor_type(self.body, tensor) for tensor in outputs]
        new = _forwarding(node, outputs, kinds)
        if shapes := node.attrs.get("_output_shapes"):
            new.attrs["_output_shapes"] = shapes
        self._append(new, node)

    def replace_all_uses(self, old: TensorId, new: TensorId) -> None:
        """Makes the consumers of `old`, and the function's results, read `new` instead."""
        self._writable()
        new = self._moved[old] = self._current(new)
        rewired, self._is_changed = self._rewired.setdefault(old.node, []), True
        for node in dict.fromkeys(use.node for use in self.uses.of(old)):
            if node.name != new.node:
                self.update(
                    replace(node, inputs=tuple(new if t == old else t for t in node.inputs))
                )
                rewired.append(node.name)
        for port, result in enumerate(self.function.results if self.function else ()):
            if self.function and result.tensor == old:
                self.function.results[port] = result._replace(tensor=new)
                rewired.append(_RESULT)
        self._successors.setdefault(old.node, []).append(new)

    def remove(self, node: Node) -> None:
        """Removes a node that nothing reads. Whatever waited for it inherits its control inputs."""
        nodes = self._writable().nodes
        if reader := next(iter(self.uses.consumers(node.name, control=False)), None):
            raise ValueError(f"{reader.name} still reads {node.name}: call replace_all_uses first")
        node, rewired = nodes.pop(node.name), self._rewired.pop(node.name, [])
        self._note(node, None)
        sources = (self._current(tensor).node for tensor in self._successors.pop(node.name, ()))
        handed = tuple(dict.fromkeys((*node.control_inputs, *sources)))
        for other in self.uses.consumers(node.name, control=True):
            groups = (handed if name == node.name else (name,) for name in other.control_inputs)
            self._set_control_inputs(other, [name for group in groups for name in group])
        for name in rewired if node.control_inputs else ():
            if name in nodes:
                self._set_control_inputs(
                    nodes[name], [*nodes[name].control_inputs, *node.control_inputs]
                )
        if function := self.function:
            must_run = function.control.values()
            needed = handed if node.name in must_run else node.control_inputs * (_RESULT in rewired)
            control = {label: name for label, name in function.control.items() if name != node.name}
            for name in needed:
                if name not in must_run and name not in function.args:
                    control[free_name(name, control)] = name
            function.control = control

    def inline(
        self, call: Node, *, force: bool = False, as_drawn: bool = False
    ) -> list[Node] | None:
        """Replaces a call by its function's body, and returns the new nodes.

        Returns None, and changes nothing, if the call is not `inlinable`. `as_drawn` is for graphs
        that will not run: the arguments stay as nodes, and no control input is added.
        """
        if (function := inlinable(call, self.body, force)) is None:
            return None
        assembler, start = self.assembler(call), []
        given = dict(zip(function.args, call.inputs, strict=True))
        if not as_drawn:
            # As in a call, nothing has an effect until every input is there.
            in_frame = call.name in self._maybe_in_frames
            before = [self._gate(call)] if in_frame else dict.fromkeys(call.predecessors())
            start.append(assembler.add("NoOp", after=before).node)
        kept = [node for node in function.nodes.values() if as_drawn or node.name not in given]
        names = {name: tensor.node for name, tensor in given.items()}
        names |= {node.name: assembler.fresh_name(node.name) for node in kept}

        def moved(old: TensorId) -> TensorId:
            is_given = old.node in given and not as_drawn
            return (
                given[old.node] if is_given else TensorId(names.get(old.node, old.node), old.port)
            )

        for node in kept:
            if node.name in given:
                new = _forwarding(node, [given[node.name]], [node.attrs["dtype"]])
            else:
                attrs = {key: value for key, value in node.attrs.items() if key != "_class"}
                if node.op in ENTER_OPS:
                    attrs["frame_name"] = f"{call.name}/{attrs.get('frame_name')}"
                new = replace(node, inputs=tuple(map(moved, node.inputs)), attrs=attrs)
            waits = start if start and not is_pure(node, self.body) else []
            new.control_inputs = (*(names.get(name, name) for name in node.control_inputs), *waits)
            new.name, new.device = names[node.name], merge_devices(call.device, node.device)
            self._append(new, call)
        after = (
            *(start or call.control_inputs),
            *map(names.__getitem__, function.control.values()),
        )
        results = [moved(result.tensor) for result in function.results]
        kinds = [
            kind.base for kind in registry.output_types(replace(call, op=function.name), self.body)
        ]
        self._append(_forwarding(replace(call, control_inputs=after), results, kinds), call)
        return [self.body.nodes[names[node.name]] for node in kept]

    def add_function(self, function: Function) -> None:
        self._writable().functions[function.name] = function
        self._is_changed = True

    def copy_function(self, name: str, stem: str) -> GraphEditor:
        """Adds a copy of a function, to specialise for one caller, and returns its editor."""
        function = self.body.functions[name]
        attrs = {key: value for key, value in function.attrs.items() if key != "_input_shapes"}
        self.add_function(
            copy := replace(function, name=free_name(stem, self.body.functions), attrs=attrs)
        )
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
                if not node.inputs and node.op not in PLACEHOLDER_OPS and node.name != gate:
                    self._set_control_inputs(node, [*node.control_inputs, gate])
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
            self.body = replace(
                self.body, nodes=nodes, functions=library or dict(self.body.functions)
            )
            if old := self.function:
                self.function = replace(old, args=[*old.args], nodes=nodes, results=[*old.results])
                self.body.functions[self.name] = self.function
        return self.body

    def _append(self, node: Node, owner: Node) -> None:
        old = self._writable().nodes.pop(node.name, None) if node.name == owner.name else None
        node = without_stale_notes(old, node, self.body) if old else node
        insert(self.body, node)
        self._added.setdefault(owner.name, []).extend(
            () if node.name == owner.name else [node.name]
        )
        self._note(old, node)

    def _note(self, old: Node | None, new: Node | None) -> None:
        self._is_changed = True
        self.uses.update(old, new)

    def _gate(self, owner: Node) -> str:
        """Returns a node that is ready, or dead, exactly when the owner would have been."""
        if owner.name not in self._gates:
            op = "IdentityN" if owner.inputs else "NoOp"
            name = self._gates[owner.name] = free_name(f"{owner.name}/{op}", self.body.nodes)
            inputs = [list(map(self._current, owner.inputs))] if owner.inputs else []
            self.assembler(owner).add(op, *inputs, name=name, after=owner.control_inputs)
        return self._gates[owner.name]

    def _current(self, tensor: TensorId) -> TensorId:
        while tensor.node not in self.body.nodes and tensor in self._moved:
            tensor = self._moved[tensor]
        return tensor

    def _set_control_inputs(self, node: Node, names: list[str]) -> None:
        self.update(replace(node, control_inputs=tuple(dict.fromkeys(names))))

    def _place(self, name: str, ordered: dict[str, Node]) -> None:
        for added in self._added.pop(name, ()):
            self._place(added, ordered)
        if name in self.body.nodes:
            ordered.setdefault(name, self.body.nodes[name])


def _forwarding(node: Node, tensors: Sequence[TensorId], kinds: Sequence[DType]) -> Node:
    """Returns the node as one that only passes on the tensors."""
    if len(tensors) == 1:
        return replace(node, op="Identity", inputs=tuple(tensors), attrs={"T": kinds[0]})
    op, attrs = ("IdentityN", {"T": tuple(kinds)}) if tensors else ("NoOp", {})
    return replace(node, op=op, inputs=tuple(tensors), attrs=attrs)
