"""The words that may stand at a place in a model."""

import re
from collections.abc import Iterable

from lsprotocol.types import CompletionItem, CompletionItemKind
from pygments.token import Comment, Error, String

from ..model.vocabulary import signature_text, vocabulary
from .names import Declaration, Names

_KINDS = {"dim": CompletionItemKind.Enum, "const": CompletionItemKind.Constant, "density": CompletionItemKind.Class}


def completions(names: Names, offset: int) -> list[CompletionItem]:
    """The editor narrows these to the letters that have been typed."""
    words, line_start = vocabulary(), names.text.rfind("\n", 0, offset) + 1
    for token in (token for token in names.tokens if line_start <= token.start < offset):
        is_quoted = (token.kind in String and offset < token.span.end) or (token.kind is Error and token.text in "\"'")
        if token.kind in Comment or is_quoted:
            return []
    start = offset - len(re.split(r"\W", names.text[line_start:offset])[-1])
    before = [token.text for token in names.statement_before(start)]
    depth = sum((text in ("(", "[")) - (text in (")", "]")) for text in before)
    if not before or (depth <= 0 and not names.text[line_start:start].strip()):
        return _items(words.statements, CompletionItemKind.Keyword)
    keyword, last = before[0], before[-1]
    visible = [d for d in names.visible(offset) if d.token.start != start]
    if last in words.clauses:
        return _items(words.clauses[last], CompletionItemKind.Keyword)
    if last == ":":
        domains = () if keyword == "const" else words.domains.get(keyword, words.domains["input"])
        dims = (d for d in visible if d.role == "dim" and keyword in ("input", "const"))
        return _items(domains, CompletionItemKind.TypeParameter) + _declared(dims)
    if last == "~" or (last == "else" and "~" in before and depth == 0):
        own = _declared(d for d in visible if d.role == "density")
        built_in = (name for name in words.distributions if name not in {item.label for item in own})
        return own + [CompletionItem(n, kind=CompletionItemKind.Class, detail=signature_text(n)) for n in built_in]
    modifiers = (word for word in words.modifiers if ("~" in before if word in words.clauses else keyword == "dim"))
    return [
        *_declared(d for d in visible if d.role != "density"),
        *_items(words.functions, CompletionItemKind.Function),
        *_items([*words.reserved, *modifiers], CompletionItemKind.Keyword),
    ]


def _items(labels: Iterable[str], kind: CompletionItemKind) -> list[CompletionItem]:
    return [CompletionItem(label, kind=kind) for label in labels]


def _declared(declarations: Iterable[Declaration]) -> list[CompletionItem]:
    innermost = {d.token.text: d for d in reversed(list(declarations))}
    return [
        CompletionItem(name, kind=_KINDS.get(d.role, CompletionItemKind.Variable), detail=d.role)
        for name, d in innermost.items()
    ]
