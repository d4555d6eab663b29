"""Records small recurrent networks from PyTorch, as inputs and outputs of the cuDNN ops.

    python tools/record_rnn.py tests/passes/recorded/pytorch_cpu.npz
    python tools/record_rnn.py tests/passes/recorded/cudnn.npz --device cuda

It needs only PyTorch and NumPy, and the tests read every recording in that folder. On a CPU,
`params` is put together in the order that docs/cudnn.md gives. With CUDA it is the flat buffer that
cuDNN itself laid out, so that recording would test the order too. The CUDA path has never been run.
"""

import argparse
import json

import numpy as np
import torch
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

STEPS, WIDTH, UNITS = 4, 2, 3
FULL, RAGGED = [4, 4], [2, 4, 1]
# Mode, layers, directions, projection and lengths.
CASES = [
    *((mode, 1, 1, 0, FULL) for mode in ("lstm", "gru", "rnn_tanh", "rnn_relu")),
    *((mode, 2, 2, 0, RAGGED) for mode in ("lstm", "gru", "rnn_tanh", "rnn_relu")),
    ("gru", 3, 1, 0, RAGGED),
    ("lstm", 1, 1, 2, FULL),
    ("lstm", 2, 2, 2, RAGGED),
]


def make_network(mode, layers, directions, projection):
    sizes = {"num_layers": layers, "bidirectional": directions == 2}
    if mode == "lstm":
        return torch.nn.LSTM(WIDTH, UNITS, proj_size=projection, **sizes)
    if mode == "gru":
        return torch.nn.GRU(WIDTH, UNITS, **sizes)
    return torch.nn.RNN(WIDTH, UNITS, nonlinearity=mode.removeprefix("rnn_"), **sizes)


def flat_params(network):
    """Returns `params` and its gradient."""
    named = list(network.named_parameters())
    first = named[0][1]
    if not first.is_cuda:
        parts = [p for kind in ("weight", "bias") for name, p in named if name.startswith(kind)]
        return torch.cat([p.flatten() for p in parts]), torch.cat([p.grad.flatten() for p in parts])
    # Each parameter is a view into cuDNN's buffer.
    buffer = first.new_empty(0).set_(first.untyped_storage())
    gradient = torch.zeros_like(buffer)
    for name, part in named:
        if part.untyped_storage().data_ptr() != buffer.data_ptr():
            raise SystemExit(f"{name} lies outside the flat buffer, so cuDNN was not used")
        gradient[part.storage_offset() :][: part.numel()] = part.grad.flatten()
    return buffer, gradient


def record(mode, layers, directions, projection, lengths, device):
    """Returns the attributes, inputs and outputs of CudnnRNNV3 and its backprop op, by name."""
    torch.manual_seed(0)
    network = make_network(mode, layers, directions, projection).to(device, torch.float64)

    def random(*shape):
        return torch.randn(shape, dtype=torch.float64).to(device)

    widths = {"h": projection or UNITS} | ({"c": UNITS} if mode == "lstm" else {})
    given = {"input": random(STEPS, len(lengths), WIDTH)}
    given |= {f"input_{k}": random(layers * directions, len(lengths), w) for k, w in widths.items()}
    x, *states = (tensor.requires_grad_() for tensor in given.values())
    packed = pack_padded_sequence(x, lengths, enforce_sorted=False)
    y, last = network(packed, tuple(states) if mode == "lstm" else states[0])
    results = {"output": pad_packed_sequence(y, total_length=STEPS)[0]}
    results |= zip(("output_h", "output_c"), last if mode == "lstm" else [last], strict=False)
    upstream = {f"{name}_backprop": random(*tensor.shape) for name, tensor in results.items()}
    torch.autograd.backward(list(results.values()), list(upstream.values()))

    tensors = given | results | upstream | {f"{k}_backprop": v.grad for k, v in given.items()}
    tensors["params"], tensors["params_backprop"] = flat_params(network)
    direction = "bidirectional" if directions == 2 else "unidirectional"
    attrs = {"rnn_mode": mode, "direction": direction, "num_proj": projection}
    arrays = {name: tensor.detach().cpu().numpy() for name, tensor in tensors.items()}
    return arrays | {"sequence_lengths": np.int32(lengths), "attrs": json.dumps(attrs)}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("output", help="the .npz file to write")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    args = parser.parse_args()
    source = f"PyTorch {torch.__version__} on a CPU"
    if args.device == "cuda":
        source = f"cuDNN {torch.backends.cudnn.version()} on {torch.cuda.get_device_name()}"
    arrays = {"source": source}
    for case in CASES:
        label = "{}-{}x{}-projection{}".format(*case)
        arrays |= {f"{label}/{name}": value for name, value in record(*case, args.device).items()}
    np.savez_compressed(args.output, **arrays)
    print(f"recorded {len(CASES)} cases from {source}")


if __name__ == "__main__":
    main()
