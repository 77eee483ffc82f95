"""A document as terminal text, LaTeX or Markdown."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence

from . import latex, text
from .boxes import EMPTY, Box, Operator, Row
from .breaking import Measure, lines_of
from .document import Block, Display, Frame, Heading, Paragraph

COLUMNS = 100
_EMS = 41.0  # of a page's 43, which leaves room for the frame
_MOST_FRAMED_LINES = 16  # a frame cannot break across pages

_PREAMBLE = r"""\documentclass[11pt]{article}
\usepackage[margin=1in]{geometry}
\usepackage{amsmath,amssymb}
\allowdisplaybreaks
\setlength{\parindent}{0pt}
\setlength{\parskip}{0.5\baselineskip}
\raggedbottom
\sloppy
\begin{document}
"""


def _laid_out(display: Display, width: Measure, room: float, indent: float) -> Iterator[tuple[Box, Box, bool]]:
    """Each printed line's two parts, and whether it continues the one before."""
    margin = max(width(line.left) for line in display.lines)
    aligned = margin < room / 4 or all(margin + width(line.right) <= room for line in display.lines)
    for line in display.lines:
        if aligned:
            first, *rest = lines_of(line.right, width, room - margin, indent)
            yield line.left, first, False
        else:
            first, *rest = lines_of(line.inline, width, room, indent)
            yield EMPTY, first, line.left == EMPTY
        yield from ((EMPTY, part, True) for part in rest)


def as_text(blocks: Iterable[Block], columns: int = COLUMNS) -> str:
    sections = 0
    parts = []
    for block in blocks:
        match block:
            case Heading(3, title):
                parts.append(_prose(title))
            case Heading(level, title):
                sections += level == 1
                words = f"{sections}. " * (level == 1) + _prose(title).replace("\0", " ")
                parts.append("\n" * (level == 1) + words + "\n" + "═─┄"[level] * min(text.columns(words), columns))
            case Paragraph():
                parts.append(textwrap.fill(_prose(block), columns, break_on_hyphens=False).replace("\0", " "))
            case Display():
                parts.append(textwrap.indent(display_text(block, columns - 4), "    "))
            case Frame(inner):
                lines = as_text(inner, columns - 4).splitlines()
                size = max(map(text.columns, lines))
                body = [f"│ {line}{' ' * (size - text.columns(line))} │" for line in lines]
                parts.append("\n".join([f"┌{'─' * (size + 2)}┐", *body, f"└{'─' * (size + 2)}┘"]))
    return "\n\n".join(parts) + "\n"


def _prose(paragraph: Paragraph) -> str:
    """With the spaces of each formula as NULs, which keep it on one line."""
    return "".join(part if isinstance(part, str) else text.spell(part).replace(" ", "\0") for part in paragraph.parts)


def display_text(display: Display, columns: int) -> str:
    rows = [(text.spell(a), text.spell(b), more) for a, b, more in _laid_out(display, text.width, columns, 4)]
    margin = max(text.columns(left) for left, _, _ in rows)
    lines = []
    for left, right, more in rows:
        right = "    " + right.lstrip() if more else right
        lines.append((" " * (margin - text.columns(left)) + left + right).rstrip())
    return textwrap.dedent("\n".join(lines))


def as_latex(blocks: Sequence[Block], standalone: bool) -> str:
    body = "\n".join(_latex_block(block) for block in blocks)
    return _PREAMBLE + body + "\n\n\\end{document}\n" if standalone else body.lstrip() + "\n"


def _latex_block(block: Block) -> str:
    notation = latex.Latex()
    match block:
        case Heading(0, title):
            return "\n\\begin{center}\\LARGE " + _inline(title, notation) + "\\end{center}"
        case Heading(3, title):
            return f"\n\\textbf{{{_inline(title, notation)}}}"
        case Heading(level, title):
            return f"\n\\{('section', 'subsection*')[level - 1]}{{\\boldmath {_inline(title, notation)}}}"
        case Paragraph():
            return "\n" + _inline(block, notation)
        case Display():
            return "\\begin{align*}\n" + display_latex(block, notation) + "\n\\end{align*}"
        case Frame(inner):
            body = "\n".join(map(_latex_block, inner))
            if body.count("&") + len(inner) / 2 > _MOST_FRAMED_LINES:
                rule = r"\noindent\rule{\linewidth}{0.6pt}"
                return f"\n{rule}\\nopagebreak\n{body}\n\n\\nopagebreak{rule}"
            opening = r"\noindent{\setlength{\fboxsep}{8pt}\fbox{\begin{minipage}{\dimexpr\linewidth-17pt\relax}"
            return f"\n{opening}\\setlength{{\\parskip}}{{4pt}}\n{body}\n\\end{{minipage}}}}}}"


def _inline(paragraph: Paragraph, notation: latex.Latex) -> str:
    parts = (p if isinstance(p, str) else f"${notation.spell(p, inline=True).strip()}$" for p in paragraph.parts)
    return "".join(parts) if notation.web else "".join(parts).replace("–", "--")


def display_latex(display: Display, notation: latex.Latex) -> str:
    """The rows of an `align` or `aligned`."""
    rows = []
    for left, right, more in _laid_out(display, latex.width, _EMS, 2.5):
        starts_with_sign = isinstance(right, Row) and isinstance(right.items[0], Operator)
        lead = r"\qquad " + "{}" * starts_with_sign if more else ""
        rows.append(" ".join(f"{notation.spell(left)} &{lead}{notation.spell(right).strip()}".split(" ")).strip())
    # An empty group keeps a row's opening bracket from being read as the spacing of the line break.
    return " \\\\\n".join("{}" + row if row.startswith(("[", "*")) else row for row in rows)


def formula_latex(display: Display, notation: latex.Latex) -> str:
    """A display as one formula, for use in math mode."""
    rows = display_latex(display, notation)
    return (
        f"\\begin{{aligned}}\n{rows}\n\\end{{aligned}}"
        if "\n" in rows
        else re.sub(r"(?<!\\)&", "", rows, count=1).strip()
    )


def as_markdown(blocks: Iterable[Block]) -> str:
    notation = latex.Latex(web=True)
    parts = []
    for block in blocks:
        match block:
            case Heading(level, title):
                parts.append("#" * (level + 1) + " " + _inline(title, notation))
            case Paragraph():
                parts.append(_inline(block, notation))
            case Display():
                parts.append(f"$$\n{formula_latex(block, notation)}\n$$")
            case Frame(inner):
                parts.append("---\n\n" + as_markdown(inner) + "\n---")
    return "\n\n".join(parts) + "\n"
