"""Static shapes and constant values, from TensorFlow's own shape functions."""

from __future__ import annotations

import ctypes
import threading
import weakref
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from graphdsl import emit, registry
from graphdsl.analysis.calls import inlinable
from graphdsl.edit.notes import without_notes
from graphdsl.engine import capi, preconditions, substitutes, tensors
from graphdsl.engine.capi import Output, TensorFlowError, tf
from graphdsl.engine.messages import named_node
from graphdsl.engine.shape_notes import NOTE, ShapeNotes, Trust, with_arguments
from graphdsl.ir.dtypes import DType
from graphdsl.ir.graph import Array, Dims, Graph, Node, Shape, Tensor, TensorId, Versions
from graphdsl.ir.names import NODE_NAME
from graphdsl.ir.traversal import BACK_EDGE_OPS, topological_order
from graphdsl.registry.traits import CALL_OPS, source_of

_MANY_NODES = 10_000
_SUBSTITUTE = "graphdsl.stand.in"
_PLAIN = (DType, bool, int, str)
_plain_bytes = lru_cache(4096, typed=True)(emit.attr_bytes)


class Rejection(NamedTuple):
    """TensorFlow's reason for rejecting a node, or (with no node) the graph as a whole."""

    node: Node | None
    message: str


class ShapeInference:
    """The shapes and values in one graph, which may go on growing but not otherwise change.

    Nodes are handed to TensorFlow when they are asked about, or all at once by `verify`.
    No op that reaches outside the process is run, and no large tensor is made.
    The `known_` methods also take a graph that may be broken, and give None for what it hides.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._handle = 0
        self._whole = False
        self._opers: dict[str, int | None] = {}  # None: rejected, or downstream of a rejection
        self._constants: dict[object, int] = {}
        self._rejections: list[Rejection] = []
        self._evaluable: set[str] = set()
        self._hidden: dict[TensorId, Node] = {}  # the Placeholder that consumers see instead
        self._shapes: dict[TensorId, Dims] = {}
        self._notes = ShapeNotes(graph)
        self._derived: dict[str, list[Dims]] = {}  # for a doubted call, what its function gives

    def shape(self, tensor: TensorId) -> Dims:
        """Returns the static shape: None if even the rank is unknown, or the node is rejected."""
        if tensor not in self._shapes:
            oper, hidden = self._oper(tensor.node), self._hidden.get(tensor)
            dims = hidden.attrs["shape"].dims if hidden else self._dims(oper, tensor.port)
            self._shapes[tensor] = dims
        return self._shapes[tensor]

    def dtype(self, tensor: TensorId) -> DType:
        return registry.tensor_type(self.graph, tensor)

    def value(self, tensor: TensorId) -> Array | None:
        """Returns the tensor's value, if it is small and known at build time."""
        node = self.graph.nodes[tensor.node]
        if node.op == "Const":
            return None if substitutes.substitute(node) else node.attrs["value"].array()
        oper = self._oper(tensor.node)
        if not oper or tensor.node not in self._evaluable or self.dtype(tensor).kind == "handle":
            return None
        result = ctypes.c_void_p()
        try:
            output, into = Output(oper, tensor.port), ctypes.byref(result)
            known = capi.call(tf.TF_TryEvaluateConstant, self._handle, output, into)
        except TensorFlowError:
            return None
        return tensors.from_tensor(result.value) if known and result.value else None

    def accepts(self, name: str) -> bool:
        """True if TensorFlow accepts this node and everything upstream of it."""
        return (self._whole and name in self.graph.nodes) or bool(self._oper(name))

    def known_dtypes(self, node: Node) -> tuple[DType, ...] | None:
        """Returns the outputs' dtypes: None for an unknown op, or missing or wrong attributes."""
        try:
            found = registry.output_types(node, self.graph)
        except (LookupError, TypeError, ValueError, AttributeError, MemoryError, OverflowError):
            return None
        return found if all(isinstance(dtype, DType) for dtype in found) else None

    def known_dtype(self, tensor: TensorId) -> DType | None:
        node = self.graph.nodes.get(tensor.node)
        found = node and self.known_dtypes(node)
        return found[tensor.port].base if found and tensor.port < len(found) else None

    def known_shape(self, tensor: TensorId) -> Dims:
        """Returns the inferred shape or, past a rejected node, the one in `_output_shapes`."""
        if self.known_dtype(tensor) and self.accepts(tensor.node):
            return self.shape(tensor)
        node = self.graph.nodes.get(tensor.node)
        recorded = node and node.attrs.get("_output_shapes")
        if isinstance(recorded, tuple) and tensor.port < len(recorded):
            shape = recorded[tensor.port]
            return shape.dims if isinstance(shape, Shape) else None
        return None

    def doubted_notes(self) -> dict[str, Trust]:
        """Returns the nodes whose `_output_shapes` are not believed, each with the reason."""
        noted = [name for name, node in self.graph.nodes.items() if NOTE in node.attrs]
        if noted and not self._whole:
            self._add_all(noted)
        return self._notes.doubted

    def verify(self) -> list[Rejection]:
        """Returns every independent rejection. With none, TensorFlow has imported the graph."""
        substituted = self._with_substitutes()
        try:
            if not self._rejections:
                self._adopt(capi.new_graph(emit.to_bytes(substituted)))
                self._whole, self._opers = True, {}
                self._shapes.clear()
                return []
        except TensorFlowError as error:
            self._add_all(None)
            message = error.message
            return self._rejections or [Rejection(named_node(self.graph, message), message)]
        self._add_all(None)
        return self._rejections

    def _adopt(self, handle: int) -> None:
        self._handle, self._constants = handle, {}
        delete = _delete_in_background if len(self.graph.nodes) > _MANY_NODES else tf.TF_DeleteGraph
        weakref.finalize(self, delete, handle).atexit = False

    def _with_substitutes(self) -> Graph:
        nodes, evaluable, functions = self.graph.nodes, self._evaluable, self.graph.functions
        if not _producers_come_first(nodes):
            nodes = {node.name: node for node in topological_order(nodes)}
        shown, guarded = dict(nodes), preconditions.PRECONDITIONS
        unjudged = preconditions.UNJUDGED_OPS
        for name, node in nodes.items():
            if node.op in ("Const", "Placeholder") and (other := substitutes.without_weights(node)):
                shown[name] = other
            elif node.op in functions or node.op in unjudged:
                shown[name] = Node(name, "NoOp")
                self._oper(name)
            elif node.op in guarded and preconditions.violation(node, self.known_shape):
                self._oper(name)
            elif name not in self._opers and substitutes.may_be_evaluated(node, evaluable):
                if node.op in substitutes.CHEAP_TO_EVALUATE:
                    evaluable.add(name)
                else:
                    self._oper(name)
        for name in self.doubted_notes():
            shown[name] = node = without_notes(shown[name], (NOTE,))
            if derived := self._derived.get(name):
                shown[name] = replace(node, attrs=node.attrs | {NOTE: tuple(map(Shape, derived))})
        if hidden := self._hidden:
            for name, node in shown.items():
                if any(tensor in hidden for tensor in node.inputs):
                    inputs = (TensorId(hidden[t].name) if t in hidden else t for t in node.inputs)
                    shown[name] = replace(node, inputs=tuple(inputs))
            shown |= {node.name: node for node in hidden.values()}
        return Graph(self.graph.versions, shown)

    def _oper(self, name: str) -> int | None:
        if name not in self._opers:
            found = self._whole and tf.TF_GraphOperationByName(self._handle, name.encode())
            if found:
                return found  # type: ignore[no-any-return]
            self._add_all([name])
        return self._opers.get(name)

    def _add_all(self, roots: list[str] | None) -> None:
        if not self._handle:
            # Whether this TensorFlow may read the graph at all is left to `verify`.
            empty = Graph(Versions(self.graph.versions.producer))
            self._adopt(capi.new_graph(emit.to_bytes(empty)))
        for node in topological_order(self.graph.nodes, roots, self._opers):
            found = self._whole and tf.TF_GraphOperationByName(self._handle, node.name.encode())
            self._opers[node.name] = found or None
            try:
                self._opers[node.name] = found or self._add(node)
            except TensorFlowError as error:
                self._rejections.append(Rejection(node, error.message))

    def _add(self, node: Node) -> int | None:
        if key := _small_constant(node):  # half of all nodes, with few distinct values
            self._constants[key] = self._constants.get(key) or self._finish(node, [])
            self._evaluable.add(node.name)
            return self._constants[key]
        inputs = [self._input(tensor) for tensor in node.inputs]
        if None in inputs:
            return None
        if node.op in self.graph.functions:
            count = len(self.graph.functions[node.op].results)
            self._notes.judge(node, lambda: [None] * count, self._given)
            self._hide(node, [None] * count)
            return self._finish(Node(node.name, "NoOp"), [])
        if node.op in preconditions.UNJUDGED_OPS:
            if (kinds := self.known_dtypes(node)) is None:
                raise TensorFlowError("INVALID_ARGUMENT", "an attribute is missing or wrong")
            self._notes.judge(node, lambda: [None] * len(kinds), self._given)
            self._hide(node, [None] * len(kinds))
            return self._finish(Node(node.name, "NoOp"), [])
        if reason := preconditions.violation(node, self.known_shape):
            raise TensorFlowError("INVALID_ARGUMENT", reason)
        shown = substitutes.without_weights(node) or node
        oper = self._finish(shown, inputs)  # type: ignore[arg-type]
        ports = range(tf.TF_OperationNumOutputs(oper))
        noted = self._notes.judge(node, lambda: self._inferred(node, oper, ports), self._given)
        believed = self._results(node) if noted is None else noted
        for port, shape in zip(ports, believed, strict=False):
            if shape is not None:
                sizes = [-1 if size is None else size for size in shape]
                dims = (ctypes.c_int64 * len(sizes))(*sizes)
                output = Output(oper, port)
                capi.call(tf.TF_GraphSetTensorShape, self._handle, output, dims, len(sizes))
        if substitutes.may_be_evaluated(shown, self._evaluable):
            is_cheap = node.op in substitutes.CHEAP_TO_EVALUATE
            shapes = [] if is_cheap else [self._dims(oper, port) for port in ports]
            if substitutes.is_safe_to_evaluate(node, shapes):
                self._evaluable.add(node.name)
            else:
                self._hide(node, shapes)
        return oper

    def _given(self, tensor: TensorId) -> Dims:
        """Returns an input's shape. A loop's back edge comes from a node that is not added yet."""
        return self.shape(tensor) if tensor.node in self._opers else None

    def _results(self, call: Node) -> list[Dims]:
        """Returns the shapes that a plain call's function gives for its arguments as they are."""
        function = inlinable(call, self.graph, force=True) if call.op in CALL_OPS else None
        if function is None or len(function.results) != len(call.attrs["Tout"]):
            return []
        given = list(map(self._given, call.inputs))
        body = ShapeInference(with_arguments(self.graph, function, given))
        tensors = (result.tensor for result in function.results)
        found = [body.shape(tensor) if body.known_dtype(tensor) else None for tensor in tensors]
        return self._derived.setdefault(call.name, found)

    def _inferred(self, node: Node, oper: int, ports: range) -> list[Dims]:
        """A look-up in a table of scalars has its keys' shape, which TensorFlow leaves unknown."""
        if node.op == "LookupTableFindV2":
            table = self.graph.nodes[source_of(self.graph.nodes, node.inputs[0]).node]
            if table.op == "HashTableV2":
                return [self.shape(node.inputs[1])]
        return [self._dims(oper, port) for port in ports]

    def _input(self, tensor: TensorId) -> Output | None:
        if tensor in self._hidden:
            return Output(self._opers[self._hidden[tensor].name], 0)
        producer = self.graph.nodes.get(tensor.node)
        if producer is None:
            raise TensorFlowError("NOT_FOUND", f"its input {tensor.node} does not exist")
        if producer.op in BACK_EDGE_OPS:
            dtype = registry.output_types(producer)[0]
            made = self._placeholder(dtype.base, None)
            if dtype.is_reference:
                attrs = {"dtype": dtype.base, "shape": Shape(None)}
                variable = Node(f"{made.name}/ref", "VariableV2", (), attrs)
                return Output(self._finish(variable, []), 0)
            return Output(self._opers[made.name], 0)
        if tensor.node not in self._opers:
            message = f"it is part of a cycle through {tensor.node}"
            raise TensorFlowError("INVALID_ARGUMENT", message)
        oper = self._opers[tensor.node]
        if oper and tensor.port >= tf.TF_OperationNumOutputs(oper):
            raise TensorFlowError("OUT_OF_RANGE", f"its input {tensor} does not exist")
        return Output(oper, tensor.port) if oper else None

    def _hide(self, node: Node, shapes: list[Dims]) -> None:
        kinds = registry.output_types(node, self.graph)
        for port, (dtype, dims) in enumerate(zip(kinds, shapes, strict=False)):
            self._hidden[TensorId(node.name, port)] = self._placeholder(dtype.base, dims)

    def _placeholder(self, dtype: DType, dims: Dims) -> Node:
        name = f"{_SUBSTITUTE}/{len(self._opers)}"
        node = Node(name, "Placeholder", (), {"dtype": dtype, "shape": Shape(dims)})
        self._opers[name] = self._finish(node, [])
        return node

    def _finish(self, node: Node, inputs: list[Output]) -> int:
        op = registry.find(node.op)
        if op is None:
            raise TensorFlowError("NOT_FOUND", f"Op type not registered '{node.op}'")
        attrs = op.defaults | node.attrs
        if missing := [name for name in op.attrs if name not in attrs]:
            raise TensorFlowError("NOT_FOUND", f"it lacks the attribute {missing[0]}")
        try:
            ports = op.input_ports(attrs)
        except (TypeError, ValueError):
            raise TensorFlowError("INVALID_ARGUMENT", "an attribute has the wrong type") from None
        if (count := sum(map(len, ports.values()))) != len(inputs):
            raise TensorFlowError("INVALID_ARGUMENT", f"it has {len(inputs)} inputs, not {count}")
        draft = tf.TF_NewOperation(self._handle, node.op.encode(), node.name.encode())
        for arg, span in zip(op.inputs, ports.values(), strict=True):
            if arg.is_list:
                items = (Output * len(span))(*inputs[span.start : span.stop])
                tf.TF_AddInputList(draft, items, len(span))
            else:
                tf.TF_AddInput(draft, inputs[span.start])
        for name, value in node.attrs.items():
            if name in op.attrs:
                data = _plain_bytes(value) if type(value) in _PLAIN else emit.attr_bytes(value)
                capi.call(tf.TF_SetAttrValueProto, draft, name.encode(), data, len(data))
        return capi.call(tf.TF_FinishOperation, draft)  # type: ignore[no-any-return]

    def _dims(self, oper: int | None, port: int) -> Dims:
        if not oper or port >= tf.TF_OperationNumOutputs(oper):  # which TensorFlow would abort on
            return None
        output = Output(oper, port)
        rank = capi.call(tf.TF_GraphGetTensorNumDims, self._handle, output)
        if rank < 0:
            return None
        dims = (ctypes.c_int64 * rank)()
        capi.call(tf.TF_GraphGetTensorShape, self._handle, output, dims, rank)
        return tuple(size if size >= 0 else None for size in dims)


def _small_constant(node: Node) -> object:
    """Returns a key that is equal for constants which can stand for each other, or else None."""
    value = node.attrs.get("value") if node.op == "Const" and len(node.attrs) == 2 else None
    is_small = isinstance(value, Tensor) and 0 < value.size <= 8 and value.dtype.size
    if not (value and is_small) or node.inputs or node.attrs.get("dtype") is not value.dtype:
        return None
    # TensorFlow itself must see, and refuse, a node with any other name.
    return (
        (value.dtype, value.shape, value.values.tobytes())
        if NODE_NAME.fullmatch(node.name)
        else None
    )


def _delete_in_background(handle: int) -> None:
    """Frees a large graph on another thread: that takes half as long as making it."""
    threading.Thread(target=tf.TF_DeleteGraph, args=(handle,)).start()


def _producers_come_first(nodes: dict[str, Node]) -> bool:
    seen: set[str] = set()
    for node in nodes.values():
        seen.add(node.name)
        for tensor in node.inputs:
            if tensor.node not in seen:
                return False
    return True
