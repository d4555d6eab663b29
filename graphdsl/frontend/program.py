"""The state of one compilation, and the values that names stand for."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from graphdsl import registry
from graphdsl.analysis.defaults import is_default_output
from graphdsl.diagnostics import DiagnosticError, Origin, Report, Step
from graphdsl.diagnostics.waivers import ONLY_BY_USER, allowing
from graphdsl.edit.assembler import Assembler, insert
from graphdsl.engine.dimension_names import DimensionNames, NamedDims
from graphdsl.engine.shape_inference import ShapeInference
from graphdsl.frontend.named_files import NamedFiles
from graphdsl.ir import dtypes
from graphdsl.ir.dtypes import DType
from graphdsl.ir.graph import Dims, Graph, Node, Shape, Tensor, TensorId
from graphdsl.ir.model import Model, Variable
from graphdsl.registry.traits import PLACEHOLDER_OPS, source_of
from graphdsl.rules.context import WillRewrite
from graphdsl.schema.scalars import DiagnosticErrors, mistakes_in
from graphdsl.schema.spec import Spec
from graphdsl.support import limits
from graphdsl.support.project import Project

T = TypeVar("T")
R = TypeVar("R")


class AlreadyReported(Exception):
    """A dependency has an error, which is reported where it is and not again."""


FAILURES = (DiagnosticError, DiagnosticErrors, AlreadyReported)


@contextmanager
def under(field: str) -> Iterator[None]:
    """Raises the block's errors as DiagnosticErrors, with `field` in front of each path."""
    try:
        yield
    except (DiagnosticError, DiagnosticErrors) as error:
        raise DiagnosticErrors(mistakes_in(error, field)) from None


def try_each(function: Callable[[T], R], items: Collection[T]) -> list[R]:
    """Maps `function` over the items. AlreadyReported waits until each has reported its errors."""
    results = []
    for item in items:
        with suppress(AlreadyReported):
            results.append(function(item))
    if len(results) < len(items):
        raise AlreadyReported
    return results


class Value(NamedTuple):
    """A tensor with its dtype."""

    tensor: TensorId
    dtype: DType


class VariableValue(NamedTuple):
    """A variable: its handle where a resource is wanted, and otherwise its value."""

    handle: TensorId
    variable: Variable
    shared_read: TensorId | None = None

    @property
    def dtype(self) -> DType:
        return self.variable.dtype


@dataclass(slots=True, eq=False)
class Literal:
    """A constant that is not yet a node. Without a `dtype`, it takes its consumer's."""

    value: Any
    dtype: DType | None = None
    shape: tuple[int, ...] | None = None
    compact: bool = False
    asset: Path | None = None
    declared: Declared | None = None


@dataclass(slots=True, eq=False)
class Declared:
    """An untyped constant with a name of its own: one node, however many consumers it has."""

    name: str
    path: str
    origin: Origin
    node_dtype: DType | None = None  # set once its Const node exists


class Stack(NamedTuple):
    """A list of tensors where one tensor is wanted. It becomes a Pack node."""

    items: list[Operand]
    dtype: DType | None


Operand = Value | VariableValue | Literal | Stack


class Binding(NamedTuple):
    """The tensors and nodes that the name of a spec's entry stands for."""

    tensors: Sequence[Operand]
    control: tuple[str, ...]  # the control inputs of a node that runs after it
    names: Mapping[str, int | range] | None = None  # None: those of the op of `control[0]`
    main: int | None = 0  # the tensor that its bare name means


class Context(NamedTuple):
    """The requested device and control inputs that a node passes to those written inside it."""

    device: str = ""
    after: tuple[str, ...] = ()


class OperandSite(NamedTuple):
    """Where an input is written, and the name that a node made for it gets."""

    name: str
    origin: Origin
    context: Context = Context()

    def inner(self, label: object, step: Step | None = None) -> OperandSite:
        step = label if step is None else step  # type: ignore[assignment]
        return OperandSite(f"{self.name}/{label}", self.origin.at(step), self.context)  # type: ignore[arg-type]


Located = tuple[Operand, OperandSite]


class Definition(NamedTuple):
    """A spec or subgraph, where it is written, and the spec whose subgraphs it also sees."""

    name: str
    spec: Spec
    origin: Origin
    folder: Path
    project: Project | None  # where the files that it names must lie; anywhere, from Python
    outer: Definition | None = None
    embedded: Any = None  # for a GraphDef, the nodes to copy in, since `spec` has none

    def declaring(self, name: str) -> Definition | None:
        """Returns the innermost definition, from this one out, that has the subgraph `name`."""
        return self if name in self.spec.subgraphs else self.outer and self.outer.declaring(name)


class Unchained(NamedTuple):
    """Copies under `repeat` of which none feeds the next: right only if something reads each."""

    mistake: DiagnosticError
    origin: Origin
    body: BodyState
    outputs: dict[str, set[str]]  # by the prefix of each copy but the last, its outputs' nodes


@dataclass
class Library:
    """The functions met so far, by the identity of their specs."""

    names: dict[int, str] = field(default_factory=dict)
    taken: set[str] = field(default_factory=set)
    waiting: dict[int, Definition] = field(default_factory=dict)
    open: list[str] = field(default_factory=list)
    graph_files: dict[object, Definition] = field(default_factory=dict)
    embedded: dict[int, dict[str, str]] = field(default_factory=dict)  # new names, for each file


@dataclass(eq=False)
class Choices:
    """What one attempt to compile learnt too late, so that the next knows it from the start."""

    will_rewrite: WillRewrite  # for checking an embedded graph
    fetched: frozenset[str] = frozenset()  # what the command will read by name
    constant_dtypes: dict[str, tuple[DType, Origin]] = field(default_factory=dict)
    size_sources: dict[str, str] = field(default_factory=dict)
    counted_steps: set[str] = field(default_factory=set)  # those whose `iterations` is read
    files: dict[Path, Any] = field(default_factory=dict)  # each spec file, and its diagnostics
    arrays: dict[Path, Any] = field(default_factory=dict)


class Program:
    def __init__(self, model: Model, choices: Choices) -> None:
        self.model, self.choices = model, choices
        self.report, self.library = Report(), Library()
        self.root = BodyState(self, model.graph)
        self.stale = False  # a choice has changed, so this attempt will be thrown away
        self.broken = False  # an error has been reported
        self.is_training = False
        self.reads_training = False  # an expression has asked for `$training`
        self.nodes_left = limits.NODES
        self.searches_left = 1000  # for a similar name, each of which reads every name
        self.function_names: dict[str, str] = {}
        self.tensors: dict[tuple[type, Any, DType], Tensor] = {}
        self.node_cache: dict[Any, tuple[Node, Binding]] = {}
        self.size_reads: dict[tuple[str, str], str] = {}  # by dimension and scope, the Shape node
        self.unused: dict[Any, Any] = {}
        self.shared: dict[str, tuple[str, Origin]] = {}  # by a copy's path, whose variables it has
        self.uses: dict[str, tuple[Spec, bool]] = {}  # by path: its subgraph, and if it repeats
        self.shared_variables: set[str] = set()
        self.declared: dict[str, str] = {}  # each variable as written, and the one that it is
        self.frozen: set[str] = set()  # the variables under a use with `trainable: false`
        self.changed_by_calls: set[str] = set()  # the variables that some function writes
        self.unchained: list[Unchained] = []
        self.files = NamedFiles()

    def named_file(self, definition: Definition, name: str) -> Path:
        return self.files.find(name, definition.folder, definition.project)

    def fail(self, error: Exception, origin: Origin) -> None:
        self.broken = True
        if isinstance(error, DiagnosticError | DiagnosticErrors):
            for mistake in mistakes_in(error):
                self.report.add(mistake, origin)

    def reported(self, error: Exception, origin: Origin) -> AlreadyReported:
        """Reports the error, and returns the exception to raise in its place."""
        self.fail(error, origin)
        return AlreadyReported()

    @contextmanager
    def reporting(self, origin: Origin, *, go_on: bool = False) -> Iterator[None]:
        """Reports a failure of the block at `origin`. Unless `go_on`, AlreadyReported follows."""
        try:
            yield
        except FAILURES as error:
            self.fail(error, origin)
            if not go_on:
                raise AlreadyReported from None


class BodyState:
    """One graph being built: the main one, or a function's body."""

    def __init__(self, program: Program, graph: Graph) -> None:
        self.program, self.graph = program, graph
        self.inference = ShapeInference(graph)
        self.bindings: dict[str, Binding] = {}  # by full name
        self.producers: dict[str, Node] = {}  # for a function's argument, the caller's node
        self.untyped: list[Literal] = []
        self.captured: dict[str, str] = {}  # a variable made inside a function -> its argument
        self.copies: dict[str, set[str]] = {}  # a variable -> the prefix of each copy that has it

    @property
    def is_root(self) -> bool:
        return self is self.program.root

    def add(self, node: Node) -> None:
        insert(self.graph, node)

    def assembler(self, owner: str, origin: Origin, device: str = "") -> Assembler:
        return Assembler(self.graph, owner, origin, device)

    @contextmanager
    def waiving(self, codes: Collection[str]) -> Iterator[None]:
        """Waives the codes while the block compiles, and on each node that it adds anywhere."""
        if not codes:
            yield
            return
        functions, main = self.graph.functions, self.program.root.graph
        known, counts = set(functions), [(body, len(body.nodes)) for body in {self.graph, main}]
        with allowing(set(codes) - ONLY_BY_USER):
            yield
        added = [islice(reversed(body.nodes.values()), len(body.nodes) - n) for body, n in counts]
        in_functions = [functions[name].nodes.values() for name in functions.keys() - known]
        for node in chain(*added, *in_functions):
            node.allow = (*node.allow, *codes)

    def producer(self, tensor: TensorId) -> Node:
        """Returns the node that makes a table or a dataset, whose attributes give its dtypes."""
        node = self.graph.nodes[source_of(self.graph.nodes, tensor).node]
        return self.producers.get(node.name, node)

    def changes_state(self, node: Node) -> bool:
        """True if the node may be there for its side effects, and not for its outputs."""
        if any(node.functions()):
            return registry.is_stateful(node, self.graph)
        return node.op not in PLACEHOLDER_OPS and not is_default_output(node, self.graph)

    def shape(self, operand: Value | VariableValue) -> Dims:
        if isinstance(operand, VariableValue):
            return operand.variable.dims
        if not self.inference.accepts(operand.tensor.node):
            raise AlreadyReported
        return self.inference.shape(operand.tensor)

    def named_shape(self, operand: Value | VariableValue) -> NamedDims:
        """Returns the shape with the names of its dimensions, for a message."""
        if isinstance(operand, VariableValue) or not self.is_root:
            return self.shape(operand)
        return DimensionNames(self.program.model, self.inference).shape(operand.tensor)

    def variable(self, variable: Variable, origin: Origin) -> VariableValue:
        """Returns the variable. It lives in the main graph, so a function gains an argument."""
        if self.is_root:
            return VariableValue(TensorId(variable.name), variable, variable.value)
        if variable.name not in self.captured:
            name = self.assembler("", origin).fresh_name("captured_variable")
            self.add(handle_argument(name, variable, origin))
            self.captured[variable.name] = name
        return VariableValue(TensorId(self.captured[variable.name]), variable)


def handle_argument(name: str, variable: Variable, origin: Origin) -> Node:
    handle_data = {"_handle_dtypes": (variable.dtype,), "_handle_shapes": (Shape(variable.dims),)}
    attrs = {"dtype": dtypes.RESOURCE, "shape": Shape(()), **handle_data}
    return Node(name, "Placeholder", (), attrs, origin=origin)
