"""Which nodes reach a file or the network, and whether what they read is the model's own."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from functools import cached_property

from graphdsl.analysis.calls import (
    MAIN,
    Callers,
    arguments,
    called_functions,
    callees,
    result_functions,
)
from graphdsl.analysis.resources import Resource, find_resources, shared_name
from graphdsl.ir.graph import Graph, Node, TensorId
from graphdsl.ir.model import Model
from graphdsl.ir.traversal import reachable, upstream
from graphdsl.registry.traits import (
    LOOP_OPS,
    VARIABLE_OPS,
    Trait,
    forwarded_inputs,
    ops_with,
    source_of,
)

# A body's name, and a tensor in it.
Place = tuple[str, TensorId]

# The ops that read just the files that one input names, and that input.
PATH_INPUTS = dict.fromkeys(("InitializeTableFromTextFile", "InitializeTableFromTextFileV2"), 1)
PATH_INPUTS |= dict.fromkeys(("ReadFile", "Restore", "RestoreV2", "RestoreSlice"), 0)
PATH_INPUTS |= dict.fromkeys(("TextLineDataset", "TFRecordDataset", "TFRecordDatasetV2"), 0)
PATH_INPUTS |= dict.fromkeys(("FixedLengthRecordDataset", "FixedLengthRecordDatasetV2"), 0)
PATH_INPUTS |= dict.fromkeys(("CSVDataset", "CSVDatasetV2"), 0)

# The ops that reach outside only if this attribute names a place, and the values that name none.
_NAMING_ATTRS = {
    "PrintV2": ("output_stream", ("std", "log(")),
    "DecodeProtoV2": ("descriptor_source", ("local://", "bytes://")),
    "EncodeProto": ("descriptor_source", ("local://", "bytes://")),
}
_ASSIGNING_OPS = ("Assign", "AssignVariableOp")
_REARRANGING_OPS = ("Reshape", "ExpandDims", "Squeeze")


def reaches_outside(node: Node, body: Graph) -> bool:
    """True if the op itself may reach a file, the network or Python. Printing does not count."""
    if node.op not in ops_with(Trait.DOES_IO) or node.op == "Print":
        return False
    if node.op in _NAMING_ATTRS:
        key, harmless = _NAMING_ATTRS[node.op]
        return not str(node.attrs.get(key, "")).startswith(harmless)
    if node.op in ("CacheDataset", "CacheDatasetV2"):
        name = body.nodes[source_of(body.nodes, node.inputs[1]).node]
        return name.op != "Const" or any(name.attrs["value"].values)
    urls = node.attrs.get("debug_urls", node.attrs.get("debug_ops_spec"))
    return urls is None or bool(urls)


def path_variables(model: Model) -> set[str]:
    """Returns the shared names of the variables that start-up sets from an asset's path.

    Their values are not saved, since the asset will lie elsewhere.
    """
    nodes, found = model.graph.nodes, set()
    starting = upstream(nodes, [*model.init_ops, *model.initializers] if model.assets else ())
    for variable in find_resources(model.graph, _holds_text) if starting else ():
        writers = [access.entry for access in variable.initializers() if access.entry in starting]
        if not upstream(nodes, writers).isdisjoint(model.assets):
            found.add(shared_name(variable.handle))
    return found


def _holds_text(node: Node) -> bool:
    return node.op in VARIABLE_OPS and node.attrs["dtype"].kind == "string"


class FileAccess:
    """Follows paths back to where they come from, in a model that has only what will run."""

    def __init__(self, model: Model) -> None:
        self._graph, self._assets = model.graph, model.assets.keys()
        self._checkpoint = {model.restore.path.node} if model.restore else set()
        self._bodies = dict(model.graph.named_bodies())
        self._callers = Callers(model.graph)

    def nodes(self, names: Collection[str] | None = None) -> Iterator[tuple[str, Node]]:
        """Yields each node that reaches outside, with its body. `names` are of the main graph."""
        main = [n for name, n in self._graph.nodes.items() if names is None or name in names]
        yield from ((MAIN, node) for node in main if reaches_outside(node, self._graph))
        for name in called_functions(self._graph, main):
            body = self._bodies[name]
            yield from ((name, n) for n in body.nodes.values() if reaches_outside(n, body))

    def foreign(self, names: Collection[str] | None = None) -> Iterator[tuple[str, Node]]:
        """Yields those of `nodes` that do more than read the model's assets or its checkpoint."""
        own = {(MAIN, name) for name in (*self._assets, *self._checkpoint)}
        for body, node in self.nodes(names):
            sources = self.path_sources(body, node)
            if not sources or not own.issuperset((home, s.name) for home, s in sources):
                yield body, node

    def path_sources(self, body: str, node: Node) -> list[tuple[str, Node]]:
        """Returns the nodes that may give a reader its path, or none if it is another op."""
        port = PATH_INPUTS.get(node.op)
        return [] if port is None else self.sources((body, node.inputs[port]))

    def sources(self, place: Place) -> list[tuple[str, Node]]:
        """Returns the nodes that make the value, looking through copies, calls and variables."""
        ends = (end for end in reachable([place], self._earlier) if not self._earlier(end))
        return [(body, self._bodies[body].nodes[tensor.node]) for body, tensor in ends]

    def used_inputs(self, body: str, node: Node) -> list[TensorId]:
        """Returns the inputs whose value the node uses, and does not just carry elsewhere."""
        carries = node.op in (*_ASSIGNING_OPS, "VarIsInitializedOp", "ReadVariableOp")
        if carries or (
            not callees(node, self._graph) and self._earlier((body, TensorId(node.name)))
        ):
            return []
        passed = {port for ports in arguments(node, self._graph).values() for port in ports}
        return [tensor for port, tensor in enumerate(node.inputs) if port not in passed]

    def _earlier(self, place: Place) -> list[Place]:
        body, (name, port) = place
        node = self._bodies[body].nodes[name]
        if body == MAIN and name in self._checkpoint:
            return []
        if body != MAIN and name in self._graph.functions[body].args:
            return self._given(body, name)
        if functions := result_functions(node, self._graph):
            results = [(f.name, f.results[port].tensor) for f in functions if f.results[port:]]
            return results + ([(body, node.inputs[port])] if node.op in LOOP_OPS else [])
        if node.op == "ReadVariableOp" or node.op in VARIABLE_OPS:
            return self._assigned(body, node)
        if node.op == "Pack":
            return [(body, tensor) for tensor in node.inputs]
        ports = (0,) if node.op in _REARRANGING_OPS else forwarded_inputs(node, port)
        return [(body, node.inputs[index]) for index in ports]

    def _given(self, function: str, argument: str) -> list[Place]:
        found: list[Place] = []
        for body, call in self._callers.of(function):
            ports = [i for i, n in arguments(call, self._graph)[function].items() if n == argument]
            if not ports:  # the op makes it up, as a dataset does an element
                return []
            found.append((body, call.inputs[ports[0]]))
            if call.op in LOOP_OPS:
                found.append((body, TensorId(call.name, ports[0])))
        return found

    def _assigned(self, body: str, node: Node) -> list[Place]:
        """Returns what is assigned to a variable, or nothing if it is also changed otherwise."""
        found: list[Place] = []
        for variable in self._variables:
            is_it = node.op in VARIABLE_OPS and shared_name(node) == shared_name(variable.handle)
            if is_it or any(access.node is node for access in variable.accesses):
                for _, writer in variable.accesses:
                    if writer.op in _ASSIGNING_OPS:
                        found.append((self._homes[writer], writer.inputs[1]))
                    elif writer.op in ops_with(Trait.WRITES_STATE):
                        return []
        return found

    @cached_property
    def _variables(self) -> list[Resource]:
        return find_resources(self._graph, _holds_text)

    @cached_property
    def _homes(self) -> dict[Node, str]:
        return {node: name for name, body in self._bodies.items() for node in body.nodes.values()}
