"""Finding where a NaN or an infinity first appears."""

from __future__ import annotations

import re
from collections.abc import Container, Mapping
from functools import cached_property, partial, reduce
from typing import Any

import numpy as np

from graphdsl import registry
from graphdsl.debugging.probes import FIELDS, Probes, Summary, can_probe, read_numbers
from graphdsl.debugging.sites import Place, Site, Sites
from graphdsl.diagnostics import DiagnosticError, Report, RunError, counted, run_error
from graphdsl.ir import dtypes
from graphdsl.ir.graph import Array, Node, TensorId
from graphdsl.registry.traits import PLACEHOLDER_OPS, forwarded_inputs

_MARK = "graphdsl-numerics"
_FAILURE = re.compile(rf"\[{_MARK}\] \[([-\d ]+)\]")
_MOST_INPUTS_SHOWN = 4
_GRADIENT_OF = re.compile(r"/backward/(.+?)_grad(?:_\d+)?/")
_WITH_IS_INF = {dtypes.FLOAT16, dtypes.BFLOAT16, dtypes.FLOAT32, dtypes.FLOAT64}
_ELEMENTWISE = frozenset(
    [
        "Add",
        "AddN",
        "AddV2",
        "Sub",
        "Mul",
        "MulNoNan",
        "Div",
        "RealDiv",
        "DivNoNan",
        "Pow",
        "Square",
        "SquaredDifference",
        "Cast",
        "Exp",
        "Expm1",
        "Log",
        "Log1p",
        "Xlogy",
        "Reciprocal",
        "Inv",
        "Rsqrt",
        "Sinh",
        "Cosh",
        "Atanh",
        "Lgamma",
    ]
)


def is_inexact(dtype: dtypes.DType) -> bool:
    return dtype.kind in ("float", "complex")


class Numerics:
    """Fails a run at a node that gives a NaN, or an infinity that it was not given.

    So the `-inf` that masks a softmax, written as a constant, may pass from node to node.
    """

    def __init__(self, sites: Sites) -> None:
        self._sites = sites
        self._checked: list[tuple[Place, int, list[TensorId]]] = []  # the port, and the inputs

    @cached_property
    def _has_masks(self) -> bool:
        return any(_is_mask(place.node) for place in self._sites.places())

    def add_probes(self, site: Site, fed: Container[str], probes: Probes) -> None:
        body = probes.editor.original
        read = {tensor for node in site.nodes.values() for tensor in node.inputs}
        read.update(result.tensor for result in getattr(probes.editor.function, "results", ()))
        for place in site.places():
            node = place.node
            is_elsewhere = place in self._sites.callers or node.name in fed
            if is_elsewhere or not can_probe(node) or _is_trusted(node):
                continue
            kinds = {tensor: probes.dtype(tensor) for tensor in node.inputs}
            if dtypes.VARIANT in kinds.values():
                continue  # it takes out of a list what was checked on its way in
            inputs = [t for t, kind in kinds.items() if is_inexact(kind) and not kind.is_reference]
            scratch = _scratch_ports(node)
            for port, dtype in enumerate(registry.output_types(node, body)):
                tensor = TensorId(node.name, port)
                if forwarded_inputs(node, port) or dtype.is_reference or port in scratch:
                    continue
                if is_inexact(dtype) and (not port or tensor in read):
                    self._add_check(probes, tensor, inputs, node.op)
                    self._checked.append((place, port, inputs))

    def explain(self, message: str) -> RunError | None:
        """Returns the error for TensorFlow's message, if one of the checks is its cause."""
        if not (found := _FAILURE.search(message)):
            return None
        number, *fields = read_numbers(found[1])
        place, port, inputs = self._checked[int(number)]
        own, *given = (Summary(*fields[i : i + FIELDS]) for i in range(0, len(fields), FIELDS))
        subject = f"output {port} of {place.subject}" if port else place.subject
        text = f"{subject} {'holds' if place.node.op == 'Const' else 'gives'} {_faults(own)}"
        pairs = list(zip(inputs, given, strict=True))[:_MOST_INPUTS_SHOWN]
        ranges = [f"{t if t.port else t.node} {_range(summary)}" for t, summary in pairs]
        hint = f"of what it reads, {'; '.join(ranges)}" if ranges else None
        named = _GRADIENT_OF.search(place.node.name)
        forward = self._sites.graph.nodes.get(named[1]) if named else None
        see = (("it is part of the gradient of", forward.origin),) if forward else ()
        (report := Report()).add(DiagnosticError("not-finite", text, hint, see=see), place.origin)
        return RunError(report.diagnostics)

    def _add_check(self, probes: Probes, tensor: TensorId, inputs: list[TensorId], op: str) -> None:
        add, made, excuse = probes.assembler(tensor).add, tensor, -1e30
        kinds = {probes.dtype(each) for each in (tensor, *inputs)}
        if self._has_masks and inputs and op in _ELEMENTWISE and kinds <= _WITH_IS_INF:
            # Here an infinity excuses only the one at its own position.
            given = reduce(partial(add, "LogicalOr"), [add("IsInf", each) for each in inputs])
            is_passed_on = add("LogicalAnd", add("IsInf", tensor), given)
            made, excuse = add("SelectV2", is_passed_on, 0.0, tensor), 0.0
        summaries = [probes.summary(made, beside=tensor), *map(probes.summary, inputs)]
        counts = add("Slice", add("Pack", summaries), [0, 1], [-1, 2])
        # Weighed so that the sum is positive for any NaN, and for infinities if no input has one.
        weights = np.array([[1e60, 1.0], *[[0.0, excuse]] * len(inputs)])
        is_fine = add("LessEqual", add("Sum", add("Mul", counts, weights), [0, 1]), 0.0)
        data = [_MARK, probes.exact(tensor, [[float(len(self._checked))], *summaries])]
        probes.hold(tensor, add("Assert", is_fine, data, summarize=1 + FIELDS * len(summaries)))


def require_finite(values: Mapping[str, tuple[Any, Node]], when: str = "") -> None:
    """Raises for the first array that is not finite. Each key says what its array is."""
    for subject, (array, node) in values.items():
        if (dtype := dtypes.from_numpy(array.dtype)) and is_inexact(dtype) and not _is_meant(node):
            is_bad = ~np.isfinite(array)
            if bad := int(np.count_nonzero(is_bad)):
                nans = int(np.count_nonzero(np.isnan(array)))
                first = [int(i) for i in np.unravel_index(is_bad.argmax(), array.shape)]
                where = f", {'at' if bad == 1 else 'the first at'} {first}" if first else ""
                faults = _faults(Summary(array.size, nans, bad - nans, 0, 0, 0))
                message = f"{subject} holds {faults}{when}{where}"
                raise run_error("not-finite", message, None, node.origin)


def _is_meant(node: Node) -> bool:
    return "not-finite" in node.allow


def _is_trusted(node: Node) -> bool:
    """True for a feed, which is checked outside, and for a constant that is finite or a mask."""
    if node.op == "Const" and is_inexact((value := node.attrs["value"]).dtype):
        return bool(np.isfinite(value.values).all()) or _is_mask(node)
    return node.op in PLACEHOLDER_OPS or node.op == "Const" or _is_meant(node)


def _is_mask(node: Node) -> bool:
    """True if the node may give infinities that are meant."""
    if node.op != "Const" or not is_inexact((value := node.attrs["value"]).dtype):
        return _is_meant(node)
    finite: Array = value.values[np.isfinite(value.values)]
    has_infinities = finite.size < value.values.size and not np.isnan(value.values).any()
    return _is_meant(node) or (has_infinities and bool((finite == finite[:1]).all()))


def _scratch_ports(node: Node) -> set[int]:
    """Returns the outputs whose memory the kernel may leave as it found it."""
    if node.op == "Empty":
        return {0}
    if not (op := registry.find(node.op)):
        return set()
    ports = op.output_ports(node.attrs)
    is_inference = node.attrs.get("is_training") is False
    unset = ("reserve_space", "host_reserved", *(("batch_", "output_c") if is_inference else ()))
    return {port for name in ports if name.startswith(unset) for port in ports[name]}


def _faults(summary: Summary) -> str:
    nans, infinities = int(summary.nans), int(summary.infinities)
    if summary.size == 1:
        return "a NaN" if nans else "an infinity"
    parts = [counted(nans, "NaN")] if nans else []
    parts += [f"{infinities:,} infinit{'y' if infinities == 1 else 'ies'}"] if infinities else []
    return f"{' and '.join(parts)} among {int(summary.size):,} values"


def _range(summary: Summary) -> str:
    if summary.size == summary.nans:
        return "is NaN" if summary.size else "is empty"
    if summary.minimum == summary.maximum:
        return f"is {summary.minimum:.6g}"
    return f"lies between {summary.minimum:.6g} and {summary.maximum:.6g}"
