"""The parts of a report that a notebook also shows."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from xml.etree.ElementTree import Element

from pygments.token import STANDARD_TYPES, Name, Whitespace

from ..model.checked import CheckedModel
from .diagram import KEY, plate_diagram
from .lexer import SymemLexer
from .markup import Child, stylesheet, tag, written


@dataclass(frozen=True)
class Grid:
    """A table of text. Its first `labels` columns name the rows, and the rest are numbers."""

    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    labels: int = 1
    title: str = ""
    note: str = ""


def fragment(*children: Child) -> str:
    """HTML for a notebook."""
    return written(tag("div", stylesheet("parts"), children, class_="symem"))


def model_html(model: CheckedModel) -> Element:
    diagram = tag("figure", plate_diagram(model), tag("figcaption", KEY))
    return tag("div", _source(model.source.text), diagram, class_="model")


def _source(text: str) -> Element:
    tokens = SymemLexer(ensurenl=False).get_tokens("\n".join(text.splitlines()).rstrip())
    pieces = (
        word if kind in (Name, Whitespace) else tag("span", word, class_=STANDARD_TYPES[kind]) for kind, word in tokens
    )
    return tag("pre", tag("code", pieces))


def tables_html(grids: Iterable[Grid]) -> Element:
    return tag("div", map(_table, grids), class_="tables")


def _table(grid: Grid) -> Element:
    def row(name: str, cells: Sequence[str]) -> Element:
        return tag("tr", (tag(name, c, class_="label" if n < grid.labels else "number") for n, c in enumerate(cells)))

    caption = tag("caption", grid.title) if grid.title else None
    table = tag(
        "table", caption, tag("thead", row("th", grid.headings)), tag("tbody", (row("td", r) for r in grid.rows))
    )
    return tag("div", table, tag("p", grid.note, class_="note") if grid.note else None)


def warnings_html(warnings: Iterable[Mapping[str, str]]) -> Iterator[Element]:
    for warning in warnings:
        yield tag("p", tag("strong", warning["code"].replace("_", " ")), ": ", warning["message"], class_="warning")
