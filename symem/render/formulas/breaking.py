"""Breaking a formula into lines, at its outermost operators."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator

from .boxes import (
    MINUS,
    ONE,
    PLUS,
    THIN,
    TIGHT,
    ZERO,
    Binding,
    Box,
    Fence,
    Fenced,
    Fraction,
    Gap,
    Glyph,
    Grid,
    Letter,
    Operator,
    Root,
    Row,
    Script,
    Series,
    Word,
    flattened,
    joined,
    raised,
    row,
    slashed,
    times,
)

Measure = Callable[[Box], float]
_PIECE = 12  # characters, where a name is longer than a line


def lines_of(box: Box, width: Measure, room: float, indent: float) -> list[Box]:
    """Lines that fit in `room`, where all but the first are indented."""
    if width(box) <= room:
        return [box]
    pieces = list(_pieces(box, width, (room - indent) * 0.85, 0))
    starts = [0, *(n for n in range(1, len(pieces)) if _may_break(pieces[n - 1][0], pieces[n][0])), len(pieces)]
    reach = [0.0]
    for piece, _ in pieces:
        reach.append(reach[-1] + width(piece))
    best: dict[int, tuple[float, int]] = {0: (0.0, 0)}
    for n, end in enumerate(starts[1:], 1):
        options: list[tuple[float, int]] = []
        outermost = math.inf  # the least depth of an operator inside the line
        for start in reversed(starts[:n]):
            spare = (room - 1.6 * indent * bool(start) - (reach[end] - reach[start])) / room
            if spare < 0 and options:
                break
            cost = 10.0
            if end == len(pieces):
                cost += 60 * (start > 0 and end - start <= 2 and pieces[-1][0] == ZERO)  # a lone "= 0"
            else:
                # A term that has to be broken starts on a line of its own.
                cost += _reluctance(*pieces[end]) + 4 * spare**2 + 11 * (outermost < pieces[end][1])
            options.append((best[start][0] + cost, start))
            if pieces[start][0] in (PLUS, MINUS):
                outermost = min(outermost, pieces[start][1])
        best[end] = min(options)
    lines, end = [], len(pieces)
    while end:
        start = best[end][1]
        lines.append(_line([piece for piece, _ in pieces[start:end]]))
        end = start
    return lines[::-1]


def _may_break(before: Box, piece: Box) -> bool:
    """Σ, Π and a function's name stay with what they apply to."""
    return isinstance(piece, Operator | Gap) and not (piece == THIN and isinstance(before, Series | Word))


def _reluctance(piece: Box, depth: int) -> float:
    if isinstance(piece, Gap):
        return depth + (34, 32, 1, 0)[piece.size]
    return depth * 1.5


def _line(pieces: list[Box]) -> Box:
    if pieces[0] == THIN:
        return Row((Operator("×"), *pieces[1:]))
    return Row(tuple(pieces[1:] if isinstance(pieces[0], Gap) else pieces))


def _pieces(box: Box, width: Measure, room: float, depth: int) -> Iterator[tuple[Box, int]]:
    """The largest parts that fit on a line, each with how deep it lies."""
    parts = _opened(box, lambda part: width(part) < room / 5) if width(box) > room else None
    if parts is None:
        yield box, depth
        return
    held = 0.0  # the width of the signs that must share a line with the next part
    for part in parts:
        yield from _pieces(part, width, room - held, depth + 1)
        held = held + width(part) if isinstance(part, Series | Gap) else 0.0


def _opened(box: Box, is_short: Callable[[Box], bool]) -> list[Box] | None:
    match box:
        case Row(items):
            return list(items)
        case Fenced(body):
            return [Fence(box, 0), body, Fence(box, 1)]
        case Fraction(top, bottom, False) if is_short(bottom):
            return [times(Fraction(ONE, bottom), top)]
        case Fraction():
            return [slashed(box)]
        case Grid():
            return [flattened(box)]
        case Root(body):
            return [raised(Fenced(body), row(ONE, Glyph("/"), Glyph("2"), binding=Binding.PRODUCT))]
        case Script(base, below, above) if (parts := _opened(base, is_short)) is not None:
            return [*parts[:-1], Script(parts[-1], below, above)]
        case Letter(text, "") | Word(text, False) if len(text) > _PIECE:
            return joined((type(box)(text[n : n + _PIECE]) for n in range(0, len(text), _PIECE)), TIGHT)
    return None
