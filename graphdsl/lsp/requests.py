"""What the server asks of its worker, and the replies. Both travel pickled, after their length."""

from __future__ import annotations

import pickle
import struct
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from graphdsl.diagnostics import Diagnostic
from graphdsl.ir.devices import Device

LENGTH = struct.Struct("!Q")


class Settings(NamedTuple):
    """The options of `graphdsl check` that hold for every spec."""

    params: Mapping[str, Any] = {}
    device: Device | None = None
    consumer: str | None = None
    allow: tuple[str, ...] = ()
    op_libraries: tuple[Path, ...] = ()


class Check(NamedTuple):
    """Asks for `Checked`. Autodiff and a consumer's search take seconds, and need `in_full`."""

    path: Path
    folder: Path  # the working one
    unsaved: dict[Path, str]
    in_full: bool = False


class Checked(NamedTuple):
    diagnostics: list[Diagnostic]
    read: frozenset[Path] = frozenset()  # the files that a change to which may change this
    is_complete: bool = True


class Place(NamedTuple):
    """An entry or an output, wherever an edit may move its text."""

    file: Path
    unit: tuple[str, ...]
    name: str
    is_output: bool = False


class AskShapes(NamedTuple):
    """Asks for the `Shapes` of the spec that was checked last."""


# By place and then by output, the type in each copy that differs. "" is what the bare name means.
Types = dict[Place, dict[str, list[str]]]


class Shapes(NamedTuple):
    types: Types
    needs_check: bool = False  # they show a warning that the check did not look for


class Compare(NamedTuple):
    """Asks for a `Comparison` of a spec before and after one name is changed to another."""

    before: Check
    after: Check
    names: tuple[str, str]


class Comparison(NamedTuple):
    objection: str | None = None
    variables: tuple[str, ...] = ()  # the old names of those that get new ones
    is_reseeded: bool = False  # some random numbers follow from a name that changes


def packed(message: object) -> bytes:
    data = pickle.dumps(message)
    return LENGTH.pack(len(data)) + data
