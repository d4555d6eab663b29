"""The forward and backprop ops: their inputs into a `Network`, and its results into their outputs.

A backprop op reads its forward op's intermediate values if it is sure to have that op beside it,
and otherwise computes them again. So `reserve_space` holds only the key of the dropout masks.
"""

from __future__ import annotations

from graphdsl import registry
from graphdsl.diagnostics import DiagnosticError
from graphdsl.ir import dtypes
from graphdsl.ir.graph import Node, TensorId
from graphdsl.passes.cudnn.call import BACKPROP_OPS, RESERVE_PORT, Call, checked
from graphdsl.passes.cudnn.network import WITHOUT_XLA, Network
from graphdsl.passes.rewriter import RewriteContext, Rewriter, Value

_KEY_BYTES = 8  # one to an element of reserve_space: even bfloat16 holds a byte exactly
_NETWORK_INPUTS = ("input", "input_h", "input_c", "params", "sequence_lengths")
_NETWORK_ATTRS = ("rnn_mode", "input_mode", "direction", "dropout", "num_proj", "time_major")


def forward(w: Rewriter) -> None:
    node, call, dtype = w.node, _widened(w), w.node.attrs["T"]
    training = node.attrs["is_training"]
    key = _fresh_key(w) if training and call.has_dropout else None
    uses = w.site.uses.of(TensorId(node.name, RESERVE_PORT)) if training else ()
    for_gradient = any(_are_a_pair(w.site, node, use.node) for use in uses)
    network = _network(w, call, key, for_gradient)
    if for_gradient:
        w.site.shared[node.name] = network
    outputs = [call.give_sequence(network.output, call.geometry.output_width)]
    outputs += call.give_states(network.states)
    no_cell_state = w.constant(0, dtype)  # unused by an LSTM, but it numbers the next Const
    outputs += [] if call.is_lstm else [no_cell_state]
    unused = [0] * _KEY_BYTES if training else 0
    outputs.append(w.cast(key, dtype) if key else w.constant(unused, dtype))
    if node.op != "CudnnRNN":
        tuned = training and node.op == "CudnnRNNV2"
        outputs.append(w.constant([0, 0] if tuned else 0, dtypes.INT8))
    w.finish(outputs)


def backprop(w: Rewriter) -> None:
    call = _widened(w)
    site, producer = w.site, registry.named_inputs(w.node)["reserve_space"][0].node
    if producer in site.shared and _are_a_pair(site, site.editor.original.nodes[producer], w.node):
        network = site.shared[producer]
        network.w.continue_as(w)
    else:
        key = _reserved_key(w) if call.has_dropout else None
        network = _network(w, call, key, for_gradient=True)
    d_output = call.take_sequence("output_backprop", call.geometry.output_width)
    d_states = call.take_states("output_h_backprop", "output_c_backprop")
    d_x, d_params, d_firsts = network.back(d_output, d_states)
    outputs = [call.give_sequence(d_x, call.input_width), *call.give_states(d_firsts)]
    if not call.is_lstm:
        outputs.append(w.op("ZerosLike", w.input("input_c")))
    outputs.append(w.reshape(w.cast(d_params, w.node.attrs["T"]), call.params_length))
    w.finish(outputs, wait=False)  # the inputs that it leaves unread are the forward op's


def _widened(w: Rewriter) -> Call:
    """Returns the node's call, in which 16 bits are widened to 32."""
    return Call(w, dtypes.FLOAT64 if w.node.attrs["T"] is dtypes.FLOAT64 else dtypes.FLOAT32)


def _network(w: Rewriter, call: Call, key_bytes: Value | None, for_gradient: bool) -> Network:
    batch, key = call.batch(), None
    if key_bytes:
        row = w.reshape(w.cast(key_bytes, dtypes.UINT8), 1, _KEY_BYTES)
        key = w.op("Bitcast", row, type=dtypes.UINT64)
    x = batch.masked(call.take_sequence("input", call.input_width))
    states = call.take_states("input_h", "input_c")
    return Network(w, call.geometry, batch, x, call.params(), states, key, for_gradient)


def _are_a_pair(site: RewriteContext, node: Node, consumer: Node) -> bool:
    """True if `consumer` is a backprop op that can share the forward `node`'s values.

    With dropout it never can: a `reserve_space` that is fed must still choose the masks.
    """
    if consumer.op not in BACKPROP_OPS or node.attrs["dropout"] or site.editor.has_frames:
        return False
    ours, theirs = registry.named_inputs(node), registry.named_inputs(consumer)
    return (
        node.device == consumer.device
        and all(ours.get(name) == theirs.get(name) for name in _NETWORK_INPUTS)
        and all(node.attrs.get(name) == consumer.attrs.get(name) for name in _NETWORK_ATTRS)
    )


def _fresh_key(w: Rewriter) -> Value:
    """Returns new bytes at each call, in an order that the seeds fix."""
    seed, seed2 = (w.node.attrs[name] % 2**32 for name in ("seed", "seed2"))
    # To cuDNN two zeros are a seed like any other; to this op they would ask for a random one.
    seed += 2**32
    return w.op("RandomUniformInt", [_KEY_BYTES], 0, 256, seed=seed, seed2=seed2, **WITHOUT_XLA)


def _reserved_key(w: Rewriter) -> Value:
    message = "with dropout, reserve_space must come from the forward op, as it runs on a CPU"
    dims = w.input_shape("reserve_space")
    if dims not in (None, (None,), (_KEY_BYTES,)):
        hint = f"there it holds {_KEY_BYTES} numbers; to feed them, leave its shape open"
        raise DiagnosticError("cannot-lower", message, hint, at=("reserve_space",))
    reserve = w.cast(w.input("reserve_space"), dtypes.INT32)
    reserve = checked(w, reserve, [w.op("Equal", w.op("Size", reserve), _KEY_BYTES)], message)
    return w.reshape(reserve, _KEY_BYTES)
