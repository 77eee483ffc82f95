"""One version of an open model file, and the protocol's answers about it."""

import re
from functools import cached_property

from lsprotocol import types
from pygls.workspace import PositionCodec
from pygments.token import Name

from ..api.derivation import Derivation
from ..api.model import Model
from ..cache import StoredModel
from ..model.vocabulary import signature_text
from ..runtime.errors import ModelError
from ..syntax.parser import source_of
from .names import Names


class Document:
    """The protocol counts a line's code units, usually of UTF-16, where symem counts the whole text's code points."""

    def __init__(self, uri: str, text: str, codec: PositionCodec) -> None:
        self.uri, self._codec = uri, codec
        self._lines = re.split(r"\r\n?|\n", text)  # pygls's own lines also end at form feeds and the like
        self._text = source_of(re.sub("^\ufeff", " ", text)).text  # the space keeps the columns of the first line

    @cached_property
    def names(self) -> Names:
        return Names(self._text)

    def check(self) -> Model | ModelError:
        try:
            return Model(StoredModel(self._text, "the model", "model"))
        except ModelError as mistake:
            return mistake

    @cached_property
    def derivation(self) -> Derivation | ModelError:
        model = self.check()
        try:
            return model.derive() if isinstance(model, Model) else model
        except ModelError as refusal:
            return refusal

    def diagnostics(self, outcome: Model | Derivation | ModelError) -> list[types.Diagnostic]:
        """An error stands at the last place that it points to, where the command shows its hint."""
        if not isinstance(outcome, ModelError) or not self._text.strip():
            return []
        *others, last = (self.range(*place) for place in outcome.places or [(0, len(self._lines[0]))])
        related = [types.DiagnosticRelatedInformation(types.Location(self.uri, at), "see also") for at in others]
        message, severity = outcome.brief or str(outcome), types.DiagnosticSeverity.Error
        return [types.Diagnostic(last, message, severity, source="symem", related_information=related or None)]

    def definition(self, position: types.Position) -> types.Location | None:
        token = self.names.name_at(self.offset(position))
        if token is None or (declaration := self.names.declaration_of(token)) is None:
            return None
        return types.Location(self.uri, self.range(declaration.token.start, declaration.token.span.end))

    def hover(self, position: types.Position) -> types.Hover | None:
        """A name's declaration, then a parameter's update or a latent's posterior."""
        if (token := self.names.name_at(self.offset(position))) is None:
            return None
        if declaration := self.names.declaration_of(token):
            parts = [_fenced(declaration.statement, "symem")]
            if declaration.role in ("param", "latent", "observed") and isinstance(self.derivation, Derivation):
                parts += [_fenced(text, "text") for text in [self.derivation.explain(token.text)] if text]
        elif token.kind is Name.Class:
            parts = [_fenced(signature_text(token.text), "symem")]
        else:
            return None
        content = types.MarkupContent(types.MarkupKind.Markdown, "\n\n".join(parts))
        return types.Hover(content, self.range(token.start, token.span.end))

    def offset(self, position: types.Position) -> int:
        row = min(position.line, len(self._lines) - 1)
        units = min(position.character, self._codec.client_num_units(self._lines[row]))
        column = self._codec.position_from_client_units(self._lines, types.Position(row, units)).character
        return sum(len(line) + 1 for line in self._lines[:row]) + column

    def range(self, start: int, end: int) -> types.Range:
        return types.Range(self._position(start), self._position(end))

    def _position(self, offset: int) -> types.Position:
        before = self._text[:offset]
        place = types.Position(before.count("\n"), len(before.rpartition("\n")[2]))
        return self._codec.position_to_client_units(self._lines, place)


def _fenced(text: str, language: str) -> str:
    """The fence is longer than any run of backticks in a user's comment or level."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"
