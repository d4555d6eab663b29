"""Records small PyTorch modules: the weights of each, an input, and what it computes from that.

    python tools/record_layers.py tests/weights/recorded/pytorch_layers.npz

It needs only PyTorch and NumPy. Images and sequences are recorded with their channels last.
"""

import argparse
import itertools

import numpy as np
import torch
from torch import nn


def attend(module, x, memory=None):
    memory = x if memory is None else memory
    return {"y": module(x, memory, memory)[0]}


def channels_last(module, x):
    return {"y": module(x.movedim(-1, 1)).movedim(1, -1)}


def plain(module, x):
    return {"y": module(x)}


def recur(module, x):
    y, state = module(x)
    return {"y": y, "h": state[0] if isinstance(state, tuple) else state}


def recurrent(mode, layers, directions, bias, projection=0):
    options = {"num_layers": layers, "bidirectional": directions == 2, "bias": bias}
    if mode == "lstm":
        return nn.LSTM(3, 3, batch_first=True, proj_size=projection, **options)
    if mode == "gru":
        return nn.GRU(3, 3, batch_first=True, **options)
    return nn.RNN(3, 3, batch_first=True, nonlinearity=mode.removeprefix("rnn_"), **options)


def cases():
    """Yields each case's name, module, way of calling it, and inputs. Square ones hide mistakes."""
    rows, images = torch.randn(2, 5, 4), torch.randn(2, 6, 5, 4)
    yield "dense", nn.Linear(4, 4), plain, {"x": rows}
    yield "dense_no_bias", nn.Linear(4, 3, bias=False), plain, {"x": rows}
    yield "conv1d", nn.Conv1d(4, 4, 4, padding=1, dilation=2), channels_last, {"x": rows}
    yield "conv1d_groups", nn.Conv1d(4, 6, 3, stride=2, groups=2), channels_last, {"x": rows}
    yield "conv2d", nn.Conv2d(4, 4, 3, stride=2, padding=1), channels_last, {"x": images}
    depthwise = nn.Conv2d(4, 8, (2, 3), groups=4, bias=False)
    yield "conv2d_groups", depthwise, channels_last, {"x": images}
    yield "batch_norm", nn.BatchNorm2d(4), channels_last, {"x": images}
    yield "batch_norm_plain", nn.BatchNorm1d(4, affine=False), channels_last, {"x": rows}
    yield "layer_norm", nn.LayerNorm(4), plain, {"x": rows}
    yield "layer_norm_no_bias", nn.LayerNorm(4, bias=False), plain, {"x": rows}
    yield "rms_norm", nn.RMSNorm(4, eps=1e-6), plain, {"x": rows}
    yield "embedding", nn.Embedding(4, 4), plain, {"x": torch.tensor([[3, 0, 2], [1, 1, 0]])}
    yield "attention", nn.MultiheadAttention(4, 2, batch_first=True), attend, {"x": rows}
    across = nn.MultiheadAttention(4, 2, bias=False, kdim=3, vdim=3, batch_first=True)
    yield "attention_across", across, attend, {"x": rows, "memory": torch.randn(2, 2, 3)}
    steps, modes = {"x": torch.randn(2, 4, 3)}, ("lstm", "gru", "rnn_tanh", "rnn_relu")
    sizes = ((1, 1, True), (3, 1, True), (2, 2, True), (2, 2, False))
    for mode, (layers, directions, bias) in itertools.product(modes, sizes):
        name = f"{mode}-{layers}-{directions}-{'bias' if bias else 'none'}"
        yield name, recurrent(mode, layers, directions, bias), recur, steps
    yield "lstm-2-2-projection", recurrent("lstm", 2, 2, True, projection=2), recur, steps


@torch.no_grad()
def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("output", help="the .npz file to write")
    output = parser.parse_args().output
    torch.manual_seed(0)
    arrays = {"source": f"PyTorch {torch.__version__}"}
    for name, module, call, inputs in cases():
        state = module.eval().state_dict()
        for key, tensor in state.items():
            if tensor.is_floating_point():  # norms and some biases start as ones or zeros
                tensor.uniform_(0.3 if key == "running_var" else -0.8, 0.9)
        parts = {"weights": state, "inputs": inputs, "outputs": call(module, **inputs)}
        for part, tensors in parts.items():
            arrays |= {f"{name}/{part}/{key}": tensor.numpy() for key, tensor in tensors.items()}
    np.savez_compressed(output, **arrays)


if __name__ == "__main__":
    main()
