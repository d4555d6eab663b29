"""Telling a model's own computation from the nodes that initialise, save, train and log it."""

from __future__ import annotations

import re
from collections import deque

from graphdsl import registry
from graphdsl.analysis.defaults import default_outputs
from graphdsl.ir.graph import Graph, Node
from graphdsl.ir.model import Model
from graphdsl.ir.traversal import topological_order, upstream
from graphdsl.ir.uses import Uses
from graphdsl.registry.traits import PLACEHOLDER_OPS, VARIABLE_OPS

INITIALISING, SAVING, TRAINING, LOGGING = "initialising", "saving", "training", "logging"

OPTIMIZER_OP = re.compile(r"(Resource)?(Sparse)?Apply[A-Z]")

ASSIGN_OPS = ("Assign", "AssignVariableOp")
_DATA_OP = re.compile(r"IteratorGetNext|QueueDequeue")
_GRADIENT_SCOPE = re.compile(r"(^|/)(gradients(_\d+)?|gradient_tape)/")
_SPARSE_UPDATE = re.compile(r"/update_.*/(Resource)?Scatter(Add|Sub)$")
_ROLE_OP = re.compile(
    rf"(?P<{SAVING}>(Save|Restore)(V2|Slices?)?|MergeV2Checkpoints)"
    rf"|(?P<{INITIALISING}>IsVariableInitialized|VarIsInitializedOp|InitializeTable\w*"
    r"|LookupTableImport\w*|MakeIterator)"
    rf"|(?P<{LOGGING}>\w+Summary(V2)?)"
    rf"|(?P<{TRAINING}>{OPTIMIZER_OP.pattern}\w*)"
)


def outputs_are_guessed(model: Model) -> bool:
    """True if the outputs are merely the nodes without consumers, as for a bare graph."""
    return len(model.signatures) <= 1 and model.outputs == default_outputs(model.graph)


def declared_results(model: Model) -> list[str]:
    groups = [model.outputs, *(signature.outputs for signature in model.signatures.values())]
    tensors = [] if outputs_are_guessed(model) else [r for group in groups for r in group.values()]
    return [tensor.node for tensor in (*tensors, *(step.loss for step in model.steps.values()))]


def find_roles(model: Model, graph: Graph) -> dict[str, str]:
    """Returns the role of each node that serves nothing else. `graph` may be the inlined one."""
    nodes = graph.nodes
    needed = upstream(nodes, declared_results(model))
    uses = Uses(nodes)
    consumed = {tensor.node for node in nodes.values() for tensor in node.inputs}
    fed = uses.downstream((n.name for n in nodes.values() if brings_data(n)), control=False)
    variables = (name for name, node in nodes.items() if node.op in VARIABLE_OPS)
    learned = uses.downstream(variables, control=False)

    roles = {name: kind for name, kind in _named_roles(model, graph) if name not in needed}
    _spread(roles, uses, needed)
    unused = (node for name, node in nodes.items() if name not in needed and name not in consumed)
    settings = {node.name: INITIALISING for node in unused if _sets_variable(node, fed, learned)}
    _spread(settings, uses, needed)
    roles = settings | roles

    for node in reversed(list(topological_order(nodes))):
        name, consumers = node.name, uses.consumers(node.name, control=True)
        if consumers and name not in needed and all(c.name in roles for c in consumers):
            kind = roles[consumers[0].name]
            # A loss may have no consumer but its gradient or its summary.
            is_result = name in fed and (name in learned or kind == LOGGING)
            if not is_result or (name not in consumed and registry.is_stateful(node, graph)):
                roles.setdefault(name, kind)
    return roles


def brings_data(node: Node) -> bool:
    return node.op in PLACEHOLDER_OPS or bool(_DATA_OP.match(node.op))


def _named_roles(model: Model, graph: Graph) -> list[tuple[str, str]]:
    """Returns the (node, role) pairs that follow from a node's op or its scope."""
    matches = {op: _ROLE_OP.fullmatch(op) for op in {node.op for node in graph.nodes.values()}}
    kinds = {op: match.lastgroup for op, match in matches.items() if match and match.lastgroup}
    found = [(name, kinds[node.op]) for name, node in graph.nodes.items() if node.op in kinds]
    found += [(name, TRAINING) for name in graph.nodes if _SPARSE_UPDATE.search(name)]
    found += [(name, INITIALISING) for name in model.initializers]
    scopes = set(model.steps)
    if optimizers := [name for name, kind in found if kind == TRAINING]:
        found += [(name, TRAINING) for name in graph.nodes if _GRADIENT_SCOPE.search(name)]
        # TensorFlow's optimisers name their nodes `Adam/update_w/...`.
        scopes |= {name.partition("/update_")[0] for name in optimizers if "/update_" in name}
    starts = tuple(f"{scope}/" for scope in scopes)
    return found + [(name, TRAINING) for name in graph.nodes if f"{name}/".startswith(starts)]


def _sets_variable(node: Node, fed: set[str], learned: set[str]) -> bool:
    """True if the node gives a variable its first value, as opposed to updating it."""
    if node.op not in ASSIGN_OPS or len(node.inputs) != 2:
        return False
    variable, value = (tensor.node for tensor in node.inputs)
    return node.name.startswith(f"{variable}/") or not (value in fed or value in learned)


def _spread(roles: dict[str, str], uses: Uses, needed: set[str]) -> None:
    """Gives each role to the consumers too, except real work that only waits for an initializer."""
    pending = deque(roles)
    while pending:
        name = pending.popleft()
        for consumer in uses.consumers(name, control=True):
            if consumer.name in roles or consumer.name in needed:
                continue
            waits = roles[name] == INITIALISING and name in consumer.control_inputs
            if not waits or consumer.op == "NoOp":
                roles[consumer.name] = roles[name]
                pending.append(consumer.name)
