"""Finding every name in a spec's YAML, with what it means and what else could stand there."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from graphdsl.diagnostics.waivers import ONLY_BY_USER, WAIVABLE
from graphdsl.lsp.expressions import Scalar
from graphdsl.lsp.mentions import BOOLS, DTYPES, Collector, Mention, op_symbols, words_for
from graphdsl.lsp.references import Reference
from graphdsl.lsp.symbols import (
    Kind,
    Names,
    Symbol,
    Target,
    Unit,
    named,
    node_target,
    op_fields,
    takes_function,
)
from graphdsl.registry.fields import is_inferred, takes_arguments
from graphdsl.schema import existing, nodes, sections
from graphdsl.schema.base import Part
from graphdsl.schema.spec import Spec
from graphdsl.schema.tensors import Tensor
from graphdsl.syntax.tree import ABSENT, Item

Read = Callable[[Item], None]

_NODE_KINDS: dict[str, type[Part]] = {
    "op": nodes.Op,
    "use": nodes.Use,
    "call": nodes.Call,
    "expr": nodes.Expression,
}
_CODES = named(Kind.WORD, sorted(WAIVABLE - ONLY_BY_USER))


class Index(NamedTuple):
    mentions: list[Mention]
    links: list[tuple[Symbol, Symbol]]  # pairs that must keep one name


def index(main: Unit, at: int | None = None) -> Index:
    """Returns the names in a file or, with `at`, at least those at that offset."""
    found = Index([], [])
    for unit in main.tree():
        reader = _Reader(unit, at)
        reader.spec()
        found.mentions.extend(reader.mentions)
        found.links.extend(reader.links)
    return found


def mentions_at(main: Unit, offset: int) -> list[Mention]:
    found = (m for m in index(main, offset).mentions if m.start <= offset <= m.end)
    return sorted(found, key=lambda mention: mention.end == offset)


def _keys(model: type[Part], owner: str | None = None) -> dict[str, Symbol]:
    return named(Kind.KEY, model.model_fields, owner or model.__name__)


class _Reader(Collector):
    def __init__(self, unit: Unit, at: int | None) -> None:
        super().__init__(unit)
        self._at = at
        self._seen: set[tuple[Item, object]] = set()  # aliases can repeat a part without bound

    def spec(self) -> None:
        unit, part = self.unit, partial(partial, self._part)
        by_entry: dict[str, tuple[Kind | None, Read]] = {
            "params": (Kind.PARAM, self._data),
            "inputs": (Kind.ENTRY, partial(self._typed, sections.Input)),
            "constants": (Kind.ENTRY, self._constant),
            "variables": (Kind.ENTRY, partial(self._typed, sections.Variable)),
            "nodes": (Kind.ENTRY, self._node),
            "gradients": (Kind.ENTRY, part(sections.Gradients)),
            "training": (Kind.ENTRY, part(sections.Training)),
            "outputs": (Kind.OUTPUT, self._input),
            "subgraphs": (Kind.SUBGRAPH, lambda item: self._data(ABSENT if item.pairs else item)),
            "signatures": (None, self._signature),
            "tests": (None, self._test),
        }
        if unit.item.text:  # the first word of a file
            self.add(unit.item, unit.item.text, 0, _keys(Spec), suffix=": ")
        for section, value in self._pairs(unit.item, _keys(Spec)):
            kind, read = by_entry.get(section, (None, self._data))
            for name, (key, item) in value.entries().items():
                if self._at is None or any(i.start <= self._at <= i.end for i in (key, item)):
                    self._entry(section, kind, name, key, item)
                    read(item)
            if section == "init":
                self._references(value)

    def _entry(self, section: str, kind: Kind | None, name: str, key: Item, value: Item) -> None:
        """Reads the key of a section's entry."""
        unit = self.unit
        if name.startswith("$") and value is ABSENT:
            self._data(key)
        elif kind is not None:
            self.add(key, name, 0, symbol=Symbol(kind, name, unit))
        if section == "outputs" and (value is ABSENT or value.text == name):
            # One word names both the output and its node, or else another node would be added.
            self._references(key if value is ABSENT else ABSENT)
            if name in unit.entries and (value is ABSENT or not unit.path):
                self.links.append((Symbol(Kind.OUTPUT, name, unit), unit.entries[name]))
        elif section == "requires":
            self.add(key, name, 0, unit.fields, suffix=": ")
            self._part(sections.Requirement, value)
        elif section == "weights":
            self.add_reference(key, name)
            Scalar(self, value).as_expression()
            self._part(sections.Weights, value)
        elif section == "subgraphs" and value["file"].text:
            self._part(existing.GraphFile, value, lambda _: self._data)
        elif section == "subgraphs" and value.text and (child := unit.child(name)):
            self.add(value, value.text, 0, symbol=Symbol(Kind.FILE, value.text, child))
        elif section == "function" and name in ("control", "undeclared_outputs"):
            self._references(value)
        elif section == "function" and name in ("gradient", "gradient_of"):
            self._word(value, unit.subgraphs)

    def _is_new(self, item: Item, role: object) -> bool:
        is_new = (item, role) not in self._seen
        self._seen.add((item, role))
        return is_new

    def _pairs(
        self, item: Item, *keys: Names, offered: Names | None = None
    ) -> Iterator[tuple[str, Item]]:
        """Notes a mapping's keys, and yields each with its value."""
        pairs = item.pairs or {}
        known = {name: symbol for names in reversed(keys) for name, symbol in names.items()}
        free = {n: s for n, s in (known if offered is None else offered).items() if n not in pairs}
        for name, (key, value) in pairs.items():
            self.add(key, name, 0, free, symbol=known.get(name), suffix=": ")
            yield name, value

    def _part(
        self, model: type[Part], item: Item, reader: Callable[[str], Read] | None = None
    ) -> None:
        for name, value in self._pairs(item, _keys(model)):
            (reader or self._reader)(name)(value)

    def _reader(self, field: str) -> Read:
        """Returns the reader of a field, whose name means the same in every part that has it."""
        match field:
            case "of" | "upstream" | "minimize" | "learning_rate":
                return self._input
            case "after" | "wrt" | "share":
                return self._references
            case "shape":
                return self._shape
            case "init":
                return self._init
            case "default":
                return self._default
            case "expr":
                return lambda item: Scalar(self, item).as_expression()
        words = {
            "dtype": DTYPES,
            "allow": _CODES,
            "optimizer": named(Kind.WORD, sections.OPTIMIZERS),
            **dict.fromkeys(("trainable", "optional", "compact", "when", "training"), BOOLS),
        }
        return partial(self._word, choices=words.get(field, {}))

    def _scalars(self, item: Item, role: object, is_reference: bool = False) -> Iterator[Item]:
        """Yields the scalars of some data, less those with a `$`, which it reads itself."""
        pending = [item]
        while pending:
            item = pending.pop()
            if item.text and item.text[0] == "$":
                if item.text[1:2] != "$":
                    Scalar(self, item).as_setting(is_reference)
            elif item.text:
                yield item
            elif self._is_new(item, role):
                pending += item.items or [value for _, value in (item.pairs or {}).values()]

    def _data(self, item: Item) -> None:
        self._word(item, {})

    def _word(self, item: Item, choices: Names) -> None:
        for scalar in self._scalars(item, "word"):
            if choices:
                self.add(scalar, scalar.text or "", 0, choices)

    def _references(self, item: Item, names: Names | None = None) -> None:
        for scalar in self._scalars(item, "reference", is_reference=True):
            self.add_words(scalar, Reference(scalar.text or "").words(self.unit, names), 0, False)

    def _typed(self, model: type[Part], item: Item) -> None:
        Scalar(self, item).as_type()
        self._part(model, item)

    def _shape(self, item: Item) -> None:
        for dim in item.items or [item]:
            Scalar(self, dim).as_type(is_dimension=True)

    def _init(self, item: Item) -> None:
        if item.pairs is None:
            self._word(item, named(Kind.WORD, sections.INITIALIZERS))
        for name, value in self._pairs(item, _keys(sections.RandomInit), _keys(Tensor)):
            self._reader(name)(value)

    def _default(self, item: Item) -> None:
        if item.text in self.unit.inputs:
            self._references(item)
        else:
            (self._constant if item.pairs is None else self._input)(item)

    def _constant(self, item: Item) -> None:
        if item.pairs is None:
            self._data(item)
        self._part(Tensor, item)

    def _input(self, item: Item) -> None:
        if item.text is not None:
            is_number = item.is_plain and item.text.lstrip("+-").replace(".", "", 1).isdecimal()
            self._references(ABSENT if is_number else item)
        elif self._is_new(item, "input"):
            for inner in item.items or ():
                self._input(inner)
            keys = (item.pairs or {}).keys()
            if keys & _NODE_KINDS.keys() or not keys & Tensor.model_fields.keys():
                self._node(item, named(Kind.KEY, ("value", "file", "asset"), "Tensor"))
            else:
                self._constant(item)

    def _node(self, item: Item, others: Names | None = None) -> None:
        if item.text:
            Scalar(self, item).as_expression()
        if not item.pairs or not self._is_new(item, "node"):
            return
        target = node_target(self.unit, item) if "expr" not in item.pairs else Target()
        kind = next((key for key in _NODE_KINDS if key in item.pairs), None)
        if kind is None:
            common = {**named(Kind.KEY, nodes.NODE_KEYS, "Node"), **(others or {})}
        else:
            more = ("share", "training", "trainable", "allow") if kind == "use" else ()
            common = _keys(_NODE_KINDS[kind], "Node") | named(Kind.KEY, more, "Node")
        own = {} if kind == "call" else target.fields
        fields = op_fields(target.op) if target.op else {}
        aliases = {name: own[field.name] for name, field in fields.items()}
        hidden = {n for n, f in fields.items() if target.op and is_inferred(target.op, f.own_name)}
        hidden |= {field.name for name, field in fields.items() if name in item.pairs}
        offered = {name: symbol for name, symbol in {**own, **common}.items() if name not in hidden}
        self.links += target.links("repeat" in item.pairs)
        for name, value in self._pairs(item, own, aliases, common, offered=offered):
            if name == "op" and value.text and value.text[0] != "$":
                symbol = Symbol(Kind.OP, target.op.name) if target.op else None
                self.add(value, value.text, 0, op_symbols(), symbol=symbol)
            elif name in ("use", "call"):
                self._word(value, self.unit.subgraphs)
            elif name == "args" and target.unit:
                self._arguments(Target(functions={"": [target.unit]}), value)
            elif name in own or name in aliases:
                self._field(target, name, value)
            else:
                (self._reader(name) if name in common else self._input)(value)

    def _field(self, target: Target, name: str, value: Item) -> None:
        field = op_fields(target.op)[name] if target.op else None
        if target.op and field and field.arg and takes_arguments(target.op, field.arg):
            self._arguments(target, value)
        elif (field and field.arg) or (target.unit and name in target.unit.inputs):
            self._input(value)
        elif takes_function(field):
            for item in value.items or [value]:
                self._node(item) if item.pairs else self._word(item, self.unit.subgraphs)
        elif field and field.attr and field.attr.kind == "shape":
            self._shape(value)
        else:
            self._word(value, words_for(target, name))

    def _arguments(self, target: Target, item: Item) -> None:
        if item.pairs is None or item.pairs.keys() & {"op", "use"} or [*item.pairs] == ["expr"]:
            self._input(item)
            return
        for name, (key, value) in item.pairs.items():
            self.add_argument(key, name, 0, target, ": ")
            self._input(value)

    def _signature(self, item: Item) -> None:
        if item.pairs is None:
            self._word(item, self.unit.outputs)
        for name, value in self._pairs(item, _keys(existing.Signature)):
            self._references(ABSENT if name == "method" else value)

    def _test(self, item: Item) -> None:
        unit = self.unit
        for name, value in self._pairs(item, _keys(sections.Test)):
            names = {**unit.entries, **unit.outputs} if name == "expect" else unit.entries
            for key, tensor in (value.pairs or {}).values():
                self._references(key, names)
                self._constant(tensor)
            if value.pairs is None:
                self._data(value)
