"""The process behind `client.Autodiff`. Its arguments are op libraries to load.

TensorFlow asks `get_gradient_function` about each node that it passes, in loops and branches too.
This replaces that function, and so can mend a gradient, skip a node, or name the one at fault.
"""

from __future__ import annotations

import copy
import gc
import os
import pickle
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from types import SimpleNamespace
from typing import Any

from graphdsl.engine.autodiff import tf_core, tf_internals
from graphdsl.engine.autodiff.client import (
    MARK,
    OVERRIDE,
    Failure,
    GradientRequest,
    GradientResponse,
    Route,
)
from graphdsl.engine.autodiff.gradients import GRADIENTS, THROUGH, declared, overriding
from graphdsl.engine.autodiff.tf_core import tf
from graphdsl.engine.autodiff.tf_internals import registered
from graphdsl.registry.traits import BRANCH_OPS, CALL_OPS, LOOP_OPS

# For these, no gradient means a gradient of zero. From any other op it means a gap.
_STEPWISE = ("Floor", "Ceil", "Round", "Rint", "FloorDiv", "TruncateDiv")


def respond(request: GradientRequest) -> GradientResponse:
    tf_internals.require()
    graph_def = tf_internals.read_graph_def(request.graph_def)
    tf_internals.require_gradients(_gradient_names(graph_def, request.routes))
    library = copy.deepcopy(graph_def.library)
    del graph_def.library.gradient[:]  # TensorFlow fails to load a loop that calls one of these
    tf_internals.choose_gradients_with(partial(_gradient_function, request.routes, library))
    with tf.Graph().as_default() as graph:
        tf.graph_util.import_graph_def(graph_def, name="")
        tensor = graph.get_tensor_by_name
        of, wrt = tensor(request.of), [tensor(name) for name in request.wrt]
        with graph.name_scope(f"{request.scope}/"):
            upstream = tensor(request.upstream) if request.upstream else None
            found = tf.gradients(of, wrt, upstream, name=f"{request.scope}/")
            names = [None if item is None else tf.convert_to_tensor(item).name for item in found]
    return GradientResponse(graph.as_graph_def().SerializeToString(), names)


def _gradient_names(graph_def: Any, routes: dict[int, Route]) -> Iterator[str]:
    """Yields the names under which TensorFlow's gradients will be looked up."""
    for nodes in (graph_def.node, *(f.node_def for f in graph_def.library.function)):
        for node in (node for node in nodes if MARK in node.attr and node.attr[MARK].i in routes):
            if OVERRIDE in node.attr and node.op not in CALL_OPS:
                yield node.attr[OVERRIDE].s.decode(errors="replace")
            if node.op not in GRADIENTS:
                yield node.op


def _gradient_function(routes: dict[int, Route], library: Any, op: Any) -> Any:
    try:
        mark = op.get_attr(MARK)
    except ValueError:
        return registered(op.type)
    if mark not in routes:
        return lambda *_: [None] * len(op.inputs)
    function = declared(library, op) or overriding(op) or GRADIENTS.get(op.type)
    return partial(_through, function or registered(op.type), mark, routes[mark])


def _through(function: Any, mark: int, route: Route, op: Any, *grads: Any) -> list[Any]:
    """Returns the gradients of a node's inputs, from those of its outputs."""
    if function is None:
        raise Failure("", mark, lacking=True)
    for port in route.outputs:
        if port not in THROUGH.get(op.type, route.outputs):
            raise Failure(f"through its output {_name(op.op_def.output_arg, port)}", mark, True)
    try:
        with tf.device(op.device or None):
            found = _loop(op, route, grads) if op.type in LOOP_OPS else function(op, *grads)
            found = found if isinstance(found, list | tuple) else [found]
            found = [_dense(grad) if i in route.inputs else None for i, grad in enumerate(found)]
    except Failure:
        raise
    except Exception as error:  # Gradient functions raise whatever they like.
        raise Failure(_reason(error), mark) from None
    for port in route.inputs:
        if found[port] is None and op.type not in (*_STEPWISE, *BRANCH_OPS, *LOOP_OPS):
            raise Failure(f"by its input {_name(op.op_def.input_arg, port)}", mark, True)
    return found


def _name(args: Sequence[Any], port: int) -> str:
    has_lists = any(arg.number_attr or arg.type_list_attr for arg in args)
    return str(port if has_lists else args[port].name)


def _dense(grad: Any) -> Any:
    """Makes slices dense inside loops and branches, which mishandle them. Elsewhere they stay."""
    inside = tf.compat.v1.get_default_graph().building_function
    return tf.convert_to_tensor(grad) if inside and isinstance(grad, tf.IndexedSlices) else grad


def _loop(op: Any, route: Route, grads: Sequence[Any]) -> Any:
    """Returns a While's gradients.

    TensorFlow takes output 0 for the number of turns and input 1 for their limit. It is shown a
    view of the loop in which that is so, and the real ports stay where they are.
    """
    tf_internals.load_loop(op)
    with op.graph.as_default():
        no_limit = tf.constant(-1, name="no_limit")
    turns = op.outputs[route.counter]
    view = SimpleNamespace(outputs=[turns], inputs=[None, no_limit], get_attr=op.get_attr)
    seeds = [_seed(op, i, grad) if i in route.outputs else None for i, grad in enumerate(grads)]
    found = registered(op.type)(view, *seeds)  # type: ignore[misc]
    if not turns.consumers():
        raise NotImplementedError("this version of TensorFlow ignores the count of a loop's turns")
    return found


def _seed(loop: Any, port: int, grad: Any) -> Any:
    """Returns an output's gradient, its shape left open where the loop variable's changes."""
    output = loop.outputs[port]
    if grad is None:
        return tf_internals.zero_gradient(loop, port)
    grad = tf.convert_to_tensor(grad)
    if output.dtype in (tf.resource, tf.variant) or output.shape.is_subtype_of(grad.shape):
        return grad
    return tf.compat.v1.placeholder_with_default(grad, output.shape)


def _reason(error: Exception) -> str:
    return getattr(error, "message", None) or str(error) or type(error).__name__


def main() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Nothing that TensorFlow prints may get among the replies.
    gc.disable()  # the process is short-lived, and importing makes many objects
    tf_core.load()
    for library in sys.argv[1:]:
        tf.load_op_library(library)
    with suppress(EOFError):
        while True:
            request = pickle.load(sys.stdin.buffer)
            reply: GradientResponse | Failure
            try:
                reply = respond(request)
            except Failure as failure:
                reply = failure
            except Exception as error:
                reply = Failure(_reason(error))
            pickle.dump(reply, replies)
            replies.flush()


if __name__ == "__main__":
    main()
