"""What a spec declares, and what each name in it can stand for, read from the text alone."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NamedTuple

from graphdsl import registry
from graphdsl.frontend.subgraphs import shipped
from graphdsl.lsp import tokens
from graphdsl.lsp.sources import Source, Sources
from graphdsl.registry.fields import Field, fields
from graphdsl.registry.traits import LOOP_OPS
from graphdsl.schema.spec import NAMED_SECTIONS
from graphdsl.support import files
from graphdsl.support.project import Project
from graphdsl.syntax.tree import ABSENT, Item


class Kind(Enum):
    """The first five are declared in a spec, and their owner is its `Unit`."""

    ENTRY = auto()  # an input, a constant, a variable, a node, a gradient or a step
    PARAM = auto()
    DIMENSION = auto()  # or a dtype's name, such as $T
    OUTPUT = auto()
    SUBGRAPH = auto()
    FIELD = auto()  # of the op that is its owner
    OP_OUTPUT = auto()
    KEY = auto()  # of the model that is its owner
    OP = auto()
    FUNCTION = auto()
    LAYER = auto()  # its owner is the shipped unit
    FILE = auto()  # its owner is the file's unit
    WORD = auto()


class Symbol(NamedTuple):
    kind: Kind
    name: str
    owner: Any = None

    @property
    def declaration(self) -> Declaration | None:
        is_own = isinstance(self.owner, Unit)
        return self.owner.declared.get(self.kind, {}).get(self.name) if is_own else None


Names = Mapping[str, Symbol]


class Declaration(NamedTuple):
    start: int  # of its name
    end: int
    value: Item
    section: str


def named(kind: Kind, names: Iterable[str], owner: Any = None) -> dict[str, Symbol]:
    return {name: Symbol(kind, name, owner) for name in names}


def whole(item: Item) -> tuple[int, int]:
    """Returns the offsets of a scalar, without its quotes."""
    return item.span(0, len(item.text)) if item.text else (item.end, item.end)


@cache
def _op_names() -> dict[str, str]:
    return {name.lower(): name for name in registry.names(public=False)}


def find_op(name: str) -> registry.Op | None:
    """Unlike the registry's own search, this never opens TensorFlow for a half-typed name."""
    return registry.get(known) if (known := _op_names().get(name.lower())) else None


def op_fields(op: registry.Op) -> dict[str, Field]:
    return {name: field for field in fields(op) for name in (field.own_name, field.name)}


def takes_function(field: Field | None) -> bool:
    return bool(field and field.attr and "func" in field.attr.kind)


@dataclass(eq=False)
class Unit:
    """A spec, or a subgraph that is written inside one."""

    units: Units
    source: Source
    item: Item
    path: tuple[str, ...] = ()  # the keys that lead to it in its file
    outer: Unit | None = None
    _children: dict[str, Unit | None] = field(default_factory=dict)

    @cached_property
    def declared(self) -> dict[Kind, dict[str, Declaration]]:
        sections = {
            Kind.ENTRY: NAMED_SECTIONS,
            Kind.PARAM: ("params",),
            Kind.OUTPUT: ("outputs",),
            Kind.SUBGRAPH: ("subgraphs",),
        }
        found = {
            kind: {
                name: Declaration(*whole(key), value, section)
                for section in names
                for name, (key, value) in self.item[section].entries().items()
            }
            for kind, names in sections.items()
        }
        found[Kind.DIMENSION] = {}
        for name, declaration in self._dimensions():
            if name not in found[Kind.PARAM]:
                found[Kind.DIMENSION].setdefault(name, declaration)
        return found

    def _dimensions(self) -> Iterator[tuple[str, Declaration]]:
        for _, entry in self.item["inputs"].entries().values():
            for item in (entry, entry["dtype"], *(entry["shape"].items or ())):
                is_dim = item is not entry and item is not entry["dtype"]
                pattern = r"^(?:\.\.\.)?(\w+)$" if is_dim else r"^\$(\w+)|[\[,] *(?:\.\.\.)?(\w+)"
                text = re.sub(r"\$\([^()]*\)", lambda found: " " * len(found[0]), item.text or "")
                for found in re.finditer(pattern, text):
                    name, span = found[found.lastindex or 0], found.span(found.lastindex or 0)
                    if name.isidentifier() and name.lower() not in ("none", "null"):
                        start, end = item.span(*span)
                        yield name, Declaration(start, end, entry, "inputs")

    def symbols(self, kind: Kind) -> dict[str, Symbol]:
        return named(kind, self.declared[kind], self)

    @cached_property
    def entries(self) -> Names:
        return self.symbols(Kind.ENTRY)

    @cached_property
    def inputs(self) -> Names:
        return named(Kind.ENTRY, self.item["inputs"].entries(), self)

    @cached_property
    def outputs(self) -> Names:
        """Without an `outputs` section, any node may be one."""
        implicit = named(Kind.ENTRY, self.item["nodes"].entries(), self)
        return implicit if self.item["outputs"].is_null else self.symbols(Kind.OUTPUT)

    @cached_property
    def fields(self) -> Names:
        """What a caller gives, in the order of a call's positions."""
        return {**self.inputs, **self.symbols(Kind.PARAM)}

    @cached_property
    def params(self) -> Names:
        """What `$name` can be."""
        written = self.item["inputs"].entries()
        optional = {n: s for n, s in self.inputs.items() if written[n][1]["optional"].text}
        built_in = named(Kind.WORD, ("training", "seed", "index"))
        return built_in | optional | self.symbols(Kind.DIMENSION) | self.symbols(Kind.PARAM)

    @cached_property
    def subgraphs(self) -> Names:
        outer = self.outer.subgraphs if self.outer else self.units.layers
        return {**outer, **self.symbols(Kind.SUBGRAPH)}

    def child(self, name: str) -> Unit | None:
        """Returns the subgraph that this unit declares, unless it is no spec of the project."""
        if name not in self._children:
            item, found = self.item["subgraphs"][name], None
            if item.pairs is not None and item["file"] is ABSENT:
                found = Unit(self.units, self.source, item, (*self.path, "subgraphs", name), self)
            elif item.text and "\0" not in item.text:
                found = self.units.of_file(files.real(self.source.path.parent / item.text))
            self._children[name] = found
        return self._children[name]

    def subgraph(self, name: str) -> Unit | None:
        symbol = self.subgraphs.get(name)
        return symbol and unit_of(symbol)

    def tree(self) -> Iterator[Unit]:
        """Yields this unit and those written inside it. One that has aliases counts once."""
        pending, seen = [self], {self.item}
        while pending:
            yield (unit := pending.pop())
            for name, (_, item) in unit.item["subgraphs"].entries().items():
                if item.pairs and item not in seen and (child := unit.child(name)):
                    seen.add(item)
                    pending.append(child)


def unit_of(symbol: Symbol) -> Unit | None:
    """Returns the unit that a subgraph's name or a file's stands for."""
    if symbol.kind is Kind.LAYER:
        return symbol.owner.layer(symbol.name)  # type: ignore[no-any-return]
    if symbol.kind is Kind.SUBGRAPH:
        return symbol.owner.child(symbol.name)  # type: ignore[no-any-return]
    return symbol.owner if symbol.kind is Kind.FILE else None


class Units:
    """The units that one request meets. Each is made once, so that symbols compare equal."""

    def __init__(self, sources: Sources, source: Source) -> None:
        self._sources, self._project = sources, sources.project(source.path)
        self.layers = named(Kind.LAYER, shipped(), self)
        self.main = Unit(self, source, source.tree)
        self._files: dict[Path, Unit | None] = {source.path: self.main}

    def of_file(self, path: Path, project: Project | None = None) -> Unit | None:
        if path not in self._files:
            source = self._sources.get(path, project or self._project)
            self._files[path] = Unit(self, source, source.tree) if source else None
        return self._files[path]

    def is_shipped(self, source: Source) -> bool:
        return source.path in map(files.real, shipped().values())

    def layer(self, name: str) -> Unit | None:
        path = files.real(shipped()[name])
        return self.of_file(path, Project((path.parent,)))


class Target(NamedTuple):
    """What a node is made of: an op, with its functions by field, or else a subgraph."""

    op: registry.Op | None = None
    unit: Unit | None = None
    functions: Mapping[str, list[Unit]] = {}

    @property
    def fields(self) -> Names:
        if self.op:
            return named(Kind.FIELD, (field.name for field in fields(self.op)), self.op.name)
        return self.unit.fields if self.unit else {}

    @property
    def positions(self) -> list[str]:
        if self.op:
            return [field.name for field in fields(self.op) if field.arg or field.required]
        return list(self.fields)

    @property
    def bodies(self) -> list[Unit]:
        """The functions whose results are the node's."""
        return [unit for key, units in self.functions.items() if key != "cond" for unit in units]

    @property
    def is_loop(self) -> bool:
        op = self.op
        return bool(op and (op.name in LOOP_OPS or "initial_state" in op_fields(op)))

    @property
    def arguments(self) -> Names:
        """The names by which the node can pass arguments to its functions."""
        return {
            n: s for units in self.functions.values() for u in units for n, s in u.inputs.items()
        }

    @property
    def outputs(self) -> Names:
        if self.op is None:
            return self.unit.outputs if self.unit else {}
        own = named(Kind.OP_OUTPUT, (arg.name for arg in self.op.outputs), self.op.name)
        results = {name: symbol for unit in self.bodies for name, symbol in unit.outputs.items()}
        return {**own, **(self.arguments if self.is_loop else {}), **results}

    def links(self, repeats: bool) -> Iterator[tuple[Symbol, Symbol]]:
        """Yields the declarations that this node ties together by their having one name."""
        sides = [unit.outputs for unit in self.bodies]
        if self.unit and repeats:
            sides = [self.unit.inputs, self.unit.outputs]
        elif self.is_loop:
            sides += [unit.inputs for units in self.functions.values() for unit in units]
        first: dict[str, Symbol] = {}
        for side in sides:
            yield from ((first.setdefault(name, symbol), symbol) for name, symbol in side.items())


def node_target(unit: Unit, item: Item) -> Target:
    """Returns the target of a node. That of an expression is its call, if it is nothing else."""
    if op := find_op(item["op"].text or ""):
        written = {name: item[name] for name, f in op_fields(op).items() if takes_function(f)}
        names = {
            key: [one.text or one["use"].text or "" for one in value.items or [value]]
            for key, value in written.items()
        }
        return _with_functions(unit, op, names)
    if name := item["use"].text or item["call"].text:
        return Target(unit=unit.subgraph(name))
    found = tokens.tokenize(item.text or item["expr"].text or "")
    is_call = len(found) == 2 and found[1].text == "("
    return call_target(unit, found[0].text, found[1]) if is_call else Target()


def call_target(unit: Unit, name: str, parenthesis: tokens.Token) -> Target:
    if name in unit.subgraphs:
        return Target(unit=unit.subgraph(name))
    name = re.sub(r"^(?:\w+\.)?(?:raw_)?ops\.", "", name)
    if name.islower() or not (op := find_op(name)):
        return Target()
    positions, names, known = iter(Target(op).positions), {}, op_fields(op)
    for key, value in tokens.arguments(parenthesis):
        field = key.text if key else next(positions, "")
        if takes_function(known.get(field)) and value:
            items = value[0].items or [value]
            names[field] = [tokens.unquoted(item[0]).text for item in items if item]
    return _with_functions(unit, op, names)


def _with_functions(unit: Unit, op: registry.Op, names: Mapping[str, list[str]]) -> Target:
    found = {key: list(filter(None, map(unit.subgraph, items))) for key, items in names.items()}
    return Target(op, None, found)
