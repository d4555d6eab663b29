"""The error for an unknown op, with hints for the names that other frameworks use."""

from __future__ import annotations

from functools import lru_cache

from graphdsl import registry
from graphdsl.diagnostics import DiagnosticError, closest, did_you_mean, quoted

# Names from Keras, tf.nn, NumPy and ONNX, in lower case and without underscores.
_SUBGRAPHS = {
    "dense": "dense linear fullyconnected gemm",
    "conv2d": "convolution2d",
    "max_pool": "maxpooling2d maxpool2d",
    "avg_pool": "averagepooling2d avgpool2d averagepool",
    "conv1d": "conv1d convolution1d",
    "rms_norm": "rmsnorm rmsnormalization",
    "lookup": "lookup stringlookup",
    "text_vectorization": "textvectorization tokenize tokenizer",
    "batch_norm": "batchnorm batchnormalization batchnorm2d",
    "layer_norm": "layernorm layernormalization",
    "dropout": "dropout",
    "embedding": "embedding embeddinglookup",
    "attention": "attention multiheadattention selfattention",
    "rnn": "lstm gru rnn simplernn bidirectional",
}
_OPS = {
    "Cast": "astype",
    "ClipByValue": "clip clamp",
    "ConcatV2": "concatenate cat",
    "Const": "constant",
    "Conv2D": "convolution",
    "Conv2DBackpropInput": "conv2dtranspose convtranspose deconv2d",
    "DepthwiseConv2dNative": "depthwiseconv2d",
    "ExpandDims": "unsqueeze",
    "Fill": "zeros ones full",
    "If": "cond",
    "MatMul": "dot",
    "Mean": "globalaveragepooling2d average",
    "Mul": "multiply",
    "Neg": "negative",
    "Pack": "stack",
    "Placeholder": "input",
    "Pow": "power",
    "RandomStandardNormal": "randomnormal normal",
    "RealDiv": "divide truediv",
    "Reshape": "flatten view",
    "ResizeBilinear": "resize upsampling2d",
    "SparseSoftmaxCrossEntropyWithLogits": "sparsecategoricalcrossentropy crossentropy",
    "Sub": "subtract",
    "Transpose": "permute",
    "Unpack": "unstack",
    "While": "whileloop loop",
}

# These take several ops, and are functions of an expression.
_FUNCTIONS = {"gelu": "gelu", "silu": "silu", "swish": "silu", "logsumexp": "logsumexp"}


def unknown_op(name: str) -> DiagnosticError:
    return DiagnosticError("unknown-op", f"there is no op called {quoted(name)}", _hint(name))


@lru_cache(maxsize=64)
def _hint(name: str) -> str:
    word = name.rstrip(".").rpartition(".")[2].replace("_", "").lower()
    for subgraph, words in _SUBGRAPHS.items():
        if word in words.split():
            return f"this is a layer, not one op: write `use: std.{subgraph}`"
    if function := _FUNCTIONS.get(word.removeprefix("reduce")):
        return f"this is not one op: write the expression `{function}(x)`"
    ops = {op.lower(): op for op in registry.names()}
    match = (
        next((op for op, words in _OPS.items() if word in words.split()), None)
        or ops.get(word)
        or ops.get(word.removeprefix("reduce"))
        or closest(word, ops.values())
    )
    if match:
        # Only the name as it is written can be a mere typo: `tf.nn.softmax` is not.
        as_written = closest(name, [match]) and closest(name, ops.values())
        return did_you_mean(as_written if as_written == match else match[:])
    return "search with `graphdsl ops WORD`; load a custom op with --op-library"
