"""Sets the verdict of `check --device gpu` beside what TensorFlow does on the simulated GPU.

    python -m tests.gpu.differential CASES_PER_EXAMPLE [SEED] [OP_PATTERN]

lists where they disagree. The cases are those of the CPU's property test.
"""

import collections
import re
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import NamedTuple

from graphdsl import emit, pipeline, registry, rules
from graphdsl.diagnostics import DiagnosticError, Report, SpecError
from graphdsl.engine import messages
from graphdsl.engine.capi import TensorFlowError
from graphdsl.engine.session import Options, Session
from graphdsl.engine.shape_inference import ShapeInference
from graphdsl.ir.dtypes import RESOURCE
from graphdsl.ir.model import Model
from graphdsl.ir.traversal import reachable
from graphdsl.passes.lowering import will_rewrite
from tests.gpu.simulator import Run, SimulatedGpu, forget_so_far
from tests.rules import generator

# These act on a number that their kernel writes, which the simulated GPU never does.
_READ_BACK = "CropAndResize.*|Where|.*SparseMatrix.*"
_WORK = "LaunchKernel|cudnn.*(Forward|Backward|Execute)|cublas.*(emm|emv|trsm)|cufftExec|cusolver"


class Outcome(NamedTuple):
    op: str
    fields: dict
    failure: str | None
    warned: set[str]  # the nodes that got cpu-fallback, and those that it says go with them
    run: Run

    @property
    def is_launched(self):
        return any(re.search(_WORK, call.function) for call in self.run.calls)

    @property
    def is_missed(self):
        """True if it failed on the GPU. What fails on the CPU is for the CPU's test."""
        return self.failure and "it" not in self.warned and not re.fullmatch(_READ_BACK, self.op)

    @property
    def misplaced(self):
        """The nodes that landed on the CPU without the warning, or on the GPU with it."""
        found = []
        for name, (op, device) in self.run.placed.items():
            owner = name.partition("/")[0]  # of a node that TensorFlow or a pass has added
            is_wrong = owner not in self.warned if "CPU" in device else name in self.warned
            if is_wrong and op not in ("Const", "Placeholder"):
                found.append(f"{op} on {device}")
        return found


def sharing_state(graph, name):
    """Yields the nodes that a resource or a reference joins to this one."""
    for node in graph.nodes.values():
        for tensor in node.inputs:
            dtype = registry.output_types(graph.nodes[tensor.node], graph)[tensor.port]
            if name in (node.name, tensor.node) and (dtype.is_reference or dtype is RESOURCE):
                yield from (node.name, tensor.node)


def attempt(op, fields):
    """Returns TensorFlow's complaint and the nodes that were warned of; None if it is refused."""
    try:
        graph, feeds = generator.build(registry.get(op), fields)
    except (DiagnosticError, TypeError, ValueError, AttributeError, OverflowError, KeyError):
        return None  # the mutation made something that is no tensor or attribute
    try:
        model = pipeline.for_device(Model(graph, "case"), "gpu", Report())
    except SpecError:
        return None
    found = rules.findings(model, ShapeInference(model.graph), "gpu", will_rewrite)
    warned = {item.node.name for item in found if item.code == "cpu-fallback"}
    warned = set(reachable(warned, partial(sharing_state, model.graph)))
    forget_so_far()  # a rule may have tried a kernel in a session of its own
    return complaint(model.graph, feeds), warned


def complaint(graph, feeds):
    """Returns TensorFlow's complaint, or None if the node runs."""
    typed = [(tensor, registry.tensor_type(graph, tensor)) for tensor in feeds]
    try:
        with Session.open(emit.to_bytes(graph), Options(gpu=True, placement="all")) as session:
            session.prepare(typed, [], ["it"])(list(feeds.values()))
    except TensorFlowError as error:
        return messages.gist(error.message)
    return None


def generated(count, seed=0, pattern=""):
    return [(op.name, fields) for op, fields, _ in generator.cases(count, seed, pattern)]


def outcomes(gpu, cases):
    """Returns one for each op and its fields that pass the check."""
    cases = {repr(case): case for case in cases}
    found = []
    for key, run in gpu.batch({k: partial(attempt, *case) for k, case in cases.items()}).items():
        if run.value:
            found.append(Outcome(*cases[key], *run.value, run))
        elif run.returncode > 0 or "it" in run.placed:  # or else it never got past the check
            reason = re.findall(r"(?m)^F.*?\] (.*)", run.stderr) or run.stderr[-200:]
            found.append(Outcome(*cases[key], f"ended with {run.returncode}: {reason}", set(), run))
    return found


def main(count, seed="0", pattern=""):
    with tempfile.TemporaryDirectory() as folder:
        gpu = SimulatedGpu.built_in(Path(folder) / "gpu")
        found = outcomes(gpu, generated(int(count), int(seed), pattern))
    groups = collections.defaultdict(list)
    for case in found:
        if text := (case.is_missed and case.failure) or ", ".join(case.misplaced):
            groups[case.op, re.sub(r"\[.*\]|-?\d+", "#", text)[:70]].append((text, case))
    for (op, _), ((text, case), *others) in groups.items():
        fields = re.sub(r"Fed\(\S+ dtype='(\w+)', dims=(.*?)\)", r"\1\2", str(case.fields))
        print(f"{op} x{1 + len(others)} {text[:200]}\n    {fields}")
    print(f"{len(found)} cases, {sum(map(len, groups.values()))} disagreements")


if __name__ == "__main__":
    from tests.gpu import differential  # a case must pickle under this module's real name

    differential.main(*sys.argv[1:])
