"""The `weights` section: which variables each entry stands for, and what each of them is."""

from __future__ import annotations

import re
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from graphdsl.analysis.resources import find_resources
from graphdsl.diagnostics import DiagnosticError, Origin, listed, quoted, suggest
from graphdsl.frontend import weight_formulas
from graphdsl.frontend.params import holds
from graphdsl.frontend.program import Program, under
from graphdsl.frontend.scope import LEFT_OUT, Scope
from graphdsl.frontend.weight_formulas import Captures, CompileSpec
from graphdsl.ir.graph import Graph
from graphdsl.ir.weight_sources import Cell, Formula, Role, TorchModule, WeightSource
from graphdsl.registry.traits import VARIABLE_OPS, source_of
from graphdsl.schema import scalars, sections

_PLACEHOLDER = re.compile(r"\{([^\W\d]\w*)\}")
_CUDNN_OPS = ("CudnnRNN", "CudnnRNNV2", "CudnnRNNV3")
_PARAMS_INPUT = 3


class _Layer(NamedTuple):
    """A copy of a std subgraph that has variables."""

    kind: str
    cell: Cell | None
    guesses_epsilon: bool


class _Match(NamedTuple):
    """An entry, for one variable. `target` is what its key stands for: the variable, or a scope."""

    key: str
    target: str
    captures: Captures


class WeightEntries:
    """Collects the sections of all copies. That of a caller overrides that of what it uses."""

    def __init__(self, program: Program, compile_spec: CompileSpec) -> None:
        self._program, self._compile_spec = program, compile_spec
        self._layers: dict[str, _Layer] = {}
        self._found: dict[str, Callable[[], WeightSource]] = {}
        self._origins: dict[str, Origin] = {}

    def add(self, scope: Scope, declared: list[str]) -> None:
        """Takes in a copy that has been compiled. `declared` are the variables within it."""
        name, params = scope.definition.name, scope.params
        if name.startswith("std.") and scope.definition.outer is None and declared:
            cell = None
            if name == "std.rnn":
                directions = 2 if holds(params.look_up("bidirectional", "")) else 1
                cell = Cell(params.look_up("rnn_mode", "").lower(), directions)
            guesses = name in ("std.batch_norm", "std.layer_norm") and "epsilon" not in params.given
            self._layers[scope.path[:-1]] = _Layer(name.removeprefix("std."), cell, guesses)
        chosen: dict[str, _Match] = {}
        for key, entry in sorted(scope.spec.weights.items()):
            with self._program.reporting(scope.origin.at("weights", key), go_on=True):
                if isinstance(entry, sections.Weights) and params.is_wanted(entry, scope.path):
                    for variable, match in _matches(scope, key, declared):
                        if not self._is_argument(variable, match.target):
                            chosen[variable] = _more_specific(scope, match, chosen.get(variable))
        for variable, match in chosen.items():
            origin = scope.origin.at("weights", match.key)
            with self._program.reporting(origin, go_on=True):
                make = self._source(scope, variable, match, origin)
                owner = self._program.declared.get(variable, variable)
                if owner == variable or owner not in self._found:  # it may only share it
                    self._found[owner], self._origins[owner] = make, origin

    def _is_argument(self, variable: str, target: str) -> bool:
        """True if the target is a layer, and the variable that of another, written inside it."""
        path = self._layer_of(variable) or ""
        is_layer = target in self._layers or self._is_stack(target)
        stack, _, index = path.rpartition("/")
        return is_layer and path != target and not (stack == target and index.isdecimal())

    def _is_stack(self, path: str) -> bool:
        """True for a `repeat` of `std.rnn`."""
        first = self._layers.get(f"{path}/0")
        return bool(first and first.cell) and self._program.uses.get(path, (None, False))[1]

    def finish(self) -> None:
        """Gives the model its sources, now that the ops which read each variable are known."""
        sources: dict[str, WeightSource] = {}
        for variable, make in self._found.items():
            with self._program.reporting(self._origins[variable], go_on=True):
                sources[variable] = make()
        by_torch = {name for name, source in sources.items() if isinstance(source, TorchModule)}
        others = self._program.declared.keys() - by_torch if by_torch else ()
        mixed = {self._layer_of(name) for name in others} - {None}
        for name in by_torch:
            if self._layer_of(name) in mixed:
                sources[name] = sources[name]._replace(is_whole=False)  # type: ignore[call-arg]
        self._program.model.weight_sources = sources

    def _source(
        self, scope: Scope, variable: str, match: _Match, origin: Origin
    ) -> Callable[[], WeightSource]:
        entry = scope.spec.weights[match.key]
        if entry.expr is not None:
            if match.target != variable:
                message = f"{quoted(match.target)} is not one variable, as an expression needs"
                hint = f"name one, such as {quoted(variable[len(scope.path) :])}"
                hint += "" if "array" in entry.expr else "; or write {torch: PREFIX}"
                raise DiagnosticError("wrong-type", message, hint, key=True)
            with under("expr"):
                arrays, compute = weight_formulas.read(
                    scope, entry.expr, match.captures, origin, self._compile_spec
                )
            return lambda: Formula(origin, arrays, compute, self._role(variable))
        with under("torch"):
            prefix = weight_formulas.text_of(scope, entry.torch or "", match.captures).rstrip(".")
        layer = entry.layer or 0
        if isinstance(layer, str):
            with under("layer"):
                text = weight_formulas.text_of(scope, layer, match.captures)
                layer = scalars.at_least("layer", 0)(text)
        return lambda: self._module(variable, match.target, prefix, int(layer), origin)

    def _module(
        self, variable: str, target: str, prefix: str, layer: int, origin: Origin
    ) -> TorchModule:
        role, path = self._role(variable), self._layer_of(variable)
        if role is None:
            message = f"{quoted(variable)} is in no std layer, and is not the params of a cuDNN op"
            hint = 'give it an expression, such as array("name").T'
            raise DiagnosticError("wrong-type", message, hint, key=True)
        if path is None:
            return TorchModule(origin, prefix, role)
        if role.layer == "attention" and target == variable.rpartition("/")[0]:
            role = role._replace(layer="projection")
        stack, _, index = path.rpartition("/")
        is_stack = index.isdecimal() and self._is_stack(stack)
        if len(target) < len(path):
            inside = [other for other in self._layers if other.startswith(f"{target}/")]
            is_one_stack = stack == target or all(o.startswith(f"{stack}/") for o in inside)
            if len(inside) > 1 and not (is_stack and is_one_stack):
                message = f"{quoted(target)} has several layers, and PyTorch's module is for one"
                hint = f"name each, with {{i}} for a number: {listed([*map(quoted, inside)], 3)}"
                raise DiagnosticError("wrong-type", message, hint, key=True)
            layer += int(index) if is_stack else 0
        if self._layers[path].guesses_epsilon:
            message = "this layer has Keras's epsilon, 1e-3, where PyTorch's default is 1e-5"
            hint = "give the layer the `epsilon` that it was trained with"
            self._program.report.warning("default-epsilon", origin, message, hint, key=True)
        return TorchModule(origin, prefix, role, layer)

    def _layer_of(self, variable: str) -> str | None:
        return next((path for path in _scopes_of(variable) if path in self._layers), None)

    def _role(self, variable: str) -> Role | None:
        if (path := self._layer_of(variable)) is not None:
            return Role(self._layers[path].kind, variable[len(path) + 1 :], self._layers[path].cell)
        cell = _cudnn_cell(self._program.model.graph, variable)
        return cell and Role("cudnn", "params", cell)


def _scopes_of(name: str) -> Iterator[str]:
    """Yields the name, and then each scope that it lies in."""
    while name:
        yield name
        name = name.rpartition("/")[0]


def _pattern(key: str) -> re.Pattern[str]:
    pieces, seen = _PLACEHOLDER.split(key.removesuffix("/")), set()
    for index, piece in enumerate(pieces):
        if index % 2:
            pieces[index] = f"(?P={piece})" if piece in seen else f"(?P<{piece}>[^/]+?)"
            seen.add(piece)
        elif "{" in piece or "}" in piece or "*" in piece or (not piece and 0 < index < len(seen)):
            hint = "write a name in braces for each part that varies, as in encoder/{i}/wide"
            raise DiagnosticError("invalid-name", f"{quoted(key)} is no pattern", hint, key=True)
        else:
            pieces[index] = re.escape(piece)
    return re.compile("".join(pieces))


def _matches(scope: Scope, key: str, declared: list[str]) -> list[tuple[str, _Match]]:
    pattern, start, found = _pattern(key), len(scope.path), []
    node = scope.body.graph.nodes.get(scope.prefix + key)
    for variable in [node.name] if node and _is_undeclared(scope, node.name) else declared:
        for name in _scopes_of(variable[start:]):
            if match := pattern.fullmatch(name):
                found.append((variable, _Match(key, scope.path + name, match.groupdict())))
                break
    if not (found or scope.program.broken or _is_left_out(scope, key)):
        names = sorted({name for variable in declared for name in _scopes_of(variable[start:])})
        hint = suggest(_PLACEHOLDER.sub("0", key), names, "variables and layers")
        message = f"no variable or layer is called {quoted(key)}"
        raise DiagnosticError("unknown-name", message, hint, key=True)
    return found


def _is_undeclared(scope: Scope, name: str) -> bool:
    is_variable = scope.body.is_root and scope.body.graph.nodes[name].op in VARIABLE_OPS
    return is_variable and name not in scope.program.declared


def _is_left_out(scope: Scope, key: str) -> bool:
    """True if the key lies in something that `when` leaves out, or that is repeated 0 times."""
    inner = {
        name.removeprefix(scope.prefix): binding
        for name, binding in scope.body.bindings.items()
        if name.startswith(scope.prefix)
    }
    bindings: Mapping[str, Any] = ChainMap(scope.bindings, inner)
    uses = scope.program.uses
    absent = [name for name, binding in bindings.items() if binding is LEFT_OUT]
    repeated = (path for path, (_, repeats) in uses.items() if repeats)
    absent += [path.removeprefix(scope.path) for path in repeated if f"{path}/0" not in uses]
    return any(any(map(_pattern(part).fullmatch, absent)) for part in _scopes_of(key))


def _more_specific(scope: Scope, match: _Match, other: _Match | None) -> _Match:
    """Returns the entry that names less, or else the one with fewer placeholders."""
    if other is None:
        return match
    ours, theirs = ((len(m.target), -len(m.captures)) for m in (match, other))
    if ours == theirs:
        see = (("the other is at", scope.origin.at("weights", other.key)),)
        message = f"two entries stand for {quoted(match.target)}"
        raise DiagnosticError("duplicate-key", message, key=True, see=see)
    return match if ours > theirs else other


def _cudnn_cell(graph: Graph, variable: str) -> Cell | None:
    """Returns the cell of the cuDNN op that takes the variable as its params, if there is one."""
    ops = [(b, n) for b in graph.bodies() for n in b.nodes.values() if n.op in _CUDNN_OPS]
    found = find_resources(graph, lambda node: node.name == variable) if ops else []
    reads = {access.node for resource in found for access in resource.accesses}
    for body, node in ops:
        source = body.nodes[source_of(body.nodes, node.inputs[_PARAMS_INPUT]).node]
        if source.op == "Cast":
            source = body.nodes[source_of(body.nodes, source.inputs[0]).node]
        if source in reads:
            directions = 2 if node.attrs["direction"] == "bidirectional" else 1
            return Cell(node.attrs["rnn_mode"], directions, node.attrs.get("num_proj", 0))
    return None
