"""Reading a reference to a tensor: `x`, `rnn.output_h`, `split.output:2` or `split:2`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple, TypeVar

from graphdsl import registry
from graphdsl.diagnostics import DiagnosticError, quoted, suggest
from graphdsl.ir.graph import Graph, Node, TensorId
from graphdsl.ir.model import Input, Model

T = TypeVar("T")

# A reference is not split further in than this, which keeps the search for its owner short.
LONGEST_OWNER = 10_000


class Reference(NamedTuple):
    owner: str
    output: str | None = None
    item: int | None = None


def parse(text: str, exists: Callable[[str], bool]) -> list[Reference]:
    """Returns each reading whose owner exists. Names may hold dots, so there can be two."""
    name, _, digits = text.rpartition(":")
    index = int(digits) if name and digits.isdecimal() and len(digits) < 10 else None
    if index is None:
        name = text
    found = [Reference(name, None, index)] if exists(name) else []
    dot = name.rfind(".", 0, LONGEST_OWNER)
    # `a.b:0` is how a node called a.b is told from the output b of a.
    while dot > 0 and not (found and index is not None):
        if exists(name[:dot]):
            found.append(Reference(name[:dot], name[dot + 1 :], index))
        dot = name.rfind(".", 0, dot)
    return found


def named_ports(node: Node, graph: Graph) -> dict[str, int | range]:
    """Returns a node's outputs by name: a position, or a range of them for a list."""
    if node.op in graph.functions:
        return {result.name: port for port, result in enumerate(graph.functions[node.op].results)}
    op = registry.get(node.op)
    ports = op.output_ports(node.attrs)
    return {a.name: ports[a.name] if a.is_list else ports[a.name].start for a in op.outputs}


def select(
    reference: Reference, tensors: Sequence[T], names: Mapping[str, int | range]
) -> T | list[T]:
    """Returns the tensor, or the list, that a reference picks from its owner's outputs."""
    owner, output, index = reference
    if output is not None:
        if output not in names:
            message = f"{quoted(owner)} has no output called {quoted(output)}"
            raise DiagnosticError("unknown-output", message, suggest(output, names, "outputs"))
        ports, owner = names[output], f"{owner}.{output}"
        tensors = [tensors[port] for port in ([ports] if isinstance(ports, int) else ports)]
        if index is None and not isinstance(ports, int):
            return tensors
    if not tensors:
        hint = "to run after it, name it under `after`"
        raise DiagnosticError("unknown-output", f"{quoted(owner)} has no output", hint)
    if (index or 0) >= len(tensors):
        message = f"{quoted(owner)} has no output {index}"
        raise DiagnosticError("unknown-output", message, f"its last is {owner}:{len(tensors) - 1}")
    return tensors[index or 0]


def find_tensor(model: Model, text: str) -> TensorId | str:
    """Returns a tensor of a finished model, or the name of a node that has none."""
    graph = model.graph
    if text in model.variables:
        return model.variables[text].value
    if text in model.aliases:
        return model.aliases[text]
    readings = parse(text, graph.nodes.__contains__) if isinstance(text, str) else []
    if not readings and (gone := parse(str(text), model.left_out.__contains__)):
        step = quoted(model.left_out[gone[0].owner])
        message = f"{quoted(text)} is left out, since the step {step} depends on $training"
        cure = 'build with --set training=true, or in Python params={"training": True}'
        raise DiagnosticError("left-out", message, cure)
    if not readings and (caller := _caller_of(graph, str(text))):
        message = f"{quoted(text)} is inside a function of {quoted(caller)}, and cannot be fetched"
        cure = "--stats shows its range; for its values, make it one of the function's outputs"
        raise DiagnosticError("invalid-fetch", message, cure)
    if not readings:
        hint = suggest(str(text), [*model.outputs, *model.aliases, *graph.nodes])
        raise DiagnosticError("unknown-name", f"nothing is called {quoted(text)}", hint)
    node = graph.nodes[readings[0].owner]
    if node.op not in graph.functions and not registry.find(node.op):
        message = f"{quoted(node.name)} has the unknown op {quoted(node.op)}"
        raise DiagnosticError("unknown-op", message, "load its library with --op-library")
    tensors = [TensorId(node.name, port) for port in range(len(registry.output_types(node, graph)))]
    if not tensors and text == node.name:
        return text
    found = select(readings[0], tensors, named_ports(node, graph))
    if isinstance(found, list):
        raise DiagnosticError(
            "invalid-fetch", f"{quoted(text)} is a list", f"pick one, as in {text}:0"
        )
    return found


def _caller_of(graph: Graph, text: str) -> str | None:
    """Returns the node `loop`, if the text is `loop/body/x` and one of its functions has an `x`."""
    words = text[:LONGEST_OWNER].split("/")
    for count in range(1, len(words)):
        if node := graph.nodes.get("/".join(words[:count])):
            bodies = [graph.functions[f].nodes for f in node.functions() if f in graph.functions]
            tails = ["/".join(words[start:]) for start in range(count + 1, len(words))]
            if any(tail in body for body in bodies for tail in tails):
                return node.name
    return None


def resolve_fetch(model: Model, name: str) -> TensorId | str:
    """Returns an output or any other tensor, or the name of a node that has none."""
    return model.outputs.get(name) or find_tensor(model, name)


def resolve_feed(model: Model, name: str) -> Input:
    """Returns an input. Any other tensor can be fed too, and then replaces its node."""
    if name in model.inputs:
        return model.inputs[name]
    with suppress(DiagnosticError):
        if isinstance(tensor := find_tensor(model, name), TensorId):
            declared = (item for item in model.inputs.values() if item.tensor == tensor)
            return next(declared, None) or Input(
                tensor, registry.tensor_type(model.graph, tensor), None
            )
    hint = suggest(str(name), model.inputs, "inputs")
    if other := next((key for key, s in model.signatures.items() if name in s.inputs), None):
        hint = f"another signature has it: choose that with --signature {other}"
    raise DiagnosticError("unknown-name", f"there is no input called {quoted(name)}", hint)
