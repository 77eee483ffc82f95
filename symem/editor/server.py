"""The language server. Checking and deriving have a thread each, so a slow derivation does not delay the marks."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version

from lsprotocol import types
from pygls.lsp.server import LanguageServer

from .completion import completions
from .document import Document

_PAUSE = 0.2  # seconds without a keystroke, before each of checking and deriving


class Server(LanguageServer):
    def __init__(self) -> None:
        super().__init__("symem", version("symem"), text_document_sync_kind=types.TextDocumentSyncKind.Full)
        self.documents: dict[str, Document] = {}
        self.checking, self.deriving = ThreadPoolExecutor(1), ThreadPoolExecutor(1)
        self._marking: dict[str, asyncio.Task[None]] = {}

    def update(self, uri: str) -> None:
        """Take a file's new text, and drop any work that is waiting for the old."""
        self.forget(uri)
        text = self.workspace.get_text_document(uri)
        self.documents[uri] = document = Document(uri, text.source, self.workspace.position_codec)
        self._marking[uri] = asyncio.create_task(self._mark(document, text.version))

    def forget(self, uri: str) -> None:
        if self.documents.pop(uri, None):
            self._marking.pop(uri).cancel()

    def publish(self, uri: str, diagnostics: list[types.Diagnostic], number: int | None = None) -> None:
        self.text_document_publish_diagnostics(types.PublishDiagnosticsParams(uri, diagnostics, number))

    async def _mark(self, document: Document, number: int | None) -> None:
        """Publish the checker's mistake, or if it finds none, any reason that EM cannot be derived."""
        run = asyncio.get_running_loop().run_in_executor
        await asyncio.sleep(_PAUSE)
        mistakes = document.diagnostics(await run(self.checking, document.check))
        self.publish(document.uri, mistakes, number)
        if not mistakes:
            await asyncio.sleep(_PAUSE)
            if refusals := document.diagnostics(await run(self.deriving, lambda: document.derivation)):
                self.publish(document.uri, refusals, number)


server = Server()


@server.feature(types.TEXT_DOCUMENT_DID_OPEN)
@server.feature(types.TEXT_DOCUMENT_DID_CHANGE)
def _changed(params: types.DidOpenTextDocumentParams | types.DidChangeTextDocumentParams) -> None:
    server.update(params.text_document.uri)


@server.feature(types.TEXT_DOCUMENT_DID_CLOSE)
def _closed(params: types.DidCloseTextDocumentParams) -> None:
    server.forget(params.text_document.uri)
    server.publish(params.text_document.uri, [])


@server.feature(types.TEXT_DOCUMENT_HOVER)
async def _hover(params: types.HoverParams) -> types.Hover | None:
    document = server.documents.get(params.text_document.uri)
    run = asyncio.get_running_loop().run_in_executor
    return await run(server.deriving, document.hover, params.position) if document else None


@server.feature(types.TEXT_DOCUMENT_COMPLETION)
def _completion(params: types.CompletionParams) -> list[types.CompletionItem]:
    document = server.documents.get(params.text_document.uri)
    return completions(document.names, document.offset(params.position)) if document else []


@server.feature(types.TEXT_DOCUMENT_DEFINITION)
def _definition(params: types.DefinitionParams) -> types.Location | None:
    document = server.documents.get(params.text_document.uri)
    return document.definition(params.position) if document else None
