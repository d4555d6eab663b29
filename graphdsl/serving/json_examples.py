"""The JSON of the classify and regress methods, whose models read serialised tf.Examples."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from graphdsl.diagnostics import quoted
from graphdsl.ir import dtypes
from graphdsl.ir.graph import Array
from graphdsl.proto import pool
from graphdsl.serving.json_pieces import LISTS, NonFinite, pieces
from graphdsl.serving.json_replies import write_rows, write_tensor
from graphdsl.serving.json_tensors import read_floats, read_string
from graphdsl.serving.rest_errors import RestError
from graphdsl.support import files

# Each example gets a copy of the context, so a small request could ask for any amount of memory.
_MOST_CONTEXT_BYTES = 1 << 29

_LISTS = {
    float: "float_list",
    NonFinite: "float_list",
    int: "int64_list",
    bool: "int64_list",
    str: "bytes_list",
    dict: "bytes_list",
}


def read_examples(request: Mapping[str, Any]) -> Array:
    examples = request.get("examples")
    if type(examples) not in LISTS or not examples:
        raise RestError("Expecting 'examples' to be a list/array that is not empty")
    # Messages end to end parse as one, in which the later value of a feature wins.
    context = _serialised(request.get("context", {}))
    if len(context) * len(examples) > _MOST_CONTEXT_BYTES:
        limit = files.human_size(_MOST_CONTEXT_BYTES)
        raise RestError(f"A copy of 'context' for each example is over the limit of {limit}", 413)
    return np.array([context + _serialised(example) for example in examples], object)


def _serialised(features: Any) -> bytes:
    if type(features) is not dict:
        raise RestError(f"Example must be JSON object but got {quoted(features)}")
    example = pool.message("Example")()
    for name, value in features.items():
        try:
            feature = example.features.feature[name]
            for items in pieces(value if type(value) in LISTS else [value]):
                _extend(feature, items, name)
        except ValueError:
            raise RestError(f"Feature: {quoted(name)} does not fit a tf.Example") from None
    return example.SerializeToString()  # type: ignore[no-any-return]


def _extend(feature: Any, items: list[Any], name: str) -> None:
    fields = {_LISTS.get(type(item), "") for item in items}
    if kind := feature.WhichOneof("kind"):
        fields.add(kind)
    if len(fields) > 1 or "" in fields:
        raise RestError(f"Unexpected element type in feature: {quoted(name)}")
    if "float_list" in fields:
        floats = read_floats(items, dtypes.FLOAT32, f"Feature {quoted(name)}")
        feature.float_list.value.extend(floats.tolist())
    elif "int64_list" in fields:
        feature.int64_list.value.extend(map(int, items))
    elif fields:
        feature.bytes_list.value.extend(map(read_string, items))


def write_regression(outputs: Mapping[str, Array], count: int) -> dict[str, Any]:
    values = outputs.get("outputs")
    if values is None or values.dtype != np.float32 or values.shape not in ((count,), (count, 1)):
        raise RestError("Expected a float output called outputs, with one value for each example")
    return {"results": write_tensor(values.reshape(count))}


def write_classification(outputs: Mapping[str, Array], count: int) -> dict[str, Any]:
    shapes = {outputs[name].shape for name in ("classes", "scores") if name in outputs}
    shape = shapes.pop() if len(shapes) == 1 else ()
    classes = outputs.get("classes", np.full(shape, b"", object))
    scores = outputs.get("scores", np.zeros(shape, np.float32))
    if shape[:-1] != (count,) or classes.dtype != object or scores.dtype != np.float32:
        raise RestError("Expected string classes or float scores, with one row for each example")
    columns = {"classes": classes, "scores": scores}
    return {"results": write_rows(columns, lambda row: list(zip(*row, strict=True)))}
