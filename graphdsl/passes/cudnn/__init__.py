"""The cuDNN RNN family: as portable ops for a CPU, and as V3 for a GPU."""

from graphdsl.passes.cudnn import conversions, recurrent, upgrade

PORTABLE = {
    **dict.fromkeys(recurrent.FORWARD_OPS, recurrent.forward),
    **dict.fromkeys(recurrent.BACKPROP_OPS, recurrent.backprop),
    "CudnnRNNParamsSize": conversions.params_size,
    "CudnnRNNCanonicalToParams": conversions.to_params,
    "CudnnRNNCanonicalToParamsV2": conversions.to_params,
    "CudnnRNNParamsToCanonical": conversions.to_canonical,
    "CudnnRNNParamsToCanonicalV2": conversions.to_canonical,
}
TO_V3 = dict.fromkeys(upgrade.SUCCESSORS, upgrade.to_v3)
