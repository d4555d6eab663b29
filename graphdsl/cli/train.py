from __future__ import annotations

import signal
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from graphdsl.cli import options, output, progress, rows

if TYPE_CHECKING:
    from graphdsl.training.trainer import Progress

_STOPPING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def command(
    spec: options.SpecPath,
    tables: Annotated[list[str], typer.Option("--data", metavar="FILE", help=rows.DATA_HELP)],
    out: Annotated[
        Path,
        typer.Option("-o", "--out", metavar="WEIGHTS.npz", help="Where to save the variables."),
    ],
    epochs: Annotated[int, typer.Option("--epochs", min=1, help="Passes over the data.")] = 10,
    batch_size: Annotated[
        int | None,
        typer.Option("--batch-size", min=1, help="By default 32, or the size that the spec fixes."),
    ] = None,
    columns: rows.Columns = None,
    others: Annotated[
        list[str] | None,
        typer.Option("--validate", metavar="FILE", help="Other rows, to judge each epoch by."),
    ] = None,
    metric: Annotated[
        list[str] | None,
        typer.Option("--metric", metavar="REF", help="Report its mean on those rows."),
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
      graphdsl train model.yaml --data train.csv --epochs 20 -o weights.npz
      graphdsl train model.yaml --data train.csv --validate test.csv --metric accuracy -o w.npz
      graphdsl train model.yaml --data train.npz --weights weights.npz -o weights.npz
    """
    options.require_npz(out)
    data, validate = str(rows.one_table(tables, "--data")), rows.one_table(others, "--validate")
    options.require_distinct(out, spec, Path(data))
    options.permit(allow, force)
    options.start(verbose, op_libraries)
    from graphdsl.diagnostics import Report
    from graphdsl.training.trainer import Trainer

    with ExitStack() as cleanup:
        trainer = Trainer(
            cleanup,
            spec,
            report := Report(),
            data=data,
            validate=validate,
            metrics=metric or (),
            columns=rows.columns(columns),
            batch_size=batch_size,
            params=options.params(sets),
            weights=weights,
            device=device.value,
            out=out,
        )
        output.show(report.diagnostics)
        trainer.start()
        signals = cleanup.enter_context(_stopping())
        with closing(_shown(trainer.train(epochs), epochs, trainer.batches_per_epoch)) as work:
            finished = all(not signals for _ in work)
        previous = trainer.save(trainer.learnt())
        ending = f"trained on the {trainer.device.upper()}" if finished else "interrupted"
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
    with progress.bar() as show:
        for done, (epoch, is_last_batch, figures) in enumerate(batches, 1):
            shown = "  ".join(f"{label} {value:.4g}" for label, value in figures.items())
            text = f"epoch {epoch}/{epochs}  {shown}"
            if is_last_batch:
                _note(text)
            else:
                show(text, done / (epochs * per_epoch))
            yield
