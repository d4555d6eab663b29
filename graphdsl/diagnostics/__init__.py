"""What went wrong and where: origins, diagnostics and the errors that carry them."""

from __future__ import annotations

import json
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol, Self

from graphdsl.diagnostics import fixes
from graphdsl.diagnostics.fixes import Fix, Suggestion
from graphdsl.diagnostics.rendering import Note, Span, as_text
from graphdsl.diagnostics.waivers import ONLY_BY_USER, WAIVABLE, is_waived

Severity = Literal["error", "warning"]
_MOST_CHOICES = 20_000


@dataclass(frozen=True, slots=True)
class Excerpt:
    """A step into a scalar: a range of its characters. A call's arguments are steps from there."""

    start: int
    end: int
    arguments: Mapping[Any, Excerpt] = field(default_factory=dict, compare=False, repr=False)


# A step into a document: a key, a list index, several spellings of one key, or a part of a scalar.
Step = str | int | tuple[str, ...] | Excerpt
Path = tuple[Step, ...]


def follow_step(children: Mapping[Any, Any], step: Step) -> Any:
    """Returns the child under the step, or under its first spelling that is there, or None."""
    spellings = step if isinstance(step, tuple) else (step,)
    return next((children[key] for key in spellings if key in children), None)


def excerpt_of(path: Path, key: bool) -> Excerpt | None:
    """Returns the part of a scalar that the path ends in, or None if it means a whole value."""
    found = None
    for step in path:
        if isinstance(step, Excerpt):
            found = step
        elif found is not None:
            keyword = found.arguments.get(f"{step}=") if key else None
            if (inner := keyword or follow_step(found.arguments, step)) is None:
                break
            found = inner
    return found


class Source(Protocol):
    """Something that was read. Positions are computed only when a diagnostic needs one."""

    def locate(self, path: Path, key: bool) -> Span: ...


class WholeFile(NamedTuple):
    """A source with no lines to point at, such as a binary GraphDef."""

    name: str

    def locate(self, path: Path, key: bool) -> Span:
        return Span(self.name)


class Origin(NamedTuple):
    """Where something was written, and the `use` that brought it into the graph."""

    source: Source
    path: Path = ()
    via: Origin | None = None

    def at(self, *steps: Step) -> Origin:
        return Origin(self.source, self.path + steps, self.via)

    def span(self, key: bool = False) -> Span:
        return self.source.locate(self.path, key)


NOWHERE = Origin(WholeFile(""))


@dataclass(frozen=True)
class Diagnostic:
    """One error or warning. `line` and `column` count from 1; a whole file is at its start."""

    file: str
    line: int
    column: int
    severity: Severity
    code: str
    message: str
    hint: str | None = None
    _span: Span | None = field(default=None, repr=False, compare=False)
    _notes: tuple[Note, ...] = field(default=(), repr=False, compare=False)

    @property
    def end_line(self) -> int:
        return self.line

    @property
    def end_column(self) -> int:
        """The column just past what is marked."""
        return self.column + (max(0, self._span.width) if self._span else 0)

    @property
    def fix(self) -> Fix | None:
        """The edit that the hint asks for, if it names one."""
        return self._span and fixes.derive(self._span, self.code, self.message, self.hint)

    def __str__(self) -> str:
        return self._as_text(colour=False)

    def _as_text(self, colour: bool) -> str:
        span = self._span or Span(self.file, self.line, self.column)
        return as_text(span, self.severity, self.code, self.message, self.hint, self._notes, colour)


class SpecError(ValueError):
    """The input is wrong. `diagnostics` holds every independent mistake that was found."""

    def __init__(self, diagnostics: Iterable[Diagnostic]) -> None:
        self.diagnostics = list(diagnostics)
        super().__init__(self.diagnostics)

    def __str__(self) -> str:
        return "\n".join(map(str, self.diagnostics))

    @classmethod
    def _of(
        cls, code: str, message: str, hint: str | None = None, origin: Origin = NOWHERE
    ) -> Self:
        report = Report()
        report.error(code, origin, message, hint)
        return cls(report.diagnostics)


class RunError(SpecError):
    """A feed is wrong, or TensorFlow failed while running the graph."""


# Each makes an error with one diagnostic, from (code, message, hint, origin).
spec_error = SpecError._of
run_error = RunError._of


def file_origin(path: object) -> Origin:
    return Origin(WholeFile(str(path)))


class DiagnosticError(ValueError):
    """An error without an origin, which the catcher supplies. `at` is a path from that origin."""

    def __init__(
        self,
        code: str,
        message: str,
        hint: str | None = None,
        *,
        at: Path = (),
        key: bool = False,
        see: tuple[tuple[str, Origin], ...] = (),
    ) -> None:
        super().__init__(message if hint is None else f"{message} ({hint})")
        self.code, self.message, self.hint = code, message, hint
        self.at, self.key, self.see = at, key, see

    def under(self, *steps: Step) -> Self:
        self.at = steps + self.at
        return self


class Report:
    """Collects diagnostics. A line that is used many times is reported once."""

    def __init__(self) -> None:
        self._found: dict[object, Diagnostic] = {}
        self.failed = False

    @property
    def diagnostics(self) -> list[Diagnostic]:
        return sorted(self._found.values(), key=lambda d: (d.file, d.line, d.column))

    def error(
        self, code: str, origin: Origin, message: str, hint: str | None = None, key: bool = False
    ) -> None:
        self.add(DiagnosticError(code, message, hint, key=key), origin)

    def warning(
        self, code: str, origin: Origin, message: str, hint: str | None = None, key: bool = False
    ) -> None:
        self.add(DiagnosticError(code, message, hint, key=key), origin, "warning")

    def refuse(
        self, mistake: DiagnosticError, origin: Origin, allow: Container[str] | None = None
    ) -> None:
        """Adds an error that a user who means it can waive. `allow` is its node's, if any."""
        if not is_waived(mistake.code, allow or ()):
            how = f"give --allow {mistake.code}"
            if allow is not None and mistake.code not in ONLY_BY_USER and origin.path:
                how += f", or write allow: [{mistake.code}] here"
            hint = mistake.hint and mistake.hint + ("" if mistake.hint[-1] in ".?" else ".")
            mistake.hint = f"{hint} If it is meant, {how}" if hint else f"if it is meant, {how}"
            self.add(mistake, origin)

    def add(self, mistake: DiagnosticError, origin: Origin, severity: Severity = "error") -> None:
        if severity == "warning" and is_waived(mistake.code):
            return
        self.failed |= severity == "error"
        spans = [origin.at(*mistake.at).span(mistake.key)]
        use = origin.via
        while use is not None:
            spans.append(use.span(key=True))
            use = use.via
        notes = [Note(text, other.span(key=True)) for text, other in mistake.see]
        # Users cannot edit a shipped subgraph, so the diagnostic points at their own `use`.
        own = next((i for i, s in enumerate(spans) if not s.file.startswith(SHIPPED)), 0)
        if own:
            notes.append(Note("found inside", spans[0]))
            spans[own] = _param_at_fault(spans[0], origin, own) or spans[own]
        notes += [Note("called from", caller) for caller in spans[own].callers]
        notes += [Note("in the subgraph used at", span) for span in spans[own + 1 :]]
        span = spans[own]
        place = (span.file, span.line or 1, span.column or 1)
        code, message, hint = mistake.code, mistake.message, mistake.hint
        diagnostic = Diagnostic(*place, severity, code, message, hint, span, tuple(notes))
        is_copy = origin.via is not None and span.line
        self._found.setdefault((span, spans[0], code, None if is_copy else message), diagnostic)

    def extend(self, diagnostics: Iterable[Diagnostic]) -> None:
        known = set(self._found.values())
        for diagnostic in diagnostics:
            self.failed |= diagnostic.severity == "error"
            if diagnostic not in known:
                self._found.setdefault(diagnostic, diagnostic)

    def raise_errors(self) -> None:
        if self.failed:
            raise SpecError(self.diagnostics)


# The start of the file name under which the subgraphs that ship with graphdsl are shown.
SHIPPED = "<std>"


def _param_at_fault(inside: Span, origin: Origin, depth: int) -> Span | None:
    """Returns where the user gives a layer's param, if the mistake is in a plain `$param`."""
    marked = inside.text[inside.column - 1 :][: inside.width]
    is_param = depth == 1 and marked[:1] == "$" and marked[1:].isidentifier()
    return origin.via.at(marked[1:]).span() if is_param and origin.via else None


def waivable(codes: Iterable[str] | str) -> frozenset[str]:
    """Returns the codes that a user allows. Raises SpecError for one that no waiver can lift."""
    found = frozenset([codes] if isinstance(codes, str) else codes)
    for code in sorted(map(str, found - WAIVABLE)):
        message = f"{quoted(code)} is not a code that can be allowed"
        raise spec_error("invalid-choice", message, suggest(code, sorted(WAIVABLE)))
    return found


def quoted(value: object, limit: int = 80) -> str:
    """Returns a user's value quoted and shortened, so that it is safe to put in a message."""
    if isinstance(value, str):
        text = json.dumps(value[: limit + 1], ensure_ascii=False)
    elif isinstance(value, bool) or value is None:
        text = json.dumps(value)
    elif isinstance(value, int) and value.bit_length() > 256:
        text = "a huge number"
    elif isinstance(value, dict | list | tuple):
        text = "a mapping" if isinstance(value, dict) else "a list"
    else:
        text = str(value)
    return text if len(text) <= limit else text[: limit - 3] + "..."


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(items: Sequence[str], most: int = 8) -> str:
    rest = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(items[:most]) + rest


def closest(word: str, choices: Iterable[str]) -> str | None:
    """Returns the choice that `word` is most likely a misspelling of, if any."""
    import difflib
    import itertools

    typed, word = word, word[:200].lower()
    fitting = (choice for choice in choices if abs(len(choice) - len(word)) <= max(16, len(word)))
    near = list(itertools.islice(fitting, _MOST_CHOICES))
    by_lower = {choice.lower(): choice for choice in near}
    matches = [word] if word in by_lower else difflib.get_close_matches(word, by_lower, 1, 0.6)
    if not matches and len(word) > 1:
        matches = [choice for choice in by_lower if word in _short_forms(choice)]
    if len(matches) != 1:
        return None
    meant = by_lower[matches[0]]
    is_certain = len(near) < _MOST_CHOICES and fixes.is_typo(typed, meant, near)
    return Suggestion.of(meant, typed if is_certain else None)


def did_you_mean(match: str, rest: str = "") -> str:
    """Returns the hint that offers a choice. From `closest`, it knows whether it is certain."""
    return Suggestion.of(f"did you mean {quoted(match)}?{rest}", getattr(match, "typo", None))


def _short_forms(name: str) -> tuple[str, str]:
    """Returns the name's first word and its initials, such as `lr` for `learning_rate`."""
    words = name.split("_")
    return words[0], "".join(word[:1] for word in words)


def suggest(word: str, choices: Iterable[str], plural: str | None = None) -> str | None:
    """Returns a hint with the closest choice and, if `plural` names them, all of a short list."""
    choices = list(choices)
    match = word if word in choices else closest(word, choices)
    every = f"{plural} are {', '.join(choices)}." if plural and 0 < len(choices) <= 16 else ""
    if match is None:
        return f"the {every}" if every else None
    return did_you_mean(match, every and f" The {every}")
