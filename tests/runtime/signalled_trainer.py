"""`graphdsl ARGUMENTS`, which is sent a signal on reaching a stage: STAGE SIGNAL ARGUMENTS.

Gradients stay zero, which saves the wait for autodiff. The spec counts its steps instead.
"""

import dataclasses
import os
import signal
import sys
import time

from graphdsl.cli import app, launch

stage, number = sys.argv.pop(1), signal.Signals[sys.argv.pop(1)]
run = app.run


def send():
    """Signals the whole process group, as a terminal does, and gives the signal time to arrive."""
    os.killpg(0, number)
    time.sleep(0.2)


def before(owner, name, calls=1):
    function, seen = getattr(owner, name), []

    def wrapper(*args, **kwargs):
        seen.append(None)
        if len(seen) == calls:
            send()
        return function(*args, **kwargs)

    setattr(owner, name, wrapper)


def run_with_signal(arguments):
    import shutil

    from graphdsl.formats import array_files
    from graphdsl.passes import gradients
    from graphdsl.runtime import running
    from graphdsl.support import files
    from graphdsl.training import steps

    gradients.derive = lambda model, _: dataclasses.replace(model, gradients=[])
    places = {
        "reading": (steps, "require_steps"),
        "deriving": (gradients, "derive"),
        "training": (running.Runner, "run", 3),
        "collecting": (steps, "learnt"),
        "writing": (array_files, "_storable"),
        "keeping the old": (shutil, "copyfileobj"),
        "renaming": (files.Drafts, "publish", 2),
    }
    before(*places[stage])
    return run(arguments)


app.run = run_with_signal
launch._DERIVING = ()  # autodiff is stubbed
launch.main()
