"""The command line: a thin file for each command."""


def main() -> None:
    # The import is inside, so that Ctrl-C during start-up shows no traceback either.
    try:
        from graphdsl.cli import app

        app.main()
    except KeyboardInterrupt:
        raise SystemExit(130) from None
