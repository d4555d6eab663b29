"""The model of a whole spec. A subgraph is one too."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextvars import ContextVar
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, NamedTuple

from graphdsl.diagnostics import DiagnosticError, Path
from graphdsl.schema import scalars, sections
from graphdsl.schema.base import Part, Read, empty, read_part
from graphdsl.schema.existing import FunctionSection, GraphFile, Signature
from graphdsl.schema.nodes import Names, Node, read_input, read_names, read_node, read_reference
from graphdsl.schema.scalars import DiagnosticErrors, Reader, optional
from graphdsl.schema.tensors import Tensor, TextField, read_path, read_tensor
from graphdsl.version import SPEC_FORMAT

# The sections whose entries share one namespace.
NAMED_SECTIONS = ("inputs", "constants", "variables", "nodes", "gradients", "training")
_ENTRY_SECTIONS = (
    *NAMED_SECTIONS,
    "params",
    "requires",
    "subgraphs",
    "weights",
    "outputs",
    "signatures",
    "tests",
)

_keep_going: ContextVar[bool] = ContextVar("keep_going", default=False)


class Unreadable(NamedTuple):
    """Replaces an entry that has errors, so that the rest of the spec can still be checked."""

    mistakes: list[DiagnosticError]
    data: Any


def _section(read: Reader) -> Reader:
    def read_or_keep(value: Any) -> Any:
        try:
            return read(value)
        except (DiagnosticError, DiagnosticErrors) as error:
            return Unreadable(scalars.mistakes_in(error), value)

    return lambda value: scalars.mapping_of(read_or_keep if _keep_going.get() else read)(value)


def _read_format(value: Any) -> Any:
    number = scalars.at_least("graphdsl", 1)(value)
    if not isinstance(number, int):
        raise scalars.wrong("the format's number", value)
    if number > SPEC_FORMAT:
        message = f"this spec is in format {number}, but this graphdsl reads up to {SPEC_FORMAT}"
        raise DiagnosticError("newer-format", f"{message}: upgrade graphdsl")
    return number


def _read_inputs(value: Any) -> Any:
    """Reads `inputs`, which may be a list of names, since a function's inputs need no types."""
    if isinstance(value, list | tuple):
        names = scalars.list_of(scalars.read_text)(value)
        if len(set(names)) < len(names):
            raise DiagnosticError("duplicate-key", "this list names an input twice")
        value = dict.fromkeys(names)
    return _section(partial(sections.read_typed, sections.Input))(value)


def _read_nodes(value: Any) -> Any:
    if isinstance(value, Mapping) and isinstance(value.get("op"), str):
        hint = "give the node a name, and indent its fields under that"
        message = "this op belongs to no node"
        raise DiagnosticError("wrong-type", message, hint, at=("op",), key=True)
    if isinstance(value, dict) and None in value.values():
        value = dict(_without_fragments(value))
    return _section(read_node)(value)


def _without_fragments(entries: dict[Any, Any]) -> Iterator[tuple[Any, Any]]:
    """Drops the keys that YAML made of the rest of an unquoted call, which has its own error."""
    is_open = False
    for name, entry in entries.items():
        if entry is not None or not is_open:
            is_open = isinstance(entry, str) and entry.count("(") > entry.count(")")
            yield name, entry


def _read_outputs(value: Any) -> Any:
    return _section(read_input)(value) if isinstance(value, Mapping) else read_names(value)


read_signature = scalars.list_of(read_reference, "a signature", 1, or_one=True)


def _read_any_signature(value: Any) -> Any:
    is_full = isinstance(value, Mapping | Signature)
    return read_part(Signature, value) if is_full else read_signature(value)


def _read_subgraph(value: Any) -> Any:
    if isinstance(value, GraphFile) or (isinstance(value, Mapping) and "file" in value):
        return read_part(GraphFile, value)
    return read_path(value) if isinstance(value, str | os.PathLike) else read_part(Spec, value)


def _entries(read: Reader) -> Read:
    return Read(_section(read), {"type": "object"})


def _parts(kind: type[Part]) -> Read:
    return _entries(partial(read_part, kind))


def _optional_part(kind: type[Part]) -> Read:
    return Read(optional(partial(read_part, kind)))


_read_variable = partial(sections.read_typed, sections.Variable)


class Spec(Part):
    """A graph as it is written. An entry is a model, or the data that YAML would hold."""

    noun: ClassVar[str] = "a spec"

    graphdsl: Annotated[int | None, Read(optional(_read_format))] = None
    name: TextField = None
    description: TextField = None
    versions: Annotated[sections.Versions | None, _optional_part(sections.Versions)] = None
    function: Annotated[FunctionSection | None, _optional_part(FunctionSection)] = None
    params: Annotated[dict[str, Any], _entries(scalars.read_data)] = empty()
    requires: Annotated[dict[str, sections.Requirement], _parts(sections.Requirement)] = empty()
    subgraphs: Annotated[dict[str, Any], _entries(_read_subgraph)] = empty()
    inputs: Annotated[dict[str, sections.Input], Read(_read_inputs)] = empty()
    constants: Annotated[dict[str, Tensor], _entries(read_tensor)] = empty()
    variables: Annotated[dict[str, sections.Variable], _entries(_read_variable)] = empty()
    nodes: Annotated[dict[str, Node], Read(_read_nodes, {"type": "object"})] = empty()
    weights: Annotated[dict[str, sections.Weights], _entries(sections.read_weights)] = empty()
    gradients: Annotated[dict[str, sections.Gradients], _parts(sections.Gradients)] = empty()
    training: Annotated[dict[str, sections.Training], _parts(sections.Training)] = empty()
    init: Names = None
    outputs: Annotated[dict[str, Any] | list[str] | str | None, Read(_read_outputs)] = None
    signatures: Annotated[dict[str, Any], _entries(_read_any_signature)] = empty()
    tests: Annotated[dict[str, sections.Test], _parts(sections.Test)] = empty()

    if TYPE_CHECKING:

        def __init__(
            self,
            *,
            graphdsl: int | None = None,
            name: str | None = None,
            description: str | None = None,
            versions: Mapping[str, Any] | None = None,
            function: Mapping[str, Any] | None = None,
            params: Mapping[str, Any] = ...,
            requires: Mapping[str, Any] = ...,
            subgraphs: Mapping[str, Any] = ...,
            inputs: Mapping[str, Any] | Sequence[str] = ...,
            constants: Mapping[str, Any] = ...,
            variables: Mapping[str, Any] = ...,
            nodes: Mapping[str, Node | str | Mapping[str, Any]] = ...,
            weights: Mapping[str, Any] = ...,
            gradients: Mapping[str, Any] = ...,
            training: Mapping[str, Any] = ...,
            init: Sequence[str] | None = None,
            outputs: Mapping[str, Any] | Sequence[str] | None = None,
            signatures: Mapping[str, Any] = ...,
            tests: Mapping[str, Any] = ...,
        ) -> None: ...


def read_spec(data: Any) -> tuple[Spec | None, list[DiagnosticError]]:
    """Returns as much of a spec as can be read, and all its errors.

    An entry with errors becomes Unreadable. There is no spec if whole sections are lost, since
    every name in them would then be reported as unknown.
    """
    if not isinstance(data, dict):
        hint = "a spec is a mapping, with sections such as inputs, nodes and outputs"
        return None, [scalars.wrong("a spec", data, hint)]
    token = _keep_going.set(True)
    mistakes: list[DiagnosticError] = []
    try:
        spec = read_part(Spec, data)
    except DiagnosticErrors as error:
        mistakes = error.mistakes
        if newer := [mistake for mistake in mistakes if mistake.code == "newer-format"]:
            return None, newer
        lost = {mistake.at[0] for mistake in mistakes}
        spec = read_part(Spec, {key: value for key, value in data.items() if key not in lost})
        if any(isinstance(data[key], dict) or key in (*NAMED_SECTIONS, "params") for key in lost):
            return None, [*mistakes, *_kept_mistakes(spec, ())]
    finally:
        _keep_going.reset(token)
    return spec, [*mistakes, *_kept_mistakes(spec, ())]


def _point_to_subgraph(spec: Spec, entry: Unreadable) -> None:
    for mistake in entry.mistakes:
        if (mistake.code, mistake.at) == ("unknown-op", ("op",)):
            name = entry.data["op"]
            if name in spec.subgraphs or name.startswith("std."):
                mistake.hint = f"this is a subgraph: write `use: {name}`"


def _kept_mistakes(spec: Spec, path: Path) -> Iterator[DiagnosticError]:
    for section in _ENTRY_SECTIONS:
        entries = getattr(spec, section)
        for name, entry in entries.items() if isinstance(entries, dict) else ():
            if type(entry) is Unreadable:
                _point_to_subgraph(spec, entry)
                yield from (mistake.under(*path, section, name) for mistake in entry.mistakes)
            elif type(entry) is Spec:
                yield from _kept_mistakes(entry, (*path, section, name))
