"""What `Builder` returns: handles that act as references, with outputs and inputs by name."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, TypeVar

from graphdsl import registry
from graphdsl.diagnostics import suggest
from graphdsl.registry.fields import fields, has_functions
from graphdsl.schema import nodes
from graphdsl.schema.scalars import is_expression


class Output(nodes.Referable):
    """One tensor. `name` is the reference that a YAML spec would write."""

    def __init__(self, name: str) -> None:
        self.name = name

    def _reference(self) -> str:
        return self.name

    def __eq__(self, other: object) -> bool:
        return self.name == (other.name if isinstance(other, Output) else other)

    def __hash__(self) -> int:
        return hash(self.name)

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"<{self.name}>"


class OutputList(Output):
    """A list of tensors: pass it whole, or index it."""

    def __init__(self, name: str, length: int | None) -> None:
        super().__init__(name)
        self._length = length

    def __len__(self) -> int:
        if self._length is None:
            raise TypeError(f"the length of {self.name} is not known until it is built; index it")
        return self._length

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, index: int) -> Output:
        is_open = self._length is None and index >= 0
        return Output(f"{self.name}:{index if is_open else range(len(self))[index]}")

    def __iter__(self) -> Iterator[Output]:
        return (self[index] for index in range(len(self)))


class Named(Output):
    """A subgraph's use, a loop or a gradient, whose output names are checked when it is built."""

    def __getattr__(self, output: str) -> Output:
        if output.startswith("_") or output in ("shape", "ndim", "tolist"):
            raise AttributeError(output)
        return self[output]

    def __getitem__(self, output: str | Output) -> Output:
        if isinstance(output, int):
            raise TypeError(f"the outputs of {self.name} go by name")
        return Output(f"{self.name}.{output}")


def added(name: str, node: nodes.Node) -> Output:
    """Returns the handle of a node, with its inputs and outputs as attributes."""
    if not isinstance(node, nodes.Op):
        return Named(name)
    op = registry.get(node.op)
    handle = (Named if has_functions(op) else _Added)(name)
    given = {f.name: _handles(getattr(node, f.name)) for f in fields(op) if f.arg}
    vars(handle).update(inputs=SimpleNamespace(**given))
    for arg in op.outputs:
        reference = f"{name}.{arg.name}"
        output = OutputList(reference, _length(op, arg, node)) if arg.is_list else Output(reference)
        vars(handle)[arg.name] = output
    return handle


class _Added(Output):
    def __getattr__(self, output: str) -> Any:
        hint = suggest(output, sorted(vars(self).keys() - {"name", "inputs"}), "outputs")
        raise AttributeError(f"there is no output called {output!r}: {hint}")


def _handles(value: Any) -> Any:
    if isinstance(value, list):
        return [_handles(item) for item in value]
    return Output(value) if isinstance(value, str) and not is_expression(value) else value


def _length(op: registry.Op, arg: registry.Arg, node: nodes.Op) -> int | None:
    attr = arg.count_attr or arg.types_attr
    value = getattr(node, op.spelling(attr))
    if value is None:
        sources = (a for a in op.inputs if attr in (a.count_attr, a.types_attr))
        value = next((getattr(node, op.spelling(a.name)) for a in sources), None)
    return value if isinstance(value, int) else len(value) if isinstance(value, list) else None


if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from graphdsl.schema.tensors import Tensor

    # What an input takes.
    Input: TypeAlias = (
        str | bytes | complex | Output | nodes.Node | Tensor | NDArray[Any] | np.generic
        | Sequence["Input"] | Mapping[str, Any]
    )  # fmt: skip

Handle_co = TypeVar("Handle_co", covariant=True)


class HasHandle(Protocol[Handle_co]):
    """`ops.pyi` gives each op this method, so that `Builder.add` knows the type of its handle."""

    def _handle(self) -> Handle_co: ...
