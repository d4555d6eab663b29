from __future__ import annotations

import threading
from collections.abc import Generator, Iterator
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from graphdsl.cli import options, output

if TYPE_CHECKING:
    from graphdsl.runtime.training import Progress

_INTERRUPTED = 130


def command(
    spec: options.SpecPath,
    data: Annotated[
        Path, typer.Option("--data", metavar="F.npz", help="Arrays named after the inputs.")
    ],
    out: Annotated[
        Path,
        typer.Option("-o", "--out", metavar="WEIGHTS.npz", help="Where to save the variables."),
    ],
    epochs: Annotated[int, typer.Option("--epochs", min=1, help="Passes over the data.")] = 10,
    batch_size: Annotated[
        int | None,
        typer.Option("--batch-size", min=1, help="By default 32, or the size that the spec fixes."),
    ] = None,
    weights: options.Weights = None,
    device: options.RunOn = options.RunDevice.auto,
    sets: options.Sets = None,
    allow: options.Allow = None,
    op_libraries: options.OpLibraries = None,
    verbose: options.Verbose = False,
) -> None:
    """Run a spec's training steps on shuffled batches, and save its variables.

    Ctrl-C saves what has been learnt so far.

    \b
    Examples:
      graphdsl train model.yaml --data train.npz --epochs 20 -o weights.npz
      graphdsl train model.yaml --data train.npz --weights weights.npz -o weights.npz
    """
    options.require_npz(out)
    options.permit(allow)
    options.start(verbose, op_libraries)
    from graphdsl import pipeline
    from graphdsl.diagnostics import Report
    from graphdsl.formats import array_files
    from graphdsl.runtime import training
    from graphdsl.runtime.weights import read_weights

    report = Report()
    model = pipeline.read_unchecked(spec, {"training": True} | options.params(sets), report)
    # Whatever can be refused is refused before the wait for autodiff.
    batches = training.read_batches(data, model, batch_size)
    values = None if weights is None else read_weights(weights, model)
    training.check_writable(out)
    chosen = pipeline.choose_device(device.value, model)
    model = pipeline.for_device(model, chosen, report)
    output.show(report.diagnostics)
    with pipeline.open_session(model, chosen, weights=values) as runner:
        steps = training.train(runner, batches, epochs)
        finished = _interruptibly(_shown(steps, epochs, len(batches)))
        array_files.write_npz(out, training.learnt(runner))
    output.note(f"{'trained on the ' + chosen.upper() if finished else 'interrupted'}; wrote {out}")
    if not finished:
        raise typer.Exit(_INTERRUPTED)


def _shown(batches: Iterator[Progress], epochs: int, per_epoch: int) -> Generator[None]:
    """Prints a line for each epoch, and on a terminal a progress bar below them."""
    from rich import console, progress

    screen = console.Console(stderr=True)
    label = progress.TextColumn("{task.description}", markup=False)
    columns = progress.BarColumn(), progress.TaskProgressColumn(), progress.TimeRemainingColumn()
    hidden = not screen.is_terminal
    with progress.Progress(label, *columns, console=screen, transient=True, disable=hidden) as bar:
        task = bar.add_task("", total=epochs * per_epoch)
        for epoch, batch, losses in batches:
            labels = (f"{name} loss" if len(losses) > 1 else "loss" for name in losses)
            shown = "  ".join(map("{} {:.4g}".format, labels, losses.values()))
            text = f"epoch {epoch}/{epochs}  {shown}"
            bar.update(task, advance=1, description=text)
            if batch == per_epoch:
                output.note(text)
            yield


def _interruptibly(work: Generator[None]) -> bool:
    """Returns True if the work ran to its end. It runs on a thread because a running step holds
    up signals: one Ctrl-C waits for the step, and a second does not.
    """
    from concurrent.futures import ThreadPoolExecutor

    def until_stopped() -> bool:
        with closing(work):
            return all(not stop.is_set() for _ in work)

    stop, pool = threading.Event(), ThreadPoolExecutor(1)
    done = pool.submit(until_stopped)
    try:
        pool.shutdown(wait=False)
        return done.result()
    except KeyboardInterrupt:
        stop.set()
        return done.result()
