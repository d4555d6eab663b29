"""The gradients that TensorFlow lacks or gets wrong. Only the autodiff worker imports this."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from graphdsl.engine.autodiff import block_cells
from graphdsl.engine.autodiff.client import OVERRIDE
from graphdsl.engine.autodiff.tf_core import tf
from graphdsl.engine.autodiff.tf_internals import registered
from graphdsl.registry.traits import CALL_OPS

_BATCH_NORMS = ("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")

# The only outputs that these ops' gradients heed. The others would count as constants, silently.
THROUGH = {
    "GRUBlockCell": (3,),
    **dict.fromkeys(("LSTMBlockCell", "BlockLSTM", "BlockLSTMV2"), (1, 6)),
    **dict.fromkeys(_BATCH_NORMS, (0,)),
    **dict.fromkeys(("CudnnRNN", "CudnnRNNV2", "CudnnRNNV3"), (0, 1, 2)),
    **dict.fromkeys(("CTCLoss", "CTCLossV2", "SoftmaxCrossEntropyWithLogits"), (0,)),
}


def overriding(op: Any) -> Callable[..., Any] | None:
    """Returns the gradient that `gradient_override_map` or `custom_gradient` gave a node."""
    name = op.node_def.attr[OVERRIDE].s.decode(errors="replace")
    if not name or op.type in CALL_OPS or _is_silu(op):
        return None
    return GRADIENTS.get(name) or registered(name) or partial(_lost, name)


def _is_silu(op: Any) -> bool:
    """True for the end of `tf.nn.silu`, whose custom gradient only saves memory."""
    if op.type != "IdentityN" or len(op.inputs) != 3 or (product := op.inputs[0].op).type != "Mul":
        return False
    (_, x, beta), gate = op.inputs, product.inputs[1].op
    scaled = gate.inputs[0].op if gate.type == "Sigmoid" and product.inputs[0] is x else None
    return bool(scaled and scaled.type == "Mul" and [*map(id, scaled.inputs)] == [id(beta), id(x)])


def _lost(name: str, *_: Any) -> None:
    raise LookupError(f"its gradient {name} is custom; delete {OVERRIDE} to use the op's own")


def declared(library: Any, op: Any) -> Callable[..., Any] | None:
    """Returns the gradient function of a call, if the library names one for its callee."""
    if op.type in CALL_OPS:
        callee = op.get_attr("f")
    else:
        callee = tf.compat.v1.NameAttrList(name=op.type, attr=op.node_def.attr)
    names = [item.gradient_func for item in library.gradient if item.function_name == callee.name]
    found = (f.signature for f in library.function if f.signature.name in names) if names else ()
    return next((partial(_call_gradient, signature, callee.attr) for signature in found), None)


def _call_gradient(signature: Any, attrs: Any, op: Any, *grads: Any) -> list[Any]:
    """Calls a function of the op's inputs and its outputs' gradients."""
    pairs = zip(op.outputs, grads, strict=True)
    seeds = [tf.zeros_like(y) if grad is None else tf.convert_to_tensor(grad) for y, grad in pairs]
    own = {attr.name: attrs[attr.name] for attr in signature.attr if attr.name in attrs}
    kinds = [arg.type or own[arg.type_attr].type for arg in signature.output_arg]
    if (len(signature.input_arg), len(kinds)) != (len(op.inputs) + len(seeds), len(op.inputs)):
        wanted = "each input and each output's gradient, and give each input's gradient"
        raise ValueError(f"the gradient function {signature.name} must take {wanted}")
    f = tf.compat.v1.NameAttrList(name=signature.name, attr=own)
    return list(tf.raw_ops.StatefulPartitionedCall(args=[*op.inputs, *seeds], Tout=kinds, f=f))


def _stock(op: Any, *grads: Any) -> list[Any]:
    function = registered(op.type)
    assert function
    return list(function(op, *grads))


def _flat(tensor: Any) -> Any:
    return tf.reshape(tensor, [-1])


def _canonical_to_params(op: Any, grad: Any) -> list[Any]:
    """Splits the gradient of the buffer, which is the weights and then the biases, end to end."""
    pieces = op.inputs[3:]
    parts = tf.split(grad, tf.stack([tf.size(piece) for piece in pieces]), num=len(pieces))
    shaped = (tf.reshape(part, tf.shape(piece)) for part, piece in zip(parts, pieces, strict=True))
    return [None, None, None, *shaped]


def _params_to_canonical(op: Any, *grads: Any) -> list[Any]:
    return [None, None, None, tf.concat([_flat(grad) for grad in grads], 0)]


def _batch_norm(op: Any, *grads: Any) -> list[Any]:
    """Adds the gradients of the given mean and variance, which they have in inference."""
    found = _stock(op, *grads)
    if not op.get_attr("is_training"):
        scale, variance = op.inputs[1], op.inputs[4] + op.get_attr("epsilon")
        found[3] = -found[2] * scale * tf.math.rsqrt(variance)
        found[4] = -0.5 * found[1] * scale / variance
    return found


def _max_pool_backward(op: Any, grad: Any) -> list[Any]:
    # Where pooling keeps the size, the CPU kernel of the second derivative takes `grad`'s buffer
    # for its result and clears it before reading it. It cannot while a later node needs `grad`.
    grad = tf.convert_to_tensor(grad)
    found = _stock(op, grad)
    sizes = op.inputs[0].shape[1:], op.inputs[1].shape[1:]
    if sizes[0].is_compatible_with(sizes[1]):
        both = tf.concat([_flat(found[2]), _flat(grad)], 0)
        found[2] = tf.reshape(both[: tf.size(op.inputs[1])], tf.shape(op.inputs[1]))
    return found


def _max_pool_second_derivative(op: Any, grad: Any) -> list[Any]:
    x, y, _, ksize, strides = op.inputs
    attrs = {name: op.get_attr(name) for name in ("padding", "data_format")}
    back = tf.raw_ops.MaxPoolGradV2(
        orig_input=x, orig_output=y, grad=grad, ksize=ksize, strides=strides, **attrs
    )
    return [tf.zeros_like(x), tf.zeros_like(y), back, None, None]


def _resource_gather(op: Any, grad: Any) -> list[Any]:
    """Handles `batch_dims`, which TensorFlow's gradient ignores."""
    batch_dims = op.get_attr("batch_dims")
    if not batch_dims:
        return _stock(op, grad)
    indices = op.inputs[1]
    shape = tf.raw_ops.VariableShape(input=op.inputs[0], out_type=indices.dtype)
    batches, rows = tf.reduce_prod(shape[:batch_dims]), shape[batch_dims]
    ids = _flat(tf.reshape(indices, [batches, -1]) + tf.range(batches)[:, None] * rows)
    values = tf.reshape(
        grad, [tf.size(ids, indices.dtype), tf.reduce_prod(shape[batch_dims + 1 :])]
    )
    return [tf.reshape(tf.math.unsorted_segment_sum(values, ids, batches * rows), shape), None]


def _pad_with_value(op: Any, grad: Any) -> list[Any]:
    inner = _stock(op, grad)[0]
    return [inner, None, tf.reduce_sum(grad) - tf.reduce_sum(inner)]


def _cross_entropy(op: Any, grad: Any, _: Any) -> list[Any]:
    """Handles rows of labels that do not sum to 1, such as padding, which TensorFlow's does not."""
    features, labels = op.inputs
    features, labels = features + tf.zeros_like(labels), labels + tf.zeros_like(features)
    grad, logs = tf.convert_to_tensor(grad)[:, None], tf.nn.log_softmax(features)
    d_features = grad * (tf.exp(logs) * tf.reduce_sum(labels, -1, keepdims=True) - labels)
    shapes = [tf.shape(tensor) for tensor in op.inputs]
    repeated = tf.raw_ops.BroadcastGradientArgs(s0=shapes[0], s1=shapes[1])
    found = zip((d_features, -grad * logs), repeated, shapes, strict=True)
    return [tf.reshape(tf.reduce_sum(full, axes), shape) for full, axes, shape in found]


def _convolution(op: Any, grad: Any) -> list[Any]:
    """Does without dilations, since the backward kernels take none on a CPU."""
    padding, layout = op.get_attr("padding").decode(), op.get_attr("data_format").decode()
    rates = op.get_attr("dilations")[slice(1, 3) if layout == "NHWC" else slice(2, 4)]
    if rates == [1, 1]:
        return _stock(op, grad)
    x, kernel = map(tf.identity, op.inputs)
    with tf.GradientTape() as tape:
        tape.watch([x, kernel])
        padded, strides = x, op.get_attr("strides")
        if padding == "EXPLICIT":
            pads = op.get_attr("explicit_paddings")
            padded, padding = tf.pad(x, [pads[i : i + 2] for i in range(0, 8, 2)]), "VALID"
        if strides != [1] * 4:
            y = tf.nn.conv2d(padded, _spread(kernel, rates), strides, padding, layout)
        else:
            y = tf.nn.with_space_to_batch(
                padded,
                rates,
                padding,
                lambda moved, *_: tf.nn.conv2d(moved, kernel, 1, "VALID", layout),
                filter_shape=kernel.shape if kernel.shape.is_fully_defined() else tf.shape(kernel),
                data_format=layout,
            )
    return list(tape.gradient(y, [x, kernel], grad))


def _spread(kernel: Any, rates: list[int]) -> Any:
    """Returns the filter with zeros between its taps, which does what dilations do."""
    height, width, inputs, outputs = tf.unstack(tf.shape(kernel), 4)
    down, across = rates
    gaps = [[0, 0], [0, down - 1], [0, 0], [0, across - 1], [0, 0]]
    apart = tf.pad(tf.reshape(kernel, [height, 1, width, 1, inputs * outputs]), gaps)
    apart = tf.reshape(apart, [height * down, width * across, inputs, outputs])
    return apart[: (height - 1) * down + 1, : (width - 1) * across + 1]


def _mean(op: Any, grad: Any) -> list[Any]:
    """Divides in float32, since TensorFlow's gradient casts the count to float16, and overflows."""
    if grad.dtype not in (tf.float16, tf.bfloat16):
        return _stock(op, grad)
    wide = _stock(op, tf.cast(tf.convert_to_tensor(grad), tf.float32))[0]
    return [tf.cast(wide, grad.dtype), None]


GRADIENTS: dict[str, Callable[..., Any]] = {
    "GRUBlockCell": block_cells.gru_cell,
    "LSTMBlockCell": block_cells.lstm_cell,
    "BlockLSTM": block_cells.lstm_sequence,
    "BlockLSTMV2": block_cells.lstm_sequence,
    "CudnnRNNCanonicalToParams": _canonical_to_params,
    "CudnnRNNCanonicalToParamsV2": _canonical_to_params,
    "CudnnRNNParamsToCanonical": _params_to_canonical,
    "CudnnRNNParamsToCanonicalV2": _params_to_canonical,
    **dict.fromkeys(_BATCH_NORMS, _batch_norm),
    "MaxPoolGrad": _max_pool_backward,
    "MaxPoolGradV2": _max_pool_backward,
    "MaxPoolGradGradV2": _max_pool_second_derivative,
    "ResourceGather": _resource_gather,
    "PadV2": _pad_with_value,
    "SoftmaxCrossEntropyWithLogits": _cross_entropy,
    "Conv2D": _convolution,
    "Mean": _mean,
}
