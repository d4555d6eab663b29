"""The protocol's messages, and the state of one connection to an editor."""

from __future__ import annotations

import logging
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from lsprotocol import types
from pygls import uris
from pygls.exceptions import FeatureRequestError, JsonRpcException
from pygls.lsp.server import LanguageServer

from graphdsl.lsp import completion, describing, navigation, outline, problems, rename
from graphdsl.lsp.checker import Checker
from graphdsl.lsp.mentions import Mention
from graphdsl.lsp.requests import Settings
from graphdsl.lsp.sources import Source, Sources
from graphdsl.lsp.symbols import Kind, Symbol, Units
from graphdsl.support import files
from graphdsl.syntax import discovery
from graphdsl.version import __version__

F = TypeVar("F", bound=Callable[..., Any])

_handlers: list[tuple[str, object, Callable[..., Any]]] = []


def _on(method: str, options: object = None) -> Callable[[F], F]:
    def register(handler: F) -> F:
        _handlers.append((method, options, handler))
        return handler

    return register


class Server(LanguageServer):
    sources: Sources
    checker: Checker

    def __init__(self, settings: Settings) -> None:
        # Whole texts, since pygls would also count a form feed or U+2028 as the end of a line.
        super().__init__("graphdsl", __version__, types.TextDocumentSyncKind.Full)
        self.settings, self.was_shut_down = settings, False
        self.paths: dict[str, Path] = {}  # of each open document
        self.roots: dict[Path, list[Path]] = {}  # what is checked for each that is a spec
        self.problems: dict[Path, list[problems.Problem]] = {}
        self.offered: list[Symbol] = []  # by the last completion
        for method, options, handler in _handlers:
            self.feature(method, options)(handler)

    def report_server_error(self, error: Exception, source: Any) -> None:
        """Leaves it to the editor to show a request's error, which would otherwise appear twice."""
        if source is not FeatureRequestError:
            super().report_server_error(error, source)

    def uri(self, path: Path) -> str:
        return next((uri for uri, known in self.paths.items() if known == path), path.as_uri())

    def spec(self, uri: str) -> Source | None:
        """Returns an open document, unless it is some other program's YAML."""
        path = self.paths.get(uri)
        return self.sources.open[path] if path in self.roots else None

    def name_at(self, params: Any) -> tuple[Units, Mention, Symbol] | None:
        if source := self.spec(params.text_document.uri):
            units = Units(self.sources, source)
            mention = navigation.mention_at(units.main, source.offset(params.position))
            return (units, mention, mention.symbol) if mention and mention.symbol else None
        return None

    def update(self, uri: str, is_saved: bool) -> None:
        """Takes in a document's text, and checks each spec that it may change."""
        document, sources = self.workspace.get_text_document(uri), self.sources
        path = self.paths[uri]
        before = sources.open.get(path)
        source = sources.open[path] = Source(path, document.source, sources.codec)
        if path in self.roots or document.language_id == "graphdsl" or self._is_spec(source):
            # Finding a file's callers takes a walk through the project, so not at every key.
            needs = {discovery.needs_caller(s.tree) for s in (before or source, source)}
            if is_saved or path not in self.roots or len(needs) > 1:
                self.roots[path] = sources.roots(source)
        self.recheck([*self.roots.get(path, ()), *self.checker.readers(path)], is_saved)

    def _is_spec(self, source: Source) -> bool:
        others = (self.sources.open[path] for path in self.roots)
        named = (discovery.subgraph_files(other.tree, other.path.parent) for other in others)
        return discovery.looks_like_spec(source.text) or any(source.path in n for n in named)

    def recheck(self, roots: list[Path], in_full: bool) -> None:
        wanted = {root for found in self.roots.values() for root in found}
        self.checker.keep_only(wanted)
        self.checker.check((root for root in dict.fromkeys(roots) if root in wanted), in_full)

    def publish(self, checked: set[Path]) -> None:
        """Sends the diagnostics of the open files just checked, and any others that changed."""
        before, self.problems = (
            self.problems,
            problems.by_file(self.checker.results, self.sources, self.uri),
        )
        for path in sorted({*before, *self.problems, *(checked & self.roots.keys())}):
            old, new = ([p.shown for p in table.get(path, ())] for table in (before, self.problems))
            if old != new or path in checked:
                uri = self.uri(path)
                version = (
                    self.workspace.get_text_document(uri).version if uri in self.paths else None
                )
                params = types.PublishDiagnosticsParams(uri, new, version)
                self.text_document_publish_diagnostics(params)

    def refresh_hints(self) -> None:
        workspace = self.client_capabilities.workspace
        if workspace and workspace.inlay_hint and workspace.inlay_hint.refresh_support:
            self.workspace_inlay_hint_refresh(None)


def serve(settings: Settings) -> int:
    """Serves one editor on standard input and output, and returns the exit status."""
    logging.getLogger("pygls").setLevel(logging.ERROR)
    logging.getLogger("pygls.protocol.json_rpc").addFilter(_is_a_fault)
    server = Server(settings)
    server.start_io(stdout=os.fdopen(os.dup(sys.stdout.fileno()), "wb"))  # pygls closes it
    return 0 if server.was_shut_down else 1


def _is_a_fault(record: logging.LogRecord) -> bool:
    return not (record.exc_info and isinstance(record.exc_info[1], JsonRpcException))


def _path(uri: str) -> Path | None:
    found = uris.to_fs_path(uri)
    return files.real(found) if found and "\0" not in found else None


@_on(types.INITIALIZE)
def _initialize(ls: Server, params: types.InitializeParams) -> None:
    given = [folder.uri for folder in params.workspace_folders or ()] or [params.root_uri or ""]
    ls.sources = Sources(ls.workspace.position_codec, list(filter(None, map(_path, given))))
    ls.checker = Checker(ls.sources, ls.settings, ls.publish, ls.refresh_hints)


@_on(types.SHUTDOWN)
def _shut_down(ls: Server, params: None) -> None:
    ls.was_shut_down = True
    ls.checker.stop()


@_on(types.TEXT_DOCUMENT_DID_OPEN)
def _open(ls: Server, params: types.DidOpenTextDocumentParams) -> None:
    uri = params.text_document.uri
    # A buffer without a file counts as one in the workspace.
    unnamed = next(iter(ls.sources.folders), Path.cwd()) / f"<{uri.replace('/', ' ')}>"
    ls.paths[uri] = _path(uri) or unnamed
    ls.update(uri, is_saved=True)


@_on(types.TEXT_DOCUMENT_DID_CHANGE)
def _change(ls: Server, params: types.DidChangeTextDocumentParams) -> None:
    ls.update(params.text_document.uri, is_saved=False)


@_on(types.TEXT_DOCUMENT_DID_SAVE)
def _save(ls: Server, params: types.DidSaveTextDocumentParams) -> None:
    ls.update(params.text_document.uri, is_saved=True)


@_on(types.TEXT_DOCUMENT_DID_CLOSE)
def _close(ls: Server, params: types.DidCloseTextDocumentParams) -> None:
    path = ls.paths.get(params.text_document.uri)
    if path and list(ls.paths.values()).count(path) == 1:
        del ls.sources.open[path]
        ls.roots.pop(path, None)
        ls.recheck(ls.checker.readers(path), in_full=False)
    ls.paths.pop(params.text_document.uri, None)


@_on(types.WORKSPACE_DID_CHANGE_WATCHED_FILES)
def _files_changed(ls: Server, params: types.DidChangeWatchedFilesParams) -> None:
    paths = {_path(change.uri) for change in params.changes} - ls.sources.open.keys()
    ls.recheck([root for path in paths if path for root in ls.checker.readers(path)], in_full=True)


@_on(types.TEXT_DOCUMENT_HOVER)
async def _hover(ls: Server, params: types.HoverParams) -> types.Hover | None:
    if not (found := ls.name_at(params)):
        return None
    units, mention, symbol = found
    if mention.node or symbol.kind in (Kind.ENTRY, Kind.OUTPUT):
        await ls.checker.settled()
    text = describing.markdown(symbol, ls.checker.types, mention.node)
    where = units.main.source.range(mention.start, mention.end)
    return (
        types.Hover(types.MarkupContent(types.MarkupKind.Markdown, text), where) if text else None
    )


@_on(types.TEXT_DOCUMENT_INLAY_HINT)
async def _inlay_hints(ls: Server, params: types.InlayHintParams) -> list[types.InlayHint]:
    await ls.checker.settled()
    if not (source := ls.spec(params.text_document.uri)):
        return []
    start, end = source.offset(params.range.start), source.offset(params.range.end)
    return list(outline.inlay_hints(Units(ls.sources, source).main, start, end, ls.checker.types))


@_on(types.TEXT_DOCUMENT_DOCUMENT_SYMBOL)
def _outline(ls: Server, params: types.DocumentSymbolParams) -> list[types.DocumentSymbol]:
    source = ls.spec(params.text_document.uri)
    return outline.outline(Units(ls.sources, source).main) if source else []


@_on(
    types.TEXT_DOCUMENT_COMPLETION,
    types.CompletionOptions(trigger_characters=["$", ".", "/"], resolve_provider=True),
)
def _complete(ls: Server, params: types.CompletionParams) -> list[types.CompletionItem]:
    if not (source := ls.spec(params.text_document.uri)):
        return []
    found = completion.complete(
        ls.sources, source, source.offset(params.position), ls.checker.types
    )
    ls.offered = [symbol for _, symbol in found]
    for number, (item, _) in enumerate(found):
        item.data = number
    return [item for item, _ in found]


@_on(types.COMPLETION_ITEM_RESOLVE)
def _describe(ls: Server, item: types.CompletionItem) -> types.CompletionItem:
    is_current = isinstance(item.data, int) and item.data < len(ls.offered)
    if is_current and (text := describing.markdown(ls.offered[item.data or 0], ls.checker.types)):
        item.documentation = types.MarkupContent(types.MarkupKind.Markdown, text)
    return item


@_on(types.TEXT_DOCUMENT_DEFINITION)
def _definition(ls: Server, params: types.DefinitionParams) -> types.Location | None:
    if (found := ls.name_at(params)) and (place := navigation.definition(found[2])):
        source, start, end = place
        return types.Location(ls.uri(source.path), source.range(start, end))
    return None


@_on(types.TEXT_DOCUMENT_REFERENCES)
def _references(ls: Server, params: types.ReferenceParams) -> list[types.Location]:
    if not (found := ls.name_at(params)):
        return []
    units, _, symbol = found
    declared = None if params.context.include_declaration else navigation.definition(symbol)
    return [
        types.Location(ls.uri(source.path), source.range(mention.start, mention.end))
        for source, mention in navigation.uses(ls.sources, units, symbol).mentions
        if (source, mention.start, mention.end) != declared
    ]


@_on(types.TEXT_DOCUMENT_PREPARE_RENAME)
def _prepare_rename(
    ls: Server, params: types.PrepareRenameParams
) -> types.PrepareRenamePlaceholder | None:
    if not (found := ls.name_at(params)):
        return None
    units, mention, symbol = found
    try:
        rename.require_renamable(units, symbol)
    except rename.Refusal as refusal:
        raise _failure(refusal) from None
    where = units.main.source.range(mention.start, mention.end)
    return types.PrepareRenamePlaceholder(where, symbol.name)


@_on(types.TEXT_DOCUMENT_RENAME)
async def _rename(ls: Server, params: types.RenameParams) -> types.WorkspaceEdit | None:
    if not (found := ls.name_at(params)):
        return None
    units, _, symbol = found
    try:
        rename.require_renamable(units, symbol)
        edits, remark = await rename.rename(ls.sources, ls.checker, units, symbol, params.new_name)
    except rename.Refusal as refusal:
        raise _failure(refusal) from None
    if remark:
        ls.window_show_message(types.ShowMessageParams(types.MessageType.Warning, remark))
    changes = {
        ls.uri(source.path): [types.TextEdit(source.range(a, b), text) for a, b, text in items]
        for source, items in edits.items()
    }
    return types.WorkspaceEdit(changes)


def _failure(refusal: rename.Refusal) -> JsonRpcException:
    return JsonRpcException(str(refusal), types.LSPErrorCodes.RequestFailed.value)


@_on(types.TEXT_DOCUMENT_CODE_ACTION, types.CodeActionOptions([types.CodeActionKind.QuickFix]))
def _quick_fixes(ls: Server, params: types.CodeActionParams) -> list[types.CodeAction]:
    uri = params.text_document.uri
    if not (source := ls.spec(uri)):
        return []
    return list(problems.quick_fixes(source, uri, ls.problems.get(source.path, []), params.range))
