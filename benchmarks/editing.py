"""The time from an edit to its diagnostics, beside a fresh `graphdsl check` of the same text.

    python benchmarks/editing.py [--rounds N]

Each edit makes a text that the server has not seen, and is timed through the protocol. The two
sides take turns, and the medians are compared. The last column is the time until the shapes have
arrived too, which in a large spec includes the search for the warning `dimensions-differ`. The next
edit comes after those, and a short pause.
"""

from __future__ import annotations

import argparse
import asyncio
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from lsprotocol import types
from pygls.lsp.client import LanguageClient

SPECS = Path(__file__).parent.parent / "specs"
COMMAND = (sys.executable, "-m", "graphdsl")
EDITS_A_ROUND = 5
PAUSE = 0.1  # seconds

# The spec, what is replaced, by what in the edit of each number, and how many errors that makes.
ROWS = (
    ("classifier.yaml", "[[1, -1]", "[[{}, -1]", 0),
    ("classifier.yaml", "\nnodes:\n", "\nnodes:\n  extra: missing_{} + 1\n", 1),
    ("transformer.yaml", "units=4 * $width", "units={} * $width", 0),
    ("transformer.yaml", "relu(wide)", "relu(wide_{})", 1),
)


async def measure(folder: Path, rounds: int) -> None:
    client, published = LanguageClient("benchmark", "1"), asyncio.Queue()

    @client.feature(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)
    def note(params: types.PublishDiagnosticsParams) -> None:
        published.put_nowait(params)

    await client.start_io(*COMMAND, "lsp")
    start = types.InitializeParams(types.ClientCapabilities(), root_uri=folder.as_uri())
    await client.initialize_async(start)

    async def edit(uri: str, version: int, text: str, errors: int) -> tuple[float, float]:
        change = types.TextDocumentContentChangeWholeDocument(text)
        document = types.VersionedTextDocumentIdentifier(version, uri)
        await asyncio.sleep(PAUSE)
        began = time.perf_counter()
        client.text_document_did_change(types.DidChangeTextDocumentParams(document, [change]))
        while (found := await published.get()).version != version or found.uri != uri:
            pass
        diagnosed = time.perf_counter()
        assert sum(item.severity == 1 for item in found.diagnostics) == errors, found
        whole = types.Range(types.Position(0, 0), types.Position(text.count("\n"), 0))
        asked = types.InlayHintParams(types.TextDocumentIdentifier(uri), whole)
        assert await client.text_document_inlay_hint_async(asked)
        return diagnosed - began, time.perf_counter() - began

    print(f"{'':34}{'check':>10}{'an edit':>10}{'ratio':>8}{'shapes':>10}")
    for number, (name, old, new, errors) in enumerate(ROWS):
        path, text = folder / f"{number}.yaml", (SPECS / name).read_text()
        assert old in text
        document = types.TextDocumentItem(path.as_uri(), "yaml", 0, text)
        client.text_document_did_open(types.DidOpenTextDocumentParams(document))
        await edit(document.uri, 1, text, 0)
        fresh, edits = [], []
        for version in range(2, 2 + rounds * EDITS_A_ROUND):
            changed = text.replace(old, new.format(version))
            edits.append(await edit(document.uri, version, changed, errors))
            if len(edits) % EDITS_A_ROUND == 0:
                path.write_text(changed)
                began = time.perf_counter()
                done = subprocess.run([*COMMAND, "check", path], capture_output=True)
                fresh.append(time.perf_counter() - began)
                assert done.returncode == errors, done.stderr
        check, ours, shapes = map(statistics.median, (fresh, *zip(*edits, strict=True)))
        label = name + (", with a mistake" if errors else "")
        times = (
            f"{check * 1e3:7.0f} ms{ours * 1e3:7.1f} ms{check / ours:7.1f}x{shapes * 1e3:7.0f} ms"
        )
        print(f"{label:34}{times}", flush=True)
    await client.shutdown_async(None)
    client.exit(None)
    await client.stop()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(measure(Path(folder).resolve(), rounds))


if __name__ == "__main__":
    main()
