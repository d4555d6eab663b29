import json
from pathlib import Path
from typing import Annotated

import typer

from graphdsl.cli import options, output


def command(
    out: Annotated[
        Path | None, typer.Option("-o", "--out", help="Write to this file instead.")
    ] = None,
    force: options.Force = False,
    op_libraries: options.OpLibraries = None,
    verbose: options.Verbose = False,
) -> None:
    """Print the JSON Schema of specs, for completion and checks in an editor.

    \b
    Examples:
      graphdsl schema -o graphdsl.schema.json
      graphdsl schema --op-library my_ops.so -o graphdsl.schema.json
    """
    if out is not None:
        options.require_distinct(out, *op_libraries or ())
    options.permit(None, force)
    if op_libraries:
        options.start(verbose, op_libraries)
    from graphdsl.schema.json_schema import json_schema
    from graphdsl.support import files

    text = json.dumps(json_schema(), separators=(",", ":"), allow_nan=False)
    if out is None:
        print(text)
        return
    is_schema = out.is_file() and b'"$schema"' in out.read_bytes()[:100]
    with files.replacing(out, False if is_schema else None) as stream:
        stream.write(f"{text}\n".encode())
    output.note(f"wrote {out}")
