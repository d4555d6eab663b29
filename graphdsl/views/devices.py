"""Whether a CPU or a GPU can run a model, as the rules and the lowering see it."""

from __future__ import annotations

from collections.abc import Iterator

from graphdsl import rules
from graphdsl.diagnostics import Report, SpecError, counted
from graphdsl.engine.shape_inference import ShapeInference
from graphdsl.ir.devices import Device
from graphdsl.ir.model import Model
from graphdsl.passes import lowering
from graphdsl.passes.manager import run_passes
from graphdsl.rules.context import Finding
from graphdsl.rules.devices import requested_type

_DEVICES: tuple[Device, ...] = ("cpu", "gpu")


def verdicts(model: Model, inference: ShapeInference) -> Iterator[tuple[str, str, str]]:
    """Yields rows of device, form and verdict, for a graph that TensorFlow accepts.

    Waivers are disregarded: they silence a message, but make nothing run.
    """
    for device in _DEVICES:
        try:
            lowered = run_passes(model, [lowering.lower], Report(), device)
        except SpecError as error:
            lowered, failure = None, next(d for d in error.diagnostics if d.severity == "error")
        found = list(rules.findings(model, inference, device))
        if lowered is model:
            yield device, "as written", _verdict(model, found, device)
            continue
        if device == "gpu":  # ops with a GPU kernel that no longer works
            anywhere = rules.findings(model, inference, None, lowering.will_rewrite)
            stale = (f for f in anywhere if (f.code, f.field) == ("needs-device", "op"))
            found += [finding._replace(severity="error") for finding in stale]
        yield device, "as written", _verdict(model, found, device)
        verdict = _lowered_verdict(lowered, device) if lowered else f"no: {failure.message}"
        yield device, f"with --device {device}", verdict


def _lowered_verdict(model: Model, device: Device) -> str:
    inference = ShapeInference(model.graph)
    if rejections := inference.verify():
        return f"no: {rejections[0].message}"
    return _verdict(model, list(rules.findings(model, inference, device)), device)


def _verdict(model: Model, found: list[Finding], device: Device) -> str:
    if errors := [finding for finding in found if finding.severity == "error"]:
        others = len({finding.node for finding in errors}) - 1
        more = f"; {counted(others, 'other node')} cannot run either" if others else ""
        return f"no: {errors[0].message} ({errors[0].node.name}){more}"
    if hosted := sum(finding.code == "cpu-fallback" for finding in found):
        return f"yes, with {counted(hosted, 'node')} on the CPU"
    nodes = (node for body in model.graph.bodies() for node in body.nodes.values())
    if device == "cpu" and (on_gpu := sum(requested_type(n.device) == "GPU" for n in nodes)):
        return f"only with soft placement: it pins {counted(on_gpu, 'node')} to a GPU"
    return "yes"
