"""Checking the vocabulary of a text layer, which only its value at build time can tell."""

from __future__ import annotations

import re
import string
import unicodedata
from collections.abc import Mapping

import numpy as np

from graphdsl.diagnostics import DiagnosticError, counted, quoted
from graphdsl.frontend.program import Literal, Located, Operand, Value
from graphdsl.frontend.scope import Scope
from graphdsl.ir import arrays, dtypes
from graphdsl.ir.traversal import upstream

_LOOKUP, _VECTORIZATION = "std.lookup", "std.text_vectorization"
_KERAS_TOKENS = ["", "[UNK]"]
_SPACE = re.compile(r"[^\S\x1c-\x1f]")


def check(scope: Scope, given: Mapping[str, Located]) -> None:
    """Reports what is wrong with the vocabulary, if this is a copy of a layer that has one."""
    *_, caller, layer = (definition.name for definition in scope.callers)
    is_layer = layer in (_LOOKUP, _VECTORIZATION) and not scope.callers[-2].declaring(layer)
    if not is_layer or caller == _VECTORIZATION:
        return
    (vocabulary, site), x = given["vocabulary"], given["x"][0]
    has_table = layer == _VECTORIZATION or x.dtype is dtypes.STRING or _texts(scope, x) is not None
    if has_table and not scope.body.is_root:
        message = f"{layer} fills a table at start-up, so it cannot stand in a function"
        hint = "look the words up outside, and pass the ids in"
        raise DiagnosticError("unsupported", message, hint)
    with scope.program.reporting(site.origin):
        if has_table and isinstance(vocabulary, Value):
            _refuse_fed(scope, vocabulary)
        if (texts := _texts(scope, vocabulary)) is None or texts.ndim > 1:
            return
        if not texts.ndim:
            hint = 'for the lines of a file, write {file: "words.txt"}'
            raise DiagnosticError("shape-mismatch", "a vocabulary is a list, not one text", hint)
        words = [word.decode(errors="replace") for word in texts]
        if layer == _VECTORIZATION and words[:2] == _KERAS_TOKENS:
            words = words[2:]
        if has_table and not words:
            raise DiagnosticError("too-small", "this vocabulary has no words")
    if layer == _VECTORIZATION:
        standardize = str(scope.params.look_up("standardize", scope.path)).lower()
        if lost := _never_produced(words, standardize):
            message = f"no text gives {counted(len(lost), 'word')} of this vocabulary, such as "
            message += ", ".join(map(quoted, lost[:3]))
            hint = f"texts are split at white space, after standardize: {standardize}"
            scope.program.report.warning("no-effect", site.origin, message, hint)


def _texts(scope: Scope, operand: Operand) -> np.ndarray | None:
    """Returns the bytes of a constant of strings, and None for anything else."""
    if isinstance(operand, Value) and operand.dtype is dtypes.STRING:
        node = scope.body.graph.nodes[operand.tensor.node]
        tensor = node.attrs["value"] if node.op == "Const" else None
        return tensor and np.reshape(tensor.values, -1 if tensor.shape else ())
    if not isinstance(operand, Literal) or operand.shape is not None:
        return None
    is_text = not np.size(operand.value) or arrays.natural_dtype(operand.value) is dtypes.STRING
    return arrays.convert(operand.value, dtypes.STRING) if is_text else None


def _refuse_fed(scope: Scope, vocabulary: Value) -> None:
    needed = upstream(scope.body.graph.nodes, [vocabulary.tensor.node])
    for name in sorted(needed & scope.program.model.inputs.keys()):
        message = f"a vocabulary is read at start-up, so it cannot depend on the input {name}"
        raise DiagnosticError("unsupported", message, "make it a constant")


def _never_produced(words: list[str], standardize: str) -> list[str]:
    marks = set()
    if "strip" in standardize:
        letters = set("".join(words))
        marks = {c for c in letters if c in string.punctuation or unicodedata.category(c)[0] == "P"}
    return [
        word
        for word in words
        if not word
        or _SPACE.search(word)
        or not marks.isdisjoint(word)
        or ("lower" in standardize and word != word.lower())
    ]
