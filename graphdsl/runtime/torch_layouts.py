"""How PyTorch's modules name and arrange the weights that the std layers and cuDNN ops take."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import count, takewhile

import numpy as np

from graphdsl.diagnostics import DiagnosticError, counted, quoted
from graphdsl.ir.graph import Array, show_dims
from graphdsl.ir.weight_sources import Cell, Formula, Role, TorchModule

Shape = tuple[int, ...]

_RECURRENT = r"(weight|bias)_(ih|hh|hr)_l(\d+)(_reverse)?"
_PARAMETER = re.compile(
    rf"(?:(.*?)\.)??({_RECURRENT}|weight|bias|gamma|beta|running_(?:mean|var)"
    r"|in_proj_(?:weight|bias)|[qkv]_proj_weight|bias_[kv]|out_proj\.(?:weight|bias))"
)
# By variable, its array. Old BERT files have the later names.
_NAMES = {
    "kernel": ("weight",),
    "bias": ("bias",),
    "embeddings": ("weight",),
    "scale": ("weight",),
    "gamma": ("weight", "gamma"),
    "beta": ("bias", "beta"),
    "moving_mean": ("running_mean",),
    "moving_variance": ("running_var",),
}
_PROJECTIONS = ("query", "key", "value")
_GATES = {"lstm": 4, "gru": 3, "rnn_tanh": 1, "rnn_relu": 1}
_MODES = {4: "lstm", 3: "gru", 1: "rnn_tanh or rnn_relu"}


class MissingArray(LookupError):
    """Its argument is the array's name."""


def full_name(module: TorchModule, name: str) -> str:
    return f"{module.prefix}.{name}" if module.prefix else name


def parameters(names: Iterable[str]) -> dict[str, list[str]]:
    """Returns the names that PyTorch gives to weights, by their module."""
    found: dict[str, list[str]] = {}
    for name in names:
        if isinstance(name, str) and (match := _PARAMETER.fullmatch(name)):
            found.setdefault(match[1] or "", []).append(name)
    return found


def arrays_of(module: TorchModule, available: Mapping[str, Array]) -> list[str]:
    """Returns the names of the arrays that the variable may be made of."""
    layer, part, _ = module.role
    if layer == "cudnn":
        own = parameters(available).get(module.prefix, ())
        return [name for name in own if re.search(f"{_RECURRENT}$", name)]
    if layer == "rnn":
        # A module without biases still gives them, as zeros.
        stems = {"kernel": ["weight_ih"], "recurrent_kernel": ["weight_hh"]}
        stems["bias"] = ["bias_ih", "bias_hh", "weight_ih"]
        names = [stem + _ending(module) for stem in stems[part.rpartition("/")[2]]]
    elif layer == "attention":
        projection, _, kind = part.partition("/")
        (name,) = _NAMES[kind]
        names = [f"in_proj_{name}", f"{projection[0]}_proj_{name}"]
        names = names if projection in _PROJECTIONS else [f"out_proj.{name}"]
    else:
        names = list(_NAMES[part.rpartition("/")[2]])
    return [full_name(module, name) for name in names]


def convert(module: TorchModule, shape: Shape, available: Mapping[str, Array]) -> Array:
    """Returns the variable's value. Raises MissingArray or DiagnosticError."""
    layer, part, _ = module.role
    reader = _Reader(module, available)
    if layer == "cudnn":
        return _cudnn_params(reader, shape)
    if layer == "rnn":
        return _rnn_part(reader, shape)
    spellings = arrays_of(module, available)
    name = next(filter(available.__contains__, spellings), spellings[0])
    if layer in ("attention", "projection"):
        return _projection(reader, name, shape)
    if part != "kernel":
        return reader.read(name, shape)
    # [outputs, inputs, *window] to [*window, inputs, outputs]
    kernel = reader.read(name, (shape[-1], shape[-2], *shape[:-2]))
    return kernel.transpose(*range(2, len(shape)), 1, 0)


def leftover_hint(module: TorchModule, name: str) -> str | None:
    """Returns what the layer would need in order to take one more array of its module."""
    if found := re.search(f"{_RECURRENT}$", name):
        if found[2] == "hr":
            return "std.rnn has no projection: use the op CudnnRNNV3, with num_proj"
        is_one_way = module.role.cell and module.role.cell.directions == 1
        if found[4] and is_one_way:
            return "the module has two directions: give bidirectional: true"
        return "the module has more layers: give `repeat` their number"
    if name.endswith(("bias_k", "bias_v")):
        return "std.attention has nothing like add_bias_kv"
    if module.role.layer in ("batch_norm", "layer_norm"):
        return "are `center` and `scale` true, and is it the same kind of norm?"
    return "give use_bias: true" if name.endswith("bias") else "is it the same kind of layer?"


def missing_hint(module: TorchModule, name: str, available: Mapping[str, Array]) -> str | None:
    """Returns why a module that is there may lack an array."""
    if module.role.cell and (found := re.search(f"{_RECURRENT}$", name)):
        if found[4] and name.removesuffix("_reverse") in available:
            return "the module has one direction"
        if layers := _layer_count(module, available):
            return f"the module has {counted(layers, 'layer')}"
    elif name.endswith("bias") and name.removesuffix("bias") + "weight" in available:
        switch = "center" if module.role.part == "beta" else "use_bias"
        return f"the module has no bias: give {switch}: false"
    return None


def check_formula(formula: Formula, value: Array, available: Mapping[str, Array]) -> None:
    """Raises if an expression rearranges a recurrent module into one that computes something else.

    Shapes do not show gates in the wrong order, a lost bias or a square matrix that is not turned.
    """
    found = re.fullmatch(rf"(?:(.*)\.)?{_RECURRENT}", formula.arrays[0]) if formula.arrays else None
    if not (found and formula.role and formula.role.cell):
        return
    role, has_reverse = formula.role, f"{found[0]}_reverse" in available
    is_reverse = found[5] or (role.part.startswith("backward/") and has_reverse)
    role = role._replace(part=("backward/" if is_reverse else "") + role.part.rpartition("/")[2])
    module = TorchModule(formula.origin, found[1] or "", role, int(found[4]))
    try:
        expected = convert(module, value.shape, available)
    except (MissingArray, DiagnosticError):
        return
    ours, theirs = (_what_counts(role, array) for array in (value, expected))
    rounding = 1e-2 if min(value.itemsize, expected.itemsize) < 4 else 1e-5
    if not np.allclose(ours, theirs, 0, rounding * np.nanmax(np.abs(theirs)), equal_nan=True):
        message = f"this does not compute what PyTorch's module does: {_differences(role)}"
        hint = f"for the layer, write {{torch: {quoted(module.prefix, 200)}}}"
        raise DiagnosticError("misplaced-weights", message, hint)


def _what_counts(role: Role, value: Array) -> Array:
    """Adds a GRU's two biases for the gates in which only their sum matters."""
    value = value.astype(np.float64)
    if role.part.endswith("bias") and value.ndim == 2:
        return np.concatenate([value.sum(0), value[1, value.shape[1] // 3 * 2 :]])
    return value


def _differences(role: Role) -> str:
    if role.layer == "cudnn":
        return "cuDNN takes the matrices of every layer and direction first, and then the biases"
    if role.cell and role.cell.mode == "gru":
        return "matrices are transposed here, and a GRU's first two gates change places"
    return "matrices are transposed here, and the bias is the sum of the module's two"


class _Reader:
    def __init__(self, module: TorchModule, available: Mapping[str, Array]) -> None:
        self.module, self.available = module, available

    def read(self, name: str, shape: Shape | None = None) -> Array:
        if name not in self.available:
            raise MissingArray(name)
        array = self.available[name]
        if shape not in (None, array.shape):
            message = f"{quoted(name, 200)} is {show_dims(array.shape)}, not {show_dims(shape)}"
            is_turned = self.module.role.layer == "dense" and array.shape[::-1] == shape
            hint = f"it is not transposed, so give the kernel as array({quoted(name, 200)})"
            raise DiagnosticError("invalid-weights", message, hint if is_turned else None)
        return array


def _projection(reader: _Reader, name: str, shape: Shape) -> Array:
    """Returns a part of `std.attention`, whose heads lie side by side in a `Linear`."""
    projection, _, kind = reader.module.role.part.partition("/")
    inputs = 0 if kind == "bias" else 1 if projection in _PROJECTIONS else 2
    rows = int(np.prod(shape[inputs:]))
    columns = (int(np.prod(shape[:inputs])),) if inputs else ()
    if name.rpartition(".")[2].startswith("in_proj_"):
        array = np.split(reader.read(name, (3 * rows, *columns)), 3)[_PROJECTIONS.index(projection)]
    else:
        array = reader.read(name, (rows, *columns))
    return array.T.reshape(shape)


def _ending(module: TorchModule) -> str:
    return f"_l{module.layer}" + ("_reverse" if module.role.part.startswith("backward/") else "")


def _layer_count(module: TorchModule, available: Mapping[str, Array]) -> int:
    names = (full_name(module, f"weight_ih_l{layer}") for layer in count())
    return len(list(takewhile(available.__contains__, names)))


def _checked_cell(reader: _Reader, ending: str) -> tuple[Cell, int]:
    """Returns the cell and the rows of the module's matrices, if the two are of one kind."""
    module, cell = reader.module, reader.module.role.cell
    assert cell is not None
    recurrent = reader.read(name := full_name(module, f"weight_hh{ending}"))
    rows, units = (*recurrent.shape, 0, 0)[:2]
    projection = 0
    if (projecting := full_name(module, f"weight_hr{ending}")) in reader.available:
        projection, units = (*reader.read(projecting).shape, 0, 0)[:2]
    if recurrent.ndim != 2 or not units or rows % units or rows // units not in _MODES:
        message = f"{quoted(name, 200)} is {show_dims(recurrent.shape)}, as in no recurrent layer"
        raise DiagnosticError("invalid-weights", message)
    if rows // units != _GATES[cell.mode]:
        message = f"the module's rnn_mode is {_MODES[rows // units]}, not {cell.mode}"
        raise DiagnosticError("invalid-weights", message)
    if projection != cell.projection and (projection or cell.projection != units):
        message = f"the module's proj_size is {projection}, not {cell.projection}"
        hint = "give it to the op CudnnRNNV3, as num_proj"
        raise DiagnosticError("invalid-weights", message, hint)
    return cell, rows


def _biases(reader: _Reader, ending: str, rows: int) -> list[Array]:
    module = reader.module
    names = [full_name(module, stem + ending) for stem in ("bias_ih", "bias_hh")]
    first = [full_name(module, f"{stem}_l0") for stem in ("bias_ih", "bias_hh")]
    if not any(name in reader.available for name in (*names, *first)):
        return [np.zeros(rows, np.float32)] * 2
    return [reader.read(name, (rows,)) for name in names]


def _rnn_part(reader: _Reader, shape: Shape) -> Array:
    module, ending = reader.module, _ending(reader.module)
    cell, _ = _checked_cell(reader, ending)
    if module.role.part.endswith("bias"):
        value = np.stack(_biases(reader, ending, shape[-1]))
        value = value if cell.mode == "gru" else value.astype(np.float64).sum(0)
    else:
        value = reader.read(arrays_of(module, reader.available)[0], shape[::-1]).T
    if cell.mode != "gru":
        return value
    reset, update, new = np.split(value, 3, axis=-1)
    return np.concatenate([update, reset, new], axis=-1)


def _cudnn_params(reader: _Reader, shape: Shape) -> Array:
    module = reader.module
    cell, rows = _checked_cell(reader, "_l0")
    directions = 1 + (full_name(module, "weight_ih_l0_reverse") in reader.available)
    if directions != cell.directions:
        message = f"the module has {counted(directions, 'direction')}, and the op {cell.directions}"
        raise DiagnosticError("invalid-weights", message, "see the op's `direction`")
    layers = max(1, _layer_count(module, reader.available))
    endings = [f"_l{n}{way}" for n in range(layers) for way in ("", "_reverse")[:directions]]

    def pieces() -> Iterator[Array]:
        for ending in endings:
            yield from (reader.read(full_name(module, f"weight_{k}{ending}")) for k in ("ih", "hh"))
            if (projecting := full_name(module, f"weight_hr{ending}")) in reader.available:
                yield reader.read(projecting)
        for ending in endings:
            yield from _biases(reader, ending, rows)

    params = np.concatenate([piece.ravel() for piece in pieces()])
    if params.shape != shape:
        width = reader.read(full_name(module, "weight_ih_l0")).shape[-1]
        message = f"the module makes {show_dims(params.shape)}, not {show_dims(shape)}"
        units = counted(rows // _GATES[cell.mode], "unit")
        hint = f"it has {counted(layers, 'layer')} of {units}, over inputs of width {width}"
        raise DiagnosticError("invalid-weights", message, hint)
    return params
