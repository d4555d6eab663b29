from pathlib import Path
from typing import Annotated

import typer

from graphdsl.cli import options, output
from graphdsl.diagnostics import Report, counted


def command(
    spec: options.ModelPath,
    out: Annotated[
        Path | None,
        typer.Option(
            "-o", "--out", help="Where to write; .pbtxt is text. By default, MODEL's stem + .pb."
        ),
    ] = None,
    device: options.Device = None,
    consumer: options.For = None,
    freeze: Annotated[
        bool,
        typer.Option(
            "--freeze", help="Make variables constants, and keep only what the outputs need."
        ),
    ] = False,
    weights: options.Weights = None,
    optimize: Annotated[
        bool, typer.Option("--optimize", help="Compute the same with fewer and faster nodes.")
    ] = False,
    inputs: options.Inputs = None,
    outputs: options.Outputs = None,
    signature: options.Signature = None,
    manifest: Annotated[
        Path | None,
        typer.Option("--manifest", metavar="FILE", help="Also write, as JSON, how to call it."),
    ] = None,
    strip_defaults: Annotated[
        bool,
        typer.Option(
            "--strip-defaults", help="Leave out attributes that have their default value."
        ),
    ] = False,
    sets: options.Sets = None,
    allow: options.Allow = None,
    force: options.Force = False,
    op_libraries: options.OpLibraries = None,
    verbose: options.Verbose = False,
) -> None:
    """Check a model and write its GraphDef.

    \b
    Examples:
      graphdsl build model.yaml
      graphdsl build model.yaml --device cpu --set hidden=128 -o model.pbtxt
      graphdsl build model.yaml --freeze --weights trained.npz
      graphdsl build saved_model/ --freeze --optimize -o lean.pb
    """
    named = spec if spec.name not in ("", "..") else spec.resolve()
    out = out or named.parent / f"{named.stem}.pb"
    options.require_distinct(out, spec, weights)
    options.permit(allow, force)
    options.start(verbose, op_libraries)
    from graphdsl import emit, pipeline

    target = options.consumer_of(consumer)
    freeze = freeze or bool(target and target.is_converter)
    if weights is not None and not freeze:
        message = "a GraphDef holds weights only with --freeze"
        raise typer.BadParameter(message, param_hint="--weights")
    report = Report()
    params, chosen = options.params(sets), options.device_of(device)
    selection = options.selection(inputs, outputs, signature)
    model = pipeline.build(
        spec,
        params,
        chosen,
        report,
        freeze,
        weights,
        optimize=optimize,
        selection=selection,
        consumer=target,
    )
    output.show(report.diagnostics)
    if manifest is None:
        emit.write(model.graph, out, strip_defaults)
    else:
        from graphdsl.views.manifest import write_with_graph

        write_with_graph(model, out, manifest, strip_defaults)
    if optimize:
        done = (f"{kind}: {count:,}" for kind, count in model.optimizations.items())
        output.note(", ".join(done) or "there was nothing to optimise")
    output.note(f"wrote {out} ({counted(len(model.graph.nodes), 'node')})")
    if (kind := out.suffix.lower()[1:]) in ("tflite", "onnx"):
        which = "it" if target and target.name == kind else f"one that is built --for {kind}"
        output.note(f"warning: {out} is a GraphDef, and no .{kind} model: convert {which}")
    if selection or (freeze and model.kind != "spec"):
        fed = ", ".join(str(item.tensor) for item in model.inputs.values()) or "nothing"
        first = "".join(f"run {name}, " for name in model.init_ops)
        fetched = ", ".join(map(str, model.outputs.values()))
        output.note(f"{first}feed {fed}, and fetch {fetched}")
    for remark in pipeline.remarks_on_build(model):
        output.note(remark)
