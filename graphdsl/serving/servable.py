"""One loaded version of a model, which responds to request bodies."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from google.protobuf import json_format

from graphdsl.diagnostics import quoted, spec_error
from graphdsl.engine import messages
from graphdsl.engine.capi import TensorFlowError
from graphdsl.engine.session import Options, Session
from graphdsl.formats.reading import read_with_meta_graph
from graphdsl.ir.graph import Array
from graphdsl.ir.model import Model, Signature
from graphdsl.runtime import running
from graphdsl.serving import json_examples, json_tensors
from graphdsl.serving.rest_errors import RestError
from graphdsl.serving.signatures import DEFAULT_SIGNATURE

TAGS = ["serve"]


class Function:
    """One signature, looked up once."""

    def __init__(self, session: Session, signature: Signature) -> None:
        self.inputs = {name: item.dtype for name, item in signature.inputs.items()}
        self._outputs = list(signature.outputs)
        feeds = [(item.tensor, item.dtype) for item in signature.inputs.values()]
        self._call = session.prepare(feeds, list(signature.outputs.values()))

    def __call__(self, arrays: list[Array]) -> dict[str, Array]:
        return dict(zip(self._outputs, self._call(arrays), strict=True))


class Servable:
    """A thread-safe session that is never closed: it is freed when the last request lets go."""

    def __init__(self, folder: Path, options: Options) -> None:
        """Loads a version, or raises SpecError if it could not serve requests."""
        model, meta = read_with_meta_graph(folder)
        _require_usable(model)
        options = options._replace(inline=running.runs_best_inline(model.graph))
        try:
            # Absolute, so that TensorFlow cannot take the path for a URL.
            session = Session.load_saved_model(folder.absolute(), TAGS, options)
            self.functions = {name: Function(session, s) for name, s in model.signatures.items()}
        except TensorFlowError as error:
            message = f"TensorFlow cannot load the SavedModel: {messages.gist(error.message)}"
            raise spec_error("cannot-load", message, None, model.origin) from None
        self.signature_defs = {
            name: json_format.MessageToDict(
                proto, always_print_fields_with_no_presence=True, preserving_proto_field_name=True
            )
            for name, proto in sorted(meta.signature_def.items())
        }

    def respond(self, method: str, body: bytes) -> bytes:
        """Returns the response to a predict, classify or regress request. Raises RestError."""
        request = json_tensors.parse(body)
        function = self._function(request.get("signature_name", ""))
        try:
            if method == "predict":
                outputs = function(json_tensors.read_inputs(request, function.inputs))
                response = json_tensors.write_outputs(outputs, "instances" in request)
            else:
                response = _run_on_examples(method, function, request)
        except TensorFlowError as error:
            raise RestError.of(error) from None
        return json_tensors.dump(response)

    def _function(self, name: Any) -> Function:
        if not isinstance(name, str):
            raise RestError("'signature_name' key must be a string value.")
        name = name or DEFAULT_SIGNATURE
        if name not in self.functions:
            raise RestError(f"Serving signature name: {quoted(name)} not found in signature def")
        if not self.functions[name].inputs:
            raise RestError(f"Failed to get input map for signature: {name}")
        return self.functions[name]


def _run_on_examples(method: str, function: Function, request: dict[str, Any]) -> dict[str, Any]:
    if list(function.inputs) != ["inputs"] or function.inputs["inputs"].kind != "string":
        raise RestError(f"Expected a {method} signature, with one string input called inputs")
    examples = json_examples.read_examples(request)
    if method == "regress":
        return json_examples.write_regression(function([examples]), len(examples))
    return json_examples.write_classification(function([examples]), len(examples))


def _require_usable(model: Model) -> None:
    """Raises for faults that TensorFlow's loader lets pass, and that then fail every request."""
    if not any(item.outputs and item.method is not None for item in model.signatures.values()):
        problem = "it has no signature"
    elif model.restore and not model.restore.has_values:
        problem = "its variables/variables.index is missing"
    else:
        return
    hint = "write it again with `graphdsl export`"
    raise spec_error("cannot-load", f"this cannot be served: {problem}", hint, model.origin)
