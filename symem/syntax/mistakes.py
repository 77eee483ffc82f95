"""Turn a parser's failure into a message that names the mistake."""

import re
from collections.abc import Iterable
from difflib import get_close_matches

from lark import Lark, UnexpectedInput, UnexpectedToken

from ..runtime.errors import ModelError
from .source import Source, Span

_KEYWORDS = (
    "model",
    "dim",
    "const",
    "param",
    "fix",
    "input",
    "let",
    "latent",
    "observed",
    "known",
    "prior",
    "derived",
    "density",
)
_CLAUSES = ("censored", "truncated")
_RESERVED = ("if", "else", "for", "in", "and", "or", "not")
_OPERATORS = {"+", "-", "*", "/", "@", "^", "**", "and", "or", "if", "[", "(", "COMPARE"}
_IN_WORDS = {"NAME": "a name", "_NL": "the end of the line"}
_CHARACTER_HINTS = {
    "\"'": "this quote is never closed",
    "“”‘’": 'quote a level with plain quotes: "A"',
    "−–—": "write a minus sign as -",
    "×·": "write a product with *",
    "&": "write 'and'",
    "!": "write 'not', or != to compare",
    ";": "write one statement a line",
    "{}": "brackets are ( ) and [ ]",
    "\\": "a line continues while a bracket is open",
    "%": "a comment starts with #",
    ".": "a name has only letters, digits and _",
}
_BRACKETS = re.compile(r"""\#[^\n]*|"[^"\n]*"|'[^'\n]*'|[][()]""")


def did_you_mean(word: str, choices: Iterable[str], otherwise: str = "") -> str:
    """A hint that names the choice nearest to a word, if any is near."""
    folded = {choice.casefold(): choice for choice in choices if choice != word}
    close = get_close_matches(word.casefold(), folded, n=1, cutoff=0.65)
    return f"did you mean '{folded[close[0]]}'?" if close else otherwise


def joined(words: Iterable[str], last: str = "or") -> str:
    """`a, b or c`."""
    *rest, final = words
    return f"{', '.join(rest)} {last} {final}" if rest else final


def explain(source: Source, failure: UnexpectedInput, parser: Lark) -> ModelError:
    """The error to show for a text that does not parse."""
    start = failure.pos_in_stream or 0
    if not isinstance(failure, UnexpectedToken):
        character = source.text[start]
        hint = next((hint for group, hint in _CHARACTER_HINTS.items() if character in group), "")
        return source.error(f"unexpected character {character!r}", Span(start, start + 1), hint=hint)
    token = failure.token
    at_end, at_line_start = token.type == "$END", not source.text[:start].rpartition("\n")[2].strip()
    opened = _unclosed(source.text)
    if opened is not None and (at_end or (opened < start and at_line_start)):
        span = Span(opened, opened + 1)
        message = f"the '{source.text[opened]}' on line {source.line_of(span)} is never closed"
        return source.error(message, span, hint="a statement continues until its brackets are closed")
    expected = {_spelling(parser, name) for name in failure.accepts or failure.expected}
    span = Span(start, start + len(token))
    if "observed" in expected:
        message = f"unknown statement '{token}'" if token.isidentifier() else f"a statement cannot start with '{token}'"
        hint = f"a statement starts with {joined(_KEYWORDS)}"
        if token in _OPERATORS or token in _RESERVED:
            hint = "to continue the line above, put the whole expression in brackets"
        return source.error(message, span, hint=did_you_mean(token, _KEYWORDS, hint))
    message = "the statement ends too soon" if token.type == "_NL" else f"unexpected '{token}'"
    return source.error(message, span, hint=_hint(str(token), token.type, expected))


def _spelling(parser: Lark, terminal: str) -> str:
    pattern = parser.get_terminal(terminal).pattern if terminal != "$END" else None
    return pattern.value if pattern and pattern.type == "str" else terminal


def _hint(word: str, kind: str, expected: set[str]) -> str:
    after_value = "*" in expected
    if word in _RESERVED and "NAME" in expected:
        return f"'{word}' is reserved, so it cannot be a name"
    if kind == "COMPARE" and "and" in expected:
        return "comparisons do not chain: write a < b and b < c"
    if word == "=" and after_value:
        return "write == to compare" + (", and give arguments without their names" if "," in expected else "")
    if word in _CLAUSES and word not in expected:
        return f"only a whole distribution can be {word}"
    if word in ("if", "else") and "censored" in expected and word not in expected:
        return "a clause follows the whole distribution, after its last else"
    if kind == "_NL" and "for" in expected and "," not in expected and ")" not in expected:
        return "say where it holds, as in 'for i in N'"
    if "NUMBER" in expected:
        return "expected a value"
    words = sorted((expected - _OPERATORS if after_value else expected) - {"for"})
    unsaid = {*_CLAUSES, *["in", "not"] * after_value}
    wanted = [_IN_WORDS.get(word, f"'{word}'") for word in words if word not in unsaid]
    hint = "expected " + joined(["an operator"] * after_value + wanted)
    return did_you_mean(word, filter(str.islower, words), hint)


def _unclosed(text: str) -> int | None:
    """Where the first bracket that is never closed stands."""
    opened: list[int] = []
    for match in _BRACKETS.finditer(text):
        if match[0] in ("(", "["):
            opened.append(match.start())
        elif match[0] in (")", "]") and opened:
            opened.pop()
    return opened[0] if opened else None
