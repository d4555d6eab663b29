"""Ops and kernels to and from the snapshot's JSON records, and from TensorFlow's own messages."""

from __future__ import annotations

from typing import Any

from graphdsl.ir import dtypes
from graphdsl.ir.dtypes import DType
from graphdsl.ir.graph import AttrDeclaration, FunctionRef, Shape, Tensor
from graphdsl.registry.signature import Arg, Kernel, Op

DEVICES = ("CPU", "GPU", "DEFAULT")
_PLAIN_FIELDS = (
    "stateful",
    "removed_in",
    "successor",
    "internal",
    "public",
    "is_compiled",
    "renamed",
)  # of an Op


def op_from_proto(proto: Any) -> Op:
    from graphdsl.proto.attr_protos import read_declaration

    def arg(item: Any) -> Arg:
        dtype = dtypes.by_number(item.type) if item.type else None
        attrs = (item.type_attr, item.number_attr, item.type_list_attr)
        return Arg(item.name, dtype, *attrs, by_reference=item.is_ref)

    return Op(
        proto.name,
        tuple(map(arg, proto.input_arg)),
        tuple(map(arg, proto.output_arg)),
        {attr.name: read_declaration(attr) for attr in proto.attr},
        proto.is_stateful,
        proto.deprecation.version if proto.HasField("deprecation") else None,
    )


def kernels_from_proto(proto: Any) -> dict[str, list[Kernel]]:
    """Returns a KernelList's kernels by op, less labelled ones, which run only on request."""
    from graphdsl.proto.attr_protos import read_attr

    found: dict[str, list[Kernel]] = {}
    for kernel in proto.kernel:
        if kernel.device_type in DEVICES and not kernel.label:
            allowed = {item.name: read_attr(item.allowed_values) for item in kernel.constraint}
            found.setdefault(kernel.op, []).append(Kernel(kernel.device_type, allowed))
    return found


def op_to_record(op: Op) -> dict[str, Any]:
    def pruned(fields: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in fields.items() if value}

    def arg(item: Arg) -> dict[str, Any]:
        return pruned(item._replace(dtype=item.dtype and item.dtype.name)._asdict())  # type: ignore[arg-type]

    attrs = {
        name: [attr.kind, _to_json(attr.default), _to_json(attr.allowed), attr.minimum]
        for name, attr in op.attrs.items()
    }
    inputs, outputs = list(map(arg, op.inputs)), list(map(arg, op.outputs))
    facts = {name: getattr(op, name) for name in _PLAIN_FIELDS}
    return pruned({"inputs": inputs, "outputs": outputs, "attrs": attrs} | facts)


def op_from_record(name: str, record: dict[str, Any]) -> Op:
    def args(key: str) -> tuple[Arg, ...]:
        items = record.pop(key, ())
        return tuple(Arg(**i | {"dtype": dtypes.BY_NAME.get(i.get("dtype"))}) for i in items)

    attrs = {
        key: AttrDeclaration(kind, _from_json(default), _from_json(allowed), minimum)
        for key, (kind, default, allowed, minimum) in record.pop("attrs", {}).items()
    }
    return Op(name, args("inputs"), args("outputs"), attrs, **record)


def kernel_to_record(kernel: Kernel) -> list[Any]:
    return [kernel.device, {name: _to_json(v) for name, v in sorted(kernel.constraints.items())}]


def kernel_from_record(record: list[Any]) -> Kernel:
    return Kernel(record[0], {name: _from_json(values) for name, values in record[1].items()})


def _to_json(value: Any) -> Any:
    if isinstance(value, tuple):
        if value and isinstance(value[0], DType):
            return {"dtypes": " ".join(dtype.name for dtype in value)}
        return [_to_json(item) for item in value]
    if isinstance(value, DType):
        return {"dtype": value.name}
    if isinstance(value, Shape):
        return {"shape": value.dims}
    if isinstance(value, Tensor):
        return {"tensor": [value.array().tolist(), value.dtype.name]}
    if isinstance(value, FunctionRef):
        return {"function": value.name}
    return value


def _from_json(value: Any) -> Any:
    match value:
        case list():
            return tuple(map(_from_json, value))
        case {"dtypes": names}:
            return tuple(dtypes.BY_NAME[name] for name in names.split())
        case {"dtype": name}:
            return dtypes.BY_NAME[name]
        case {"shape": dims}:
            return Shape(None if dims is None else tuple(dims))
        case {"tensor": [values, name]}:
            return Tensor.of(values, dtypes.BY_NAME[name])
        case {"function": name}:
            return FunctionRef(name)
    return value
