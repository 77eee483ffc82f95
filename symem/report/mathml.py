"""A derivation as HTML with MathML Core, which browsers typeset with no script: a third notation for its boxes."""

from __future__ import annotations

import re
from collections.abc import Iterable
from xml.etree.ElementTree import Element

from ..derive.derivation import Derivation
from ..render.document import Block, Display, Frame, Heading, Paragraph
from ..render.formulas import boxes, latex
from ..render.formulas.writer import Writer
from ..render.pages import laid_out
from ..render.sections.outline import outline
from ..render.sections.theory import Theory
from .markup import Child, tag

_EMS = 44.0
_GAPS = ("0", "0.17em", "0.17em", "2em")
_BRACKETS = ("", "1.2em", "1.8em", "2.4em", "3em")

_TIGHT = {"lspace": "0", "rspace": "0"}


def derivation_html(derivation: Derivation) -> Element:
    return tag("div", _blocks(outline(Theory(Writer(derivation)), proof=False)), class_="derivation")


def _blocks(blocks: Iterable[Block]) -> Iterable[Element]:
    for block in blocks:
        match block:
            case Heading(level, title) if level:
                yield tag(f"h{level + 2}", _prose(title))
            case Paragraph():
                yield tag("p", _prose(block))
            case Display():
                yield tag("div", tag("math", _table(block), display="block"), class_="formula")
            case Frame(inner):
                yield tag("div", _blocks(inner), class_="frame")


def _prose(paragraph: Paragraph) -> Child:
    return (part if isinstance(part, str) else tag("math", spell(part, inline=True)) for part in paragraph.parts)


def _table(display: Display) -> Element:
    rows = []
    for left, right, continues, remark in laid_out(display, latex.width, _EMS, 2.5):
        cells: list[Child] = [spell(left), [_space("2em") if continues else None, spell(right)]]
        cells += [[_space("2em"), spell(remark)]] if remark else []
        rows.append(tag("mtr", (tag("mtd", cell) for cell in cells)))
    return tag("mtable", rows, displaystyle="true")


def spell(box: boxes.Box, inline: bool = False) -> Element:
    """One element. `inline` is for a line of prose, or a script."""
    match box:
        case boxes.Letter(stem, name):
            return _script(boxes.Script(box), inline) if name else _letter(stem)
        case boxes.Word(text):
            return tag("mtext", text.replace(" ", "\xa0"))
        case boxes.Glyph(text):
            return tag("mrow", map(_sign, re.findall(r"[0-9.]+|.", text)))
        case boxes.Operator(text):
            return _operator(text, inline)
        case boxes.Gap(room):
            return _space(_GAPS[room])
        case boxes.Row(items):
            return tag("mrow", (spell(item, inline) for item in items))
        case boxes.Script():
            return _script(box, inline)
        case boxes.Fraction(top, bottom):
            if inline:
                return spell(boxes.slashed(box), inline)
            style = {"displaystyle": "false"} if latex.is_small(box) else {}
            return tag("mfrac", spell(top), spell(bottom), **style)
        case boxes.Fenced(body):
            return tag("mrow", (spell(part, inline) for part in (boxes.Fence(box, 0), body, boxes.Fence(box, 1))))
        case boxes.Fence(owner, side):
            size = "" if inline else _BRACKETS[latex.bracket_height(owner)]
            look = {"minsize": size, "maxsize": size, "symmetric": "true"} if size else {}
            return tag("mo", owner.pair[side], stretchy=str(bool(size)).lower(), **look, **_TIGHT)
        case boxes.Grid(rows, cases):
            table = tag("mtable", (tag("mtr", (tag("mtd", spell(cell)) for cell in cells)) for cells in rows))
            return tag("mrow", tag("mo", "{" if cases else "("), table, None if cases else tag("mo", ")"))
        case boxes.Root(body):
            return tag("msqrt", spell(body, inline))
        case boxes.Series(sign, over, conditions):
            colon = (boxes.Glyph(":"), boxes.THIN, boxes.listed(conditions)) if conditions else ()
            operator = tag("mo", "∑" if sign == "Σ" else "∏", **_TIGHT)
            return tag("munder", operator, spell(boxes.row(over, *colon), inline=True))


def _letter(name: str) -> Element:
    """Browsers slant a single letter by themselves. Greek capitals stay upright, as in print."""
    if len(name) > 1:
        return tag("mi", name, class_="word")
    return tag("mi", name, mathvariant="normal") if "Α" <= name <= "Ω" else tag("mi", name)


def _sign(sign: str) -> Element:
    if sign[0].isdigit():
        return tag("mn", sign)
    return tag("mo", "⊤" if sign == "ᵀ" else sign, stretchy="false", **_TIGHT)


def _operator(text: str, inline: bool) -> Element:
    if text.isalpha() or not text:
        return tag("mtext", f"\xa0{text}\xa0" if text else "\xa0")
    room = "0.2em" if inline or text in "+−×/" else "0.28em"
    return tag("mo", "∣" if text == "|" else text, lspace=room, rspace=room, stretchy="false")


def _space(width: str) -> Element:
    return tag("mspace", width=width)


def _script(box: boxes.Script, inline: bool) -> Element:
    base, below = box.base, list(box.below)
    if below and all(latex.width(one) < 1 and isinstance(one, boxes.Glyph | boxes.Letter) for one in below):
        below = [boxes.Row(tuple(below))] if all(not getattr(one, "tag", "") for one in below) else below
    if isinstance(base, boxes.Letter) and base.tag:
        base, below = boxes.Letter(base.stem), [boxes.Word(base.tag), *below]
    under = spell(boxes.Row(tuple(boxes.joined(below, boxes.Glyph(",")))), inline=True) if below else None
    over = None if box.above is None else spell(box.above, inline=True)
    name = "msubsup" if below and over is not None else "msub" if below else "msup" if over is not None else "mrow"
    return tag(name, spell(base, inline), under, over)
