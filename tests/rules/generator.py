"""Mutates valid uses of ops, and sets the rules' verdict beside what TensorFlow then does.

    python -m tests.rules.generator CASES_PER_EXAMPLE [SEED] [OP_PATTERN]

lists where they disagree. Some cases abort TensorFlow, so a worker process runs them.
"""

import collections
import json
import os
import random
import re
import resource
import signal
import subprocess
import sys

import numpy as np

from graphdsl import emit, registry, rules
from graphdsl.diagnostics import NOWHERE, DiagnosticError
from graphdsl.edit.assembler import Assembler
from graphdsl.engine import messages
from graphdsl.engine.capi import TensorFlowError
from graphdsl.engine.session import Options, Session
from graphdsl.engine.shape_inference import ShapeInference
from graphdsl.ir import arrays, dtypes
from graphdsl.ir.graph import Graph, Shape, Versions
from graphdsl.ir.model import Model
from tests import support
from tests.rules import examples, sparse_examples

LETTERS = {"f": "float32", "i": "int32", "l": "int64", "b": "bool", "c": "complex64"}
LETTERS |= {"s": "string", "u": "uint8", "v": "float32", "r": "float32"}
OTHER_DTYPES = [
    "float16",
    "float64",
    "bfloat16",
    "int32",
    "int64",
    "uint8",
    "int8",
    "bool",
    "string",
]
# What building raises when a mutation made something that is no tensor or attribute.
NO_NODE = (DiagnosticError, TypeError, ValueError, AttributeError, OverflowError, KeyError)
Fed = collections.namedtuple("Fed", "letter dtype dims")
Made = collections.namedtuple("Made", "op fields")


def parsed(value):
    if isinstance(value, list):
        return [parsed(item) for item in value]
    if isinstance(value, dict):
        return Made(op := registry.get(value["op"]), fields_of(op, value))
    if isinstance(value, str) and (match := re.fullmatch(r"(\w)(\[.*\])", value)):
        return Fed(match[1], LETTERS[match[1]], json.loads(match[2]))
    return value


def fields_of(op, given):
    known = {arg.name for arg in op.inputs} | (op.attrs.keys() - op.inferred)
    return {key: parsed(value) for key, value in given.items() if key in known}


def uses(pattern=""):
    for names, given in examples.EXAMPLES + sparse_examples.EXAMPLES:
        for op in map(registry.get, names.split()):
            if re.search(pattern, op.name):
                yield op, fields_of(op, given)


def mutated(value, rng):
    if isinstance(value, Made):
        return value._replace(fields=variant(*value, rng))
    if isinstance(value, Fed):
        dims = list(value.dims)
        if rng.random() < 0.3 or not dims:
            choices = [dims[1:], dims[:-1], [], [1, *dims], [2, *dims], [*dims, 1]]
            return value._replace(dims=rng.choice(choices))
        at = rng.randrange(len(dims))
        dims[at] = rng.choice(
            [1, 1, dims[at] + 1, dims[at] + 1, max(dims[at] - 1, 1), dims[at] * 2, 0]
        )
        return value._replace(dims=dims)
    if isinstance(value, list):
        if not value or rng.random() < 0.2:
            return rng.choice([value[1:], value + value[-1:], [value], value[::-1], *value[:1]])
        at = rng.randrange(len(value))
        item = rng.choice(value) if rng.random() < 0.15 else mutated(value[at], rng)
        return [*value[:at], item, *value[at + 1 :]]
    if isinstance(value, bool):
        return not value
    if isinstance(value, int | float) and rng.random() < 0.1:
        return rng.choice([[value], [value, value]])
    if isinstance(value, int):
        return rng.choice([-1, -1, 0, 1, 2, 3, -2, -3, value + 1, value - 1, 9, -9])
    if isinstance(value, float):
        return rng.choice([0.0, -value, -1.0, 0.5, 1.0, 1.5, 9.0])
    return rng.choice([value, value + value[-1:], value[:-1], value[1:]])


def variant(op, given, rng):
    """The use with one or two fields changed."""
    fields = dict(given)
    free = {k: list(v) if isinstance(v, tuple) else v for k, v in op.defaults.items()}
    free = {k: v for k, v in free.items() if k not in op.inferred and not k.startswith("seed")}
    for _ in range(rng.choice([1, 1, 1, 2])):
        name = rng.choice([*fields, *fields, *free])
        value, attr = fields.get(name, free.get(name)), op.attrs.get(name)
        if rng.random() < 0.05:
            fields = {k: retyped(v, rng.getstate()) for k, v in fields.items()}
        elif attr and attr.allowed:
            fields[name] = rng.choice(attr.allowed)
        elif attr and attr.kind == "type":
            fields[name] = rng.choice(OTHER_DTYPES)
        elif isinstance(value, Fed | Made | list | int | float | str | bytes):
            fields[name] = mutated(value, rng)
    return fields


def retyped(value, state):
    """Equal states give equal dtypes, so that the inputs still agree."""
    if isinstance(value, list):
        return [retyped(item, state) for item in value]
    if not isinstance(value, Fed) or value.dtype != "float32":
        return value
    rng = random.Random()
    rng.setstate(state)
    return value._replace(dtype=rng.choice(OTHER_DTYPES))


def sample(dtype, dims):
    """Values that no op objects to: positive, and as a matrix symmetric and invertible."""
    if dtype is dtypes.STRING:
        return np.full(dims, b"a b", object)
    eye = np.eye(*dims[-2:]) if len(dims) > 1 and dtype.kind != "int" else 0
    return (np.full(dims, 1 if dtype.kind == "int" else 0.1) + 0.8 * eye).astype(dtype.numpy)


def build(op, fields, blur=None):
    """The graph and its feeds. `blur` hides some of the shapes from the build."""
    graph = Graph(Versions(registry.GRAPH_VERSION))
    add, feeds, after = Assembler(graph, "", NOWHERE), {}, []

    def tensor(value):
        if isinstance(value, Made):
            return node(*value)
        if not isinstance(value, Fed):
            return value
        dtype, dims = dtypes.BY_NAME[value.dtype], tuple(value.dims)
        if blur and blur.random() < 0.6:
            dims = tuple(blur.choice([d, None]) for d in dims) if blur.random() < 0.8 else None
        fed = add.placeholder(dtype, dims)
        feeds[fed] = sample(dtype, value.dims)
        if value.letter == "r":
            return add.add("Assign", add.add("VariableV2", dtype=dtype, shape=Shape(dims)), fed)
        if value.letter == "v":
            held = add.add("VarHandleOp", dtype=dtype, shape=Shape(dims), shared_name=fed.node)
            after.append(add.add("AssignVariableOp", held, fed).node)
            return held
        return fed

    def node(op, fields, name=""):
        inputs = [
            list(map(tensor, fields[arg.name])) if arg.is_list else tensor(fields[arg.name])
            for arg in op.inputs
        ]
        attrs = {k: attribute(op.attrs[k].kind, v) for k, v in fields.items() if k in op.attrs}
        if op.name == "AccumulateNV2":
            attrs["shape"] = Shape(tuple(fields["inputs"][0].dims))
        for arg, value in zip(op.inputs, inputs, strict=True):
            if not arg.is_list and not hasattr(value, "port"):
                arrays.convert(value, arg.dtype or arrays.natural_dtype(value))
        return add.add(op.name, *inputs, name=name, after=after, **attrs)

    node(op, fields, "it")
    emit.to_bytes(graph)
    return graph, feeds


def attribute(kind, value):
    if kind in ("list(type)", "list(shape)"):
        return [attribute(kind[5:-1], item) for item in value]
    if kind == "type" and isinstance(value, str):
        return dtypes.BY_NAME[value]
    return Shape(tuple(value)) if kind == "shape" else value


def cases(count, seed, pattern):
    for number, (op, given) in enumerate(uses(pattern)):
        for index in range(count):
            rng = random.Random(f"{seed} {number} {index}")
            yield op, variant(op, given, rng) if index else given, rng if index % 4 == 3 else None


def judge(graph):
    """The rules' errors and warnings for a CPU, or None if TensorFlow itself refuses the graph."""
    inference = ShapeInference(graph)
    if inference.verify():
        return None
    found = list(rules.findings(Model(graph, "case"), inference, "cpu"))
    return [[f.severity, f.field, f.message] for f in found]


def run(graph, feeds):
    """TensorFlow's complaint, or None if the node runs."""
    typed = [(ref, registry.tensor_type(graph, ref)) for ref in feeds]
    try:
        with Session.open(emit.to_bytes(graph), Options(inline=True)) as session:
            session.prepare(typed, [], ["it"])(list(feeds.values()))
    except TensorFlowError as error:
        return messages.gist(error.message)
    return None


def shown(value):
    if isinstance(value, Made):
        return f"{value.op.name}{shown(value.fields)}"
    if isinstance(value, Fed):
        return f"{value.dtype}{value.dims}"
    if isinstance(value, dict):
        return f"({', '.join(f'{key}={shown(item)}' for key, item in value.items())})"
    return f"[{','.join(map(shown, value))}]" if isinstance(value, list) else repr(value)


def work(count, seed, pattern, start):
    """Prints each case before it is built, again before it runs, and again with the outcome."""
    # Some kernels answer a negative size by taking all the memory there is.
    resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31))
    for index, (op, fields, blur) in enumerate(cases(count, seed, pattern)):
        if index < start:
            continue
        try:
            graph, feeds = build(op, fields, blur)
        except NO_NODE:
            continue
        case = {"index": index, "op": op.name, "fields": shown(fields), "blurred": bool(blur)}
        case["original"] = index % count == 0
        case["empty"] = any(not array.size for array in feeds.values())
        signal.alarm(20)
        print(json.dumps(case | {"found": [], "failure": "aborted in the check"}), flush=True)
        case["found"] = judge(graph)
        if case["found"] is None:
            print(json.dumps(case), flush=True)
        else:
            print(json.dumps(case | {"failure": "aborted"}), flush=True)
            print(json.dumps(case | {"failure": run(graph, feeds)}), flush=True)


def outcomes(count, seed=0, pattern=""):
    """Each case that TensorFlow accepts at build time."""
    found, start = {}, 0
    env = os.environ | {"TF_ENABLE_ONEDNN_OPTS": "0", "TF_CPP_MIN_LOG_LEVEL": "3"}
    while True:
        code = f"from {__spec__.name} import work; work({count}, {seed}, {pattern!r}, {start})"
        command = [sys.executable, "-c", code]
        done = subprocess.run(command, capture_output=True, text=True, cwd=support.ROOT, env=env)
        found |= {case["index"]: case for case in map(json.loads, done.stdout.splitlines())}
        assert done.returncode <= 0, done.stderr
        if done.returncode == 0:
            return [case for case in found.values() if case["found"] is not None]
        assert max(found) >= start, done.stderr
        # An earlier kernel may have damaged the heap, so a surprising death gets a fresh worker.
        last = max(found)
        start = last if last > start and found[last]["found"] == [] else last + 1


def errors(case):
    return [item[1:] for item in case["found"] if item[0] == "error"]


def missed(case):
    """With shapes hidden, the rules cannot be expected to know."""
    return case["failure"] and not errors(case) and not case["blurred"]


def wrongly_refused(case):
    """With nothing to compute, a kernel returns before its checks."""
    return errors(case) and not case["failure"] and not case["empty"]


if __name__ == "__main__":
    count, seed, pattern = [*sys.argv[1:], *["0", ""][len(sys.argv) - 2 :]]
    all_cases, groups = outcomes(int(count), int(seed), pattern), collections.defaultdict(list)
    for case in all_cases:
        if missed(case) or wrongly_refused(case):
            text = f"MISSED {case['failure']}" if missed(case) else f"REFUSED {errors(case)[0][1]}"
            groups[case["op"], re.sub(r"\[.*\]|-?\d+", "#", text)[:70]].append((text, case))
    for (op, _), group in groups.items():
        text, case = min(group, key=lambda item: item[1]["empty"])
        print(f"{op} x{len(group)} {text[:150]}\n    {case['fields']}")
    print(f"{len(all_cases)} cases, {sum(map(len, groups.values()))} disagreements")
