"""The shell commands that serve an export and call it, or convert it."""

from __future__ import annotations

import math
import shlex
from pathlib import Path
from typing import Any

import numpy as np

from graphdsl.ir import dtypes
from graphdsl.ir.graph import Array
from graphdsl.ir.model import DEFAULT_SIGNATURE, Input, Model
from graphdsl.serving import json_replies, json_tensors
from graphdsl.serving.signatures import default_of
from graphdsl.serving.versions import model_name
from graphdsl.serving.warmup import FILE, Request

PORT = 8501
BODY_FILE = FILE.with_name("example_request.json")
LONGEST_INLINE_BODY = 400
_MOST_VALUES = 2_000_000


def example_body(model: Model, requests: list[Request]) -> bytes | None:
    """Returns a predict request (a test's, or defaults and zeros), if REST can call the model."""
    name = DEFAULT_SIGNATURE if DEFAULT_SIGNATURE in model.signatures else min(model.signatures)
    inputs = model.signatures[name].inputs
    if not inputs or any(item.dtype not in json_tensors.CARRIED for item in inputs.values()):
        return None
    values = next((request.inputs for request in requests if request.signature == name), None)
    values = values or {key: _example(model, item) for key, item in inputs.items()}
    if sum(math.prod(value.shape) for value in values.values()) > _MOST_VALUES:
        return None
    body: dict[str, Any] = {} if name == DEFAULT_SIGNATURE else {"signature_name": name}
    body["inputs"] = {key: _as_json(value) for key, value in values.items()}
    return json_tensors.dump(body)


def _example(model: Model, item: Input) -> Array:
    if default := default_of(model, item):
        return default.array()
    shape = [size if type(size) is int else 1 for size in (item.dims or ())]
    zero = np.array(b"" if item.dtype is dtypes.STRING else 0, item.dtype.numpy)
    return np.broadcast_to(zero, (1,) if item.dims is None else shape)


def _as_json(value: Array) -> Any:
    try:
        is_text = not value.dtype.hasobject or b"".join(value.flat).decode().isprintable()
    except UnicodeDecodeError:
        is_text = False
    return json_replies.to_json(value, "" if is_text else "_bytes")


def to_convert(version: Path, converter: str) -> str:
    folder, name = str(version), model_name(version.parent)
    program = (
        "import sys, tensorflow as tf; "
        "model = tf.lite.TFLiteConverter.from_saved_model(sys.argv[1]).convert(); "
        'open(sys.argv[2], "wb").write(model)'
    )
    to_onnx = ["python", "-m", "tf2onnx.convert", "--opset", "17"]
    words = {
        "tflite": ["python", "-c", program, folder, f"{name}.tflite"],
        "onnx": [*to_onnx, "--saved-model", folder, "--output", f"{name}.onnx"],
        "tfjs": ["tensorflowjs_converter", "--input_format=tf_saved_model", folder, f"{name}_web"],
    }
    return f"Convert it with:\n  {shlex.join(words[converter])}"


def to_serve(version: Path, body: bytes | None, gpu: bool) -> str:
    base = version.parent.resolve()
    name = model_name(version.parent)
    native = [f"--rest_api_port={PORT}", f"--model_name={name}", f"--model_base_path={base}"]
    # The value of --mount is a row of CSV.
    source = f"source={base}"
    source = '"' + source.replace('"', '""') + '"' if set(source) & set(',"\n') else source
    docker = ["docker", "run", "--rm", *(["--gpus", "all"] if gpu else [])]
    docker += ["-p", f"127.0.0.1:{PORT}:{PORT}", "-e", f"MODEL_NAME={name}"]
    docker += ["--mount", f"type=bind,{source},target=/models/{name},readonly"]
    docker += ["tensorflow/serving:latest-gpu" if gpu else "tensorflow/serving"]
    url = f"http://127.0.0.1:{PORT}/v1/models/{name}"
    if body is None:
        curl = ["curl", f"{url}/metadata"]
    else:
        is_long = len(body) > LONGEST_INLINE_BODY
        data = f"@{base / version.name / BODY_FILE}" if is_long else body.decode()
        curl = ["curl", f"{url}:predict", "-d", data]
    own = ["graphdsl", "serve", str(version.parent.absolute())]
    servers = (["tensorflow_model_server", *native], docker, own)
    lines = ["Serve it with one of:", *(f"  {shlex.join(words)}" for words in servers)]
    return "\n".join([*lines, "Then call it:", f"  {shlex.join(curl)}"])
