from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from graphdsl.cli import debugging, options, output, rows


def command(
    model: options.ModelPath,
    feed: Annotated[
        list[str] | None,
        typer.Option(
            "--feed",
            metavar="NAME=VALUE_OR_FILE",
            help="A value such as [[1, 2]], an array file, or @FILE for a file's bytes.",
        ),
    ] = None,
    feeds: Annotated[
        Path | None, typer.Option("--feeds", metavar="F.npz", help="Arrays named after the inputs.")
    ] = None,
    random: Annotated[
        bool, typer.Option("--random", help="Make up the inputs that are not fed.")
    ] = False,
    tables: Annotated[
        list[str] | None, typer.Option("--data", metavar="FILE", help=rows.DATA_HELP)
    ] = None,
    columns: rows.Columns = None,
    keep: Annotated[
        list[str] | None,
        typer.Option("--keep", metavar="COLUMN", help="Copy this column to the results."),
    ] = None,
    batch_size: Annotated[
        int | None, typer.Option("--batch-size", min=1, help="Rows of --data to run at once.")
    ] = None,
    fetch: Annotated[
        list[str] | None,
        typer.Option("--fetch", metavar="REF", help="Compute this, or all that match 'scope/*'."),
    ] = None,
    inputs: options.Inputs = None,
    outputs: options.Outputs = None,
    signature: options.Signature = None,
    out: Annotated[
        Path | None,
        typer.Option(
            "-o",
            "--out",
            metavar="OUT",
            help="Save the results: as .npz, or with --data also .csv, .jsonl or .parquet.",
        ),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print {name: nested list}.")] = False,
    check_numerics: debugging.CheckNumerics = False,
    stats: debugging.Stats = False,
    profile: debugging.Profile = False,
    trace: debugging.Trace = False,
    device: options.RunOn = options.RunDevice.auto,
    xla: Annotated[bool, typer.Option("--xla", help="Compile with XLA.")] = False,
    target: Annotated[
        str,
        typer.Option(
            "--target", metavar="grpc://HOST:PORT", help="Run on a cluster, through this worker."
        ),
    ] = "",
    weights: options.Weights = None,
    sets: options.Sets = None,
    allow: options.Allow = None,
    force: options.Force = False,
    op_libraries: options.OpLibraries = None,
    verbose: options.Verbose = False,
) -> None:
    """Initialise a model's variables, and compute its outputs.

    \b
    Examples:
      graphdsl run model.yaml --feed 'x=[[1, 2, 3]]'
      graphdsl run frozen.pb --random --fetch logits --json
      graphdsl run model.yaml --feeds batch.npz --weights trained.npz -o results.npz
      graphdsl run model.yaml --data rows.csv --columns x=a,b,c --keep id -o scores.csv
      graphdsl run model.yaml --random --fetch 'encoder/*' --stats
    """
    written, data = options.pairs(feed, "--feed"), rows.one_table(tables, "--data")
    for_rows = {"--columns": columns, "--keep": keep, "--batch-size": batch_size}
    rows.require_usage(data, for_rows, {"--random": random, "--json": as_json and out})
    if out is not None:
        if stats:
            raise typer.BadParameter("--stats prints, as text or with --json", param_hint="-o")
        if data is None and not (profile and debugging.is_trace_file(out)):
            options.require_npz(out)
        options.require_distinct(out, model, feeds, weights)
    options.permit(allow, force)
    options.start(verbose, op_libraries)
    if profile:
        debugging.wait_for_gpu_kernels()
    from graphdsl import pipeline
    from graphdsl.cli import values
    from graphdsl.debugging.request import Request
    from graphdsl.diagnostics import Report
    from graphdsl.engine import cluster
    from graphdsl.formats import init_ops
    from graphdsl.runtime import running
    from graphdsl.support import guard

    report, request = Report(), Request(check_numerics, stats, trace, profile)
    request.require_possible(xla, target, data is not None)
    opened = pipeline.read_unchecked(model, options.params(sets), report, fetch or outputs or ())
    opened = pipeline.select(opened, options.selection(inputs, outputs, signature), report)
    given = values.read_feeds(opened, written, feeds)
    if out is not None:
        guard.require_unread(out)
    fetches = request.fetches(opened, fetch or None, None if random or data else given)
    chosen = pipeline.choose_device(device.value, report, opened, target)
    with init_ops.expecting(weights, opened):
        opened = pipeline.for_fetches(opened, fetches, given, chosen, report)
    if not target:
        cluster.warn_of_tasks(opened.graph, report)
    output.show(report.diagnostics)
    made_up = values.random_feeds(opened, fetches, given) if random else {}
    with ExitStack() as cleanup, values.blaming(made_up):
        scoring = None
        if data is not None:
            from graphdsl.runtime.scoring import Rows, Scoring

            table = Rows(data, rows.columns(columns), keep or (), batch_size)
            scoring = Scoring(cleanup, opened, table, given, fetches)
        kind = request.runner(given, fetches, fetch)
        runner = pipeline.open_session(opened, chosen, xla, target, weights, not scoring, kind)
        cleanup.enter_context(runner)
        if scoring:
            ran = f"ran {rows.score(scoring, runner, out)}"
        else:
            ran, results = "ran", runner.run(given | made_up, fetches)
        if stats or profile:
            debugging.print_findings(runner, stats, out, as_json)
    roots = (tensor.node for tensor in running.find_fetches(opened, fetches)[0].values())
    if remark := pipeline.initial_weights(opened, roots, weights):
        output.note(remark)
    output.note(f"{ran} on the {chosen.upper()}" + (f" of {target}" if target else ""))
    arrays = None if profile and debugging.is_trace_file(out) else out
    if not (scoring or stats) and (arrays or as_json or not profile):
        values.deliver(results, arrays, as_json)
    if out is not None:
        output.note(f"wrote {out}")
