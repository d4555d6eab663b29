"""Gives every op wrong ranks and extreme numbers, and lists the checks that end the process.

    python -m tests.rules.shape_sweep CASES_PER_OP [SEED] [OP_PATTERN]

No session runs the nodes. Each op is tried in a forked process, and a case that dies in a new one.
"""

import collections
import json
import os
import random
import re
import resource
import signal
import sys
import tempfile
import traceback
from contextlib import suppress

import numpy as np

from graphdsl import registry, rules
from graphdsl.diagnostics import NOWHERE, Report
from graphdsl.edit.assembler import Assembler
from graphdsl.engine import capi
from graphdsl.engine.rejections import add_rejections
from graphdsl.engine.shape_inference import ShapeInference
from graphdsl.ir import dtypes
from graphdsl.ir.graph import Graph, Node, Shape, TensorId, Versions
from graphdsl.ir.model import Model
from graphdsl.registry.lookup import snapshot_ops
from tests.rules import generator

SMALL = [0, 1, 1, 1, 2, 2, 3, -1, -2, 9, -9]
EXTREME = [2**31 - 1, -(2**31), 2**31, 2**32, 2**62, 2**63 - 1, -(2**63)]
PREFERRED = (dtypes.FLOAT32, dtypes.INT32, dtypes.INT64, dtypes.STRING)
TEXT = ["", "a", "NHWC", "NCHW", "ROW_SPLITS", "ij,jk->ik"]
USES = collections.defaultdict(list)
for used, fields in generator.uses():
    USES[used.name].append(fields)


class Case:
    """One node. Its inputs mostly share a rank, since most shape functions ask for that first."""

    def __init__(self, op, rng):
        self.op, self.rng, self.shown = op, rng, {}
        self.graph = Graph(Versions(registry.GRAPH_VERSION))
        self.add = Assembler(self.graph, "", NOWHERE)
        self.rank, self.wild = rng.choice([0, 1, 1, 2, 2, 3, 4, 4, 5]), rng.choice([0.1, 0.4, 1])
        self.count, self.vague = rng.choice([0, 1, 1, 2]), rng.choice([0, 0, 0.5, 0.85])
        self.is_constant = rng.random() < 0.3
        attrs = {name: self.attribute(name, attr) for name, attr in op.attrs.items()}
        inputs = [self.tensor(arg.name, dtype) for arg in op.inputs for dtype in arg.dtypes(attrs)]
        self.shown |= {k: v for k, v in attrs.items() if v != op.attrs[k].default}
        self.graph.nodes["it"] = Node("it", op.name, tuple(inputs), attrs)

    def number(self):
        if self.rng.random() > self.wild:
            return self.rng.choice([1, 1, 2])
        return self.rng.choice(EXTREME if self.rng.random() < 0.3 else SMALL)

    def dims(self):
        rng = self.rng
        if rng.random() < self.vague:
            return None
        rank = rng.choice([0, 0, 1, 1, 2, 3, 4, 5]) if rng.random() < self.wild else self.rank
        sizes = [0, 1, 2, 3, 4, None, None] if rng.random() < self.wild else [2, 2, None]
        return tuple(rng.choice(sizes) for _ in range(rank))

    def attribute(self, name, attr):
        rng, op = self.rng, self.op
        if any(name == arg.count_attr for arg in op.inputs + op.outputs):
            return max(attr.minimum or 0, self.count if rng.random() < 0.8 else rng.randrange(3))
        if attr.default is not None and attr.kind != "int" and rng.random() < 0.6:
            return attr.default
        if attr.default is not None and rng.random() < 0.4:
            return attr.default
        if not attr.kind.startswith("list"):
            return self.item(attr.kind, attr, attr.minimum)
        count = rng.choice([self.rank, 4, 5, 2, 1, 0]) if "int" in attr.kind else self.count
        count = max(attr.minimum or 0, count if rng.random() < 0.8 else rng.randrange(3))
        return tuple(self.item(attr.kind[5:-1], attr, None) for _ in range(count))

    def item(self, kind, attr, least):
        if kind == "type":
            usual = [dtype for dtype in PREFERRED if dtype in (attr.allowed or PREFERRED)]
            return self.rng.choice(usual or attr.allowed)
        if kind == "int":
            return self.number() if least is None else max(least, self.number())
        if kind == "string":
            return self.rng.choice(attr.allowed or TEXT)
        if kind == "shape":
            return Shape(self.dims())
        return self.rng.choice([False, True] if kind == "bool" else [0.0, 0.5, 1.0, -1.0, 1e30])

    def tensor(self, name, dtype):
        rng, label = self.rng, f"{name}.{len(self.shown)}"
        if dtype in (dtypes.INT32, dtypes.INT64) and rng.random() < 0.6:
            dims = rng.choice([(), (), (0,), (1,), (2,), (self.rank,), (self.rank, 2), (4,)])
            numbers = [self.number() for _ in range(int(np.prod(dims)))]
            value = np.array(numbers, np.int64).astype(dtype.numpy).reshape(dims)
            self.shown[label] = f"={value.tolist()}"
            return self.add.constant(value, dtype)
        if self.is_constant and dtype.kind != "handle" and not dtype.is_reference:
            dims = tuple(2 if size is None else size for size in self.dims() or ())
            item = b"1" if dtype is dtypes.STRING else rng.choice([0, 1, 1, 3])
            self.shown[label] = f"={item!r} x {dims}"
            return self.add.constant(np.full(dims, item, dtype.numpy), dtype)
        self.shown[label] = dims = self.dims()
        if dtype.is_reference:
            return self.add.add("VariableV2", dtype=dtype.base, shape=Shape(dims))
        if dtype is dtypes.RESOURCE and rng.random() < 0.6:
            return self.add.add("VarHandleOp", dtype=dtypes.FLOAT32, shape=Shape(dims))
        return self.add.placeholder(dtype, dims)


def check(graph):
    inference = ShapeInference(graph)
    rejections = inference.verify()
    list(rules.findings(Model(graph, "case"), inference, "cpu"))
    add_rejections(rejections, inference, Report())
    if not rejections and registry.output_types(graph.nodes["it"]):
        inference.value(TensorId("it"))  # as a consumer's shape function would


class Variant:
    """A valid use with a field or two changed, which gets further into a shape function."""

    def __init__(self, op, given, rng):
        fields = generator.variant(op, given, rng)
        for _ in range(rng.choice([0, 1, 1, 2])):
            counts = {arg.count_attr for arg in op.outputs}
            free = {k: v for k, v in op.defaults.items() if k not in op.inferred} | fields
            name = rng.choice(sorted(free.keys() - counts))
            fields[name] = extreme(free[name], rng)
        if rng.random() < 0.4:
            fields = {name: as_constant(value) for name, value in fields.items()}
        self.shown = generator.shown(fields)
        self.graph = generator.build(op, fields, rng if rng.random() < 0.4 else None)[0]


def extreme(value, rng):
    if type(value) in (list, tuple) and value:
        at = rng.randrange(len(value))
        return [*value[:at], extreme(value[at], rng), *value[at + 1 :]]
    return rng.choice(EXTREME[:2] * 2 + EXTREME) if type(value) is int else value


def as_constant(value):
    if isinstance(value, generator.Fed) and value.letter not in "vr":
        return generator.sample(dtypes.BY_NAME[value.dtype], value.dims)
    return value


def case_of(op, seed, index):
    rng = random.Random(f"{seed} {op.name} {index}")
    if index % 2 and USES[op.name]:
        with suppress(*generator.NO_NODE):
            return Variant(op, rng.choice(USES[op.name]), rng)
    return Case(op, rng)


def work(op, seed, indices, progress):
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31))
    for index in indices:
        os.pwrite(progress, b"%9d" % index, 0)
        signal.alarm(5)
        check(case_of(op, seed, index).graph)


def deaths(op, count, seed):
    """Yields each case that kills its process, with the last words."""
    start = 0
    while start < count:
        with tempfile.TemporaryFile() as progress, tempfile.TemporaryFile() as errors:
            if not (child := os.fork()):
                os.dup2(errors.fileno(), 2)
                try:
                    work(op, seed, range(start, count), progress.fileno())
                except BaseException:
                    traceback.print_exc()
                    os._exit(1)
                os._exit(0)
            if not (status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])):
                return
            index = int(os.pread(progress.fileno(), 9, 0))
            errors.seek(0)
            lines = errors.read().decode(errors="replace").splitlines()
        fatal = [line.partition("] ")[2] for line in lines if re.match(r"F\d", line)]
        yield case_of(op, seed, index), f"{status} {[*fatal, *lines[-1:], ''][0]}"
        start = index + 1


def swept_ops(pattern):
    for op in map(registry.get, sorted(snapshot_ops())):
        kinds = " ".join(a.kind for a in op.attrs.values() if a.default is None)
        if re.search(pattern, op.name) and not re.search("func|tensor", kinds):
            yield op


if __name__ == "__main__":
    count, seed, pattern = [*sys.argv[1:], *["0", ""][len(sys.argv) - 2 :]]
    capi.tf.TF_DeleteGraph(capi.new_graph(b""))  # opens the library once, for every fork
    total, ops = 0, list(swept_ops(pattern))
    for op in ops:
        groups = collections.defaultdict(list)
        for case, words in deaths(op, int(count), seed):
            groups[re.sub(r"(?<= )\(.*|(?<=.)\d+", "", words)].append((words, case))
            total += 1
        for group in groups.values():
            print(f"{op.name} x{len(group)} {group[0][0][:120]}", flush=True)
            for _, case in group[:3]:
                print(f"    {json.dumps(case.shown, default=str)}", flush=True)
    print(f"{len(ops)} ops, {int(count) * len(ops)} cases, {total} deaths")
