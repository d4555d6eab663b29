"""Drives the real YAML language server with graphdsl's JSON Schema, as an editor would.

npm install --prefix /tmp/yls yaml-language-server
python tools/check_language_server.py /tmp/yls/node_modules/.bin/yaml-language-server
"""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parent.parent
SCHEMA = "graphdsl.schema.json"
MODELINE = f"# yaml-language-server: $schema={SCHEMA}\n"
SECONDS_TO_COMPLETE = 1.0
MODES = {"rnn_relu", "rnn_tanh", "lstm", "gru"}
RNN = (ROOT / "specs" / "cudnn_rnn_v3.yaml").read_text(encoding="utf-8")

# What is typed, with | for the cursor; what must be offered; and whether nothing else may be.
COMPLETIONS = {
    "rnn_mode": (RNN.replace("rnn_mode: lstm", "rnn_mode: |"), MODES, True),
    "rnn_mode, on one line": ("nodes:\n  a: {op: cudnnrnnv3, rnn_mode: l|}\n", MODES, True),
    "sections": ("name: a\n|\n", {"inputs", "nodes", "subgraphs"}, False),
    "a new node": ("nodes:\n  a:\n    |\n", {"op", "use"}, False),
    "op names": ("nodes:\n  a:\n    op: |\n", {"Abs", "CudnnRNNV3", "Zeta"}, False),
    "op names, begun": ("nodes:\n  a:\n    op: Cudnn|\n", {"CudnnRNNV3"}, False),
    "fields": ("nodes:\n  a:\n    op: Mean\n    |\n", {"input", "axis", "keep_dims"}, False),
    "a node in place": (
        "nodes:\n  a:\n    op: Relu\n    features:\n      op: Conv2D\n      padding: |\n",
        {"SAME", "VALID", "EXPLICIT"},
        True,
    ),
    "a new input": ("nodes:\n  a:\n    op: Relu\n    features:\n      |\n", {"op", "value"}, False),
    "op names in place": (
        "nodes:\n  a:\n    op: Relu\n    features:\n      op: |\n",
        {"Abs", "Zeta"},
        False,
    ),
    "in a subgraph": (
        "subgraphs:\n  s:\n    nodes:\n      a:\n        op: LeakyRelu\n        |\n",
        {"features", "alpha", "device"},
        False,
    ),
    "after a merge key": (
        "nodes:\n  a: &a {op: CudnnRNNV3}\n  b:\n    <<: *a\n    op: CudnnRNNV3\n    rnn_mode: |\n",
        MODES,
        True,
    ),
    "layers": ("nodes:\n  a:\n    use: |\n", {"std.dense", "std.rnn"}, False),
    "a layer's fields": ("nodes:\n  a:\n    use: std.dense\n    |\n", {"x", "units"}, False),
    "a layer's choices": ("nodes:\n  a:\n    use: std.rnn\n    rnn_mode: |\n", MODES, True),
    "dtypes": ("inputs:\n  x: |\n", {"float32", "int64"}, False),
    "initialisers": ("variables:\n  w:\n    init: |\n", {"zeros", "he_normal"}, False),
}

# A spec, and a part of its one complaint.
MISTAKES = {
    "a wrong choice": (RNN.replace("rnn_mode: lstm", "rnn_mode: lstn"), '"lstm"'),
    "an unknown field": (RNN.replace("rnn_mode:", "rnn_mod:"), "rnn_mod is not allowed"),
    "a missing field": ("nodes:\n  a: {op: MatMul, a: x}\n", 'Missing property "b"'),
    "an unknown op": ("nodes:\n  a: {op: Rleu, features: x}\n", "no such op"),
    "a wrong type": ("nodes:\n  a: {op: LeakyRelu, features: x, alpha: big}\n", "a number"),
    "a layer's missing param": ("nodes:\n  a: {use: std.dense, x: x}\n", '"units"'),
    "an unknown section": ("node:\n  a: {op: NoOp}\n", "node is not allowed"),
    "a wrong dtype": ("inputs:\n  x: flaot[2]\n", "float32"),
    "a mistake in an output": ("outputs:\n  y: {op: Neg, x: a, z: b}\n", "z is not allowed"),
}


class Server:
    """The editor's side of the language server protocol."""

    def __init__(self, process: subprocess.Popen[bytes], folder: Path) -> None:
        assert process.stdin and process.stdout
        self._to, self._from, self._folder, self._count = process.stdin, process.stdout, folder, 0
        self._request("initialize", {"rootUri": folder.as_uri(), "capabilities": {}})
        # Left on, the store of schemas would be fetched from the internet.
        settings = {"validate": True, "completion": True, "schemaStore": {"enable": False}}
        self._settings = settings | {"kubernetesCRDStore": {"enable": False}}
        self._send(method="initialized", params={})

    def complaints(self, text: str) -> list[str]:
        uri = self._open(text)
        found = self._receive(
            lambda message: (
                message.get("method") == "textDocument/publishDiagnostics"
                and message["params"]["uri"] == uri
            )
        )
        return [item["message"] for item in found["params"]["diagnostics"]]

    def offers(self, text: str) -> set[str]:
        lines = (MODELINE + text).partition("|")[0].split("\n")
        document = {"uri": self._open(text.replace("|", ""))}
        position = {"line": len(lines) - 1, "character": len(lines[-1])}
        found = self._request(
            "textDocument/completion", {"textDocument": document, "position": position}
        )
        return {item["label"] for item in found["items"]}

    def _open(self, text: str) -> str:
        self._count += 1
        uri = (self._folder / f"{self._count}.yaml").as_uri()
        document = {"uri": uri, "languageId": "yaml", "version": 1, "text": MODELINE + text}
        self._send(method="textDocument/didOpen", params={"textDocument": document})
        return uri

    def _request(self, method: str, params: Any) -> Any:
        self._send(id=method, method=method, params=params)
        return self._receive(lambda message: message.get("id") == method)["result"]

    def _send(self, **message: Any) -> None:
        body = json.dumps({"jsonrpc": "2.0", **message}).encode()
        self._to.write(b"Content-Length: %d\r\n\r\n%b" % (len(body), body))
        self._to.flush()

    def _receive(self, is_wanted: Callable[[Any], bool]) -> Any:
        while True:
            headers = dict(line.split(b":") for line in iter(self._header, b""))
            message = json.loads(self._from.read(int(headers[b"Content-Length"])))
            if is_wanted(message):
                return message
            if message.get("method") == "workspace/configuration":
                names = [item.get("section") for item in message["params"]["items"]]
                result = [self._settings if name == "yaml" else {} for name in names]
                self._send(id=message["id"], result=result)
            elif "method" in message and "id" in message:
                self._send(id=message["id"], result=None)

    def _header(self) -> bytes:
        return (self._from.readline() or sys.exit("the language server stopped")).strip()


def check(server: Server) -> bool:
    results = []

    def note(good: bool, text: str) -> None:
        results.append(good)
        print(f"{'ok    ' if good else 'FAILED'} {text}")

    start = time.perf_counter()
    server.complaints("")
    print(f"       read the schema in {time.perf_counter() - start:.2f} s")
    for name, (text, wanted, only) in COMPLETIONS.items():
        start = time.perf_counter()
        offered = server.offers(text)
        seconds = time.perf_counter() - start
        good = (offered == wanted if only else offered >= wanted) and seconds < SECONDS_TO_COMPLETE
        shown = ", ".join(sorted(offered)) if len(offered) < 12 else f"{len(offered)} items"
        note(good, f"completes {name} in {seconds:.2f} s: {shown}")
    for name, (text, wanted_text) in MISTAKES.items():
        found = server.complaints(text)
        note(len(found) == 1 and wanted_text in found[0], f"flags {name}: {found}")
    for pattern in ("specs/*.yaml", "graphdsl/std/*.yaml", "tests/schema/every_spelling.yaml"):
        for path in sorted(ROOT.glob(pattern)):
            found = server.complaints(path.read_text(encoding="utf-8"))
            note(not found, f"accepts {path.relative_to(ROOT)} {found or ''}")
    return all(results)


def main(program: str = "yaml-language-server") -> int:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        command = [sys.executable, "-m", "graphdsl", "schema", "-o", str(folder / SCHEMA)]
        subprocess.run(command, check=True)
        pipe = subprocess.PIPE
        with subprocess.Popen([program, "--stdio"], stdin=pipe, stdout=pipe) as process:
            try:
                return 0 if check(Server(process, folder)) else 1
            finally:
                process.kill()


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
