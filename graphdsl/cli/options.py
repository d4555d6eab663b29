"""The options that several commands share, and getting TensorFlow ready for a command."""

from __future__ import annotations

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from graphdsl.diagnostics import SpecError, waivable, waivers
from graphdsl.support import files, guard

if TYPE_CHECKING:
    from graphdsl.consumers.consumer import Consumer
    from graphdsl.passes.cut import Selection


class BuildDevice(StrEnum):
    cpu = "cpu"
    gpu = "gpu"


class RunDevice(StrEnum):
    auto = "auto"
    cpu = "cpu"
    gpu = "gpu"


SpecPath = Annotated[Path, typer.Argument(metavar="SPEC", help="A YAML or JSON spec.")]
SpecPaths = Annotated[list[Path], typer.Argument(metavar="SPEC...", help="YAML or JSON specs.")]
ModelPath = Annotated[
    Path, typer.Argument(metavar="MODEL", help="A spec, a GraphDef or a SavedModel folder.")
]
Sets = Annotated[
    list[str] | None, typer.Option("--set", metavar="K=V", help="Give a param this value.")
]
Device = Annotated[
    BuildDevice | None,
    typer.Option(
        "--device",
        case_sensitive=False,
        help="Check for this device, and rewrite what would not run there.",
    ),
]
For = Annotated[
    str | None,
    typer.Option(
        "--for",
        metavar="NAME",
        help="What will load it: tf1.15, tf2.N, tflite, onnx, opencv or tfjs.",
    ),
]
RunOn = Annotated[
    RunDevice,
    typer.Option("--device", case_sensitive=False, help="auto takes the GPU where there is one."),
]
Weights = Annotated[
    list[str] | None,
    typer.Option(
        "--weights",
        metavar="[SCOPE=]F",
        help="Variables' values: .npz, .safetensors or a checkpoint. A later one overrides.",
    ),
]
Inputs = Annotated[
    list[str] | None,
    typer.Option("--input", metavar="NAME", help="An input. What comes before it is cut away."),
]
Outputs = Annotated[
    list[str] | None,
    typer.Option("--output", metavar="NAME", help="An output, in place of the model's own."),
]
Signature = Annotated[
    str | None, typer.Option("--signature", metavar="NAME", help="Take only this signature.")
]
OpLibraries = Annotated[
    list[Path] | None,
    typer.Option(
        "--op-library",
        metavar="FILE.so",
        help="Load custom ops. This runs the library's native code.",
    ),
]
Allow = Annotated[
    list[str] | None,
    typer.Option("--allow", metavar="CODE", help="Go on despite this error or warning."),
]
Force = Annotated[
    bool, typer.Option("--force", help="Replace a spec, or its tensors, with other content.")
]
Verbose = Annotated[bool, typer.Option("--verbose", help="Show TensorFlow's own log.")]


def permit(allow: list[str] | None, force: bool = False) -> None:
    """Puts --allow and --force into effect, for the rest of the command."""
    try:
        waivers.allow(waivable(allow or ()))
    except SpecError as error:
        found = error.diagnostics[0]
        message = found.message + (f": {found.hint}" if found.hint else "")
        raise typer.BadParameter(message, param_hint="--allow") from None
    guard.current().force = force


def start(verbose: bool, op_libraries: list[Path] | None) -> None:
    """Starts loading TensorFlow's library, unless that has begun, and loads the op libraries."""
    from graphdsl.engine import loader

    loader.set_logging(verbose)
    loader.start_opening()
    for path in op_libraries or ():
        from graphdsl.engine.op_libraries import load_op_library

        load_op_library(path)


def device_of(choice: BuildDevice | None) -> Literal["cpu", "gpu"] | None:
    return choice.value if choice else None


def selection(
    inputs: list[str] | None, outputs: list[str] | None, signature: str | None
) -> Selection:
    from graphdsl.passes.cut import Selection

    return Selection(inputs or (), outputs or (), signature)


def consumer_of(name: str | None) -> Consumer | None:
    from graphdsl.consumers.consumer import Consumer

    try:
        return None if name is None else Consumer.named(name)
    except SpecError as error:
        found = error.diagnostics[0]
        raise typer.BadParameter(f"{found.message}: {found.hint}", param_hint="--for") from None


def pairs(items: list[str] | None, flag: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for item in items or ():
        name, equals, text = item.partition("=")
        if not equals or not name:
            raise typer.BadParameter(f"{item!r} is not NAME=VALUE", param_hint=flag)
        found[name] = text
    return found


def params(sets: list[str] | None) -> dict[str, Any]:
    from graphdsl.syntax.reader import read_value

    try:
        return {name: read_value(text) for name, text in pairs(sets, "--set").items()}
    except SpecError as error:
        raise typer.BadParameter(error.diagnostics[0].message, param_hint="--set") from None


def require_npz(out: Path) -> None:
    if out.suffix.lower() in files.NOT_FOR_ARRAYS:
        message = f"this is written as .npz or .safetensors, not {out.suffix}"
        raise typer.BadParameter(message, param_hint="-o")


def require_distinct(out: Path, *inputs: Path | list[str] | None) -> None:
    """Refuses at once an `-o` that the command line also gives as an input, or among weights."""
    named = (text for item in inputs if isinstance(item, list) for text in item)
    weights = (Path(name) for text in named for name in (text, text.partition("=")[2]))
    for path in (*inputs, *weights):
        if isinstance(path, Path) and not path.is_dir():
            guard.note_read(path)
    if guard.was_read(out):
        raise typer.BadParameter(f"{out} is an input, and would be overwritten", param_hint="-o")
