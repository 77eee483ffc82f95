"""Boxes as LaTeX that needs only amsmath and amssymb, and that KaTeX and MathJax also read.

A user's text is always set in math mode, one known command for each character, so it cannot break out.
"""

from __future__ import annotations

import itertools
import unicodedata
from dataclasses import dataclass, field

from anyascii import anyascii

from .boxes import (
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
    children,
    flattened,
    slashed,
    walk,
)
from .greek import CYRILLIC, GREEK, GREEK_AS_LATIN


def _commands(signs: str, names: str) -> dict[str, str]:
    return {sign: "\\" + name for sign, name in zip(signs, names.split(), strict=True)}


_SIGNS = (
    _commands("".join(GREEK.values()), " ".join(GREEK))
    | _commands("εᵀ′∂∇∞ℓ∫…×*#", "varepsilon top prime partial nabla infty ell int ldots times ast #")
    | _commands("←∼∝≠≤≥∈∉", "leftarrow sim propto ne le ge in notin")
    | _commands("⟨⟩‖|{}", "langle rangle Vert vert lbrace rbrace")
    | _commands("ℤ𝔼𝟙𝒬ℱℒ", "mathbb{Z} mathbb{E} mathbf{1} mathcal{Q} mathcal{F} mathcal{L}")
    | {"−": "-"}
)
_IN_NAMES = (
    {sign: sign for sign in "()+,./:;=?!@<>"}
    | _commands("_%&$\\[]~µ-'", "_ % & $ backslash lbrack rbrack sim mu text{-} text{'}")
    | {" ": r"\ ", "^": r"\hat{\ }"}
)
_TEXT_LETTERS = _commands("ßæÆœŒøØ", "ss ae AE oe OE o O")
_ACCENTS = _commands(
    "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030c",
    "grave acute hat tilde bar breve dot ddot mathring check",
)
_LONGEST_WORD = 24  # characters that stay together in a line of prose
_SIZES = ("", r"\big", r"\Big", r"\bigg", r"\Bigg")


@dataclass(frozen=True)
class Latex:
    """The notation. On the `web`, any letter can be shown, and no `<` may stand in the source.

    Elsewhere a name in a script that TeX has no font for is `romanised`: each by another spelling, in sans serif.
    """

    web: bool = False
    romanised: dict[str, str] = field(default_factory=dict)

    def spell(self, box: Box, inline: bool = False) -> str:
        """The source of a box. `inline` is for a line of prose, or a script."""
        match box:
            case Letter(_, tag):
                return self._script(Script(box), inline) if tag else self._name(box.stem, inline)
            case Word(text):
                return self._word("mathrm", text, inline)
            case Glyph(text):
                return "".join(map(self._sign, text))
            case Operator(text):
                if text.isalpha():
                    return rf"\;\text{{{text}}}\;"
                return {"": r"\ ", "|": r" \mid ", "/": r" \big/ "}.get(text, f" {self._sign(text).strip()} ")
            case Gap(room):
                return (" ", r"\,", " ", r"\qquad ")[room]
            case Row(items):
                return "".join(self.spell(item, inline) for item in items)
            case Script():
                return self._script(box, inline)
            case Fraction(top, bottom):
                if inline:
                    return self.spell(slashed(box), inline)
                command = "tfrac" if is_small(box) else "frac"
                return rf"\{command}{{{self.spell(top)}}}{{{self.spell(bottom)}}}"
            case Fenced(body):
                return "".join(self.spell(part, inline) for part in (Fence(box, 0), body, Fence(box, 1)))
            case Fence(owner, side):
                size = "" if inline else _SIZES[bracket_height(owner)]
                sign = owner.pair[side]
                if sign in "|‖" and not size:
                    return "\\" + "lr"[side] + _SIGNS[sign][1:] + " "
                return (size and size + "lr"[side]) + self._sign(sign)
            case Root(body):
                return rf"\sqrt{{{self.spell(body, inline)}}}"
            case Series():
                return self._series(box)
            case Grid(rows, cases):
                if inline:
                    return self.spell(flattened(box), inline)
                name, lines = "cases" if cases else "pmatrix", (" & ".join(map(self.spell, cells)) for cells in rows)
                return rf"\begin{{{name}}}" + r"\\{} ".join(lines) + rf"\end{{{name}}}"

    def _sign(self, sign: str) -> str:
        if self.web and sign in "<>":
            return r"\lt " if sign == "<" else r"\gt "
        return _SIGNS[sign] + " " if sign in _SIGNS else sign

    def _name(self, name: str, inline: bool) -> str:
        if name.endswith("′"):
            stem = name.rstrip("′")
            return "{" + self._name(stem, inline).rstrip() + "'" * (len(name) - len(stem)) + "}"
        if len(name) == 1 and (name.isascii() and name.isalpha() or name in _SIGNS):
            return self._sign(name)
        return self._word("mathit", name, inline)

    def _word(self, font: str, text: str, inline: bool) -> str:
        if not self.web and _lacks_font(text):
            spellings = (anyascii(text) + f"_{n}" * (n > 1) for n in itertools.count(1))
            free = next(one for one in spellings if one not in self.romanised.values())
            font, text = "mathsf", self.romanised.setdefault(text, free)
        size = _LONGEST_WORD if inline and not self.web else len(text) or 1
        pieces = [text[start : start + size] for start in range(0, len(text) or 1, size)]
        return r"\allowbreak".join(rf"\{font}{{{self._escaped(piece, font)}}}" for piece in pieces)

    def _escaped(self, text: str, font: str) -> str:
        parts: list[str] = []
        for sign in text if self.web else _signs_of(text):
            if sign in _ACCENTS and parts:
                parts[-1] = f"{_ACCENTS[sign]}{{{parts[-1]}}}"
            elif sign.isascii() and sign.isalnum():
                parts.append(sign)
            elif sign == "_":
                parts.append(r"\_")
            elif sign in _SIGNS or sign in "<>":
                parts.append(f"{{{self._sign(sign).strip()}}}")
            elif sign in _IN_NAMES:
                parts.append(f"{{{_IN_NAMES[sign]}}}")
            elif sign in _TEXT_LETTERS and not self.web:
                parts.append(rf"\text{{{_TEXT_LETTERS[sign]}}}")
            elif self.web and sign.isalnum():
                parts.append(rf"\text{{{sign}}}")
            elif sign in GREEK_AS_LATIN:
                parts.append(GREEK_AS_LATIN[sign])
            elif sign in CYRILLIC:
                face = "wncyi10" if font == "mathit" else "wncyr10"
                parts.append(rf"\text{{\font\cy={face} at 1em\cy\char{CYRILLIC[sign]}}}")
            else:
                parts.append(rf"{{\scriptstyle\langle\mathrm{{U{{+}}{ord(sign):04X}}}\rangle}}")
        return "".join(parts)

    def _script(self, box: Script, inline: bool) -> str:
        base, below = box.base, box.below
        parts = [self.spell(position, inline=True).strip() for position in below]
        simple = all(isinstance(p, Letter | Glyph) and width(p) < 1 and not getattr(p, "tag", "") for p in below)
        parts = [" ".join(parts)] if simple and parts else parts
        if isinstance(base, Letter) and base.tag:
            parts.insert(0, base.tag if base.tag.isascii() and base.tag.isdigit() else self.spell(Word(base.tag)))
            base = Letter(base.stem)
        source = self.spell(base, inline).rstrip()
        source = f"{{{source}}}" if isinstance(base, Script) else source
        source += f"_{{{','.join(parts)}}}" if parts else ""
        return source + ("" if box.above is None else f"^{{{self.spell(box.above, inline=True).strip()}}}")

    def _series(self, box: Series) -> str:
        first, *others = [self.spell(part, inline=True) for part in (box.range, *box.conditions)]
        if others:
            first += r":\," + others.pop(0)
        below = r"\substack{" + r"\\ ".join([first, *others]) + "}" if others else first
        return rf"\{'sum' if box.sign == 'Σ' else 'prod'}_{{{below}}}"


def _signs_of(text: str) -> str:
    """With each accent apart from its letter, unless a font has the two as one."""
    return "".join(sign if sign in CYRILLIC else unicodedata.normalize("NFD", sign) for sign in text)


def _lacks_font(text: str) -> bool:
    known = (_SIGNS, _IN_NAMES, _TEXT_LETTERS, GREEK_AS_LATIN, CYRILLIC)
    return any(s.isalpha() and not s.isascii() and not any(s in table for table in known) for s in _signs_of(text))


def is_small(fraction: Fraction) -> bool:
    return isinstance(fraction.top, Glyph) and isinstance(fraction.bottom, Glyph)


def bracket_height(box: Box) -> int:
    """The size of bracket that goes round a box, as a position in `_SIZES`."""
    inner = max(map(bracket_height, children(box)), default=0)
    match box:
        case Fraction():
            return 1 if is_small(box) else 3
        case Series():
            return 2
        case Grid():
            return 4
        case Fenced(body):
            return max(inner, any(isinstance(part, Fenced) for part in walk(body)))
    return inner


def width(box: Box, cramped: bool = False) -> float:
    """An estimate in ems, on the wide side. `cramped` is for the parts of a fraction, where Σ is small."""
    match box:
        case Letter(stem, tag):
            return _width_of(stem) + (0.08 if len(stem) == 1 else 0) + 0.75 * _width_of(tag) + 0.2 * bool(tag)
        case Word(text) | Glyph(text):
            return _width_of(text)
        case Operator(text):
            return _width_of(text) + 0.56
        case Gap(size):
            return (0, 0.17, 0.17, 2)[size]
        case Row(items):
            return sum(width(item, cramped) for item in items)
        case Script(base, below, above):
            under = sum(width(position, True) + 0.25 * (width(position) > 1) for position in below)
            return width(base, cramped) + 0.76 * max(under, width(above, True) if above else 0) + 0.05
        case Fraction(top, bottom):
            return max(width(top, True), width(bottom, True)) + 0.3
        case Fenced(body):
            return width(body, cramped) + 2 * width(Fence(box, 0))
        case Fence(owner):
            return 0.42 + 0.11 * bracket_height(owner)
        case Root(body):
            return width(body, cramped) + 1.1
        case Grid(rows):
            # TeX's matrices have at most 10 columns, so a larger one is broken like any list.
            return (
                sum(max(map(width, column)) + 1 for column in zip(*rows, strict=True)) + 1.5 + 99 * (len(rows[0]) > 10)
            )
        case Series(_, over, conditions):
            under = 0.76 * (width(over) + max((width(part) + 0.3 for part in conditions), default=0))
            return (1.1 + under if cramped else max(1.45, under)) + 0.35


def _width_of(text: str) -> float:
    return sum(map(_sign_width, anyascii(text) + "_2" if _lacks_font(text) else _signs_of(text)))


def _sign_width(sign: str) -> float:
    if sign in _ACCENTS:
        return 0
    if sign in "ijlt,.:;'|!":
        return 0.35
    if sign.isascii() and (sign.islower() or sign.isdigit() or sign in "_ -()/"):
        return 0.85 if sign in "mw" else 0.53
    if sign.isascii() and sign.isalpha() or sign in _SIGNS or sign in _IN_NAMES or sign in _TEXT_LETTERS:
        return 1.05 if sign in "MW←⇒…∫" else 0.62 if sign.islower() else 0.8
    return 0.9 if sign in CYRILLIC or sign in GREEK_AS_LATIN else 4.5
