"""Strings."""

from __future__ import annotations

from graphdsl.rules import checks
from graphdsl.rules.context import RuleContext, Table


def _number_format(n: RuleContext) -> None:
    dtype = n.attrs["T"]
    asked = [name for name in ("scientific", "shortest") if n.attrs[name]]
    asked += ["precision"] if n.attrs["precision"] >= 0 else []
    if asked and dtype.kind not in ("float", "complex"):
        message = f"{n.subject(asked[0])} is for floats, but the input is {dtype}"
        raise n.error("conflicting-attributes", asked[0], message)
    if n.attrs["fill"] not in ("", " ", "+", "-", "0", "#"):
        message = f"{n.subject('fill')} must be a space or one of + - 0 #"
        raise n.error("invalid-choice", "fill", message)


RULES: Table = {
    "AsString": [checks.exclusive("scientific", "shortest"), _number_format],
    "StringToHashBucketStrong": [lambda n: checks.expect_count(n, "key", 2, "two halves")],
    "StringLower StringUpper": [checks.if_set("encoding", checks.one_of("encoding", "utf-8"))],
}
