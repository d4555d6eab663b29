"""A graph together with what a GraphDef cannot say: its inputs, outputs, state and tests."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

from graphdsl.diagnostics import NOWHERE, Origin
from graphdsl.ir.dtypes import DType
from graphdsl.ir.graph import Dims, Graph, TensorId
from graphdsl.ir.traversal import upstream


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


class Startup(NamedTuple):
    """A node that runs once, when a session opens, and what it is fed."""

    target: str
    feeds: dict[TensorId, Any]


class Gradient(NamedTuple):
    """A gradient still to be derived.

    `results[i]` names a stand-in node, shaped like the gradient of `of` by `wrt[i]`, which
    `rewrites.gradients` replaces. A variable is in `wrt` by its handle. Where `optional` is set,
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
    """One entry of a spec's `tests`, with files read and expressions worked out."""

    name: str
    feed: dict[str, Any]
    expect: dict[str, Any]
    tolerance: float
    origin: Origin = NOWHERE


@dataclass(eq=False)
class Model:
    graph: Graph
    name: str
    origin: Origin = NOWHERE
    inputs: dict[str, Input] = field(default_factory=dict)
    outputs: dict[str, TensorId] = field(default_factory=dict)
    signatures: dict[str, Signature] = field(default_factory=dict)
    variables: dict[str, Variable] = field(default_factory=dict)
    startup: list[Startup] = field(default_factory=list)
    initializers: list[str] = field(default_factory=list)  # the nodes under `init:`, for tables
    assets: dict[str, Path] = field(default_factory=dict)  # by the Const that holds the path
    gradients: list[Gradient] = field(default_factory=list)
    steps: dict[str, TrainingStep] = field(default_factory=dict)
    tests: list[Test] = field(default_factory=list)
    aliases: dict[str, TensorId] = field(
        default_factory=dict
    )  # such as `block.x`, `grads.w`, `loop.i`
    kind: Literal["spec", "GraphDef", "MetaGraphDef", "SavedModel"] = "spec"  # what it came from
    lacks_signatures: bool = False  # TensorFlow 2 saved it so, and its graph computes nothing

    def signature(self, outputs: dict[str, TensorId]) -> Signature:
        """The outputs, with the inputs that they need."""
        return Signature(self.inputs_for(tensor.node for tensor in outputs.values()), outputs)

    def inputs_for(self, roots: Iterable[str]) -> dict[str, Input]:
        needed = upstream(self.graph.nodes, roots)
        return {name: item for name, item in self.inputs.items() if item.tensor.node in needed}
