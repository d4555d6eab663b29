"""The models that imported graphs need: exact functions, graph files and full signatures."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Annotated, Any, ClassVar

from graphdsl.schema import attributes, scalars
from graphdsl.schema.base import Part, Read, empty, read_part
from graphdsl.schema.nodes import Names, read_names, read_reference
from graphdsl.schema.scalars import optional
from graphdsl.schema.tensors import BoolField, TextField, read_path


def _read_named(value: Any) -> Any:
    """Reads a mapping of new names to references, or a list of references that keep theirs."""
    if isinstance(value, Mapping):
        return scalars.mapping_of(read_reference)(value)
    return read_names(value)


_Named = Annotated[dict[str, str] | list[str] | str | None, Read(_read_named)]
_References = Annotated[dict[str, str], Read(scalars.mapping_of(read_reference))]


def by_name(named: Any) -> dict[str, str]:
    return named if isinstance(named, dict) else {name: name for name in named}


class Generic(Part):
    """An attribute that a function leaves to its callers."""

    noun: ClassVar[str] = "a generic attribute"

    kind: Annotated[str, Read(scalars.choice("kind", attributes.KINDS))] = "type"
    default: Annotated[Any, Read(scalars.read_data)] = None
    allowed: Annotated[Any, Read(optional(scalars.list_of(scalars.read_data)))] = None
    minimum: Annotated[int | None, Read(optional(scalars.read_int))] = None


_Generics = Annotated[dict[str, Generic], Read(scalars.mapping_of(partial(read_part, Generic)))]
_Ids = Annotated[dict[str, int], Read(scalars.mapping_of(scalars.at_least("an id", 0)))]


class FunctionSection(Part):
    """Makes a subgraph one FunctionDef, under its own name and with its own inputs and outputs."""

    noun: ClassVar[str] = "the function section"

    control: _Named = None
    stateful: BoolField = None
    attrs: Annotated[dict[str, Any] | None, Read(attributes.read_extra_attrs)] = None
    generics: _Generics = empty()
    gradient: TextField = None
    gradient_of: TextField = None
    resource_ids: _Ids = empty()
    undeclared_outputs: _References = empty()


class GraphFile(Part):
    """An existing GraphDef as a subgraph."""

    noun: ClassVar[str] = "a graph in a file"

    file: Annotated[str, Read(read_path)]
    inputs: _Named = None
    outputs: _Named = None
    init: Names = None


class Signature(Part):
    """A signature with names of its own for its tensors."""

    noun: ClassVar[str] = "a signature"

    inputs: _References = empty()
    outputs: _References
    method: TextField = None
