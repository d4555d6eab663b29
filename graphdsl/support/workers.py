"""What the child processes that load TensorFlow have in common."""

from __future__ import annotations

import os
import sys

# A pattern for the start of the line that TensorFlow logs before it aborts. The reason follows.
FATAL_LINE = r"(?m)^F\d{4} [^\]\n]*\] "


def environment(**settings: str) -> dict[str, str]:
    """Returns this process's environment, with a path on which the child finds the same modules."""
    return os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))} | settings
