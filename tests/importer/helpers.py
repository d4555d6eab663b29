import numpy as np

import graphdsl
from graphdsl import importer
from graphdsl.cli import app
from graphdsl.diagnostics import Report
from tests import meaning


def import_to(source, spec):
    """Writes the spec, and returns the warnings."""
    report = Report()
    importer.save(importer.import_model(source, report), spec)
    return report.diagnostics


def round_trip(graph_def, folder):
    """Asserts that the rebuilt graph means the same, and returns the YAML between the two."""
    (folder / "graph.pb").write_bytes(graph_def.SerializeToString())
    import_to(folder / "graph.pb", folder / "graph.yaml")
    rebuilt = graphdsl.build(folder / "graph.yaml").to_graph_def()
    assert meaning.differences(graph_def, rebuilt) == []
    return (folder / "graph.yaml").read_text(encoding="utf-8")


def run_command(model, feeds, fetches, folder):
    """`graphdsl run`, in this process."""
    np.savez(folder / "feeds.npz", **feeds)
    arguments = ["run", model, "--feeds", folder / "feeds.npz", "-o", folder / "found.npz"]
    arguments += [word for name in fetches for word in ("--fetch", name)]
    assert app.run([str(word) for word in arguments]) == 0
    return dict(np.load(folder / "found.npz"))


def errors(text, folder):
    """The code and line of each error in a spec."""
    (folder / "spec.yaml").write_text(text)
    found = graphdsl.check(folder / "spec.yaml")
    return [(item.code, item.line) for item in found if item.severity == "error"]


def built(text, folder, **options):
    (folder / "spec.yaml").write_text(text)
    return graphdsl.build(folder / "spec.yaml", **options)
