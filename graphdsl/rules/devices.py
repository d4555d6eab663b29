"""Where a node can run: kernels by op and dtype, requested devices, and one kernel's limits."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import Any

from graphdsl import registry
from graphdsl.ir import dtypes
from graphdsl.ir.devices import Device, DeviceSpec, malformed
from graphdsl.ir.dtypes import DType
from graphdsl.ir.graph import Node
from graphdsl.registry.traits import Trait, ops_with
from graphdsl.rules.context import NotStatic, RuleContext

# TensorFlow's Python package brings their kernels.
_NEED_NO_KERNEL = ops_with(Trait.CALLS_PYTHON)

# Every graph with variables has these, and nothing is gained by moving them.
_AT_HOME_ON_THE_HOST = frozenset({"Const", "SaveV2", "RestoreV2", "MergeV2Checkpoints"})

_BEFORE_CUDNN_9 = frozenset({"CudnnRNN", "CudnnRNNV2", "CudnnRNNBackprop", "CudnnRNNBackpropV2"})

_DEVICES: dict[str | None, Device] = {"CPU": "cpu", "GPU": "gpu"}

_FLOAT8 = frozenset({"float8_e5m2", "float8_e4m3fn"})
_INT4 = frozenset({"int4", "uint4"})


def requested_type(device: str) -> str | None:
    """Returns the type in a device string, such as `GPU`: empty if none, None if malformed."""
    spec = DeviceSpec.parse(device)
    return spec.type if spec else None


@cache
def deciding_attrs(op: str) -> tuple[str, ...]:
    """Returns the attributes that decide whether the op has a kernel."""
    if op == "AccumulateNV2":
        return ("T",)
    return tuple(sorted({name for kernel in registry.kernels(op) for name in kernel.constraints}))


def runs_on(node: Node, device: Device) -> bool:
    return _runs_on(node.op, tuple(map(node.attrs.get, deciding_attrs(node.op))), device)


@lru_cache(maxsize=4096)
def _runs_on(op: str, values: tuple[Any, ...], device: Device) -> bool:
    attrs = dict(zip(deciding_attrs(op), values, strict=True))
    if op == "AccumulateNV2":  # TensorFlow replaces it by these before it looks for a kernel
        return all(_runs_on(part, values, device) for part in ("TemporaryVariable", "AssignAdd"))
    if op == "Cast" and device == "cpu" and all(isinstance(value, DType) for value in values):
        return _cpu_casts(attrs["SrcT"], attrs["DstT"])
    if op in _NEED_NO_KERNEL or getattr(registry.find(op), "internal", False):
        return True
    if not registry.kernels(op) and not registry.in_snapshot(op):
        return True  # a custom op, whose kernels may be in another library
    return registry.has_kernel(op, attrs, device.upper())


def _cpu_casts(source: DType, target: DType) -> bool:
    """True if the CPU can do the cast. Its kernel is registered for all, but refuses some."""

    def is_common(dtype: DType) -> bool:
        narrow = re.search(r"float[48]_|int[24]$", dtype.name)
        return not narrow and dtype.kind not in ("string", "handle")

    pair = (source, target)
    if source is target or all(map(is_common, pair)):
        return True
    if source.name in _FLOAT8:
        return is_common(target) or target.name in _FLOAT8
    if target.name in _FLOAT8:
        return is_common(source) and source.kind == "float"
    return all(d.name in _INT4 or (is_common(d) and d.kind in ("int", "quantized")) for d in pair)


def is_placeable(node: Node, device: Device | None) -> bool:
    """True if a kernel exists on both the build's device and the node's requested device."""
    requested = requested_type(node.device)
    can_hold = requested == "" or (requested in _DEVICES and runs_on(node, _DEVICES[requested]))
    return can_hold and runs_on(node, device or "cpu")


def device_syntax(n: RuleContext) -> None:
    if DeviceSpec.parse(n.node.device) is None:
        error = malformed(n.node.device)
        raise n.error(error.code, "device", error.message, error.hint)


def placement(n: RuleContext) -> None:
    node, device = n.node, n.body.device
    requested = requested_type(node.device)
    on_cpu, on_gpu = runs_on(node, "cpu"), runs_on(node, "gpu")
    requests_other = requested not in (None, "", "CPU", "GPU")
    is_for_other_hardware = requests_other or registry.get(n.op).is_compiled
    if "_kernel" in n.attrs or (device is None and is_for_other_hardware):
        return
    if requested == "GPU" and on_cpu and not on_gpu and not _follows_its_resource(n):
        message = f"{_described(n)} has no GPU kernel, so it cannot be pinned to one"
        raise n.error("impossible-pin", "device", message, "drop the pin, or pin it to /CPU:0")
    if not on_cpu and _has_portable_form(n):
        if device == "cpu" or (device == "gpu" and requested == "CPU"):
            return
        if device is None and (requested == "CPU" or not on_gpu or n.op in _BEFORE_CUDNN_9):
            raise _needs_device(n, requested == "CPU")
    if not on_cpu and (device == "cpu" or not on_gpu):
        raise _no_kernel(n, on_gpu)
    if requested == "CPU" and not on_cpu:
        message = f"{_described(n)} has no CPU kernel, so it cannot be pinned to one"
        raise n.error("impossible-pin", "device", message, "drop the pin")
    if device == "gpu" and not on_gpu and requested != "CPU" and not _belongs_on_the_host(n):
        message = f"{_described(n)} has no GPU kernel, so it will run on the CPU"
        if _shares_state(n):
            message += ", and so will all that uses the same variable or resource"
        hint = _choices(n, "gpu") or "if that is meant, pin it with `device: /CPU:0`"
        raise n.warning("cpu-fallback", "op", message, hint)


def _has_portable_form(n: RuleContext) -> bool:
    """True if lowering rewrites the node for a CPU, and no dtype stands in the way."""
    has_some = any(kernel.device == "CPU" for kernel in registry.kernels(n.op))
    channels_last = registry.has_kernel(n.op, n.attrs | {"data_format": "NHWC"}, "CPU")
    return n.body.will_rewrite(n.node, "cpu") and (channels_last or not has_some)


def _needs_device(n: RuleContext, requests_cpu: bool) -> Exception:
    hint = "build with --device cpu, which rewrites it"
    message = f"{_described(n)} runs nowhere as written: it has no CPU kernel, and "
    if requests_cpu:
        return n.warning("needs-device", "device", message + "is pinned to the CPU", hint)
    if n.op in _BEFORE_CUDNN_9:
        hint = "build with --device cpu or --device gpu, which rewrite it, or use the V3 op"
        return n.warning("needs-device", "op", message + "cuDNN 9 refuses it", hint)
    return n.warning("needs-device", "op", message + "none for a GPU", hint)


def _follows_its_resource(n: RuleContext) -> bool:
    """True if the node's resource requests the CPU, which overrules the node's own request."""
    return any(requested_type(producer.device) == "CPU" for producer in _resources(n))


def _shares_state(n: RuleContext) -> bool:
    """True if the node takes or gives a resource, all of whose users are placed together."""
    given = registry.output_types(n.node, n.body.inference.graph)
    return any(_resources(n)) or any(map(_is_resource, given))


def _resources(n: RuleContext) -> Iterator[Node]:
    """Yields the producer of each input that is a resource."""
    for tensor in n.node.inputs:
        producer = n.body.nodes[tensor.node]
        if _is_resource(registry.output_types(producer, n.body.inference.graph)[tensor.port]):
            yield producer


def _is_resource(dtype: DType) -> bool:
    return dtype.is_reference or dtype is dtypes.RESOURCE


def _belongs_on_the_host(n: RuleContext) -> bool:
    variable = n.body.model.variables.get(n.node.name)
    return n.op in _AT_HOME_ON_THE_HOST or (variable is not None and variable.optimizer_state)


def _no_kernel(n: RuleContext, on_gpu: bool) -> Exception:
    hint: str | None
    if n.op == "Cast":
        source, target = n.attrs["SrcT"], n.attrs["DstT"]
        by_text = {source: "read text with StringToNumber", target: "make text with AsString"}
        hint = by_text.get(dtypes.STRING, "cast in two steps, through float32 or int32")
        return n.error("no-kernel", "DstT", f"no kernel casts {source} to {target}", hint)
    where = "no CPU kernel" if on_gpu else "no kernel for a CPU or a GPU"
    hint = _choices(n, "cpu") or _choices(n, "gpu")
    if not registry.kernels(n.op):
        hint = "if XLA compiles it, put it in a function that is called with _XlaMustCompile"
    elif on_gpu:
        hint = _choices(n, "cpu") or "it runs on a GPU only: use --device gpu"
    return n.error("no-kernel", "op", f"{_described(n)} has {where}", hint)


def _described(n: RuleContext) -> str:
    """Returns the op with the attributes that select its kernel, as in `MatMul for uint8`."""
    values = {name: n.attrs[name] for name in deciding_attrs(n.op) if n.attrs.get(name)}
    if len(values) == 1 and isinstance(value := next(iter(values.values())), DType):
        return f"{n.op} for {value}"
    listed = ", ".join(f"{name}={value}" for name, value in values.items())
    return f"{n.op} with {listed}" if listed else n.op


def _choices(n: RuleContext, device: Device) -> str | None:
    """Returns a hint with the values of one attribute that have a kernel, given the others."""
    for name in deciding_attrs(n.op):
        listed = {v for k in registry.kernels(n.op) for v in k.constraints.get(name, ())}
        good = [v for v in listed if registry.has_kernel(n.op, n.attrs | {name: v}, device.upper())]
        if good:
            choices = ", ".join(sorted(map(str, good)))
            return f"on a {device.upper()}, {name} can be {choices}"
    return None


def target(n: RuleContext) -> Device | None:
    """Returns the kind of device that will run the node as it stands, where that is certain."""
    requested = requested_type(n.node.device)
    if n.body.device == "cpu" or requested == "CPU" or not runs_on(n.node, "gpu"):
        return "cpu"
    return "gpu" if requested == "GPU" else n.body.device


def not_on(
    device: Device, n: RuleContext, field: str, what: str, hint: str | None = None
) -> Exception:
    """Returns the exception to raise for something that the kernel of `device` cannot do."""
    is_layout = field == "data_format"
    if target(n) != device or (is_layout and n.body.will_rewrite(n.node, n.body.device)):
        return NotStatic()
    message = f"the {device.upper()} kernel of {n.op} {what}"
    if n.body.device is None and is_layout:
        return n.warning("needs-device", field, message, "build with --device cpu")
    return n.error("unsupported-on-device", field, message, hint)
