"""The rules, a file for each family of ops."""

from __future__ import annotations

from functools import cache

from graphdsl.rules.site import Rule, Table

_TABLES: tuple[Table, ...] = ()


def rules_for(op: str) -> list[Rule]:
    return _by_op().get(op, [])


@cache
def _by_op() -> dict[str, list[Rule]]:
    found: dict[str, list[Rule]] = {}
    for table in _TABLES:
        for ops, rules in table.items():
            for op in ops.split():
                found.setdefault(op, []).extend(rules)
    return found
