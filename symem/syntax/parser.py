"""Parse a model's text with the grammar in `grammars/symem.lark`."""

import io
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from lark import Lark, Token, Transformer, UnexpectedInput
from lark.lark import PostLex

from ..runtime.errors import ModelError
from ..store import stored
from . import tree
from .mistakes import explain
from .source import Source, Span

MAX_CHARACTERS = 500_000
MAX_NESTING = 64


def source_of(text: str, name: str = "<model>") -> Source:
    """A model's text, without a byte-order mark and with plain newlines."""
    return Source(text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n"), name)


def parse(source: Source) -> list[tree.Node]:
    """The statements, in the order written."""
    if len(source.text) > MAX_CHARACTERS:
        raise ModelError(f"{source.name} has {len(source.text):,} characters; a model may have {MAX_CHARACTERS:,}")
    try:
        statements: Any = lark_parser().parse(source.text + "\n")
    except UnexpectedInput as failure:
        raise explain(source, failure, lark_parser()) from None
    _limit_nesting(source, statements)
    return statements


def _limit_nesting(source: Source, nodes: list[tree.Node]) -> None:
    for _ in range(MAX_NESTING + 1):
        nodes = [child for node in nodes for child in node.children()]
    if nodes:
        message = f"this expression is nested more than {MAX_NESTING} deep"
        raise source.error(message, nodes[0].span, hint="a list or a table can replace a long chain of if and else")


@cache
def lark_parser() -> Lark:
    return Lark.load(io.BytesIO(stored("parser", _saved_parser)))


def _saved_parser() -> bytes:
    package = Path(__file__).parent.parent
    folder = package / "grammars" if (package / "grammars").is_dir() else package.parent / "grammars"
    grammar = (folder / "symem.lark").read_text(encoding="utf-8")
    saved = io.BytesIO()
    Lark(grammar, parser="lalr", postlex=_JoinLines(), transformer=_Builder(), keep_all_tokens=True).save(saved)
    return saved.getvalue()


class _JoinLines(PostLex):
    """Drops the newlines inside brackets."""

    always_accept = ("_NL", "NAME")  # without NAME, `i inN` would read as `i in N`

    def process(self, stream: Iterator[Token]) -> Iterator[Token]:
        depth = 0
        for token in stream:
            depth += (token in ("(", "[")) - (token in (")", "]"))
            if token.type != "_NL" or depth <= 0:
                yield token


def _span(parts: list[Any]) -> Span:
    first, last = parts[0], next(part for part in reversed(parts) if part is not None)
    return Span(
        first.span.start if isinstance(first, tree.Node) else first.start_pos,
        last.span.end if isinstance(last, tree.Node) else last.end_pos,
    )


def _nodes(parts: list[Any]) -> tuple[Any, ...]:
    return tuple(part for part in parts if isinstance(part, tree.Node))


def _share_domains(items: tuple[tree.Typed, ...]) -> tuple[tree.Typed, ...]:
    shared, domain = [], None
    for item in reversed(items):
        domain = item.domain or domain
        shared.append(replace(item, domain=domain))
    return tuple(reversed(shared))


class _Builder(Transformer[Token, Any]):
    """Builds each node as its rule is reduced, so that no depth of input can exhaust the stack."""

    def start(self, parts: list[Any]) -> list[tree.Node]:
        return [node for part in parts for node in _nodes(part if isinstance(part, list) else [part])]

    def model(self, parts: list[Any]) -> tree.Node:
        return tree.ModelName(_span(parts), parts[1])

    def dims(self, parts: list[Any]) -> list[Any]:
        return parts

    def dim(self, parts: list[Any]) -> tree.Node:
        after = {str(word): node for word, node in zip(parts, parts[1:], strict=False) if isinstance(word, Token)}
        return tree.DimStatement(_span(parts), parts[0], *map(after.get, ("=", "by", "along", "per")))

    def const(self, parts: list[Any]) -> tree.Node:
        return tree.Statement(_span(parts), "const", parts[1].target, parts[1].domain, parts[3])

    def arrays(self, parts: list[Any]) -> list[tree.Node]:
        items = _share_domains(_nodes(parts))
        return [tree.Statement(item.span, str(parts[0]), item.target, item.domain) for item in items]

    def let(self, parts: list[Any]) -> tree.Node:
        return tree.Statement(_span(parts), str(parts[0]), parts[1], value=parts[3])

    fix = let

    def draw(self, parts: list[Any]) -> tree.Node:
        keyword, target, sign, value, *clauses = parts
        if sign == "=":
            value = tree.Call(value.span, tree.Name(_span([sign]), "Delta"), (value,))
        return tree.Statement(_span(parts), str(keyword), target, None, value, tuple(clauses))

    def density(self, parts: list[Any]) -> tree.Node:
        name, x, *arguments, body = _nodes(parts)
        return tree.Density(_span(parts), name, (x, *_share_domains(tuple(arguments))), body)

    def typed(self, parts: list[Any]) -> tree.Node:
        return tree.Typed(_span(parts), parts[0], parts[-1])

    def target(self, parts: list[Any]) -> tree.Node:
        return tree.Target(_span(parts), parts[0], _nodes(parts[1:]))

    def binding(self, parts: list[Any]) -> tree.Node:
        return tree.Binding(_span(parts), *_nodes(parts))

    def clause(self, parts: list[Any]) -> tree.Node:
        kind, *values = _nodes(parts)
        condition, bounds = (values[0], ()) if parts[2] == "if" else (None, tuple(values))
        return tree.Clause(_span(parts), str(parts[0]), kind, condition, bounds)

    def known(self, parts: list[Any]) -> tree.Node:
        return tree.Known(_span(parts), parts[1], _nodes(parts[2:]))

    def conditional(self, parts: list[Any]) -> tree.Node:
        return tree.Conditional(_span(parts), *_nodes(parts))

    def membership(self, parts: list[Any]) -> tree.Node:
        test = tree.Membership(_span(parts), *_nodes(parts))
        return tree.Unary(test.span, "not", test) if parts[1] == "not" else test

    def unary(self, parts: list[Any]) -> tree.Node:
        return tree.Unary(_span(parts), str(parts[0]), parts[1])

    def sum(self, parts: list[Any]) -> tree.Node:
        operators = tuple("^" if operator == "**" else str(operator) for operator in parts[1::2])
        return tree.Operation(_span(parts), tuple(parts[::2]), operators)

    disjunction = conjunction = comparison = product = power = sum

    def subscript(self, parts: list[Any]) -> tree.Node:
        return tree.Subscript(_span(parts), parts[0], _nodes(parts[1:]))

    def bracketed(self, parts: list[Any]) -> tree.Node:
        return replace(parts[1], span=_span(parts))

    def listing(self, parts: list[Any]) -> tree.Node:
        return tree.Listing(_span(parts), _nodes(parts))

    def call(self, parts: list[Any]) -> tree.Node:
        return tree.Call(_span(parts), parts[0], _nodes(parts[1:]))

    def reduction(self, parts: list[Any]) -> tree.Node:
        return tree.Reduction(_span(parts), parts[0], parts[2], _nodes(parts[3:]))

    def name(self, parts: list[Any]) -> tree.Node:
        return tree.Name(_span(parts), str(parts[0]))

    def number(self, parts: list[Any]) -> tree.Node:
        return tree.Number(_span(parts), str(parts[0]))

    def label(self, parts: list[Any]) -> tree.Node:
        return tree.Label(_span(parts), parts[0][1:-1])
