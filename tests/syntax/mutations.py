"""Spoiling a valid spec at random, as data or as text."""

import copy
import shutil

import yaml

from graphdsl import emit, pipeline, registry
from graphdsl.diagnostics import Report, SpecError
from graphdsl.engine import capi
from tests import support

# fmt: off
VALUES = [
    None, True, False, 0, 1, -1, -2, 2, 3, 7, 0.5, -0.0, 1e39, float("nan"), float("inf"), 2**31,
    2**63, -(2**63), 10**30, "", " ", "é", "a b", "\0", "^x", "x:1", "x.y", "x/y", "/", ".", "_x",
    "init", "save", "float32", "int64", "bool", "string", "resource", "variant", "float32_ref",
    "complex64", "qint8", "float32[]", "float32[?, 2]", "int32[0]", "string[n]", "$T[..., n]",
    "$", "$$", "$x", "$(", "$(1/0)", "$([1, 2])", "$(None)", "$('a')", "$([])", "$seed", "$index",
    "$training", "$batch", "/CPU:0", "/GPU:7", "/job:", "std.dense", "std.dropout", b"\xff",
    [], [[]], [0], [-1], [1, 2], [None], [[1], [1, 2]], ["a", 1], [2**40, 2**40], {}, {"a": 1},
    {"value": "text"}, {"value": []}, {"value": 1, "shape": [2**31]}, {"file": "none.npy"},
    {"value": 1, "dtype": "resource"}, {"asset": "vocabulary.txt"}, {"op": "NoOp"},
    {"op": "Const"}, {"op": "Placeholder", "dtype": "float32"}, {"use": "std.dense"},
    {"uniform": [1, 0]}, {"normal": [0, -1]},
]
KEYS = [
    "op", "use", "repeat", "when", "after", "device", "attrs", "allow", "dtype", "shape", "value",
    "default", "init", "T", "N", "name", "params", "inputs", "outputs", "nodes", "constants",
    "variables", "subgraphs", "signatures", "versions", "function", "file", "compact", "", "a.b",
    "_class", "_output_shapes", "x/y",
]
# fmt: on
SCRAPS = [*"{}[]:,#&*!|>'\"%@`?-$\t\n \\", "  ", ": ", "- ", "---\n", "<<: ", "&a ", "*a", "!!set "]


def prepare(folder):
    """Copies the example specs, and what they name, to a folder. Returns their texts."""
    shutil.copytree(support.SPECS, folder, dirs_exist_ok=True)
    return [path.read_text() for path in sorted(folder.glob("*.yaml"))]


def mutated(text, random):
    if random.random() < 0.2:
        return _mutated_text(text, random)
    data = yaml.load(text, yaml.CSafeLoader)
    for _ in range(random.choice((1, 1, 2, 3))):
        _mutate_data(data, random)
    return yaml.dump(data, Dumper=yaml.CSafeDumper, sort_keys=False)


def _mutated_text(text, random):
    start = random.randrange(len(text))
    end = start + random.choice((0, 1, 1, 2, 5, 40))
    return text[:start] + random.choice(["", text[start:end] * 2, *SCRAPS]) + text[end:]


def _places(data):
    pending, found = [data], []
    while pending:
        holder = pending.pop()
        for key in holder if isinstance(holder, dict) else range(min(len(holder), 4)):
            found.append((holder, key))
            if isinstance(holder[key], dict | list):
                pending.append(holder[key])
    return found


def _mutate_data(data, random):
    places = _places(data)
    if not places:
        return
    (holder, key), (other, other_key) = random.choice(places), random.choice(places)
    value = copy.deepcopy(random.choice([random.choice(VALUES), other[other_key], other_key]))
    action = random.choice(("set", "set", "set", "wrap", "delete", "add", "rename"))
    if key == "op" and action == "set":
        holder[key] = random.choice(sorted(registry.names()))
    elif action == "delete":
        del holder[key]
    elif action == "wrap":
        holder[key] = [holder[key]]
    elif action == "set" or isinstance(holder, list):
        holder[key] = value
    else:
        name = random.choice([random.choice(KEYS), other_key])
        holder[name] = value if action == "add" else holder.pop(key)


def builds_or_is_refused(path, device=None):
    """True if it builds, and TensorFlow loads the result. False if it gets diagnostics."""
    report = Report()
    try:
        # Short of autodiff, whose process would take seconds to start for each spec.
        model = pipeline.read(path, None, report).model
        model.gradients = []
        data = emit.to_bytes(pipeline.for_device(model, device, report).graph)
    except SpecError as error:
        assert any(found.severity == "error" for found in error.diagnostics)
        assert all(found.file and str(found) for found in error.diagnostics), error
        return False
    capi.tf.TF_DeleteGraph(capi.new_graph(data))
    return True
