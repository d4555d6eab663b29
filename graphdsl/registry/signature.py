"""An op's signature and its kernels."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from graphdsl.ir.dtypes import DType
from graphdsl.ir.graph import AttrDeclaration, Attrs


class Arg(NamedTuple):
    """An input or output. Its dtype is fixed, or comes from `type_attr` or `types_attr`."""

    name: str
    dtype: DType | None = None
    type_attr: str = ""
    count_attr: str = ""  # a list of this many tensors of one dtype
    types_attr: str = ""  # a list with one tensor for each of these dtypes
    by_reference: bool = False

    @property
    def is_list(self) -> bool:
        return bool(self.count_attr or self.types_attr)

    def length(self, attrs: Attrs) -> int:
        if self.types_attr:
            return len(attrs[self.types_attr])
        return int(attrs[self.count_attr]) if self.count_attr else 1

    def dtypes(self, attrs: Attrs) -> tuple[DType, ...]:
        if self.types_attr:
            found = tuple(attrs[self.types_attr])
        else:
            found = (self.dtype or attrs[self.type_attr],) * self.length(attrs)
        return tuple(dtype.reference for dtype in found) if self.by_reference else found


class Kernel(NamedTuple):
    """Code that runs an op on `CPU`, on `GPU` or (`DEFAULT`) on any device, for some attributes."""

    device: str
    constraints: Mapping[str, tuple[Any, ...]]

    def accepts(self, attrs: Attrs) -> bool:
        for name, allowed in self.constraints.items():
            value = attrs.get(name)
            if not all(item in allowed for item in (value if type(value) is tuple else (value,))):
                return False
        return True


@dataclass(eq=False)
class Op:
    name: str
    inputs: tuple[Arg, ...] = ()
    outputs: tuple[Arg, ...] = ()
    attrs: dict[str, AttrDeclaration] = field(default_factory=dict)
    stateful: bool = False
    removed_in: int | None = None  # the first graph version that refuses the op
    successor: str = ""  # of a removed op
    internal: bool = False  # TensorFlow adds it itself, and sees to its kernel
    public: bool = False  # whether it is in `tf.raw_ops`
    is_compiled: bool = False  # it has no kernel, being meant for a TPU or a compiler
    renamed: dict[str, str] = field(default_factory=dict)  # the OpDef's name -> `tf.raw_ops`'s

    def spelling(self, name: str) -> str:
        """Returns the name under which an input or attribute is usually written."""
        return self.renamed.get(name, name)

    @cached_property
    def defaults(self) -> Attrs:
        return {name: attr.default for name, attr in self.attrs.items() if attr.default is not None}

    @cached_property
    def inferred(self) -> frozenset[str]:
        """Returns the attributes that are inferred from the inputs."""
        names = (name for a in self.inputs for name in (a.type_attr, a.count_attr, a.types_attr))
        return frozenset(names) - {""}

    @cached_property
    def has_list_inputs(self) -> bool:
        return any(arg.is_list for arg in self.inputs)

    def output_ports(self, attrs: Attrs) -> dict[str, range]:
        return _ports(self.outputs, attrs)

    def input_ports(self, attrs: Attrs) -> dict[str, range]:
        return _ports(self.inputs, attrs)


def _ports(args: tuple[Arg, ...], attrs: Attrs) -> dict[str, range]:
    ports, start = {}, 0
    for arg in args:
        ports[arg.name] = range(start, start + arg.length(attrs))
        start = ports[arg.name].stop
    return ports
