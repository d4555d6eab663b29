"""A model as a page of plain text."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from graphdsl import registry
from graphdsl.diagnostics import counted, listed
from graphdsl.diagnostics.rendering import printable
from graphdsl.engine import messages
from graphdsl.engine.dimension_names import DimensionNames
from graphdsl.engine.shape_inference import Rejection, ShapeInference
from graphdsl.ir.graph import Function, Graph, TensorId
from graphdsl.ir.model import Input, Model
from graphdsl.views import devices
from graphdsl.views.layers import COPY_NUMBER, layer_rows
from graphdsl.views.node_table import node_rows
from graphdsl.views.parameters import Weight
from graphdsl.views.sketch import Sketch
from graphdsl.views.tables import Row, shortened, table
from graphdsl.views.wording import show_type, show_type_of

_LINE_WIDTH = 100
_MOST_PROBLEMS, _MOST_VARIABLES, _MOST_FUNCTIONS = 20, 32, 8
_WEIGHT_LABELS = {
    "variable": ("in", "variable"),
    "constant": ("in", "constant"),
    "optimizer": ("more of optimiser state, in", "variable"),
    "idle": ("more that no layer reads, in", "variable"),
}


def summarise(model: Model, is_whole: bool = False) -> Iterator[str]:
    """Yields the lines to print. `is_whole` adds every node, and cuts no table short."""
    graph, sketch = model.graph, Sketch(model)
    is_inlined = sketch.nodes is not graph.nodes
    inference = ShapeInference(graph) if is_inlined else sketch.inference
    problems = _problems(graph, inference.verify() if is_inlined else sketch.rejections)
    names = DimensionNames(model, inference) if is_inlined else sketch.names
    no_verdict = [("none, until TensorFlow accepts the graph",)]
    variables = list(_variable_rows(model, sketch, is_whole))
    functions = list(map(_function_row, graph.functions.values()))
    sections: dict[str, Iterable[Row]] = {
        "layers": layer_rows(sketch),
        "variables": variables if is_whole else shortened(variables, "variable", _MOST_VARIABLES),
        "nodes": node_rows(graph, names) if is_whole else (),
        "functions": functions if is_whole or len(functions) <= _MOST_FUNCTIONS else (),
        "ops": _op_rows(graph),
        "signatures": _signature_rows(model, names),
        "inputs": _input_rows(model.inputs),
        "outputs": _output_rows(model.outputs, names),
        "parameters": _parameter_rows(model, sketch),
        "problems": problems,
        "devices": no_verdict if problems else devices.verdicts(model, inference),
    }
    for title, rows in sections.items():
        if lines := table(rows):
            yield from (title, *lines, "")
    yield printable(f"{model.name}: {_size(graph)}" + ("" if is_whole else "; --all lists each"))


def _size(graph: Graph) -> str:
    parts = [counted(len(graph.nodes), "node")]
    if functions := graph.functions.values():
        inside = sum(len(function.nodes) - len(function.args) for function in functions)
        parts.append(f"{inside:,} more in {counted(len(functions), 'function')}")
    return ", ".join([*parts, f"graph version {graph.versions.producer}"])


def _function_row(function: Function) -> Row:
    def kinds(dtypes: Iterable[object]) -> str:
        return listed([str(getattr(dtype, "name", dtype)) for dtype in dtypes], 4)

    takes = kinds(function.nodes[name].attrs["dtype"] for name in function.args)
    gives = kinds(result.dtype for result in function.results)
    size = counted(len(function.nodes) - len(function.args), "node")
    return function.name, size, f"({takes}) -> ({gives})"


def _count_ops(graph: Graph) -> Counter[str]:
    counts = Counter(node.op for node in graph.nodes.values())
    for function in graph.functions.values():
        args = set(function.args)
        counts.update(node.op for name, node in function.nodes.items() if name not in args)
    return counts


def _op_rows(graph: Graph) -> Iterator[Row]:
    counts = sorted(_count_ops(graph).items(), key=lambda pair: (-pair[1], pair[0]))
    digits = len(f"{counts[0][1]:,}") if counts else 0
    cells = [f"{count:>{digits},} {op}" for op, count in counts]
    columns = max(1, _LINE_WIDTH // (max(map(len, cells), default=0) + 2))
    height = -(-len(cells) // columns)
    return (cells[row::height] for row in range(height))


def _input_rows(inputs: Mapping[str, Input]) -> Iterator[Row]:
    for name, item in inputs.items():
        notes = [_tensor_note(name, item.tensor), "optional" if item.optional else ""]
        yield name, show_type(item.dtype, item.dims), ", ".join(filter(None, notes))


def _output_rows(outputs: Mapping[str, TensorId], names: DimensionNames) -> Iterator[Row]:
    for name, tensor in outputs.items():
        yield name, show_type_of(tensor, names), _tensor_note(name, tensor)


def _tensor_note(name: str, tensor: TensorId) -> str:
    return "" if tensor == TensorId(name) else f"tensor {tensor}"


def _signature_rows(model: Model, names: DimensionNames) -> Iterator[Row]:
    for name, signature in model.signatures.items():
        if signature.outputs == model.outputs and signature.inputs.items() <= model.inputs.items():
            yield name, f"({listed(list(signature.inputs))}) -> ({listed(list(signature.outputs))})"
            continue
        rows = [("input", *row) for row in _input_rows(signature.inputs)]
        rows += [("output", *row) for row in _output_rows(signature.outputs, names)]
        yield from (("" if index else name, *row) for index, row in enumerate(rows or [()]))


def _variable_rows(model: Model, sketch: Sketch, is_whole: bool) -> Iterator[Row]:
    """Unless `is_whole`, those that differ only in a copy's number share a row."""
    copies: dict[tuple[str, str, bool], list[str]] = {}
    used = {name for box in sketch.boxes for name in box.weights}
    for name in sorted(sketch.weights, key=lambda name: (name not in used, name)):
        weight = sketch.weights[name]
        if weight.kind == "variable" or (is_whole and weight.kind == "optimizer"):
            kind = show_type(sketch.nodes[name].attrs.get("dtype"), weight.dims)
            is_fixed = name in model.variables and not model.variables[name].trainable
            pattern = name if is_whole else COPY_NUMBER.sub("*", name)
            copies.setdefault((pattern, kind, is_fixed), []).append(name)
    for (pattern, kind, is_fixed), names in copies.items():
        remarks = [f"{len(names):,} copies"] * (len(names) > 1) + ["not trainable"] * is_fixed
        yield pattern if len(names) > 1 else names[0], kind, ", ".join(remarks)


def _parameter_rows(model: Model, sketch: Sketch) -> list[Row]:
    weights, used = sketch.weights, {name for box in sketch.boxes for name in box.weights}
    kinds: dict[str, str] = {name: weight.kind for name, weight in weights.items()}
    if used and not model.variables:  # as an optimiser's state is, in a file for serving
        kinds |= {n: "idle" for n, kind in kinds.items() if kind == "variable" and n not in used}
    rows: list[Row] = []
    for kind, (words, noun) in _WEIGHT_LABELS.items():
        found = {name: weight for name, weight in weights.items() if kinds[name] == kind}
        if found:
            total = sum(weight.size or 0 for weight in found.values())
            rows.append((f"{total:,} {words} {counted(len(found), noun)}{_remarks(model, found)}",))
    return rows or [("none",)]


def _remarks(model: Model, weights: dict[str, Weight]) -> str:
    declared = (model.variables[name] for name in weights if name in model.variables)
    fixed = [weights[v.name].size or 0 for v in declared if not (v.trainable or v.optimizer_state)]
    remarks = f", of which {sum(fixed):,} not trainable" if fixed else ""
    if unknown := sum(weight.size is None for weight in weights.values()):
        remarks += f" (the size of {unknown:,} is not known until run time, and is not counted)"
    return remarks


def _problems(graph: Graph, rejections: list[Rejection]) -> list[Row]:
    counts = _count_ops(graph).items()
    unknown = {op: n for op, n in counts if op not in graph.functions and not registry.find(op)}
    lines = [f"unknown op {op}, in {counted(count, 'node')}" for op, count in unknown.items()]
    for node, message in rejections:
        if node is None or node.op not in unknown:
            subject = f"{node.name} ({node.op})" if node else "the graph"
            lines.append(f"TensorFlow refuses {subject}: {messages.gist(message)}")
    if len(lines) > _MOST_PROBLEMS:
        lines[_MOST_PROBLEMS:] = [f"and {len(lines) - _MOST_PROBLEMS:,} more"]
    return [(line,) for line in lines]
