"""Typeset mathematics as a tree of boxes, which each notation spells in its own way."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import IntEnum
from numbers import Integral
from typing import SupportsFloat


class Binding(IntEnum):
    """How loosely a row holds together, which decides where it needs brackets."""

    ATOM = 0
    CALL = 1  # log x
    PRODUCT = 2
    SERIES = 3  # starts with Σ or Π, and so reaches to the end of its term
    SUM = 4


@dataclass(frozen=True)
class Letter:
    """The name of a quantity, in italics. The tag is a part of the name that is written as a subscript."""

    stem: str
    tag: str = ""


@dataclass(frozen=True)
class Word:
    """Upright text: the name of a function or distribution, or a level."""

    text: str
    quoted: bool = False


@dataclass(frozen=True)
class Glyph:
    """A number or a sign. It never holds a user's text."""

    text: str


@dataclass(frozen=True)
class Operator:
    """A spaced sign or word, before which a line may break."""

    text: str


@dataclass(frozen=True)
class Gap:
    """A place where a line may break: 0 has no width, 1 parts factors, 2 follows a comma, 3 sets off a remark."""

    size: int


@dataclass(frozen=True)
class Row:
    items: tuple[Box, ...]
    binding: Binding = Binding.ATOM


@dataclass(frozen=True)
class Script:
    base: Box
    below: tuple[Box, ...] = ()
    above: Box | None = None


@dataclass(frozen=True)
class Fraction:
    top: Box
    bottom: Box
    leading: bool = False  # more factors follow it


@dataclass(frozen=True)
class Fenced:
    """A box in brackets. `pair` is the opening and the closing sign."""

    body: Box
    pair: str = "()"


@dataclass(frozen=True)
class Fence:
    """One bracket of a `Fenced` that is broken across lines."""

    owner: Fenced
    side: int


@dataclass(frozen=True)
class Root:
    body: Box


@dataclass(frozen=True)
class Series:
    """Σ or Π, with its range and any conditions on it."""

    sign: str
    range: Box
    conditions: tuple[Box, ...] = ()


@dataclass(frozen=True)
class Grid:
    """A matrix, or `cases`: rows of a value and its condition."""

    rows: tuple[tuple[Box, ...], ...]
    cases: bool = False


Box = Letter | Word | Glyph | Operator | Gap | Row | Script | Fraction | Fenced | Fence | Root | Series | Grid

TIGHT, THIN, SPACE, WIDE = map(Gap, range(4))
EMPTY, ZERO, ONE, TRANSPOSE = Row(()), Glyph("0"), Glyph("1"), Glyph("ᵀ")
PLUS, MINUS, EQUALS, GIVEN = map(Operator, "+−=|")


def row(*items: Box, binding: Binding = Binding.ATOM) -> Box:
    """Boxes side by side."""
    return items[0] if len(items) == 1 and binding == Binding.ATOM else Row(items, binding)


def number(value: SupportsFloat) -> Box:
    """A number that is not negative."""
    text = str(value) if isinstance(value, Integral) else f"{float(value):.15g}"
    if text.endswith("00000") and text.isdigit() and len(text) > 6 > len(text.rstrip("0")):
        text = f"{float(value):.{len(text.rstrip('0')) - 1}e}"
    mantissa, _, power = text.partition("e")
    if not power:
        return Glyph(text)
    ten = raised(Glyph("10"), Glyph(str(int(power)).replace("-", "−")))
    return ten if mantissa == "1" else Row((Glyph(mantissa), Operator("×"), ten), Binding.PRODUCT)


def joined(items: Iterable[Box], *between: Box) -> list[Box]:
    """The items, with other boxes between each two."""
    return [part for item in items for part in (*between, item)][len(between) :]


def listed(items: Iterable[Box]) -> Box:
    """a, b, c."""
    return row(*joined(items, Glyph(","), SPACE))


def call(name: Box, *arguments: Box, given: Iterable[Box] = ()) -> Box:
    """name(a, b | c, d)."""
    given = list(given)
    if len(arguments) == 1 and not given and _is_bracketed(arguments[0]):
        return row(name, arguments[0])
    return row(name, Fenced(row(listed(arguments), GIVEN, listed(given)) if given else listed(arguments)))


def applied(name: str, argument: Box) -> Box:
    """A function such as log, which needs no brackets round a simple argument."""
    if binding_of(argument) in (Binding.ATOM, Binding.SERIES) and not _is_bracketed(argument):
        return Row((Word(name), THIN, argument), max(Binding.CALL, binding_of(argument)))
    return call(Word(name), argument)


def _is_bracketed(box: Box) -> bool:
    return isinstance(box, Fenced) and box.pair == "()"


def binding_of(box: Box) -> Binding:
    if isinstance(box, Row):
        return box.binding
    return Binding.PRODUCT if isinstance(box, Fraction) else Binding.ATOM


def enclosed(box: Box, loosest: Binding = Binding.ATOM) -> Box:
    """A box, in brackets if it holds together more loosely than `loosest`. Those round a sum nest as {[( )]}."""
    if binding_of(box) <= loosest:
        return box
    inner = {part.pair for part in walk(box) if isinstance(part, Fenced)} if binding_of(box) == Binding.SUM else set()
    return Fenced(box, "{}" if "[]" in inner else "[]" if "()" in inner else "()")


def indexed(base: Box, *below: Box) -> Box:
    return Script(base, below) if below else base


def raised(base: Box, above: Box) -> Box:
    """A power, a transpose or any other superscript."""
    if isinstance(base, Script) and base.above is None:
        return Script(base.base, base.below, above)
    return Script(Fenced(base) if isinstance(base, Script | Root) else enclosed(base), (), above)


def transposed(box: Box) -> Box:
    return raised(box, TRANSPOSE)


def inverted(box: Box) -> Box:
    return raised(box, row(Glyph("−"), ONE))


def times(*factors: Box, tight: bool = False) -> Box:
    """A product. In a `tight` one, of matrices, only words are set apart."""
    if len(factors) < 2:
        return factors[0] if factors else ONE
    items = [*map(_followed, factors[:-1]), enclosed(factors[-1], Binding.SERIES)]
    spaced = [items[0]]
    for left, right in zip(items, items[1:], strict=False):
        close = tight and not any(map(_is_wordy, (left, right))) or isinstance(left, Fenced) and _opens(right)
        spaced += [TIGHT if close else THIN, right]
    return Row(tuple(spaced), Binding.PRODUCT)


def _followed(factor: Box) -> Box:
    """A factor, such that the next one cannot be taken for a part of it."""
    if isinstance(factor, Fraction):
        return Fraction(factor.top, factor.bottom, leading=True)
    closed = isinstance(factor, Row) and binding_of(factor.items[-1]) == Binding.ATOM
    return factor if closed and binding_of(factor) == Binding.PRODUCT else enclosed(factor)


def _opens(box: Box) -> bool:
    core = box.base if isinstance(box, Script) else box
    return isinstance(core, Fenced) and core.pair != "||"


def _is_wordy(box: Box) -> bool:
    core = box.base if isinstance(box, Script) else box
    return not isinstance(core, Fenced | Glyph) and not (isinstance(core, Letter) and len(core.stem) == 1)


def added(terms: Iterable[tuple[bool, Box]]) -> Box:
    """A sum of terms, each after whether it is subtracted."""
    items: list[Box] = []
    for negative, term in terms:
        term = enclosed(term, Binding.SERIES) if negative else term
        if items:
            items += [MINUS if negative else PLUS, term]
        else:
            items.append(Row((Glyph("−"), term), Binding.SUM) if negative else term)
    return Row(tuple(items), Binding.SUM) if len(items) > 1 else items[0] if items else ZERO


def slashed(fraction: Fraction) -> Box:
    """A fraction on one line, with brackets round a part that has a slash of its own."""
    top = Fenced(fraction.top) if has_slash(fraction.top) else enclosed(fraction.top, Binding.SERIES)
    bare = binding_of(fraction.bottom) == Binding.SERIES and not has_slash(fraction.bottom)
    bottom = fraction.bottom if bare else enclosed(fraction.bottom)
    short = all(isinstance(part, Glyph | Letter | Script) for part in (top, bottom))
    line = Row((top, Glyph("/") if short else Operator("/"), bottom), Binding.PRODUCT)
    return Fenced(line) if fraction.leading else line


def has_slash(box: Box) -> bool:
    """Whether a product or a series has a fraction that no bracket would hold on one line."""
    if isinstance(box, Row):
        return box.binding != Binding.SUM and any(map(has_slash, box.items))
    return isinstance(box, Fraction) and not box.leading


def flattened(grid: Grid) -> Box:
    """A grid on one line: [a, b; c, d], or {a if x > 0; b otherwise}."""
    rows = (row(*joined(cells, SPACE)) if grid.cases else listed(cells) for cells in grid.rows)
    return Fenced(row(*joined(rows, Glyph(";"), SPACE)), "{}" if grid.cases else "[]")


def children(box: Box) -> tuple[Box, ...]:
    """The parts of a box that stand on its own line, which leaves out subscripts and superscripts."""
    match box:
        case Row(items):
            return items
        case Fraction(top, bottom):
            return top, bottom
        case Fenced(body) | Root(body) | Script(body):
            return (body,)
        case Grid(rows):
            return sum(rows, ())
    return ()


def walk(box: Box) -> Iterator[Box]:
    yield box
    for child in children(box):
        yield from walk(child)
