"""Where each name of a model is declared. It reads tokens and not the tree, as a text being typed seldom parses."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from pygments.token import Comment, Keyword, Name, Whitespace

from ..report.lexer import SymemLexer
from ..syntax.source import Span

_DECLARE_NOTHING = ("model", "fix", "prior", "known")


class Token(NamedTuple):
    start: int
    kind: Any  # a Pygments token type
    text: str

    @property
    def span(self) -> Span:
        return Span(self.start, self.start + len(self.text))

    @property
    def is_called(self) -> bool:
        return self.kind in Name and self.kind is not Name


@dataclass(frozen=True)
class Declaration:
    token: Token
    role: str  # the statement's keyword, or "index", or a density's "argument"
    statement: str  # its text, with any comment that ends its line
    scope: Span | None = None  # where the name can be used, if not everywhere


class Names:
    """The tokens and declarations of one text. Every offset counts code points."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.tokens = [Token(*token) for token in SymemLexer().get_tokens_unprocessed(text)]
        self._statements: list[list[Token]] = []
        for token in self.tokens:
            if token.kind is Keyword.Declaration:
                self._statements.append([token])
            elif self._statements and token.kind not in Comment and token.kind is not Whitespace:
                self._statements[-1].append(token)
        ends = [*(tokens[0].start for tokens in self._statements[1:]), len(text)]
        self._declarations = [
            each for pair in zip(self._statements, ends, strict=False) for each in self._declared(*pair)
        ]

    def name_at(self, offset: int) -> Token | None:
        """The name that holds or touches an offset."""
        return next((t for t in self.tokens if t.kind in Name and t.start <= offset <= t.span.end), None)

    def statement_before(self, offset: int) -> list[Token]:
        """The tokens from the last statement's keyword up to an offset."""
        begun = [tokens for tokens in self._statements if tokens[0].start < offset]
        return [token for token in begun[-1] if token.start < offset] if begun else []

    def visible(self, offset: int) -> list[Declaration]:
        """The declarations in scope at an offset, innermost first. A density sees only its own arguments."""
        local = [d for d in self._declarations if d.scope and d.scope.start <= offset <= d.scope.end]
        local.sort(key=lambda d: d.scope.end - d.scope.start if d.scope else 0)
        is_density = any(d.role == "argument" for d in local)
        return local + [d for d in self._declarations if not d.scope and (d.role == "density" or not is_density)]

    def declaration_of(self, token: Token) -> Declaration | None:
        """Densities have names of their own, so a parameter `gamma` is not the function `gamma(x)`."""
        alike = (d for d in self.visible(token.start) if (d.role == "density") == token.is_called)
        return next((d for d in alike if d.token.text == token.text), None)

    def _declared(self, tokens: list[Token], end: int) -> list[Declaration]:
        keyword, line_end = tokens[0].text, self.text.find("\n", tokens[-1].start)
        whole, statement = (
            Span(tokens[0].start, end),
            self.text[tokens[0].start : end if line_end < 0 else line_end].rstrip(),
        )
        found: list[Declaration] = []
        # The statement and each open bracket: where it starts, and once it has a `for`, the indices that it binds.
        starts: list[int] = [whole.start]
        loops: dict[int, list[Declaration]] = {}
        on_left = keyword not in ("known", "model")  # of the statement's = or ~
        following = [*(token.text for token in tokens[2:]), ""]
        for before, token, after in zip(tokens, tokens[1:], following, strict=False):
            is_outermost, is_listed = len(starts) == 1, before is tokens[0] or before.text == ","
            if token.text in ("(", "["):
                starts.append(token.start)
            elif token.text in (")", "]") and not is_outermost:
                scope = Span(starts.pop(), token.start)
                found += [replace(index, scope=scope) for index in loops.pop(scope.start, [])]
            elif token.text in ("=", "~") and is_outermost:
                on_left = False
            elif token.text == "for":
                loops.setdefault(starts[-1], [])
            elif token.kind not in Name:
                continue
            elif is_outermost and is_listed and keyword not in _DECLARE_NOTHING:
                found.append(Declaration(token, keyword, statement))
            elif on_left and keyword == "density" and before.text in ("(", "|", ","):
                found.append(Declaration(token, "argument", statement, whole))
            elif after == "in" and on_left:
                found.append(Declaration(token, "index", statement, whole))
            elif after == "in" and starts[-1] in loops:
                loops[starts[-1]].append(Declaration(token, "index", statement, Span(starts[-1], whole.end)))
        return found + [index for indices in loops.values() for index in indices]
