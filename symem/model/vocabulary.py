"""The words of the language, read from the grammar and the checker's tables, for colouring and completion."""

import re
from dataclasses import dataclass
from functools import cache

from ..runtime.domains.registry import DOMAINS
from ..syntax.parser import lark_parser
from .clauses import CLAUSE_FORMS
from .declarations import INPUT_DOMAINS
from .distributions import STRUCTURED, Signature
from .families import builtin_family, builtin_names
from .functions import FUNCTIONS


@dataclass(frozen=True)
class Vocabulary:
    """Only the `reserved` words cannot also be a user's names."""

    statements: tuple[str, ...]  # the keywords that begin one
    reserved: tuple[str, ...]
    modifiers: tuple[str, ...]  # the other keywords, such as `by` and `censored`. A name follows each
    clauses: dict[str, tuple[str, ...]]  # the words that may follow `censored` and `truncated`
    domains: dict[str, tuple[str, ...]]  # of a `param`, and of an `input`
    distributions: tuple[str, ...]
    functions: tuple[str, ...]
    patterns: dict[str, str]  # the regular expressions of NAME, NUMBER and STRING


@cache
def vocabulary() -> Vocabulary:
    parser = lark_parser()
    terminals = {terminal.name: terminal.pattern.value for terminal in parser.terminals}
    keywords = {name: word for name, word in sorted(terminals.items()) if word.isidentifier()}
    first = parser.parse_interactive("").choices()
    reserved = tuple(word for word in keywords.values() if not re.fullmatch(terminals["NAME"], word))
    return Vocabulary(
        statements=tuple(word for name, word in keywords.items() if name in first),
        reserved=reserved,
        modifiers=tuple(word for name, word in keywords.items() if name not in first and word not in reserved),
        clauses={keyword: tuple(forms) for keyword, forms in CLAUSE_FORMS.items()},
        domains={"param": tuple(DOMAINS), "input": INPUT_DOMAINS},
        distributions=(*builtin_names(), *STRUCTURED),
        functions=FUNCTIONS,
        patterns={name: terminals[name] for name in ("NAME", "NUMBER", "STRING")},
    )


def signature_text(distribution: str) -> str:
    """Such as `Normal(mean : real, sd : positive)`."""
    signature = STRUCTURED.get(distribution) or Signature.of(builtin_family(distribution))
    return f"{distribution}({', '.join(f'{name} : {domain}' for name, domain, _ in signature.formals)})"
