"""What a pass is, and running several in turn."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from graphdsl.analysis.calls import MAIN
from graphdsl.diagnostics import Report
from graphdsl.edit.editor import GraphEditor
from graphdsl.engine.shape_inference import ShapeInference
from graphdsl.ir.devices import Device
from graphdsl.ir.graph import Array, Graph, TensorId
from graphdsl.ir.model import Model
from graphdsl.ir.uses import Uses


@dataclass(eq=False)
class PassContext:
    """The build's options, and analyses of one pass's input, each made when first asked for."""

    graph: Graph
    report: Report
    device: Device | None = None
    weights: Mapping[str, Array] = field(default_factory=dict)
    _shapes: dict[str, ShapeInference] = field(default_factory=dict, init=False)
    _uses: dict[str, Uses] = field(default_factory=dict, init=False)

    def shapes(self, body: str = MAIN) -> ShapeInference:
        """Returns the shapes and constant values in the main graph, or in the named function."""
        graph = self.graph.body(self.graph.functions[body]) if body != MAIN else self.graph
        return self._shapes.get(body) or self._shapes.setdefault(body, ShapeInference(graph))

    def uses(self, body: str = MAIN) -> Uses:
        return self._uses.setdefault(body, Uses(self.shapes(body).graph.nodes))


# Returns a new model, or the same object if it has nothing to change. It never alters its input.
Pass = Callable[[Model, PassContext], Model]


def run_passes(
    model: Model,
    passes: Iterable[Pass],
    report: Report,
    device: Device | None = None,
    weights: Mapping[str, Array] | None = None,
) -> Model:
    """Runs the passes in turn. Raises SpecError after one that reports an error."""
    for run in passes:
        model = run(model, PassContext(model.graph, report, device, weights or {}))
        report.raise_errors()
    return model


def edit_bodies(model: Model, edit: Callable[[GraphEditor], None], generic: bool = False) -> Model:
    """Calls `edit` for the main graph and for each function, and returns the model that results.

    A generic function, whose dtypes are not known until it is called, is left out unless `generic`.
    """
    graph, moved = model.graph, dict[TensorId, TensorId]()
    for name in [MAIN, *(n for n, f in graph.functions.items() if generic or not f.generics)]:
        edit(editor := GraphEditor(graph, name))
        graph, found = editor.finish()
        moved |= found
    return model.with_graph(graph, moved)
