"""The functions of the dataset ops, and of the few other ops that pass arguments of their own."""

from __future__ import annotations

from collections.abc import Sequence

from graphdsl.diagnostics import DiagnosticError, quoted
from graphdsl.frontend import inputs
from graphdsl.frontend.functions import control_flow
from graphdsl.frontend.functions.bodies import Callee, Parameter, captured_by
from graphdsl.frontend.functions.calls import Call
from graphdsl.ir.dtypes import DType
from graphdsl.ir.graph import Dims, FunctionRef

# The inputs that are passed before an element, and those passed after it.
_LEADING = ("initial_state", "in_tensors", "arguments")
_CAPTURED = ("captured_inputs", "captured_tensors")
_TRAILING = ("other_arguments", "{}_other_arguments", "{}_other_args", *_CAPTURED)

_TAKING_ELEMENTS = ("f", "predicate", "key_func", "shard_func", "map_func")
_DESCRIBED_BY_RESULTS = (
    "MapDataset", "ParallelMapDataset", "ParallelMapDatasetV2", "ReduceDataset", "ScanDataset",
    "BatchFunction", "MapDefun", "ExperimentalMapDataset", "ExperimentalScanDataset",
)  # fmt: skip


def add(call: Call) -> None:
    """Compiles the node's functions. Each takes what the op gives it, then its extra arguments."""
    for name, callees in call.callees.items():
        spellings = (spelling.format(name) for spelling in _TRAILING)
        field = next((arg for arg in spellings if arg in call.arguments), None)
        if len(callees) > 1 and field:
            message = f"the functions of {call.op.name} cannot be written as subgraphs"
            raise DiagnosticError("unsupported", message)
        call.set_functions(name, [_add_function(call, name, callee, field) for callee in callees])
    for field in sorted(call.arguments.keys() - {item.arg.name for item in call.given}):
        call.pass_on(field, [])


def _add_function(call: Call, name: str, callee: Callee, field: str | None) -> FunctionRef:
    own = next((arg for arg in _LEADING if arg in call.arguments), None)
    by_value = range(len(call.arguments[own])) if own == "initial_state" else ()
    names = {key for key, _, _ in call.arguments.get(own or "", ())} if by_value else set()
    passed = call.pass_on(own, [callee], by_value={*by_value, *names}) if own else []
    # These may differ in shape from one call to the next.
    leading = [item._replace(dims=None) for item in passed]
    state, is_ordered = leading[: len(by_value)], call.ordered
    elements = _elements(call) if name in _TAKING_ELEMENTS else []
    leading += elements or _declared(call, name, callee, field, leading)
    trailing = call.pass_on(field, [callee], len(leading)) if field else []
    (body,) = control_flow.compile_bodies(call, [callee], leading + trailing)
    is_scan = call.op.name in ("ScanDataset", "ExperimentalScanDataset")
    labels = control_flow.add_next_state(body, state, with_others=is_scan) if state else []
    for label in [label for label in body.outputs if label not in labels]:
        body.add_result(*body.outputs[label])
        labels.append(label)
    skipped = len(state) if is_scan else 0
    kinds, shapes = [result.dtype.base for result in body.results[skipped:]], body.check()[skipped:]
    if call.op.name in _DESCRIBED_BY_RESULTS:
        _describe(call, kinds, shapes)
    elif name == "predicate":
        _describe(call, [item.dtype for item in leading], [item.dims for item in leading])
    if call.op.name == "ReduceDataset":
        call.names = {label: port for port, label in enumerate(labels)}
    captured = captured_by([body])
    call.capture(field, captured)
    call.ordered = is_ordered
    return body.finish(captured, labels)


def _describe(call: Call, kinds: Sequence[DType], shapes: Sequence[Dims]) -> None:
    call.set_dtypes("Tout" if "Tout" in call.op.attrs else "output_types", kinds)
    if "output_shapes" in call.op.attrs:
        call.set_shapes(shapes)


def _elements(call: Call) -> list[Parameter]:
    """Returns the components of the input dataset's elements, if its producer lists them."""
    source = call.inputs.get("input_dataset")
    attrs = call.scope.body.producer(source).attrs if source else {}
    kinds = attrs.get("output_types") or attrs.get("Toutput_types", ())
    site = call.site.inner("input_dataset")
    pairs = zip(kinds, attrs.get("output_shapes", ()), strict=False)
    return [Parameter(None, dtype, shape.dims, site) for dtype, shape in pairs]


def _declared(
    call: Call, name: str, callee: Callee, field: str | None, leading: Sequence[Parameter]
) -> list[Parameter]:
    """Returns the function's inputs that no argument gives, with their declared types."""
    keys = [key for key, _, _ in call.arguments.get(field or "", [])]
    named = {*keys, *(item.name for item in leading)}
    free = [entry for key, entry in callee.definition.spec.inputs.items() if key not in named]
    found = []
    for entry in free[sum(item.name is None for item in leading) : len(free) - keys.count(None)]:
        dtype = inputs.declared_dtype(entry)
        if dtype is None:
            message = f"the inputs of {quoted(callee.definition.name)} need dtypes here"
            hint = f"they do not follow from {call.op.name}'s inputs"
            raise DiagnosticError("missing-field", message, hint, at=(name,))
        sizes = entry.shape if isinstance(entry.shape, list) else None
        dims = None if sizes is None else tuple(d if type(d) is int else None for d in sizes)
        found.append(Parameter(None, dtype, dims, callee.site))
    return found
