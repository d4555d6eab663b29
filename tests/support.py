"""What many tests share."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent
SPECS = ROOT / "specs"
CORPUS = Path(os.environ.get("GRAPHDSL_CORPUS", ROOT.parent / "shared" / "corpus"))


def cli(*args, cwd=None, **options):
    """Runs the command line in a process of its own."""
    command = [sys.executable, "-m", "graphdsl", *map(str, args)]
    return subprocess.run(command, capture_output=True, text=True, cwd=cwd, **options)


def stock_run(tf, graph_def, fetches, feeds=None, setup=()):
    """Runs a serialised GraphDef in TensorFlow's own Python API."""
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.graph_util.import_graph_def(tf.compat.v1.GraphDef.FromString(graph_def), name="")
        for target in setup:
            session.run(target)
        return session.run(fetches, feeds)
