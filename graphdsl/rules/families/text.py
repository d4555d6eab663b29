"""Strings: formats, patterns, encodings and parsers.

What RE2, ICU or a parser accepts is known only to the kernel, so that is run on the constants.
"""

from __future__ import annotations

import math
import sys
from itertools import pairwise

import numpy as np

from graphdsl import registry
from graphdsl.engine import substitutes, trial
from graphdsl.ir import dtypes
from graphdsl.ir.graph import Tensor
from graphdsl.rules import checks
from graphdsl.rules.checks import in_turn
from graphdsl.rules.context import NotStatic, Rule, RuleContext, Table
from graphdsl.rules.sparse_tensors import expect_splits, rows

_REGEXES = "RegexFullMatch RegexReplace StaticRegexFullMatch StaticRegexReplace"
_DECODERS = "UnicodeDecode UnicodeDecodeWithOffsets UnicodeTranscode"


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


def _constant(n: RuleContext, field: str) -> Tensor:
    return Tensor.of(n.value(field), n.dtype(field).base)


def _try_kernel(n: RuleContext, blamed: str, replaced: dict[str, Tensor]) -> None:
    fields = [item for field in n.inputs for item in n.items(field)]
    inputs = [replaced.get(field.split("[")[0]) or _constant(n, field) for field in fields]
    for port in range(len(registry.output_types(n.node))):
        if math.prod(filter(None, n.result_dims(port))) > substitutes.MOST_ELEMENTS:
            raise NotStatic
    if (reason := trial.failure(n.node, inputs)) is not None:
        raise n.error("invalid-text", blamed, f"{n.op} would fail: {reason}")


def _readable(field: str) -> Rule:
    """Returns a rule that the kernel accepts the text, if every input is a constant."""
    return lambda n: _try_kernel(n, field, {})


def _usable(blamed: str, texts: str) -> Rule:
    """Returns a rule that the kernel accepts its settings. The inputs `texts` are left empty."""

    def rule(n: RuleContext) -> None:
        nothing = Tensor.of(np.empty(0, object), dtypes.STRING)
        _try_kernel(n, blamed, dict.fromkeys(texts.split(), nothing))

    return rule


def _csv_layout(n: RuleContext) -> None:
    if len(n.attrs["field_delim"].encode(errors="surrogateescape")) != 1:
        message = f"{n.subject('field_delim')} must be one ASCII character"
        raise n.error("invalid-choice", "field_delim", message)
    if columns := n.attrs["select_cols"]:
        count = len(n.inputs["record_defaults"])
        checks.expect_length(n, "select_cols", count, "a column for each of record_defaults")
        if any(after <= before for before, after in pairwise(columns)):
            message = f"{n.subject('select_cols')} must ascend without repeats"
            raise n.error("not-sorted", "select_cols", message)


def _padded_length(n: RuleContext) -> None:
    length, dtype = n.number("fixed_length"), n.attrs["out_type"]
    if length % (width := np.dtype(dtype.numpy).itemsize):
        message = f"{n.subject('fixed_length')} is {length}, but one {dtype} takes {width} bytes"
        raise n.error("invalid-size", "fixed_length", message)


def _dense_defaults(n: RuleContext) -> None:
    for field, shape in zip(n.items("dense_defaults"), n.attrs["dense_shapes"], strict=False):
        size = checks.product(*n.dims(field))
        if shape.dims and shape.dims[0] is None:
            if checks.differ(size, 1):
                raise checks.wrong_shape(n, field, "be one value, to pad a feature of any length")
        elif size and shape.dims is not None:
            checks.expect(n, field, shape.dims, "its dense shape, or be empty")


def _scalar_defaults(n: RuleContext) -> None:
    for field, shape in zip(n.items("dense_defaults"), n.attrs["dense_shapes"], strict=False):
        if n.known_dims(field) == () and shape.dims == (1,):
            checks.expect(n, field, shape.dims, "its dense shape, or be empty")


_defaults = in_turn(checks.sparing_imports(_scalar_defaults), _dense_defaults)

RULES: Table = {
    "AsString": [checks.exclusive("scientific", "shortest"), _number_format],
    "StringToHashBucketStrong": [lambda n: checks.expect_count(n, "key", 2, "two halves")],
    "StringLower StringUpper": [checks.if_set("encoding", checks.one_of("encoding", "utf-8"))],
    "StringToNumber": [_readable("string_tensor")],
    "Substr": [_readable("pos")],
    "DecodeBase64": [_readable("input")],
    "DecodeRaw": [_readable("bytes")],
    "DecodePaddedRaw": [
        in_turn(checks.scalar("fixed_length"), checks.sizes("fixed_length", 1), _padded_length)
    ],
    "DecodeCompressed": [
        checks.if_set("compression_type", checks.one_of("compression_type", "ZLIB GZIP ZSTD"))
    ],
    "DecodeCSV": [in_turn(checks.within("select_cols", 0), _csv_layout, _readable("records"))],
    _REGEXES: [in_turn(checks.scalar("pattern rewrite"), _usable("pattern", "input"))],
    _DECODERS: [
        in_turn(
            checks.within("replacement_char", 0, sys.maxunicode),
            _usable("input_encoding", "input"),
            _readable("input"),
        )
    ],
    "UnicodeEncode": [
        in_turn(
            checks.within("replacement_char", 0, sys.maxunicode),
            lambda n: expect_splits(n, "input_splits", rows(n, "input_values"), "input_values"),
            _readable("input_values"),
        )
    ],
    "ParseExample ParseExampleV2": [
        in_turn(_defaults, _usable("", "serialized names"), _readable("serialized"))
    ],
    "ParseSingleExample": [in_turn(_defaults, _readable("serialized"))],
}
