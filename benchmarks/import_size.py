"""How many lines an imported spec takes, beside the same graph as a `.pbtxt`.

    python benchmarks/import_size.py [CORPUS]

The graphs are the GraphDefs that the corpus's manifest marks as accepted. The `.pbtxt` is
protobuf's own text form of the file's message, without the debug information that import drops.
"""

from __future__ import annotations

import csv
import os
import statistics
import sys
import tempfile
from pathlib import Path

from google.protobuf import text_format

from graphdsl import importer
from graphdsl.diagnostics import Report
from graphdsl.formats.messages import read_message


def text_form(path: Path) -> str:
    graph_def = read_message(path)
    graph_def.ClearField("debug_info")
    bodies = [graph_def.node, *(function.node_def for function in graph_def.library.function)]
    for node in (node for body in bodies for node in body):
        node.ClearField("experimental_debug_info")
        node.ClearField("experimental_type")
    return text_format.MessageToString(graph_def)


def imported(path: Path) -> str:
    with tempfile.TemporaryDirectory() as folder:
        spec = Path(folder) / "model.yaml"
        importer.save(importer.import_model(path, Report()), spec)
        return spec.read_text(encoding="utf-8")


def main(corpus: Path) -> None:
    with (corpus / "MANIFEST.tsv").open(encoding="utf-8") as manifest:
        rows = list(csv.DictReader(manifest, delimiter="\t"))
    wanted = (row for row in rows if row["status"] == "accepted" and row["kind"] != "saved_model")
    paths = [corpus / row["path"] for row in wanted]
    lines = [(imported(path).count("\n"), text_form(path).count("\n")) for path in paths]
    print("| graphs | count | YAML lines | .pbtxt lines | ratio of sums | median ratio | worst |")
    print("|---|---|---|---|---|---|---|")
    for label, least in (("all", 0), ("with 1,000 or more lines of `.pbtxt`", 1000)):
        pairs = [pair for pair in lines if pair[1] >= least]
        ours, theirs = map(sum, zip(*pairs, strict=True))
        ratios = [one / other for one, other in pairs]
        figures = f"{ours / theirs:.3f} | {statistics.median(ratios):.3f} | {max(ratios):.3f}"
        print(f"| {label} | {len(pairs)} | {ours:,} | {theirs:,} | {figures} |")


if __name__ == "__main__":
    beside = Path(__file__).parent.parent.parent / "shared" / "corpus"
    main(Path(sys.argv[1] if sys.argv[1:] else os.environ.get("GRAPHDSL_CORPUS", beside)))
