"""The command line: a thin file for each command."""

COMMANDS = (
    "init",
    "check",
    "build",
    "run",
    "test",
    "train",
    "export",
    "serve",
    "import",
    "show",
    "diff",
    "ops",
    "schema",
    "lsp",
    "doctor",
)


def main() -> None:
    # The import is inside, so that Ctrl-C during start-up shows no traceback either.
    try:
        from graphdsl.cli import launch

        launch.main()
    except KeyboardInterrupt:
        raise SystemExit(130) from None
