from __future__ import annotations

from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from graphdsl.cli import options, output
from graphdsl.diagnostics import Report, SpecError
from graphdsl.diagnostics.rendering import printable

if TYPE_CHECKING:
    from graphdsl.ir.devices import Device


def command(
    specs: options.SpecPaths,
    device: options.RunOn = options.RunDevice.auto,
    weights: options.Weights = None,
    sets: options.Sets = None,
    allow: options.Allow = None,
    op_libraries: options.OpLibraries = None,
    verbose: options.Verbose = False,
) -> None:
    """Run each spec's tests, each from freshly initialised variables, in full float32.

    \b
    Examples:
      graphdsl test specs/*.yaml
      graphdsl test model.yaml --device gpu --weights trained.npz
    """
    options.permit(allow)
    options.start(verbose, op_libraries)
    from graphdsl import pipeline
    from graphdsl.engine.session import full_float32

    params, verdicts = options.params(sets), []
    chosen = pipeline.choose_device(device.value, report := Report())
    output.show(report.diagnostics)
    for spec in specs:
        try:
            with full_float32() if chosen == "gpu" else nullcontext():
                verdicts += _test_spec(spec, params, chosen, weights)
        except SpecError as error:
            output.show(error.diagnostics)
            print(printable(f"FAIL {spec}"))
            verdicts.append(False)
    print(f"{sum(verdicts)} passed, {len(verdicts) - sum(verdicts)} failed")
    raise typer.Exit(int(not all(verdicts)))


def _test_spec(
    spec: Path, params: dict[str, Any], chosen: Device, weights: list[str] | None
) -> list[bool]:
    from graphdsl import pipeline
    from graphdsl.runtime.spec_tests import run_test

    report = Report()
    model = pipeline.read(spec, params, report).model
    if report.failed or not model.tests:
        pipeline.for_device(model, None, report)
        output.note(f"{spec} has no tests")
        return []
    fetches = [str(tensor) for test in model.tests for tensor in test.fetched.values()]
    feeds = [name for test in model.tests for name in test.feed]
    model = pipeline.for_fetches(model, fetches, feeds, chosen, report)
    output.show(report.diagnostics)
    verdicts, values = [], weights and pipeline.weight_values(model, weights)
    for test in model.tests:
        with pipeline.open_session(model, chosen, weights=values) as runner:
            result = run_test(runner, test)
        output.show(result.diagnostics)
        print(printable(f"{'FAIL' if result.failed else 'ok  '} {spec}: {test.name}"), flush=True)
        verdicts.append(not result.failed)
    return verdicts
