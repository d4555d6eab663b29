"""The cuDNN RNN family: as portable ops for a CPU, and as V3 for a GPU."""

from graphdsl.passes.cudnn import conversions, recurrent, upgrade
from graphdsl.passes.patterns import Pattern

_TO_PARAMS = frozenset({"CudnnRNNCanonicalToParams", "CudnnRNNCanonicalToParamsV2"})
_TO_CANONICAL = frozenset({"CudnnRNNParamsToCanonical", "CudnnRNNParamsToCanonicalV2"})
PORTABLE = [
    Pattern(frozenset(recurrent.FORWARD_OPS), recurrent.forward),
    Pattern(frozenset(recurrent.BACKPROP_OPS), recurrent.backprop),
    Pattern(frozenset({"CudnnRNNParamsSize"}), conversions.params_size),
    Pattern(_TO_PARAMS, conversions.to_params),
    Pattern(_TO_CANONICAL, conversions.to_canonical),
]
TO_V3 = Pattern(frozenset(upgrade.SUCCESSORS), upgrade.to_v3)
