"""The cuDNN RNN family: as portable ops for a CPU, and for a GPU as what cuDNN gets right."""

from graphdsl.passes.cudnn import conversions, gpu, recurrent
from graphdsl.passes.cudnn.call import BACKPROP_OPS, FORWARD_OPS
from graphdsl.passes.patterns import Pattern, matching
from graphdsl.passes.rewriter import Rewriter

_TO_PARAMS = frozenset({"CudnnRNNCanonicalToParams", "CudnnRNNCanonicalToParamsV2"})
_TO_CANONICAL = frozenset({"CudnnRNNParamsToCanonical", "CudnnRNNParamsToCanonicalV2"})
PORTABLE = [
    Pattern(frozenset(FORWARD_OPS), recurrent.forward),
    Pattern(frozenset(BACKPROP_OPS), recurrent.backprop),
    Pattern(frozenset({"CudnnRNNParamsSize"}), conversions.params_size),
    Pattern(_TO_PARAMS, conversions.to_params),
    Pattern(_TO_CANONICAL, conversions.to_canonical),
]
_ON_CUDNN = [
    Pattern(frozenset(FORWARD_OPS), gpu.forward, gpu.suits_cudnn),
    Pattern(frozenset(BACKPROP_OPS), gpu.backprop, gpu.suits_cudnn),
]


def _for_gpu(w: Rewriter) -> None:
    """Rewrites for cuDNN, or else as portable ops: the kernels fail to project and to convert."""
    pattern = matching([*_ON_CUDNN, *PORTABLE], w.node)
    assert pattern is not None
    pattern.rewrite(w)


FOR_GPU = Pattern(frozenset({*FORWARD_OPS, *BACKPROP_OPS}) | _TO_PARAMS | _TO_CANONICAL, _for_gpu)
