from __future__ import annotations

import signal
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from graphdsl.cli import options, output

if TYPE_CHECKING:
    from graphdsl.runtime.training import Progress

_STOPPING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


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
    force: options.Force = False,
    op_libraries: options.OpLibraries = None,
    verbose: options.Verbose = False,
) -> None:
    """Run a spec's training steps on shuffled batches, and save its variables.

    Ctrl-C, SIGTERM or SIGHUP saves what has been learnt so far.

    \b
    Examples:
      graphdsl train model.yaml --data train.npz --epochs 20 -o weights.npz
      graphdsl train model.yaml --data train.npz --weights weights.npz -o weights.npz
    """
    options.require_npz(out)
    options.require_distinct(out, spec, data)
    options.permit(allow, force)
    options.start(verbose, op_libraries)
    from graphdsl import pipeline
    from graphdsl.diagnostics import Report
    from graphdsl.runtime import training
    from graphdsl.runtime.weight_files import Destination

    report = Report()
    model = pipeline.read_unchecked(spec, {"training": True} | options.params(sets), report)
    # Whatever can be refused is refused before the wait for autodiff.
    batches = training.read_batches(data, model, batch_size)
    training.require_saved_state(model)
    destination = Destination(out, weights)
    values = destination.starting_values(model)
    chosen = pipeline.choose_device(device.value, report)
    model = pipeline.for_device(model, chosen, report)
    output.show(report.diagnostics)
    with pipeline.open_session(model, chosen, weights=values) as runner, _stopping() as signals:
        before = training.count_non_finite(runner.variables())
        with closing(_shown(training.train(runner, batches, epochs), epochs, len(batches))) as work:
            finished = all(not signals for _ in work)
        previous = destination.save(training.learnt(runner, before))
        ending = f"trained on the {chosen.upper()}" if finished else "interrupted"
        _note(
            f"{ending}; wrote {out}"
            + (f", and kept its old weights as {previous}" if previous else "")
        )
    if signals:
        raise typer.Exit(128 + signals[0])


@contextmanager
def _stopping() -> Iterator[list[int]]:
    """Yields the signals received so far, which end nothing until the weights are saved.

    The supervisor ends the process at a second Ctrl-C.
    """
    received: list[int] = []
    earlier = {number: signal.getsignal(number) for number in _STOPPING_SIGNALS}
    for number, handler in earlier.items():
        if handler is not signal.SIG_IGN or number == signal.SIGINT:  # as under nohup
            signal.signal(number, lambda number, _: received.append(number))
    try:
        yield received
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


def _note(text: str) -> None:
    with suppress(OSError):  # the terminal or the pipe has gone, and training must not
        output.note(text)


def _shown(batches: Iterator[Progress], epochs: int, per_epoch: int) -> Generator[None]:
    """Prints a line for each epoch, and on a terminal a progress bar below them."""
    from rich import console, progress

    screen = console.Console(stderr=True)
    label = progress.TextColumn("{task.description}", markup=False)
    columns = progress.BarColumn(), progress.TaskProgressColumn(), progress.TimeRemainingColumn()
    hidden = not screen.is_terminal
    bar = progress.Progress(label, *columns, console=screen, transient=True, disable=hidden)
    task = bar.add_task("", total=epochs * per_epoch)
    try:
        with suppress(OSError):
            bar.start()
        for epoch, batch, losses in batches:
            labels = (f"{name} loss" if len(losses) > 1 else "loss" for name in losses)
            shown = "  ".join(map("{} {:.4g}".format, labels, losses.values()))
            text = f"epoch {epoch}/{epochs}  {shown}"
            bar.update(task, advance=1, description=text)
            if batch == per_epoch:
                _note(text)
            yield
    finally:
        with suppress(OSError, SystemExit):  # rich exits at a broken pipe
            bar.stop()
