"""A graph together with what a GraphDef cannot say: its inputs, outputs, state and tests."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar

from graphdsl.diagnostics import NOWHERE, Origin
from graphdsl.ir.dtypes import DType
from graphdsl.ir.graph import Dims, Graph, TensorId
from graphdsl.ir.traversal import upstream
from graphdsl.ir.weight_sources import WeightSource
from graphdsl.support import checkpoints

K = TypeVar("K")

DEFAULT_SIGNATURE = "serving_default"


class Input(NamedTuple):
    """Something to feed. A dimension that is text has one size across all inputs."""

    tensor: TensorId
    dtype: DType
    dims: tuple[int | str | None, ...] | None
    optional: bool = False


class Variable(NamedTuple):
    """A variable `w` is the nodes `w` (its handle), `w/value`, `w/assign` and `w/initial`.

    `w/assign` stores `w/initial`, so feeding that while running it loads weights.
    """

    name: str
    dtype: DType
    dims: Dims
    trainable: bool = True
    random: bool = False  # its initial value is drawn at random
    optimizer_state: bool = False
    trained: bool = False  # a step changes it, in this build or in one for training

    @property
    def value(self) -> TensorId:
        return TensorId(f"{self.name}/value")

    @property
    def initial(self) -> TensorId:
        return TensorId(f"{self.name}/initial")

    @property
    def assign(self) -> str:
        return f"{self.name}/assign"


class Signature(NamedTuple):
    inputs: dict[str, Input]
    outputs: dict[str, TensorId]
    method: str | None = None  # only a signature that was read from a file has one

    def roots(self) -> list[str]:
        fed = (item.tensor for item in self.inputs.values())
        return [tensor.node for tensor in (*fed, *self.outputs.values())]

    def needed(self, graph: Graph) -> set[str]:
        """Returns the nodes that one request may run, and those that it feeds."""
        fed = [item.tensor.node for item in self.inputs.values()]
        return upstream(graph.nodes, (tensor.node for tensor in self.outputs.values()), fed)


class Restore(NamedTuple):
    """Running `op`, with `prefix` fed to `path`, loads the variables from a checkpoint."""

    op: str
    path: TensorId
    prefix: Path

    @property
    def has_values(self) -> bool:
        return checkpoints.has_values(self.prefix)


class Gradient(NamedTuple):
    """A gradient still to be derived.

    `results[i]` names a substitute node, shaped like the gradient of `of` by `wrt[i]`, which
    `passes.gradients` replaces. A variable is in `wrt` by its handle. Where `optional` is set,
    a `wrt` that no gradient reaches keeps its zeros, provided that another is reached.
    """

    name: str
    of: TensorId
    wrt: tuple[TensorId, ...]
    results: tuple[str, ...]
    upstream: TensorId | None = None
    origin: Origin = NOWHERE
    optional: bool = False


class TrainingStep(NamedTuple):
    """Running the node `name` lowers `loss` by one step."""

    name: str
    loss: TensorId
    origin: Origin = NOWHERE


class Test(NamedTuple):
    """One entry of a spec's `tests`. `fed` and `fetched` give the tensor of each written name."""

    name: str
    feed: dict[str, Any]
    expect: dict[str, Any]
    fed: dict[str, TensorId]
    fetched: dict[str, TensorId]
    tolerance: float
    origin: Origin = NOWHERE
    reads_files: bool = False  # a feed comes from a file


class Purpose(Enum):
    RUN = auto()
    SERVE = auto()
    TRAIN = auto()


@dataclass(eq=False)
class Model:
    graph: Graph
    name: str
    origin: Origin = NOWHERE
    inputs: dict[str, Input] = field(default_factory=dict)
    outputs: dict[str, TensorId] = field(default_factory=dict)
    signatures: dict[str, Signature] = field(default_factory=dict)
    variables: dict[str, Variable] = field(default_factory=dict)
    weight_sources: dict[str, WeightSource] = field(default_factory=dict)  # by variable
    restore: Restore | None = None  # runs first when a session opens
    init_ops: list[str] = field(default_factory=list)  # run next, in this order
    initializers: list[str] = field(default_factory=list)  # the nodes under `init:`, for tables
    assets: dict[str, Path] = field(default_factory=dict)  # by the Const that holds the path
    gradients: list[Gradient] = field(default_factory=list)
    steps: dict[str, TrainingStep] = field(default_factory=dict)
    tests: list[Test] = field(default_factory=list)
    aliases: dict[str, TensorId] = field(default_factory=dict)  # such as `block.x` and `grads.w`
    # The variables that only training has. A name that ends in a slash stands for all under it.
    training_state: frozenset[str] = frozenset()
    left_out: dict[str, str] = field(default_factory=dict)  # by node, the step that took it along
    lowered_for: str | None = None  # the device that it has been rewritten for
    optimizations: dict[str, int] = field(default_factory=dict)  # how many of each kind
    is_imported: bool = False  # a graph file or its spec, whose loader may run nodes by name
    init_is_known: bool = True  # a bare GraphDef cannot say what runs at start-up
    declares_variables: bool = False  # `variables` says which nodes make up a weight
    lacks_signatures: bool = False  # TensorFlow 2 saved it so, and its graph computes nothing
    kind: Literal["spec", "GraphDef", "MetaGraphDef", "SavedModel"] = "spec"  # for messages only

    def signature(self, outputs: dict[str, TensorId]) -> Signature:
        """Returns the signature of these outputs, with the inputs that they need."""
        return Signature(self.inputs_for(tensor.node for tensor in outputs.values()), outputs)

    def inputs_for(self, roots: Iterable[str]) -> dict[str, Input]:
        needed = upstream(self.graph.nodes, roots)
        return {name: item for name, item in self.inputs.items() if item.tensor.node in needed}

    def roots(self, purpose: Purpose) -> list[str]:
        """Returns the nodes that callers feed, fetch or run, over every signature."""
        if purpose is Purpose.TRAIN:
            return [name for step in self.steps.values() for name in (step.name, step.loss.node)]
        own = self.outputs.values() if purpose is Purpose.RUN else ()
        served = (name for signature in self.signatures.values() for name in signature.roots())
        return [*(tensor.node for tensor in own), *served]

    def results(self) -> list[TensorId]:
        """Returns the outputs, and those of every signature."""
        served = (tensor for item in self.signatures.values() for tensor in item.outputs.values())
        return [*self.outputs.values(), *served]

    def startup_roots(self) -> list[str]:
        """Returns the nodes that are fed or run when a session opens."""
        restoring = (self.restore.op, self.restore.path.node) if self.restore else ()
        return [*restoring, *self.init_ops, *self.initializers]

    def preserved(self) -> set[str]:
        """Returns the nodes that may be fed or run by name: never fold, merge or rename these."""
        found = {item.tensor.node for item in self.inputs.values()} | self.assets.keys()
        found.update(self.startup_roots())
        found.update(tensor.node for test in self.tests for tensor in test.fed.values())
        for request in self.gradients:
            found.update(request.results, (tensor.node for tensor in request.wrt))
        for v in self.variables.values():
            found |= {v.name, v.value.node, v.initial.node, v.assign}
        return found

    def with_graph(self, graph: Graph, moved: Mapping[TensorId, TensorId] = {}) -> Model:
        """Returns the model over a new graph. Each field follows `moved` and drops what is gone.

        A signature, a step or a gradient request that has lost an output is dropped whole.
        """
        if graph is self.graph and not moved:
            return self

        def tensor(old: TensorId) -> TensorId:
            return moved.get(old, old)

        def tensors(old: Mapping[K, TensorId]) -> dict[K, TensorId]:
            return {key: new for key, t in old.items() if (new := tensor(t)).node in graph.nodes}

        def names(old: Iterable[str]) -> dict[str, str]:
            return {key: t.node for key, t in tensors({n: TensorId(n) for n in old}).items()}

        def inputs(old: dict[str, Input]) -> dict[str, Input]:
            found = tensors({key: item.tensor for key, item in old.items()})
            return {key: old[key]._replace(tensor=new) for key, new in found.items()}

        restore, steps = None, {key: self.steps[key] for key in names(self.steps)}
        if self.restore and (op := names([self.restore.op]).get(self.restore.op)):
            restore = Restore(op, tensor(self.restore.path), self.restore.prefix)
        gradients = []
        for old in (g for g in self.gradients if graph.nodes.keys() >= set(g.results)):
            wrt, seed = tuple(map(tensor, old.wrt)), old.upstream and tensor(old.upstream)
            gradients.append(old._replace(of=tensor(old.of), wrt=wrt, upstream=seed))
        return replace(
            self,
            graph=graph,
            inputs=inputs(self.inputs),
            outputs=tensors(self.outputs),
            signatures={
                key: Signature(inputs(old.inputs), outputs, old.method)
                for key, old in self.signatures.items()
                if len(outputs := tensors(old.outputs)) == len(old.outputs)
            },
            variables={name: v for name, v in self.variables.items() if name in graph.nodes},
            restore=restore,
            init_ops=list(names(self.init_ops).values()),
            initializers=list(names(self.initializers).values()),
            assets={new: self.assets[old] for old, new in names(self.assets).items()},
            gradients=gradients,
            steps={key: step._replace(loss=tensor(step.loss)) for key, step in steps.items()},
            tests=[t._replace(fed=tensors(t.fed), fetched=tensors(t.fetched)) for t in self.tests],
            aliases=tensors(self.aliases),
        )
