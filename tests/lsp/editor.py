"""An editor's side of the protocol, written without pygls. It counts columns in UTF-16."""

import json
import queue
import re
import subprocess
import sys
import threading
from pathlib import Path
from urllib.parse import unquote, urlparse

CURSOR = "‸"


class Refused(Exception):
    pass


def position(text, offset):
    lines = re.split("\r\n|\r|\n", text[:offset])
    return {"line": len(lines) - 1, "character": len(lines[-1].encode("utf-16-le")) // 2}


def offset(text, at):
    start = [0, *(found.end() for found in re.finditer("\r\n|\r|\n", text))][at["line"]]
    return start + len(text[start:].encode("utf-16-le")[: 2 * at["character"]].decode("utf-16-le"))


def marked(text, where):
    return text[offset(text, where["start"]) : offset(text, where["end"])]


def edited(text, edits):
    spans = [(offset(text, e["range"]["start"]), offset(text, e["range"]["end"]), e) for e in edits]
    for start, end, edit in sorted(spans, key=lambda span: span[0], reverse=True):
        text = text[:start] + edit["newText"] + text[end:]
    return text


def path_of(uri):
    return Path(unquote(urlparse(uri).path))


class Editor:
    def __init__(self, folder, *flags, env=None):
        command = [sys.executable, "-m", "graphdsl", "lsp", *flags]
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=env
        )
        self.folder, self.texts, self.versions = folder, {}, {}
        self.published, self.messages, self._count = {}, [], 0
        self._inbox = queue.Queue()
        threading.Thread(target=self._read, daemon=True).start()
        self.ask("initialize", processId=None, rootUri=folder.as_uri(), capabilities={})
        self.tell("initialized")

    def _read(self):
        while header := self.process.stdout.readline():
            while self.process.stdout.readline().strip():
                pass
            self._inbox.put(json.loads(self.process.stdout.read(int(header.split(b":")[1]))))

    def _send(self, **message):
        body = json.dumps({"jsonrpc": "2.0", **message}).encode()
        self.process.stdin.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
        self.process.stdin.flush()

    def _receive(self):
        message = self._inbox.get(timeout=120)
        if message.get("method") == "textDocument/publishDiagnostics":
            self.published[message["params"]["uri"]] = message["params"]
        elif message.get("method") == "window/showMessage":
            self.messages.append(message["params"]["message"])
        return message

    def tell(self, method, **params):
        self._send(method=method, params=params)

    def ask(self, method, **params):
        self._count += 1
        self._send(id=self._count, method=method, **({"params": params} if params else {}))
        while (message := self._receive()).get("id") != self._count or "method" in message:
            pass
        if "error" in message:
            assert message["error"]["code"] == -32803, message["error"]
            raise Refused(message["error"]["message"])
        return message["result"]

    def quit(self):
        self.ask("shutdown")
        self._send(method="exit")
        self.process.stdin.close()
        return self.process.wait(30)

    def uri(self, name):
        return name if str(name).startswith("untitled:") else (self.folder / name).as_uri()

    def type(self, name, text):
        """Opens or changes a document. Returns what a request at its cursor takes."""
        uri, cursor, text = self.uri(name), text.find(CURSOR), text.replace(CURSOR, "")
        self.versions[uri] = version = self.versions.get(uri, 0) + 1
        document = {"uri": uri, "version": version}
        if uri in self.texts:
            changes = [{"text": text}]
            self.tell("textDocument/didChange", textDocument=document, contentChanges=changes)
        else:
            document |= {"languageId": "yaml", "text": text}
            self.tell("textDocument/didOpen", textDocument=document)
        self.texts[uri] = text
        return {"textDocument": {"uri": uri}, "position": position(text, max(cursor, 0))}

    def save(self, name):
        (self.folder / name).write_bytes(self.texts[self.uri(name)].encode())
        self.tell("textDocument/didSave", textDocument={"uri": self.uri(name)})

    def close(self, uri):
        self.tell("textDocument/didClose", textDocument={"uri": uri})
        del self.texts[uri]

    def diagnostics(self, name, until=lambda found: True):
        """Waits for the diagnostics of the document's latest version, if it is open."""
        uri = self.uri(name)
        while True:
            found = self.published.get(uri)
            is_latest = found and (
                uri not in self.texts or found.get("version") == self.versions[uri]
            )
            if is_latest and until(found["diagnostics"]):
                return found["diagnostics"]
            self._receive()

    def check(self, name, text):
        self.type(name, text)
        return self.diagnostics(name)

    def text(self, uri):
        return self.texts.get(uri) or path_of(uri).read_bytes().decode("utf-8-sig")

    def hover(self, name, text):
        found = self.ask("textDocument/hover", **self.type(name, text))
        return found and found["contents"]["value"]

    def hints(self, name):
        """Returns the document with its inlay hints written in."""
        uri = self.uri(name)
        text = self.texts[uri]
        whole = {"start": position(text, 0), "end": position(text, len(text))}
        hints = self.ask("textDocument/inlayHint", textDocument={"uri": uri}, range=whole)
        places = [({"start": h["position"], "end": h["position"]}, h["label"]) for h in hints]
        return edited(text, [{"range": at, "newText": f" «{label}»"} for at, label in places])

    def rename(self, at, new):
        """Returns the new text of each file that changes."""
        changes = self.ask("textDocument/rename", **at, newName=new)["changes"]
        return {path_of(uri): edited(self.text(uri), edits) for uri, edits in changes.items()}
