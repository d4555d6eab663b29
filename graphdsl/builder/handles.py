"""What `Builder` returns: handles that act as references, with outputs and inputs by name."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, TypeVar

from graphdsl import registry
from graphdsl.builder.operators import Output as Output
from graphdsl.builder.operators import Owner
from graphdsl.diagnostics import suggest
from graphdsl.frontend.tensor_expressions.functions import FUNCTIONS
from graphdsl.registry.fields import fields, has_functions
from graphdsl.schema import nodes
from graphdsl.schema.scalars import is_expression


class OutputList(Output):
    """A list of tensors: pass it whole, or index it."""

    def __init__(self, name: str, length: int | None, owner: Owner) -> None:
        super().__init__(name, owner)
        self._length = length

    def __len__(self) -> int:
        if self._length is None:
            raise TypeError(f"the length of {self.name} is not known until it is built; index it")
        return self._length

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, index: int) -> Output:
        is_open = self._length is None and index >= 0
        return Output(f"{self.name}:{index if is_open else range(len(self))[index]}", self._owner)

    def __iter__(self) -> Iterator[Output]:
        return (self[index] for index in range(len(self)))


class Named(Output):
    """A subgraph's use, a loop or a gradient, whose output names are checked when it is built."""

    def __getattr__(self, output: str) -> Any:
        if output.startswith("_") or output in ("tolist", "as_numpy_dtype"):
            raise AttributeError(output)
        if output in ("ndim", "mT"):
            return self._attribute(output)
        return _Member(self, output) if output in FUNCTIONS else self[output]

    def __getitem__(self, index: Any) -> Output:
        """Returns an output by its name, or else indexes the main output."""
        if type(index) is str:
            return Output(self._inner(index), self._owner)
        return super().__getitem__(index)

    def _inner(self, name: str) -> str:
        """Under `repeat`, "0" is the first copy, and "0/x" is that copy's output."""
        copy = re.fullmatch(r"(\d+)(?:[./](\w+))?", name) if type(self) is Named else None
        if copy is None:
            return f"{self.name}.{name}"
        return f"{self.name}/{copy[1]}" + (f".{copy[2]}" if copy[2] else "")


class _Member(Output):
    """An output that has a function's name: `h.mean` is the output, and `h.mean()` the function."""

    def __init__(self, whole: Output, name: str) -> None:
        super().__init__(f"{whole.name}.{name}", whole._owner)
        self._call = partial(whole._method, name)

    def __call__(self, *args: Any, **keywords: Any) -> Output:
        return self._call(*args, **keywords)


class ByName(Named):
    """A gradient or a loop. It has no main output to index, so a handle as the index is a name."""

    def __getitem__(self, index: Any) -> Output:
        if not isinstance(index, str | Output):
            raise TypeError(f"the outputs of {self.name} go by name")
        return super().__getitem__(str(index))


def added(name: str, node: nodes.Node, owner: Owner) -> Output:
    """Returns the handle of a node, with its inputs and outputs as attributes."""
    if not isinstance(node, nodes.Op):
        return Named(name, owner)
    op = registry.get(node.op)
    handle = (ByName if has_functions(op) else _Added)(name, owner)
    given = {f.name: _handles(getattr(node, f.name), owner) for f in fields(op) if f.arg}
    vars(handle).update(inputs=SimpleNamespace(**given))
    for arg in op.outputs:
        reference = f"{name}.{arg.name}"
        vars(handle)[arg.name] = (
            OutputList(reference, _length(op, arg, node), owner)
            if arg.is_list
            else Output(reference, owner)
        )
    return handle


class _Added(Output):
    def __getattr__(self, output: str) -> Any:
        if output in FUNCTIONS or output == "mT":
            return self._attribute(output)
        own = (key for key, value in vars(self).items() if isinstance(value, Output))
        hint = suggest(output, sorted(key for key in own if key != "T"), "outputs")
        raise AttributeError(f"there is no output called {output!r}: {hint}")


def _handles(value: Any, owner: Owner) -> Any:
    if isinstance(value, list):
        return [_handles(item, owner) for item in value]
    return Output(value, owner) if isinstance(value, str) and not is_expression(value) else value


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
