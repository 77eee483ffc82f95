"""The Pygments lexer of the model language. `grammars/symem.tmLanguage.json` has the same rules for editors."""

from collections.abc import Iterable
from typing import Any

from pygments.lexer import RegexLexer, bygroups
from pygments.token import Comment, Error, Keyword, Name, Number, Operator, Punctuation, String, Whitespace


def _one_of(words: Iterable[str]) -> str:
    return rf"({'|'.join(sorted(set(words)))})\b"


class SymemLexer(RegexLexer):
    """Most keywords can also be names, so a word is a keyword only where its neighbours rule a name out."""

    name = "symem"
    aliases = ["symem", "em"]
    filenames = ["*.em"]
    mimetypes = ["text/x-symem"]

    @classmethod
    def get_tokendefs(cls) -> dict[str, list[Any]]:
        # Pygments imports every plug-in to list its lexers, and the checker's tables need sympy.
        from ..model.vocabulary import vocabulary

        words = vocabulary()
        name, number, string = (f"(?:{words.patterns[kind]})" for kind in ("NAME", "NUMBER", "STRING"))
        value = rf"""(?=[ \t]*\(|[ \t]+(?:not\b|{name}|-?[\d."']|-\w))"""
        kinds = _one_of(kind for kinds in words.clauses.values() for kind in kinds)
        domains = _one_of(domain for domains in words.domains.values() for domain in domains)
        called = r"(?=[ \t]*\()"
        rules = [
            (r"#.*", Comment.Single),
            (string, String),
            (rf"^([ \t]*){_one_of(words.statements)}{value}", bygroups(Whitespace, Keyword.Declaration)),
            (rf"{_one_of(words.clauses)}([ \t]+){kinds}", bygroups(Keyword, Whitespace, Keyword)),
            (rf"{_one_of(words.modifiers)}(?=[ \t]+{name})", Keyword),
            (_one_of(words.reserved), Operator.Word),
            (rf"(:)([ \t]*){domains}", bygroups(Punctuation, Whitespace, Keyword.Type)),
            (_one_of(words.distributions) + called, Name.Class),
            (_one_of(words.functions) + called, Name.Builtin),
            (name + called, Name.Function),
            (name, Name),
            (number, Number),
            (r"[=!<>]=|\*\*|[-+*/@^~=<>|]", Operator),
            (r"[][(),:]", Punctuation),
            (r"[^\S\n]+|\n", Whitespace),
            (r".", Error),
        ]
        return {"root": rules}
