"""Warm-up requests: a spec's tests, as the PredictionLog records that the real server replays."""

from __future__ import annotations

import os
from pathlib import Path
from typing import NamedTuple

from graphdsl import emit, registry
from graphdsl.diagnostics import DiagnosticError, Report, quoted
from graphdsl.edit.assembler import Assembler
from graphdsl.engine.capi import TensorFlowError
from graphdsl.engine.messages import gist
from graphdsl.engine.session import Options
from graphdsl.ir import arrays, dtypes
from graphdsl.ir.graph import Array, Graph, Shape, Tensor, Versions
from graphdsl.ir.model import Model, Test
from graphdsl.proto import attr_protos, pool
from graphdsl.runtime.running import Runner
from graphdsl.serving import checkpoint, checks, signatures
from graphdsl.serving.servable import Servable

FILE = Path("assets.extra", "tf_serving_warmup_requests")
_MOST_REQUESTS = 1000  # the real server refuses a version with more

# Field numbers of TensorFlow Serving's messages, with the wire type of a length-delimited field.
_PREDICT_LOG, _REQUEST, _MODEL_SPEC, _INPUTS = b"\x32", b"\x0a", b"\x0a", b"\x12"
_SIGNATURE_NAME, _KEY, _VALUE = b"\x1a", b"\x0a", b"\x12"


class Request(NamedTuple):
    signature: str
    inputs: dict[str, Array]
    test: Test
    is_whole: bool  # the signature takes all that the test feeds


def from_tests(model: Model) -> list[Request]:
    """Returns a request for each test and signature that it feeds, unless that changes state."""
    requests = []
    for name, signature in model.signatures.items() if model.tests else ():
        if checks.changes_state(model.graph, signature):
            continue
        inputs = signature.inputs.items()
        known = ((item.tensor, signatures.default_of(model, item)) for _, item in inputs)
        defaults = {tensor: default.array() for tensor, default in known if default}
        for test in model.tests:
            values = defaults | {tensor: test.feed[key] for key, tensor in test.fed.items()}
            try:
                feeds = {key: arrays.convert(values[i.tensor], i.dtype) for key, i in inputs}
            except (KeyError, DiagnosticError):
                continue
            is_whole = len(values) == len(feeds) and len(test.fed) == len(test.feed)
            requests.append(Request(name, feeds, test, is_whole))
    return requests[:_MOST_REQUESTS]


def that_run(requests: list[Request], servable: Servable, report: Report) -> list[Request]:
    """Returns the requests that succeed: the real server gives up on a version if one fails."""
    good = []
    for request in requests:
        function, test = servable.functions[request.signature], request.test
        try:
            function([request.inputs[name] for name in function.inputs])
            good.append(request)
        except TensorFlowError as error:
            message = f"the export fails on the test {quoted(test.name)}: {gist(error.message)}"
            failure = DiagnosticError("warm-up-failed", message, key=True)
            if request.is_whole:
                report.refuse(failure, test.origin)
            else:
                report.add(failure, test.origin, "warning")
    return good


def write(requests: list[Request], model: Model, folder: Path) -> None:
    """Writes a TFRecord file, with TensorFlow's own ops."""
    (folder / FILE).parent.mkdir(exist_ok=True)
    assembler = Assembler(Graph(Versions(registry.GRAPH_VERSION)), "", model.origin)
    records = assembler.placeholder(dtypes.STRING, (None,))
    dataset = assembler.add("TensorSliceDataset", [records], output_shapes=[Shape(())])
    done = assembler.add("DatasetToTFRecord", dataset, os.fsencode(folder / FILE), "")
    with Runner(Model(assembler.graph, model.name, model.origin), Options()) as runner:
        checkpoint.run_writer(runner, done.node, {records: [_record(r, model) for r in requests]})


def _record(request: Request, model: Model) -> bytes:
    fields = emit.framed(_MODEL_SPEC, emit.framed(_SIGNATURE_NAME, [request.signature.encode()]))
    for name, item in model.signatures[request.signature].inputs.items():
        tensor = pool.message("TensorProto")()
        attr_protos.write_tensor(tensor, Tensor.of(request.inputs[name], item.dtype))
        key = emit.framed(_KEY, [name.encode()])
        fields += emit.framed(_INPUTS, key + emit.framed(_VALUE, [tensor.SerializeToString()]))
    return b"".join(emit.framed(_PREDICT_LOG, emit.framed(_REQUEST, fields)))
