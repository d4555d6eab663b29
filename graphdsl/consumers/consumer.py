"""A consumer by its name, and whether it takes a node."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cached_property

from graphdsl import emit, registry
from graphdsl.consumers import facts
from graphdsl.consumers.tables import Limit, Table, table
from graphdsl.diagnostics import closest, quoted, spec_error
from graphdsl.engine.shape_inference import ShapeInference
from graphdsl.ir.devices import Device
from graphdsl.ir.dtypes import DType
from graphdsl.ir.graph import AttrVariable, Node

# Those that have tables, the oldest first.
TENSORFLOWS = ("tf1.15", "tf2.4", "tf2.13", "tf2.15", "tf2.19")
CONVERTERS = ("tflite", "onnx", "opencv", "tfjs")
# Converters read a graph with the TensorFlow beside them, or know no later one.
_BESIDE_CONVERTERS = "tf2.15"
# These only name, check or tune what a node does, so an older op does the same without them.
_ADVISORY = frozenset(
    {"grad_a", "grad_b", "grad_x", "grad_y", "validate_shape", "debug_name", "metadata"}
)


def _number(name: str) -> tuple[int, ...]:
    return tuple(map(int, name.removeprefix("tf").split(".")[:2]))


SNAPSHOT = "tf{}.{}".format(*_number(registry.TENSORFLOW_VERSION))


@dataclass(frozen=True)
class Consumer:
    name: str
    held_to: str  # whose tables hold for it; the snapshot has none

    @classmethod
    def named(cls, name: str) -> Consumer:
        """Returns the consumer of that name. A TensorFlow is held to the nearest older one."""
        text = name.lower() if isinstance(name, str) else ""
        if text in CONVERTERS:
            return cls(text, text)
        if found := re.fullmatch(r"(tf(?:1\.15|2\.[0-9]{1,3}))(\.[0-9]{1,3})?", text):
            text = found[1]
            older = [other for other in (*TENSORFLOWS, SNAPSHOT) if _number(other) <= _number(text)]
            return cls(text, older[-1])
        hint = f"it is tf1.15, tf2.N as in tf2.13, {', '.join(CONVERTERS[:-1])} or {CONVERTERS[-1]}"
        if near := closest(text, CONVERTERS):
            hint = f"did you mean {quoted(near)}? I{hint[1:]}"
        raise spec_error("invalid-choice", f"the consumer cannot be {quoted(name)}", hint)

    @property
    def is_converter(self) -> bool:
        """True if it translates a frozen graph, and does not run it with TensorFlow's kernels."""
        return self.name in CONVERTERS

    def device(self, wanted: Device | None, exporting: bool = False) -> Device:
        """Returns the device to lower for: a CPU, unless a TensorFlow is to have a GPU."""
        if exporting and self.name == "opencv":
            message = "opencv reads a GraphDef, and no SavedModel"
            raise spec_error(
                "unsupported-by-consumer", message, "use `graphdsl build --for opencv`"
            )
        if wanted == "gpu" and self.is_converter:
            message = f"{self.name} takes a graph for a CPU, and chooses its own device"
            raise spec_error("conflicting-fields", message, "leave the device out")
        return wanted or "cpu"

    def newer(self) -> list[Consumer]:
        """Returns the later TensorFlows with tables, and the snapshot's."""
        names = (*TENSORFLOWS, SNAPSHOT)
        later = names[names.index(self.held_to) + 1 :]
        return [Consumer(name, name) for name in later]

    @cached_property
    def declared(self) -> Table | None:
        """How its registry differs from the snapshot."""
        name = _BESIDE_CONVERTERS if self.is_converter else self.held_to
        return None if name == SNAPSHOT else table(f"{name}.declared")

    @cached_property
    def measured(self) -> Table | None:
        """What running showed. A converter takes only the ops that are listed."""
        return None if self.held_to == SNAPSHOT else table(f"{self.held_to}.measured")

    @cached_property
    def _absent(self) -> frozenset[str]:
        return frozenset(self.declared.about["absent"].split() if self.declared else ())

    def has(self, op: str) -> bool:
        """True if it takes the op in some form."""
        tables = filter(None, (self.declared, self.measured))
        if op in self._absent or any(not limit.facts for t in tables for limit in t.limits(op)):
            return False
        return not (self.is_converter and self.measured) or op in self.measured

    def unknown_attrs(self, node: Node) -> list[str]:
        """Returns the node's attributes that are newer than the consumer."""
        newer = self.declared.row(node.op).get("newer", ()) if self.declared else ()
        return [name for name in newer if name in node.attrs]

    def declared_limit(self, node: Node) -> Limit | None:
        """Returns what the consumer's registry says against the node."""
        if node.op in self._absent:
            return Limit()
        if not self.declared or node.op not in self.declared:
            return None
        defaults = registry.get(node.op).defaults
        for name in self.unknown_attrs(node):
            if name not in _ADVISORY and not emit.same_attr(node.attrs[name], defaults.get(name)):
                value = node.attrs[name]
                shown = str(value).lower() if isinstance(value, bool) else value
                return Limit((f"{name}={shown}" if isinstance(value, int | float) else name,))
        known = facts.attribute_facts(node)
        return next((k for k in self.declared.limits(node.op) if known.issuperset(k.facts)), None)

    def limit(self, node: Node, shapes: ShapeInference) -> Limit | None:
        """Returns what the consumer's tables say against the node."""
        if (found := self.declared_limit(node)) or not self.measured:
            return found
        if node.op not in self.measured:
            return Limit(outcome="untried") if self.is_converter else None
        known = facts.attribute_facts(node)
        limits = [
            limit
            for limit in self.measured.limits(node.op)
            if all(fact in known for fact in limit.facts if facts.is_of_attribute(fact))
        ]
        is_generic = AttrVariable in map(type, node.attrs.values())
        if limits and not known.issuperset(limits[0].facts) and not is_generic:
            known |= facts.operand_facts(node, shapes)
        found = next((limit for limit in limits if known.issuperset(limit.facts)), None)
        return found or (self.untried_dtype(node) if self.is_converter else None)

    def untried_dtype(self, node: Node) -> Limit | None:
        tried = self.measured.about["dtypes"] if self.measured else ()
        for name, value in node.attrs.items():
            if isinstance(value, DType) and value.name not in tried:
                return Limit((f"{name}={value}",), "untried")
        return None
