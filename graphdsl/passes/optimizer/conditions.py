"""Keeping only the branch that a constant chooses: of an If, a Case, or Switch and Merge."""

from __future__ import annotations

from dataclasses import replace

from graphdsl.analysis.calls import branches, taken_branch
from graphdsl.diagnostics import quoted, spec_error
from graphdsl.edit.inlining import forwarding
from graphdsl.ir import dtypes
from graphdsl.ir.graph import Array, Graph, Node, Tensor, TensorId
from graphdsl.ir.traversal import BACK_EDGE_OPS, topological_order
from graphdsl.passes.optimizer.body import Body
from graphdsl.registry.traits import BRANCH_OPS, ENTER_OPS, MERGE_OPS, SWITCH_OPS


def has_conditions(graph: Graph) -> bool:
    return any(node.op in BRANCH_OPS or node.op in SWITCH_OPS for node in graph.nodes.values())


def fold_conditions(body: Body) -> int:
    switches = _Switches(body)
    if body.editor.has_frames and switches.decide():
        return switches.fold()
    return sum(_fold_branch(node, switches, body) for node in body.find(BRANCH_OPS))


def _fold_branch(node: Node, switches: _Switches, body: Body) -> bool:
    """Makes an If or a Case a plain call, if its choice is known."""
    choice, *inputs = node.inputs
    value = switches.value(choice)
    if value is None or node.name in body.fed or choice.node in switches.taken:
        return False
    attrs = {key: node.attrs[key] for key in ("Tin", "Tout")}
    attrs |= {"f": branches(node)[taken_branch(node, value)]}
    attrs |= dict.fromkeys(("config", "config_proto", "executor_type"), "")
    op = "StatefulPartitionedCall" if node.op in ("If", "Case") else "PartitionedCall"
    after = (*node.control_inputs, *body.worth_waiting_for([choice.node]))
    body.editor.update(replace(node, op=op, inputs=(*inputs,), attrs=attrs, control_inputs=after))
    return True


class _Switches:
    """Follows dead tensors as the executor would, from each Switch with a constant predicate."""

    def __init__(self, body: Body) -> None:
        self._body, self._nodes = body, body.editor.original.nodes
        self._values: dict[TensorId, Array | None] = {}
        self._dead: set[str] = set()
        self._moved: dict[TensorId, TensorId] = {}
        self.taken: dict[str, int] = {}  # the live output of each decided Switch

    def value(self, tensor: TensorId) -> Array | None:
        """Returns a condition's value, through copies, loops' entries and decided Switches."""
        body, known, path = self._body, self._values, []
        while tensor not in known:
            path.append(tensor)
            node = self._nodes[tensor.node]
            is_invariant = node.op in ENTER_OPS and node.attrs["is_constant"]
            if not body.is_free(node):
                known[tensor] = None
            elif node.op == "Identity" or is_invariant or node.name in self.taken:
                tensor = node.inputs[0]
            elif node.op == "Const":
                known[tensor] = body.value(tensor)
            elif body.editor.has_frames and node.name in body.ordered:
                known[tensor] = None
            else:
                known[tensor] = body.inference.value(tensor)
        known |= dict.fromkeys(path, known[tensor])
        return known[tensor]

    def decide(self) -> bool:
        """Finds what is dead. False if there is nothing to fold, or callers would notice."""
        body, nodes = self._body, self._nodes
        for node in topological_order(nodes):
            if node.op in MERGE_OPS:
                entering = (t for t in node.inputs if nodes[t.node].op not in BACK_EDGE_OPS)
                dies = all(map(self._is_dead, entering))
            else:
                dies = any(map(self._is_dead, node.inputs))
                dies |= not self._dead.isdisjoint(node.control_inputs)
            if dies and node.op != "ControlTrigger":
                self._dead.add(node.name)
            elif node.op in SWITCH_OPS and node.name not in body.kept:
                value = self.value(node.inputs[1])
                if value is not None and not value.ndim:
                    self.taken[node.name] = int(value)
        for tensor in filter(self._is_dead, () if body.editor.function else sorted(body.fetched)):
            message = (
                f"{quoted(tensor.node)} lies in a branch that is never taken, so it has no value"
            )
            hint = "take the Merge after it, or keep the branch's flag an input"
            raise spec_error("invalid-fetch", message, hint, nodes[tensor.node].origin)
        is_named = not self._dead.isdisjoint((*body.fed, *(t.node for t in body.fetched)))
        return (
            bool(self.taken) and not is_named and all(map(self._may_shrink, body.find(MERGE_OPS)))
        )

    def fold(self) -> int:
        self._moved = {TensorId(name, port): TensorId(name) for name, port in self.taken.items()}
        for node in topological_order(self._nodes):
            # A dead node may still be named as a training op, or as a function's control output.
            is_dead = node.name in self._dead
            new = Node(node.name, "NoOp", origin=node.origin) if is_dead else self._living(node)
            if (new.op, new.predecessors(), new.inputs) != (
                node.op,
                node.predecessors(),
                node.inputs,
            ):
                self._body.editor.update(new)
        return len(self.taken)

    def _is_dead(self, tensor: TensorId) -> bool:
        return tensor.node in self._dead or self.taken.get(tensor.node, tensor.port) != tensor.port

    def _may_shrink(self, merge: Node) -> bool:
        """False if dropping a Merge's dead inputs would change a `value_index` that is read."""
        living = [tensor for tensor in merge.inputs if not self._is_dead(tensor)]
        index = TensorId(merge.name, 1)
        if len(living) in (0, len(merge.inputs)):
            return True
        return index not in self._body.fetched and not (
            living[1:] and self._body.editor.uses.of(index)
        )

    def _living(self, old: Node) -> Node:
        inputs = tuple(self._moved.get(t, t) for t in old.inputs if not self._is_dead(t))
        after = tuple(name for name in old.control_inputs if name not in self._dead)
        node = replace(old, inputs=inputs, control_inputs=after)
        if old.name in self.taken:
            node.control_inputs += self._body.worth_waiting_for([inputs[1].node])
        elif len(inputs) == len(old.inputs) or old.op not in MERGE_OPS:
            return node
        else:
            self._fix_index(old)
            # Unlike an Identity, a Merge lives though a control input is dead.
            if inputs[1:] or after:
                return replace(node, attrs=node.attrs | {"N": len(inputs)})
        copy = forwarding(node, inputs[:1], [node.attrs["T"]])
        return replace(copy, op="RefIdentity") if old.op in ("RefSwitch", "RefMerge") else copy

    def _fix_index(self, merge: Node) -> None:
        if self._body.editor.uses.of(index := TensorId(merge.name, 1)):
            position = list(map(self._is_dead, merge.inputs)).index(False)
            value = Tensor.of(position, dtypes.INT32)
            self._moved[index] = self._body.add_constant(merge, "index", value, (merge.name,))
