"""What a name in an expression means: a tensor, a value, or something to call."""

from __future__ import annotations

import math
import re
from contextlib import suppress
from typing import Any, Literal, NamedTuple

from graphdsl import registry
from graphdsl.diagnostics import DiagnosticError, Excerpt, closest, did_you_mean, quoted
from graphdsl.frontend import subgraphs
from graphdsl.frontend.program import AlreadyReported
from graphdsl.frontend.scope import BROKEN, LEFT_OUT, Scope
from graphdsl.frontend.tensor_expressions.functions import FOREIGN, FUNCTIONS
from graphdsl.ir import dtypes
from graphdsl.registry.familiar_names import unknown_op
from graphdsl.schema import nodes
from graphdsl.syntax.expression import Parsed

VALUES: dict[str, Any] = {
    "true": True,
    "false": False,
    "null": None,
    "inf": math.inf,
    "nan": math.nan,
}
# These yield to an entry of the same name.
_DEFAULTS: dict[str, Any] = {"pi": math.pi, "newaxis": None} | {
    name: dtypes.ALIASES.get(name, name) for name in (*dtypes.NAMES, *dtypes.ALIASES)
}
_IN_MODULES = VALUES | _DEFAULTS | {"e": math.e, "bool_": "bool"}
_MODULES = ("np", "numpy", "jnp", "math", "fn")  # whose functions mean what they do here
_OTHER_MODULES = ("tf", "torch", "F", "nn", "keras", "jax", "scipy", "ops")
ATTRIBUTES = {"T": "transpose", "mT": "matrix_transpose"} | {
    name: name for name in ("shape", "ndim", "size", "dtype", "real", "imag")
}
_RECIPES = {
    "argsort": "TopKV2(-x, k=x.shape[-1]).indices",
    "sort": "-TopKV2(-x, k=x.shape[-1]).values",
    "norm": "sqrt(sum(x ** 2, axis=-1))",
    "outer": "a[:, None] * b",
    "eye": "astype(arange(n)[:, None] == arange(n), float32)",
}
_JOINED = re.compile(r"[\w.]+(?:[/-][\w.]+)+")
_LONGEST_JOIN = 16


class Callee(NamedTuple):
    kind: Literal["subgraph", "function", "op", "dtype", "ref"]
    name: str


def find_callee(scope: Scope, words: list[str]) -> Callee | None:
    """Returns what `words(...)` calls, or None if it may be a tensor's method."""
    text, name = ".".join(words), words[-1]
    if scope.definition.declaring(text) or (words[0] == "std" and text in subgraphs.shipped()):
        return Callee("subgraph", text)
    if len(words) > 1 and (words[0] in scope.sections or words[0] not in _MODULES):
        is_op = words[-2] in ("ops", "raw_ops") and words[0] not in scope.sections
        return Callee("op", name) if is_op and registry.find(name) else None
    if name in FUNCTIONS or text == "ref":
        return Callee("ref" if text == "ref" else "function", name)
    if name in dtypes.NAMES:
        return Callee("dtype", name)
    # In lower case it is meant as NumPy's, which an op of that name need not match.
    op = registry.find_any_case(name) if not name.islower() and len(words) == 1 else None
    return Callee("op", op.name) if op else None


def is_method_call(scope: Scope, words: list[str]) -> bool:
    is_module = words[0] in (*_MODULES, *_OTHER_MODULES, "std") and words[0] not in scope.sections
    return len(words) > 1 and not is_module


def unknown_callee(scope: Scope, words: list[str]) -> DiagnosticError:
    text, name = ".".join(words), words[-1]
    if words[0] == "std" and len(words) > 1:
        try:
            subgraphs.find(scope, text)
        except DiagnosticError as mistake:
            return mistake
    plain = name.removeprefix("reduce_").lower()
    known = [*FUNCTIONS, *scope.definition.spec.subgraphs]
    op = registry.find_any_case(name.replace("_", ""))
    meant = plain if plain in FUNCTIONS else FOREIGN.get(plain) or (op and op.name)
    meant = meant or (f"std.{plain}" if f"std.{plain}" in subgraphs.shipped() else None)
    meant = meant or (closest(name, known) if name.islower() else None)
    hint = did_you_mean(meant) if meant else unknown_op(name).hint
    hint = f"write {_RECIPES[plain]}" if plain in _RECIPES else hint
    if text in scope.sections:
        hint = f"{text} is a tensor; is an operator missing after it?"
    message = f"there is no function, op or subgraph called {quoted(text)}"
    return DiagnosticError("unknown-op", message, hint)


def builtin(scope: Scope, words: list[str]) -> list[Any]:
    """Returns the value of a name such as `inf`, `float32` or `np.pi` in a list, or else []."""
    if len(words) == 1 and words[0] in VALUES:
        return [VALUES[words[0]]]
    if words[0] in scope.sections:
        return []
    if len(words) == 2 and words[0] in (*_MODULES, *_OTHER_MODULES) and words[1] in _IN_MODULES:
        return [] if "/".join(words) in scope.sections else [_IN_MODULES[words[1]]]
    return [_DEFAULTS[words[0]]] if len(words) == 1 and words[0] in _DEFAULTS else []


def refuse_shadowed_value(scope: Scope, words: list[str]) -> None:
    """Raises if a word such as `inf` is also an entry's name."""
    if len(words) == 1 and (word := words[0]) in VALUES and word in scope.sections:
        value = f"np.{word}" if isinstance(VALUES[word], float) else VALUES[word]
        hint = f"write ref({quoted(word)}) for the entry, or {value} for the value"
        raise DiagnosticError("ambiguous-name", f"{quoted(word)} is a name and a value", hint)


def first_entry(scope: Scope, words: list[str], own: str) -> tuple[str, int] | None:
    """Returns the entry that `a.b.c` starts with, and how many words name it.

    `a` is passed over for an entry `a/b` if it is `own`, the entry being compiled, or no node.
    """
    found = None
    for count in range(1, len(words) + 1):
        for name in dict.fromkeys(("/".join(words[:count]), ".".join(words[:count]))):
            if scope.counted_step(name):
                return name, count
            if name in scope.sections:
                found = (name, count)
                is_dotted = count < len(words) and ".".join(words[: count + 1]) in scope.sections
                if name != own and not is_dotted and _may_name_outputs(scope, name):
                    return found
    return found


def _may_name_outputs(scope: Scope, name: str) -> bool:
    entry = scope.entry(name)
    if isinstance(entry, nodes.Expression):
        return entry.expr.rstrip().endswith(")")
    return scope.sections[name] in ("nodes", "gradients")


def reference(scope: Scope, words: list[str], own: str) -> tuple[str, list[str]]:
    """Splits `a.b.c` into a reference and the attributes, such as `.T`, that follow it."""
    found = first_entry(scope, words, own)
    if found is None:
        named = [word for index, word in enumerate(words) if not index or word not in ATTRIBUTES]
        raise _unknown(scope, named)
    name, rest = found[0], words[found[1] :]
    if scope.counted_step(name):
        return name, rest
    if scope.bindings.get(name, BROKEN) is BROKEN:
        raise AlreadyReported
    last = name, rest
    while rest and scope.bindings.get(name) is not LEFT_OUT:
        if scope.has(name):
            last, outputs = (name, rest), scope.output_names(name)
            for count in range(len(rest), 0, -1):  # a gradient's outputs are names such as a/b
                if (output := "/".join(rest[:count])) in outputs:
                    return f"{name}.{output}", rest[count:]
            if rest[0] in ATTRIBUTES:
                return name, rest
        name, rest = f"{name}/{rest[0]}", rest[1:]
    if scope.has(name):
        return name, rest
    mistake = scope.unknown(name)
    mistake.message = f"{quoted(last[0])} has no output or part called {quoted(last[1][0])}"
    outputs = [f".{output}" for output in scope.output_names(last[0])]
    inner = [n for n in scope.body.bindings if n.startswith(f"{scope.prefix}{last[0]}/")]
    parts = [n[len(scope.prefix) + len(last[0]) :].replace("/", ".") for n in inner]
    meant = closest("." + ".".join(last[1]), [*outputs, *parts, *(f".{a}" for a in ATTRIBUTES)])
    mistake.code, mistake.hint = "unknown-output", meant and f"did you mean {meant}?"
    if last[1][0] in FUNCTIONS:
        mistake.hint = f"to call it, write .{last[1][0]}()"
    raise mistake


def _unknown(scope: Scope, words: list[str]) -> DiagnosticError:
    text = "/".join(words)
    mistake = scope.unknown(text)
    mistake.message = f"nothing is called {quoted('.'.join(words))}"
    if mistake.hint and "/" in mistake.hint:
        mistake.hint = re.sub(r"(?<=\w)/(?=[^\W\d])", ".", mistake.hint)
    if scope.params.knows(words[0]):
        mistake.hint = f"for the param or dimension, write ${words[0]}"
    elif text in ("int", "str", "long"):
        mistake.hint = "the dtypes are called int32, int64, string and so on"
    elif (mistake.hint or "").startswith("bare text"):
        mistake.hint = f"for text, write {quoted(text)}" if len(words) == 1 else None
        mistake.hint = f"to call it, write {text}(x)" if text in FUNCTIONS else mistake.hint
        if op := registry.find(text):
            mistake.hint = f"to call the op, write {op.name}(...)"
    return mistake


def refuse_joined_names(scope: Scope, parsed: Parsed) -> None:
    """Raises if `a/b` or `a-b`, which is arithmetic here, is also a name."""
    for run in _JOINED.finditer(parsed.code):
        words = list(re.finditer(r"[^/-]+", run[0]))
        for index, first in enumerate(words):
            for last in reversed(words[index + 1 : index + _LONGEST_JOIN]):
                start, end = run.start() + first.start(), run.start() + last.end()
                text = parsed.text[start:end]
                name = text if text in scope.sections else re.sub(r"\.[^/-]*$", "", text)
                with suppress(AlreadyReported):
                    if scope.has(name) or scope.counted_step(name):
                        raise _ambiguous(name, Excerpt(start, end))


def _ambiguous(name: str, excerpt: Excerpt) -> DiagnosticError:
    is_plain = all(word.isidentifier() for word in name.split("/"))
    cure = name.replace("/", ".") if is_plain else f"ref({quoted(name)})"
    message = f"{quoted(name)} is a name, but here it reads as arithmetic"
    hint = f"write {cure} for the name, or put spaces round the operator"
    return DiagnosticError("ambiguous-name", message, hint, at=(excerpt,))
