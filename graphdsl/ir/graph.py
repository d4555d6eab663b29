"""The one form that specs, files, gradients and lowerings share: plain nodes in a graph."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from operator import itemgetter
from typing import TYPE_CHECKING, Any, NamedTuple

from graphdsl.diagnostics import NOWHERE, Origin
from graphdsl.ir import dtypes
from graphdsl.ir.dtypes import DType

# NumPy is imported on first use: looking an op up needs this module, and has to be quick.
if TYPE_CHECKING:
    from numpy.typing import NDArray

    Array = NDArray[Any]
else:
    Array = Any

# A static shape: None for an unknown rank, and None in place of an unknown size.
Dims = tuple[int | None, ...] | None


# On a function's argument: the dtype and shape of the variable that its handle stands for.
HANDLE_ATTRS = ("_handle_dtypes", "_handle_shapes")

_NODE_OF = itemgetter(0)


class TensorId(NamedTuple):
    """One output of a node."""

    node: str
    port: int = 0

    def __str__(self) -> str:
        return f"{self.node}:{self.port}"


@dataclass(frozen=True, slots=True)
class Shape:
    """The value of a shape attribute."""

    dims: Dims


@dataclass(frozen=True, slots=True, eq=False)
class Tensor:
    """A constant. `values` is flat and may be short: its last item fills the rest of the shape.

    A tiny file can declare a huge tensor that way, so look at `size` before calling `array`.
    Strings are `bytes` in an object array. `compact` keeps the short form in the GraphDef.
    """

    dtype: DType
    shape: tuple[int, ...]
    values: Array
    compact: bool = False

    @classmethod
    def of(cls, value: Any, dtype: DType | None = None) -> Tensor:
        """Makes a tensor of values that are known to fit. `arrays.convert` checks a user's."""
        import numpy as np

        if dtype is None:
            dtype = dtypes.from_numpy(np.asarray(value).dtype)
            assert dtype is not None
        array = np.asarray(value, dtype.numpy)
        flat = array.reshape(-1)
        if dtype is dtypes.STRING:
            flat = np.array([as_bytes(item) for item in flat], object)
        return cls(dtype, array.shape, flat)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """The approximate size of the tensor when it is written in full."""
        if self.dtype.size:
            return self.size * self.dtype.size
        lengths = [len(item) + 2 for item in self.values] or [2]
        return sum(lengths) + lengths[-1] * (self.size - len(lengths))

    def array(self) -> Array:
        """Returns the whole tensor. Treat it as read-only: it may share memory with `values`."""
        import numpy as np

        values, missing = self.values, self.size - self.values.size
        if missing and not values.size:
            values = np.full(1, b"" if self.dtype is dtypes.STRING else 0, self.dtype.numpy)
        if missing and values.size == 1:
            return np.broadcast_to(values.reshape(()), self.shape)
        if missing:
            values = np.concatenate([values, np.broadcast_to(values[-1:], missing)])
        return values.reshape(self.shape)


@dataclass(frozen=True, slots=True)
class FunctionRef:
    """The value of a function attribute."""

    name: str
    attrs: tuple[tuple[str, Any], ...] = ()


@dataclass(frozen=True, slots=True)
class AttrVariable:
    """In a generic function's body, an attribute that takes the value of the function's own."""

    name: str


# An attribute's value says what kind it is: str, int, float, bool, DType, Shape, Tensor,
# FunctionRef, AttrVariable, a tuple of one of these, or None for one with no value at all.
# Bytes that are not UTF-8 stand in a str as surrogates; see `as_bytes` and `as_text`.
Attrs = dict[str, Any]


def as_bytes(text: str | bytes) -> bytes:
    return text.encode("utf-8", "surrogateescape") if isinstance(text, str) else bytes(text)


def as_text(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")


@dataclass(slots=True, eq=False)
class Node:
    """One op. `attrs` has the OpDef's names, defaults included; `allow` lists waived codes.

    Graphs share nodes, so change one by putting `dataclasses.replace(node, ...)` in its place.
    """

    name: str
    op: str
    inputs: tuple[TensorId, ...] = ()
    attrs: Attrs = field(default_factory=dict)
    control_inputs: tuple[str, ...] = ()
    device: str = ""
    origin: Origin = NOWHERE
    allow: tuple[str, ...] = ()

    def predecessors(self) -> list[str]:
        return [*map(_NODE_OF, self.inputs), *self.control_inputs]

    def functions(self) -> Iterator[str]:
        """Yields the functions that the attributes name. The op itself may be one more."""
        return functions_in(self.attrs.values())


def functions_in(values: Iterable[Any]) -> Iterator[str]:
    pending = list(values)
    while pending:
        value = pending.pop()
        if isinstance(value, FunctionRef):
            yield value.name
            pending += [item for _, item in value.attrs]
        elif isinstance(value, tuple) and value and isinstance(value[0], FunctionRef):
            pending += value


class Result(NamedTuple):
    """One output of a function."""

    name: str
    dtype: DType | AttrVariable
    tensor: TensorId


@dataclass(eq=False)
class Function:
    """A FunctionDef. Its arguments are Placeholder nodes of `nodes`, so a body is a plain graph.

    An argument's `shape` serves checking only. Its other attributes are the FunctionDef's
    `arg_attr`, except `_handle_dtypes` and `_handle_shapes`, which are its `handle_data`.
    """

    name: str
    args: list[str]
    nodes: dict[str, Node]
    results: list[Result]
    control: dict[str, str] = field(default_factory=dict)  # control output -> node that must run
    attrs: Attrs = field(default_factory=dict)
    stateful: bool = False
    generics: dict[str, AttrDeclaration] = field(default_factory=dict)
    resource_ids: dict[str, int] = field(default_factory=dict)  # arguments that may be aliases
    undeclared_results: dict[str, str] = field(default_factory=dict)  # in `ret` and nowhere else

    def roots(self) -> list[str]:
        """Returns the nodes that a call needs: those of its results and its control outputs."""
        return [*(result.tensor.node for result in self.results), *self.control.values()]


class AttrDeclaration(NamedTuple):
    """An attribute of an op or of a generic function. `kind` is `int`, `list(type)` and so on."""

    kind: str
    default: Any = None
    allowed: tuple[Any, ...] = ()
    minimum: int | None = None


class Versions(NamedTuple):
    producer: int
    min_consumer: int = 0
    bad_consumers: tuple[int, ...] = ()


@dataclass(eq=False)
class Graph:
    """What a GraphDef says. Nodes are emitted in the order in which they stand here."""

    versions: Versions
    nodes: dict[str, Node] = field(default_factory=dict)
    functions: dict[str, Function] = field(default_factory=dict)
    gradient_functions: dict[str, str] = field(default_factory=dict)
    registered_gradients: dict[str, str] = field(default_factory=dict)

    def copy(self) -> Graph:
        """Returns a copy that shares its Node objects, but not the mappings that hold them."""
        functions = {name: replace(f, nodes=dict(f.nodes)) for name, f in self.functions.items()}
        return replace(self, nodes=dict(self.nodes), functions=functions)

    def map_nodes(self, change: Callable[[Node], Node]) -> Graph:
        """Applies a change that keeps names and edges to every body. Returns `self` if none."""
        graph, is_changed = self.copy(), False
        for body in graph.bodies():
            for name, node in body.nodes.items():
                body.nodes[name] = change(node)
                is_changed |= body.nodes[name] is not node
        return graph if is_changed else self

    def body(self, function: Function) -> Graph:
        """Returns a view of a function's body as a graph, with the same library."""
        return replace(self, nodes=function.nodes)

    def named_bodies(self) -> list[tuple[str, Graph]]:
        """Returns this graph, under the empty name, and then the body of each function."""
        return [("", self), *((name, self.body(f)) for name, f in self.functions.items())]

    def bodies(self) -> list[Graph]:
        return [body for _, body in self.named_bodies()]


def show_dims(dims: Iterable[int | str | None] | None) -> str:
    if dims is None:
        return "[...]"
    return "[" + ", ".join("?" if size is None else str(size) for size in dims) + "]"
