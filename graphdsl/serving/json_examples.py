"""The JSON of the classify and regress methods, whose models read serialised tf.Examples."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from graphdsl.diagnostics import quoted
from graphdsl.ir.graph import Array
from graphdsl.proto import pool
from graphdsl.serving.json_tensors import read_string, to_json
from graphdsl.serving.rest_errors import RestError

_LISTS = {
    float: "float_list",
    int: "int64_list",
    bool: "int64_list",
    str: "bytes_list",
    dict: "bytes_list",
}


def read_examples(request: Mapping[str, Any]) -> Array:
    examples = request.get("examples")
    if type(examples) is not list or not examples:
        raise RestError("Expecting 'examples' to be a list/array that is not empty")
    # Messages end to end parse as one, in which the later value of a feature wins.
    context = _serialised(request.get("context", {}))
    return np.array([context + _serialised(example) for example in examples], object)


def _serialised(features: Any) -> bytes:
    if type(features) is not dict:
        raise RestError(f"Example must be JSON object but got {quoted(features)}")
    example = pool.message("Example")()
    for name, value in features.items():
        items = value if type(value) is list else [value]
        lists = {_LISTS.get(type(item), "") for item in items}
        if len(lists) > 1 or "" in lists:
            raise RestError(f"Unexpected element type in feature: {quoted(name)}")
        try:
            feature = example.features.feature[name]
            for field in lists:
                convert: Any = {"bytes_list": read_string, "int64_list": int}.get(field, float)
                getattr(feature, field).value.extend(map(convert, items))
        except ValueError:
            raise RestError(f"Feature: {quoted(name)} does not fit a tf.Example") from None
    return example.SerializeToString()  # type: ignore[no-any-return]


def write_regression(outputs: Mapping[str, Array], count: int) -> dict[str, Any]:
    values = outputs.get("outputs")
    if values is None or values.dtype != np.float32 or values.shape not in ((count,), (count, 1)):
        raise RestError("Expected a float output called outputs, with one value for each example")
    return {"results": to_json(values.reshape(count))}


def write_classification(outputs: Mapping[str, Array], count: int) -> dict[str, Any]:
    shapes = {outputs[name].shape for name in ("classes", "scores") if name in outputs}
    shape = shapes.pop() if len(shapes) == 1 else ()
    classes = outputs.get("classes", np.full(shape, b"", object))
    scores = outputs.get("scores", np.zeros(shape, np.float32))
    if shape[:-1] != (count,) or classes.dtype != object or scores.dtype != np.float32:
        raise RestError("Expected string classes or float scores, with one row for each example")
    rows = zip(to_json(classes), to_json(scores), strict=True)
    return {"results": [list(zip(*row, strict=True)) for row in rows]}
