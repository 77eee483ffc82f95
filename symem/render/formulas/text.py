"""Boxes as one line of Unicode."""

from __future__ import annotations

import unicodedata

from .boxes import (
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
    binding_of,
    enclosed,
    flattened,
    slashed,
)

SUBSCRIPTS = dict(zip("0123456789+−=aehijklmnoprstuvx,", "₀₁₂₃₄₅₆₇₈₉₊₋₌ₐₑₕᵢⱼₖₗₘₙₒₚᵣₛₜᵤᵥₓ,", strict=True))
_SUPERSCRIPTS = dict(zip("0123456789+−()ikmnstᵀ*′", "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁽⁾ⁱᵏᵐⁿˢᵗᵀ*′", strict=True))


def spell(box: Box) -> str:
    match box:
        case Letter(stem, tag):
            ending = _lowered(tag) if tag.isdigit() or not tag else None
            return _printable(stem + (ending if ending is not None else f"_({tag})" if "," in tag else f"_{tag}"))
        case Word(text, quoted):
            return _printable(f'"{text}"' if quoted else text)
        case Glyph(text):
            return text
        case Operator(text):
            return f" {text} " if text else " "
        case Gap(size):
            return ("", " ", " ", "    ")[size]
        case Row(items):
            return "".join(map(spell, items))
        case Script(base, below, above):
            return spell(base) + _below(below) + ("" if above is None else _above(above))
        case Fraction(Glyph("1"), Glyph("2")):
            return "½"
        case Fraction():
            return spell(slashed(box))
        case Fenced(body, pair):
            return pair[0] + spell(body) + pair[1]
        case Fence(owner, side):
            return owner.pair[side]
        case Grid():
            return spell(flattened(box))
        case Root(body):
            return "√" + spell(enclosed(body))
        case Series(sign, over, conditions):
            if conditions:
                return f"{sign}[{_compact(over)}: {', '.join(map(spell, conditions))}]"
            return sign + _below((over,))


def width(box: Box) -> int:
    return columns(spell(box))


def columns(text: str) -> int:
    """How many cells of a terminal a text takes."""
    if text.isascii():
        return len(text)
    return sum(1 + (unicodedata.east_asian_width(sign) in "WF") for sign in text if not unicodedata.combining(sign))


def _printable(text: str) -> str:
    return "".join(sign if sign.isprintable() else f"<U+{ord(sign):04X}>" for sign in text)


def _compact(box: Box) -> str:
    """With no room round the operators."""
    if isinstance(box, Fenced):
        return box.pair[0] + _compact(box.body) + box.pair[1]
    if isinstance(box, Row):
        return "".join(
            item.text if isinstance(item, Operator) and len(item.text) == 1 else _compact(item) for item in box.items
        )
    return spell(box)


def _lowered(text: str) -> str | None:
    return "".join(SUBSCRIPTS[sign] for sign in text) if all(sign in SUBSCRIPTS for sign in text) else None


def _is_word(box: Box) -> bool:
    return isinstance(box, Word) or (isinstance(box, Letter) and len(box.stem) > 1)


def _below(positions: tuple[Box, ...]) -> str:
    texts = [_compact(position) for position in positions]
    wordy = any(map(_is_word, positions))
    lowered = None if wordy else _lowered(("" if all(len(text) == 1 for text in texts) else ",").join(texts))
    return f"[{','.join(texts)}]" if lowered is None else lowered


def _above(box: Box) -> str:
    text = _compact(box)
    if not _is_word(box) and all(sign in _SUPERSCRIPTS for sign in text):
        return "".join(_SUPERSCRIPTS[sign] for sign in text)
    return f"^{text}" if binding_of(box) == Binding.ATOM else f"^({spell(box)})"
