"""Running the entries of a spec's `tests`."""

from __future__ import annotations

import numpy as np

from graphdsl.diagnostics import Report, RunError, quoted
from graphdsl.ir.graph import Array, show_dims
from graphdsl.ir.model import Test
from graphdsl.runtime.running import Runner


def run_test(runner: Runner, test: Test) -> Report:
    """Runs a test, and reports each difference on the line of the value that was expected."""
    report = Report()
    try:
        results = runner.run(test.feed, [str(tensor) for tensor in test.fetched.values()])
    except RunError as error:
        report.error("test-failed", test.origin, f"the test {quoted(test.name)} could not run")
        report.extend(error.diagnostics)
        return report
    for name, expected in test.expect.items():
        actual = results[str(test.fetched[name])]
        if difference := describe_difference(actual, expected, test.tolerance):
            origin = test.origin.at("expect", name)
            report.error("test-failed", origin, f"{quoted(name)} {difference}")
    return report


def describe_difference(actual: Array, expected: Array, tolerance: float) -> str | None:
    """Returns the difference, if any. Floats may be off by `tolerance * (1 + abs(expected))`."""
    if actual.shape != expected.shape:
        found, wanted = show_dims(actual.shape), show_dims(expected.shape)
        return f"has the shape {found}, but {wanted} is expected"
    if expected.dtype.kind in "fc":
        wide = actual.astype(np.result_type(expected.dtype, np.float64))
        wrong = ~np.isclose(wide, expected, rtol=tolerance, atol=tolerance, equal_nan=True)
    else:
        wrong = np.asarray(actual != expected)
    if not wrong.any():
        return None
    index = tuple(int(i) for i in np.argwhere(wrong)[0])
    found, wanted = (
        quoted(v.decode(errors="replace") if isinstance(v, bytes) else v)
        for v in (actual[index], expected[index])
    )
    place = f" at {list(index)}" if index else ""
    others = f"; {wrong.sum()} of {wrong.size} values differ" if wrong.sum() > 1 else ""
    return f"is {found}{place}, but {wanted} is expected{others}"
