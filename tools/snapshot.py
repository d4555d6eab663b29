"""Regenerates the registry snapshot from the installed TensorFlow.

    python tools/snapshot.py [FOLDER]

The snapshot holds signatures, kernels and message descriptors: facts, none of TensorFlow's prose.
"""

from __future__ import annotations

import importlib
import inspect
import json
import re
import sys
from pathlib import Path
from typing import Any

from graphdsl.registry import records
from graphdsl.registry.signature import Kernel, Op

SNAPSHOT = Path(__file__).parent.parent / "graphdsl" / "registry"
PROTO_MODULES = (
    "tensorflow.core.example.example_pb2",
    "tensorflow.core.framework.graph_pb2",
    "tensorflow.core.framework.kernel_def_pb2",
    "tensorflow.core.protobuf.config_pb2",
    "tensorflow.core.protobuf.saved_model_pb2",
    "tensorflow.core.protobuf.tensor_bundle_pb2",
)
# An OpDef does not say that it is meant for a TPU or for one of TensorFlow's compilers.
COMPILED = re.compile(
    "TPU|Tpu|Xla|feed|Replica|AllToAll|Collective|Prelinearize|Dedup|SparseCore|Coo|Minibatch"
    "|DTensor|Relayout|Mesh|Mlir|Heartbeat|GlobalIterId"
)


def main(folder: Path) -> None:
    from graphdsl.engine import capi

    # Read before `import tensorflow`, which registers test-only ops as well.
    op_list, kernel_list = capi.all_ops(), capi.all_kernels()
    import tensorflow as tf
    from tensorflow.core.framework import kernel_def_pb2, op_def_pb2

    ops = [records.op_from_proto(op) for op in op_def_pb2.OpList.FromString(op_list).op]
    for op in ops:
        if not op.name.startswith("_") and hasattr(tf.raw_ops, op.name):
            op.public, op.renamed = True, renamed_fields(op, getattr(tf.raw_ops, op.name))
    kernels = records.kernels_from_proto(kernel_def_pb2.KernelList.FromString(kernel_list))
    for op in ops:
        op.is_compiled = op.name not in kernels and bool(COMPILED.search(op.name))
        op.internal = op.name.startswith("_")
        op.successor = successor(op, ops) if op.removed_in is not None else ""

    about = {"tensorflow": tf.__version__, "graph_version": tf.version.GRAPH_DEF_VERSION}
    (folder / "about.json").write_text(json.dumps(about) + "\n")
    write_table(folder / "ops.tsv", {op.name: records.op_to_record(op) for op in ops})
    write_table(folder / "kernels.tsv", {op: merged(found) for op, found in kernels.items()})
    (folder / "descriptors.pb").write_bytes(descriptors())


def successor(removed: Op, ops: list[Op]) -> str:
    """Returns the newest op of the same stem. An OpDef names its replacement only in prose."""
    stem = removed.name.rstrip("V23").removeprefix("Batch")
    current = {op.name for op in ops if op.removed_in is None}
    return next((name for name in (f"{stem}V3", f"{stem}V2", stem) if name in current), "")


def renamed_fields(op: Op, function: Any) -> dict[str, str]:
    """`tf.raw_ops` takes the inputs in order, then the attributes that cannot be inferred."""
    theirs = [name for name in inspect.signature(function).parameters if name != "name"]
    inputs = [arg.name for arg in op.inputs]
    attrs = [name for name in op.attrs if name not in op.inferred]
    pairs = list(zip(inputs, theirs, strict=False))
    theirs = theirs[len(inputs) :]
    pairs += zip(
        [name for name in attrs if name not in theirs],
        [name for name in theirs if name not in attrs],
        strict=True,
    )
    return {ours: other for ours, other in pairs if ours != other}


def merged(kernels: list[Kernel]) -> list[Any]:
    """Kernels that differ in one attribute become one, in an order that does not vary."""
    for name in sorted({name for kernel in kernels for name in kernel.constraints}):
        groups: dict[str, Kernel] = {}
        for kernel in kernels:
            constraints = {k: tuple(sorted(v, key=str)) for k, v in kernel.constraints.items()}
            rest = sorted((k, v if k != name else ()) for k, v in constraints.items())
            group = groups.setdefault(
                repr((kernel.device, rest)), Kernel(kernel.device, constraints)
            )
            if name in constraints:
                union = {*group.constraints[name], *constraints[name]}
                group.constraints[name] = tuple(sorted(union, key=str))
        kernels = list(groups.values())
    return sorted(
        {json.dumps(r): r for r in map(records.kernel_to_record, kernels)}.values(), key=str
    )


def write_table(path: Path, rows: dict[str, Any]) -> None:
    lines = (f"{name}\t{json.dumps(rows[name], separators=(',', ':'))}\n" for name in sorted(rows))
    path.write_text("".join(lines), encoding="utf-8", newline="\n")


def descriptors() -> bytes:
    """Every file that the messages need, each after those that it imports."""
    from google.protobuf import descriptor_pb2

    files: dict[str, Any] = {}

    def add(descriptor: Any) -> None:
        if descriptor.name not in files:
            for dependency in descriptor.dependencies:
                add(dependency)
            files[descriptor.name] = descriptor_pb2.FileDescriptorProto.FromString(
                descriptor.serialized_pb
            )

    for module in PROTO_MODULES:
        add(importlib.import_module(module).DESCRIPTOR)
    return descriptor_pb2.FileDescriptorSet(file=files.values()).SerializeToString(
        deterministic=True
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else SNAPSHOT)
