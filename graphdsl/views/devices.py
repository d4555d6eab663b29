"""Whether a CPU or a GPU can run a model, as the rules and the lowering see it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from graphdsl import rules
from graphdsl.diagnostics import Report, counted
from graphdsl.engine.shape_inference import ShapeInference
from graphdsl.ir.devices import Device
from graphdsl.ir.model import Model
from graphdsl.passes import lowering
from graphdsl.rules.context import Finding
from graphdsl.rules.devices import requested_type

_DEVICES: tuple[Device, ...] = ("cpu", "gpu")


def verdicts(model: Model, inference: ShapeInference) -> Iterator[tuple[str, str, str]]:
    """Rows of device, form and verdict, for a graph that TensorFlow accepts.

    Waivers are disregarded: they silence a message, but make nothing run.
    """
    for device in _DEVICES:
        report = Report()
        lowered = replace(model, graph=lowering.lower(model.graph, device, report))
        found = list(rules.findings(model, inference, device))
        if lowered.graph is model.graph and not report.failed:
            yield device, "as written", _verdict(model, found, device)
            continue
        if device == "gpu":  # ops with a GPU kernel that no longer works
            anywhere = rules.findings(model, inference)
            stale = (f for f in anywhere if (f.code, f.field) == ("needs-device", "op"))
            found += [finding._replace(severity="error") for finding in stale]
        yield device, "as written", _verdict(model, found, device)
        yield device, f"with --device {device}", _lowered_verdict(lowered, report, device)


def _lowered_verdict(model: Model, report: Report, device: Device) -> str:
    inference = ShapeInference(model.graph)
    errors = [item.message for item in report.diagnostics if item.severity == "error"]
    if errors := errors or [rejection.message for rejection in inference.verify()]:
        return f"no: {errors[0]}"
    return _verdict(model, list(rules.findings(model, inference, device)), device)


def _verdict(model: Model, found: list[Finding], device: Device) -> str:
    if errors := [finding for finding in found if finding.severity == "error"]:
        others = len({finding.node for finding in errors}) - 1
        more = f"; {counted(others, 'other node')} cannot run either" if others else ""
        return f"no: {errors[0].message} ({errors[0].node.name}){more}"
    if hosted := sum(finding.code == "cpu-fallback" for finding in found):
        return f"yes, with {counted(hosted, 'node')} on the CPU"
    nodes = (node for body in model.graph.bodies() for node in body.nodes.values())
    if device == "cpu" and (pinned := sum(requested_type(n.device) == "GPU" for n in nodes)):
        return f"only with soft placement: it pins {counted(pinned, 'node')} to a GPU"
    return "yes"
