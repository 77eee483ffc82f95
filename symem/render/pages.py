"""A document as terminal text, LaTeX or Markdown."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from .document import Block, Display, Frame, Heading, Paragraph
from .formulas import latex, text
from .formulas.boxes import EMPTY, Box
from .formulas.breaking import Measure, lines_of

COLUMNS = 100
_EMS = 41.0  # of a page's 43, which leaves room for the frame
_MOST_FRAMED_LINES = 16  # a frame cannot break across pages

_PREAMBLE = r"""\documentclass[11pt]{article}
\usepackage[margin=1in]{geometry}
\usepackage{amsmath,amssymb}
\allowdisplaybreaks[1]
\setlength{\parindent}{0pt}
\setlength{\parskip}{0.5\baselineskip}
\raggedbottom
\sloppy
\begin{document}
"""


class _Printed(NamedTuple):
    """One line on the page."""

    left: Box
    right: Box
    continues: bool = False
    remark: Box | None = None


def laid_out(display: Display, width: Measure, room: float, indent: float) -> list[_Printed]:
    """In three columns if that fits; else broken, and still aligned at the relations if the left sides are short."""
    lines = display.lines
    margin, widest = max(width(x.left) for x in lines), max(width(x.right) for x in lines)
    if margin + widest + max((width(x.remark) + indent for x in lines if x.remark), default=0) <= room:
        return [_Printed(line.left, line.right, remark=line.remark) for line in lines]
    printed = []
    for line in lines:
        if margin < room / 4:
            first, *rest = lines_of(line.rest, width, room - margin, indent)
            printed.append(_Printed(line.left, first))
        else:
            first, *rest = lines_of(line.inline, width, room - indent * (line.left == EMPTY), indent)
            printed.append(_Printed(EMPTY, first, continues=line.left == EMPTY))
        printed += [_Printed(EMPTY, part, continues=True) for part in rest]
    return printed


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
    printed = laid_out(display, text.width, columns, 4)
    margin, widest = max(text.width(one.left) for one in printed), max(text.width(one.right) for one in printed)
    lines = []
    for left, right, continues, remark in printed:
        rest = "    " + text.spell(right).lstrip() if continues else text.spell(right)
        rest += " " * (widest - text.width(right) + 4) + text.spell(remark) if remark else ""
        lines.append(" " * (margin - text.width(left)) + text.spell(left) + rest)
    return textwrap.dedent("\n".join(lines))


def as_latex(blocks: Sequence[Block], standalone: bool) -> str:
    notation = latex.Latex()
    body = "\n".join(_latex_block(block, notation) for block in blocks)
    return _PREAMBLE + body + "\n\n\\end{document}\n" if standalone else body.lstrip() + "\n"


def _latex_block(block: Block, notation: latex.Latex) -> str:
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
            return f"\\begin{{alignat*}}{{2}}\n{_alignment(_latex_rows(block, notation))}\n\\end{{alignat*}}"
        case Frame(inner):
            body = "\n".join(_latex_block(part, notation) for part in inner)
            if body.count("\\\\\n") + len(inner) * 0.75 > _MOST_FRAMED_LINES:
                rule = r"\noindent\rule{\linewidth}{0.6pt}"
                return f"\n{rule}\\nopagebreak\n{body}\n\n\\nopagebreak{rule}"
            opening = r"\noindent{\setlength{\fboxsep}{8pt}\fbox{\begin{minipage}{\dimexpr\linewidth-17pt\relax}"
            return f"\n{opening}\\setlength{{\\parskip}}{{4pt}}\n{body}\n\\end{{minipage}}}}}}"


def _inline(paragraph: Paragraph, notation: latex.Latex) -> str:
    parts = (p if isinstance(p, str) else f"${notation.spell(p, inline=True).strip()}$" for p in paragraph.parts)
    return "".join(parts) if notation.web else "".join(parts).replace("–", "--")


def _latex_rows(display: Display, notation: latex.Latex) -> list[list[str]]:
    """The cells of each row of an alignment."""
    rows = []
    for left, right, continues, remark in laid_out(display, latex.width, _EMS, 2.5):
        # After an empty group, a sign that starts a line is still spaced as a binary one.
        cells = [notation.spell(left), r"\qquad {}" * continues + notation.spell(right)]
        cells += ["", r"\qquad " + notation.spell(remark)] if remark else []
        rows.append([re.sub("  +", " ", cell).strip() for cell in cells])
    return rows


def _alignment(rows: list[list[str]]) -> str:
    # After an empty group, a bracket that starts a row is not read as the spacing of the line break.
    return " \\\\\n".join("{}" * row[0].startswith("[") + " &".join(row).strip() for row in rows)


def formula_latex(display: Display, notation: latex.Latex) -> str:
    """A display as one formula, for use in math mode."""
    rows = _latex_rows(display, notation)
    if len(rows) == 1:
        return " ".join(filter(None, rows[0]))
    return f"\\begin{{aligned}}\n{_alignment(rows)}\n\\end{{aligned}}"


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
