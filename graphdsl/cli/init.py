from pathlib import Path
from typing import Annotated

import typer

from graphdsl.cli import output
from graphdsl.diagnostics import file_origin, spec_error
from graphdsl.support import files


def command(name: Annotated[str, typer.Argument(metavar="NAME", help="The spec's name.")]) -> None:
    """Write a commented starter spec, NAME.yaml.

    \b
    Examples:
      graphdsl init hello
    """
    path = Path(name if name.endswith((".yaml", ".yml")) else f"{name}.yaml")
    if path.exists() or path.is_symlink():
        message = "the file already exists"
        raise spec_error("cannot-write", message, "choose another name", file_origin(path))
    with files.replacing(path) as stream:
        stream.write(Path(__file__).with_name("starter.yaml").read_bytes())
    output.note(f"wrote {path}")
