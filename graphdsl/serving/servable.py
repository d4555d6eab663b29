"""One loaded version of a model, which responds to request bodies."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from google.protobuf import json_format

from graphdsl.diagnostics import DiagnosticError, SpecError, quoted, spec_error
from graphdsl.engine import messages
from graphdsl.engine.capi import TensorFlowError
from graphdsl.engine.session import Options, Session
from graphdsl.formats.reading import read_with_meta_graph
from graphdsl.ir import dtypes
from graphdsl.ir.graph import Array, Graph
from graphdsl.ir.model import DEFAULT_SIGNATURE, Model, Signature
from graphdsl.proto import attr_protos
from graphdsl.registry.traits import ENTER_OPS, LOOP_OPS
from graphdsl.runtime import running
from graphdsl.serving import json_examples, json_replies, json_tensors
from graphdsl.serving.rest_errors import RestError

TAGS = ["serve"]
# Marks the export of a spec. Other signatures may be loose, as TensorFlow Serving's own are.
EXACT_SHAPES = "graphdsl_exact_shapes"
_UNTIMED = nullcontext()


class Function:
    """One signature, looked up once for each choice of inputs."""

    def __init__(
        self, session: Session, signature: Signature, defaults: Mapping[str, Array], echo: bool
    ) -> None:
        self.inputs = {name: item.dtype for name, item in signature.inputs.items()}
        self.declared = {
            name: item._replace(optional=item.optional or name in defaults)
            for name, item in signature.inputs.items()
        }
        self._defaults = defaults
        self._prepare = lru_cache(maxsize=64)(partial(_prepare, session, signature, echo))
        self._prepare(tuple(self.inputs))

    def __call__(self, arrays: Sequence[Array | None]) -> dict[str, Array]:
        """Runs on an array for each of `inputs`. None stands for an optional input's default."""
        given = zip(self.inputs, arrays, strict=True)
        values = ((name, self._defaults.get(name) if a is None else a) for name, a in given)
        feeds = {name: value for name, value in values if value is not None}
        return self._prepare(tuple(feeds))(list(feeds.values()))


def _prepare(
    session: Session, signature: Signature, echo: bool, names: tuple[str, ...]
) -> Callable[[list[Array]], dict[str, Array]]:
    feeds = [(signature.inputs[name].tensor, signature.inputs[name].dtype) for name in names]
    fed = [tensor for tensor, _ in feeds] if echo else []
    fetches = [tensor for tensor in signature.outputs.values() if tensor not in fed]
    call = session.prepare(feeds, fetches)

    def run(arrays: list[Array]) -> dict[str, Array]:
        found = dict(zip(fed, arrays, strict=False))
        found.update(zip(fetches, call(arrays) if fetches else (), strict=True))
        return {name: found[tensor] for name, tensor in signature.outputs.items()}

    return run


class Servable:
    """A thread-safe session that is never closed: it is freed when the last request lets go."""

    def __init__(self, folder: Path, options: Options, echo: bool = False) -> None:
        """Loads a version, or raises SpecError if it could not serve requests.

        With `echo`, an output may be an input's own tensor, which TensorFlow refuses to fetch.
        """
        model, meta = read_with_meta_graph(folder)
        _require_usable(model)
        self._has_exact_shapes = EXACT_SHAPES in meta.collection_def
        defaults = {name: _defaults(model, name, meta) for name in model.signatures}
        # A call on the caller's thread is quicker, but TensorFlow cannot cancel it.
        if running.runs_best_inline(model.graph) and not _has_loop(model.graph):
            options = options._replace(inline=True, timeout_ms=0)
        self._folder = folder.absolute()  # so that TensorFlow cannot take the path for a URL
        tags = list(meta.meta_info_def.tags)
        try:
            session = Session.load_saved_model(self._folder, tags, options)
            self.functions = {
                name: Function(session, signature, defaults[name], echo)
                for name, signature in model.signatures.items()
            }
        except TensorFlowError as error:
            message = f"TensorFlow cannot load the SavedModel: {messages.gist(error.message)}"
            raise spec_error("cannot-load", message, None, model.origin) from None
        self.signature_defs = {
            name: json_format.MessageToDict(
                proto, always_print_fields_with_no_presence=True, preserving_proto_field_name=True
            )
            for name, proto in sorted(meta.signature_def.items())
        }

    def respond(
        self, method: str, body: bytes, timer: AbstractContextManager[None] = _UNTIMED
    ) -> bytes:
        """Returns the response to a predict, classify or regress request. Raises RestError.

        The model runs inside `timer`; the JSON is read and written outside it.
        """
        request = json_tensors.parse(body)
        function = self._function(request.get("signature_name", ""))
        if method == "predict":
            arrays = json_tensors.read_inputs(request, function.declared)
            if self._has_exact_shapes:
                json_tensors.check_shapes(arrays, function.declared)
        else:
            arrays = _read_examples(method, function, request)
        try:
            with timer:
                outputs = function(arrays)
        except TensorFlowError as error:
            raise RestError.of(error, self._folder) from None
        del arrays  # they may be large, and so may the response
        if method == "predict":
            response = json_replies.write_outputs(outputs, "instances" in request)
        elif method == "regress":
            response = json_examples.write_regression(outputs, len(request["examples"]))
        else:
            response = json_examples.write_classification(outputs, len(request["examples"]))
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


def _read_examples(method: str, function: Function, request: dict[str, Any]) -> list[Array | None]:
    required = {name for name, item in function.declared.items() if not item.optional}
    if required - {"inputs"} or function.inputs.get("inputs") is not dtypes.STRING:
        raise RestError(f"Expected a {method} signature, with one string input called inputs")
    examples = json_examples.read_examples(request)
    return [examples if name == "inputs" else None for name in function.inputs]


def _has_loop(graph: Graph) -> bool:
    nodes = (node for body in graph.bodies() for node in body.nodes.values())
    return any(node.op in LOOP_OPS or node.op in ENTER_OPS for node in nodes)


def _defaults(model: Model, signature: str, meta: Any) -> dict[str, Array]:
    """Returns the values of a SignatureDef's `defaults`."""
    protos, found = meta.signature_def[signature].defaults, {}
    for name, item in model.signatures[signature].inputs.items():
        if name in protos:
            try:
                tensor = attr_protos.read_tensor(protos[name])
            except DiagnosticError as error:
                raise _unusable(
                    model, f"in the default of {quoted(name)}, {error.message}"
                ) from None
            if tensor.dtype is not item.dtype:
                problem = f"the default of {quoted(name)} is {tensor.dtype}, not {item.dtype}"
                raise _unusable(model, problem)
            found[name] = tensor.array()
    return found


def _require_usable(model: Model) -> None:
    """Raises for faults that TensorFlow's loader lets pass, and that then fail every request."""
    if not any(item.outputs and item.method is not None for item in model.signatures.values()):
        raise _unusable(model, "it has no signature")
    if model.restore and not model.restore.has_values:
        raise _unusable(model, "its variables/variables.index is missing")


def _unusable(model: Model, problem: str) -> SpecError:
    hint = "write it again with `graphdsl export`"
    return spec_error("cannot-load", f"this cannot be served: {problem}", hint, model.origin)
