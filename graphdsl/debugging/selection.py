"""What a fetch such as `encoder/*` or `loop/body/x` stands for."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase

from graphdsl import registry
from graphdsl.analysis.calls import having_effects
from graphdsl.analysis.liveness import conditional
from graphdsl.analysis.tensor_names import named_ports, parse, resolve_fetch, select
from graphdsl.debugging.flags import is_pattern
from graphdsl.debugging.probes import can_probe
from graphdsl.debugging.sites import Place, Sites
from graphdsl.diagnostics import DiagnosticError, file_origin, quoted, run_error, suggest
from graphdsl.ir.graph import Graph, Node, TensorId
from graphdsl.ir.model import Model
from graphdsl.ir.traversal import upstream
from graphdsl.ir.uses import Uses
from graphdsl.registry.traits import REQUIRED_INPUT_OPS, Trait
from graphdsl.runtime import running
from graphdsl.views.node_roles import INITIALISING, SAVING, find_roles

# Running a node with these once more than asked could do harm, or never end.
UNREPEATABLE = Trait.WRITES_STATE | Trait.BLOCKS | Trait.WRITES_FILE | Trait.OTHER_IO

Match = tuple[str, Place, int]  # the name to show, and the port


def expand(
    model: Model, fetches: Sequence[str], fed: Collection[str] | None, inside: bool
) -> list[str]:
    """Returns plain fetches. `fed` names the inputs that are given, or is None if all will be.

    A pattern leaves out what lacks an input or changes something, unless the outputs need that.
    With `inside`, the fetches are only those that make the matches run, in functions too.
    """
    plain = [text for text in fetches if _is_plain(model, text, inside)]
    if len(plain) == len(fetches):
        return plain
    graph, sites = model.graph, Sites(model.graph, model.graph.nodes)
    outputs = {tensor.node for tensor in model.outputs.values()}
    given = {running.find_input(model, name).tensor.node for name in fed or ()}
    for_outputs = upstream(graph.nodes, outputs, given)
    unfed = {n for n, node in graph.nodes.items() if node.op in REQUIRED_INPUT_OPS} - given
    barred = set(having_effects(graph, UNREPEATABLE)) - for_outputs
    barred |= Uses(graph.nodes).downstream(barred, control=True)
    if fed is None:
        unfed -= {item.tensor.node for item in model.inputs.values()}
    starved = unfed | _after(graph, unfed, given)
    unsure = conditional(graph.nodes)
    found: dict[str, None] = {}
    for text in fetches:
        if text in plain:
            found[text] = None
            continue
        every = [m for m in matches(model, sites, text) if m[1].entry.name not in barred]
        if not inside:
            every = [m for m in every if not m[1].site.caller and m[1].node.name not in unsure]
        if not every:
            raise _no_match(model, sites, text)
        # If all lack an input, the run says which.
        chosen = [m for m in every if m[1].entry.name not in starved] or every
        if inside:
            found |= dict.fromkeys(_drivers(model, chosen, unsure))
        else:
            found |= dict.fromkeys(name for name, _, _ in chosen)
    return list(found)


def watched(model: Model, sites: Sites, fetches: Sequence[str]) -> list[Match]:
    """Returns the tensors that the fetches stand for, among those at the sites."""
    main, found = sites.all[0], list[Match]()
    for text in fetches:
        if not _is_plain(model, text, True):
            found += matches(model, sites, text)
        elif isinstance(tensor := resolve_fetch(model, text), TensorId):
            found.append((text, Place(main, model.graph.nodes[tensor.node]), tensor.port))
    return found


def matches(model: Model, sites: Sites, text: str) -> Iterator[Match]:
    """Yields the tensors whose path fits. A pattern skips constants and a variable's upkeep."""
    roles = find_roles(model, model.graph) if is_pattern(text) else {}
    values = {variable.value.node: name for name, variable in model.variables.items()}
    layers: dict[str, list[tuple[str, int]]] = {}  # a use has no node of its own name
    for alias, tensor in model.aliases.items():
        if is_pattern(text) and fnmatchcase(alias, text) and not alias.endswith(".x"):
            layers.setdefault(tensor.node, []).append((alias, tensor.port))
    for place in sites.places():
        node, is_main = place.node, place.site.caller is None
        name = values.get(node.name, place.path) if is_main else place.path
        is_upkeep = is_main and name == node.name and roles.get(name) in (INITIALISING, SAVING)
        if not can_probe(node):
            continue
        if not is_pattern(text):
            for reading in parse(text, name.__eq__):
                ports = range(len(registry.output_types(node, sites.graph)))
                with suppress(DiagnosticError):
                    if isinstance(
                        port := select(reading, ports, named_ports(node, sites.graph)), int
                    ):
                        yield text, place, port
        elif fnmatchcase(name, text) and node.op != "Const" and not is_upkeep:
            for port in _ports(node, sites.graph):
                yield f"{name}:{port}" if port else name, place, port
        for alias, port in layers.get(node.name, ()) if is_main else ():
            if port in _ports(node, sites.graph):
                yield alias, place, port


def _is_plain(model: Model, text: str, inside: bool) -> bool:
    """True if a run can fetch the text as it is, or is the one to say what is wrong with it."""
    try:
        found = resolve_fetch(model, text)
    except DiagnosticError:
        is_known = text in model.left_out or bool(parse(text, model.graph.nodes.__contains__))
        return is_known or not (inside or is_pattern(text))
    name = found if isinstance(found, str) else found.node
    return not inside or name not in conditional(model.graph.nodes)


def _ports(node: Node, graph: Graph) -> list[int]:
    if node.op not in graph.functions and not registry.find(node.op):
        return []
    kinds = registry.output_types(node, graph)
    return [port for port, dtype in enumerate(kinds) if dtype.kind != "handle"]


def _after(graph: Graph, roots: set[str], fed: set[str]) -> set[str]:
    open_nodes = {name: node for name, node in graph.nodes.items() if name not in fed}
    return Uses(open_nodes).downstream(roots, control=True)


def _drivers(model: Model, chosen: list[Match], unsure: set[str]) -> Iterator[str]:
    """Yields the fewest fetches that run the matches: each holds its value until the run ends."""
    graph = model.graph
    entries = dict.fromkeys(place.entry.name for _, place, _ in chosen)
    if unsure & entries.keys():
        yield from model.outputs
    sure = [name for name in entries if name not in unsure]
    before = upstream(graph.nodes, (n for name in sure for n in graph.nodes[name].predecessors()))
    for name in (name for name in sure if name not in before):
        if ports := _ports(graph.nodes[name], graph):
            yield f"{name}:{ports[0]}"
        else:
            yield from model.outputs if registry.output_types(graph.nodes[name], graph) else [name]


def _no_match(model: Model, sites: Sites, text: str) -> Exception:
    paths = [place.path for place in sites.places()]
    origin = file_origin(model.origin.span().file)
    if not is_pattern(text):
        hint = suggest(text, [*model.outputs, *model.aliases, *paths])
        return run_error("unknown-name", f"nothing is called {quoted(text)}", hint, origin)
    if any(fnmatchcase(path, text) for path in paths):
        message = f"{quoted(text)} matches nothing that a run can compute by itself"
        hint = "--stats reaches inside functions. Fetch a constant, or what writes, by its name"
        return run_error("invalid-fetch", message, hint, origin)
    scopes = dict.fromkeys(f"{path.rpartition('/')[0]}/*" for path in paths if "/" in path)
    return run_error(
        "unknown-name", f"nothing matches {quoted(text)}", suggest(text, scopes), origin
    )
