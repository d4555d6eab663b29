"""The command line: a thin file for each command."""

from graphdsl.cli.app import main

__all__ = ["main"]
