"""Deciding whether a rename leaves a spec's graph the same, but for the name.

The edits come from reading text, and a name can also be computed, or take a second meaning. So
both versions are compiled, and compared with the two names struck out of every node's.
"""

from __future__ import annotations

import re
from pathlib import Path

from graphdsl.diagnostics import quoted
from graphdsl.ir.model import Model
from graphdsl.ir.traversal import upstream
from graphdsl.lsp.requests import Compare, Comparison
from graphdsl.lsp.worker.compiling import Compiler
from graphdsl.lsp.worker.facts import Facts


def compare(compiler: Compiler, request: Compare) -> Comparison:
    versions = compiler.variants(request.before), compiler.variants(request.after)
    if len(versions[0]) != len(versions[1]):
        return Comparison("it would change what depends on $training")
    variables, is_reseeded = set[str](), False
    for before, after in zip(*versions, strict=True):
        errors = [[d for d in c.diagnostics if d.severity == "error"] for c in (before, after)]
        known = {(d.file, d.line, d.code) for d in errors[0]}
        if new := next((d for d in errors[1] if (d.file, d.line, d.code) not in known), None):
            return Comparison(f"on line {new.line} of {Path(new.file).name}, {new.message}")
        if before.model is None or after.model is None:
            return Comparison(f"{request.before.path.name} cannot be read: {errors[0][0].message}")
        old, renamed = Facts(before, request.names), Facts(after, request.names)
        if old.facts != renamed.facts:
            changed = next(iter(old.facts - renamed.facts or renamed.facts - old.facts))
            node = old.nodes.get(changed) or renamed.nodes.get(changed)
            return Comparison(f"it would change {quoted(node) if node else 'the graph'}")
        reseeded = [owner for seed, owner in old.seeds.items() if seed not in renamed.seeds]
        if test := _test_that_needs(before.model, reseeded):
            return Comparison(
                f"the test {quoted(test)} depends on random values whose seeds follow from "
                "this name; set the test aside first"
            )
        variables |= before.model.variables.keys() - after.model.variables.keys()
        is_reseeded |= bool(reseeded)
    return Comparison(None, tuple(sorted(variables)), is_reseeded)


def _test_that_needs(model: Model, owners: list[str]) -> str | None:
    scopes = {o[: end.start()] for o in owners for end in re.finditer("/|$", o)}
    for test in model.tests if owners else ():
        fetched, fed = ([t.node for t in side.values()] for side in (test.fetched, test.fed))
        if not scopes.isdisjoint(upstream(model.graph.nodes, fetched, fed)):
            return test.name
    return None
