"""Making a Spec step by step."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeVar, overload

from graphdsl.builder import handles, tensor_types
from graphdsl.builder.handles import ByName, HasHandle, Named, Output
from graphdsl.builder.operators import Computed, Size
from graphdsl.builder.symbols import Param
from graphdsl.diagnostics import DiagnosticError, Origin, Path, Report, SpecError, quoted
from graphdsl.diagnostics.rendering import Span
from graphdsl.ir.devices import merge_devices
from graphdsl.ir.names import NameGenerator
from graphdsl.schema import nodes, scalars, tensors
from graphdsl.schema.base import reader_of, traced
from graphdsl.schema.scalars import Expr
from graphdsl.schema.sites import CallSite, call_site
from graphdsl.schema.spec import NAMED_SECTIONS, Spec
from graphdsl.support.files import StrPath

if TYPE_CHECKING:
    from graphdsl.builder.handles import Input

H = TypeVar("H")
Dims = Sequence[Any]
Values = Mapping[str, Any]
Names = str | Output | Sequence[str | Output]


class _Calls(NamedTuple):
    """The call that wrote each entry."""

    first: CallSite
    entries: dict[Path, CallSite]

    def locate(self, path: Path, key: bool) -> Span:
        return self.entries.get(path[:2], self.first).locate(path[2:], key)


class _Scope(NamedTuple):
    prefix: str = ""
    device: str = ""
    after: tuple[str, ...] = ()


class Builder:
    """Has a method for each section of a spec. A name in a reference is always the full one."""

    def __init__(self, name: str | None = None, *, description: str | None = None) -> None:
        self._about = {"name": name, "description": description}
        self._sections: dict[str, dict[Any, Any]] = {}
        self._calls = _Calls(call_site(), {})
        self._scope = _Scope()
        self._taken: set[str] = set()  # in the sections that share the nodes' namespace
        self._names = NameGenerator(self._taken)
        self._types = tensor_types.Types(self.spec)

    def spec(self) -> Spec:
        """Returns the spec so far. Later calls do not change it."""
        fields: dict[str, Any] = {k: v for k, v in self._about.items() if v is not None}
        fields |= {k: list(v.values()) if k == "init" else v for k, v in self._sections.items()}
        return traced(Spec(**fields), _Calls(self._calls.first, dict(self._calls.entries)))

    @contextmanager
    def scope(self, name: str = "", *, device: str = "", after: Names = ()) -> Iterator[None]:
        """Prefixes the names inside with `name/`, and gives nodes the device and control inputs."""
        outer = self._scope
        prefix = outer.prefix + (f"{name.removesuffix('/')}/" if name else "")
        control_inputs = (*outer.after, *_references(after))
        self._scope = _Scope(prefix, merge_devices(outer.device, device), control_inputs)
        try:
            yield
        finally:
            self._scope = outer

    def param(self, name: str, default: Any = None) -> Param:
        self._put("params", name, default)
        return Param(f"${name}")

    def requires(
        self,
        name: str,
        *,
        choices: Sequence[str] | None = None,
        test: str | None = None,
        expected: str | None = None,
    ) -> None:
        """Says what a param must be: one of the choices, or such that `test`, in $(...), holds."""
        self._put("requires", name, _given(choices=choices, test=test, expected=expected))

    def input(
        self,
        name: str,
        dtype: Any = None,
        shape: Dims | None = None,
        *,
        default: Any = None,
        optional: bool | None = None,
        allow: Sequence[str] | None = None,
    ) -> Output:
        """Adds an input. `dtype` may be the short form, `float32[batch, 3]`."""
        fields = _typed(dtype, shape, default=default, optional=optional, allow=allow)
        return self._put_named("inputs", name, fields)

    def constant(
        self,
        name: str,
        value: Any = None,
        dtype: Any = None,
        shape: Dims | None = None,
        *,
        file: StrPath | None = None,
        key: str | None = None,
        asset: StrPath | None = None,
    ) -> Output:
        written = value if isinstance(value, Mapping) else {"value": value}
        fields = _typed(dtype, shape, **written, file=file, key=key, asset=asset)
        return self._put_named("constants", name, fields)

    def variable(
        self,
        name: str,
        shape: Dims | str | None = None,
        dtype: Any = None,
        *,
        init: Any = None,
        trainable: bool | None = None,
        allow: Sequence[str] | None = None,
    ) -> Output:
        """Adds a variable. `shape` may be the short form, `float32[3, 4]`."""
        if isinstance(shape, str) and not scalars.is_expression(shape):
            dtype, shape = shape, None
        device = self._scope.device or None
        fields = _typed(dtype, shape, init=init, trainable=trainable, device=device, allow=allow)
        return self._put_named("variables", name, fields)

    @overload
    def add(self, node: HasHandle[H], name: str | None = None) -> H: ...
    @overload
    def add(self, node: Mapping[str, Any] | str | Output, name: str | None = None) -> Any: ...
    def add(self, node: Any, name: str | None = None) -> Any:
        """Adds a node or an expression. Without a name it is called `Relu`, `Relu_1` and so on."""
        if name is not None and self._is_unread(node):
            return self._rename(node, self._scope.prefix + name)
        node = self._in_scope(self._read("nodes", node))
        kinds = (getattr(node, key, None) for key in ("use", "call", "op"))
        stem = next(filter(None, kinds), "expr").removeprefix("std.")
        full = self._put_named("nodes", self._fresh(stem) if name is None else name, node).name
        return handles.added(full, node, self)

    def subgraph(self, name: str, spec: Spec | Builder | StrPath | Mapping[str, Any]) -> str:
        """Defines a subgraph and returns its name, for `use` or a function attribute."""
        self._put("subgraphs", name, spec.spec() if isinstance(spec, Builder) else spec)
        return name

    def use(self, subgraph: str, /, name: str | None = None, **fields: Any) -> Named:
        """Copies a subgraph in. The fields are its inputs, its params and keys such as `repeat`."""
        handle: Named = self.add({"use": subgraph, **fields}, name)
        return handle

    def weights(
        self,
        name: str | Output,
        expr: str | Mapping[str, Any] | None = None,
        *,
        torch: str | None = None,
        layer: int | str | None = None,
    ) -> None:
        """Says where a layer, or a variable, lies in a file that names it otherwise."""
        written = expr if isinstance(expr, Mapping) else {"expr": expr}
        self._put("weights", str(name), _given(**written) | _given(torch=torch, layer=layer))

    def gradients(
        self, name: str, of: Input, wrt: Names, *, upstream: Input | None = None
    ) -> Named:
        fields = _given(of=of, wrt=wrt, upstream=upstream)
        return ByName(self._put_named("gradients", name, fields).name, self)

    def training(
        self,
        name: str,
        minimize: Input,
        *,
        optimizer: Literal["sgd", "momentum", "adam", "adamw", "rmsprop"] | Expr | None = None,
        learning_rate: Input | None = None,
        wrt: Names | None = None,
        clip_norm: float | Expr | None = None,
        weight_decay: float | Expr | None = None,
        after: Names = (),
    ) -> Output:
        control_inputs = [*self._scope.after, *_references(after)] or None
        fields = _given(optimizer=optimizer, learning_rate=learning_rate, wrt=wrt)
        fields |= _given(clip_norm=clip_norm, weight_decay=weight_decay, after=control_inputs)
        return self._put_named("training", name, {"minimize": minimize, **fields})

    def init(self, *names: str | Output) -> None:
        """Runs these nodes at start-up, as a table's initializer must be."""
        found = self._sections.setdefault("init", {})
        for name in _references(names):
            self._calls.entries["init", len(found)] = call_site()
            found[len(found)] = name

    def output(self, name: str, value: Input | None = None) -> None:
        """Adds an output. Without a value, it is the node of that name."""
        self._put("outputs", name, name if value is None else value)

    def signature(self, name: str, outputs: Sequence[str]) -> None:
        self._put("signatures", name, outputs)

    def test(
        self, name: str, feed: Values, expect: Values, *, tolerance: float | None = None
    ) -> None:
        self._put("tests", name, _given(feed=feed, expect=expect, tolerance=tolerance))

    def _defer(self, stem: str, write: Callable[[], str]) -> Callable[[], str]:
        """Returns a function that adds an expression, as if from this call and in this scope."""
        scope, site = self._scope, call_site()

        def add() -> str:
            outer, self._scope = self._scope, scope
            try:
                node = traced(self._in_scope(self._read("nodes", write())), None)
                name = self._put_named("nodes", self._fresh(stem), node).name
            finally:
                self._scope = outer
            self._calls.entries["nodes", name] = site
            return name

        return add

    def _entry_for(self, value: Any) -> str:
        is_node = nodes.is_written_node(value)
        if is_node or isinstance(value, nodes.Node):
            return str(self.add(value))
        return self._put_named("constants", self._fresh("constant"), value).name

    def _type_of(self, reference: str) -> tuple[Any, Any]:
        return self._types.of(reference)

    def _is_unread(self, node: Any) -> bool:
        """True for the result of an operator or a function whose name nothing has asked for."""
        if type(node) is not Computed or node._owner is not self or "name" in vars(node):
            return False
        entry = self._sections["nodes"][node._name]
        return bool(entry == self._in_scope(entry))

    def _rename(self, handle: Output, name: str) -> Output:
        if name != (old := handle._name):
            self._put("nodes", name, self._sections["nodes"][old])
            self._calls.entries["nodes", name] = self._calls.entries.pop(("nodes", old))
            del self._sections["nodes"][old]
            self._taken.remove(old)
        handle.name = handle._name = name
        return handle

    def _in_scope(self, node: Any) -> Any:
        changes: dict[str, Any] = {}
        if self._scope.device:
            changes["device"] = merge_devices(self._scope.device, node.device or "")
        if self._scope.after:
            control_inputs = [*self._scope.after, *_references(node.after or ())]
            changes["after"] = list(dict.fromkeys(control_inputs))
        return node.model_copy(update=changes) if changes else node

    def _fresh(self, stem: str) -> str:
        stem, prefix = "node" if scalars.is_expression(stem) else stem, self._scope.prefix
        return self._names.fresh(prefix + stem).removeprefix(prefix)

    def _put_named(self, section: str, name: str, value: Any) -> Output:
        self._put(section, self._scope.prefix + name, value)
        return Output(self._scope.prefix + name, self)

    def _put(self, section: str, name: str, value: Any) -> None:
        for other in NAMED_SECTIONS if section in NAMED_SECTIONS else [section]:
            if name in self._sections.get(other, ()):
                message = f"{quoted(name)} is already in {other}"
                see = (("the other is at", Origin(self._calls.entries[other, name])),)
                raise _error([DiagnosticError("name-clash", message, see=see)])
        value = self._read(section, value)
        self._sections.setdefault(section, {})[name] = value
        self._calls.entries[section, name] = call_site()
        if section in NAMED_SECTIONS:
            self._taken.add(name)

    @staticmethod
    def _read(section: str, value: Any) -> Any:
        try:
            return reader_of(Spec, section)({"": value})[""]
        except scalars.DiagnosticErrors as error:
            for mistake in error.mistakes:
                mistake.at = mistake.at[1:]
            raise _error(error.mistakes) from None


def _error(mistakes: list[DiagnosticError]) -> SpecError:
    report = Report()
    for mistake in mistakes:
        report.add(mistake, Origin(call_site()))
    return SpecError(report.diagnostics)


def _given(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _typed(short: Any, dims: Any, /, **fields: Any) -> dict[str, Any]:
    try:
        written = tensors.split_type(short) if isinstance(short, str) else {"dtype": short}
    except DiagnosticError as mistake:
        raise _error([mistake]) from None
    if isinstance(dims, list | tuple):
        dims = [None if isinstance(size, Size) else size for size in dims]
    return _given(**written) | _given(shape=dims) | _given(**fields)


def _references(names: Names) -> list[str]:
    return [str(name) for name in ([names] if isinstance(names, str | Output) else names)]
