"""Tables of estimates as LaTeX, which needs only amsmath and amssymb."""

import re
from collections.abc import Iterable

from ..render.formulas.boxes import Word
from ..render.formulas.latex import Latex
from ..report.parts import Grid

_NUMBER = re.compile(r"(<?-?[0-9]+\.?[0-9]*)(?:e([-+][0-9]+))?")


def latex_tables(grids: Iterable[Grid]) -> str:
    """A `tabular` for each. Names and levels are set as in a derivation, so that none can act as a command."""
    notation = Latex()

    def words(text: str) -> str:
        if re.fullmatch(r"[A-Za-z0-9][][A-Za-z0-9 .,()_%]*", text):  # left as text, which is easier to edit
            return re.sub("[_%]", r"\\\g<0>", text)
        return f"${notation.spell(Word(text))}$" if text else ""

    def number(text: str) -> str:
        if not (match := _NUMBER.fullmatch(text)):
            return "--" if text == "-" else words(text)
        return f"${match[1]}$" if match[2] is None else rf"${match[1]} \times 10^{{{int(match[2])}}}$"

    def tabular(grid: Grid) -> str:
        count = len(grid.headings)
        rows = [[*map(words, row[: grid.labels]), *map(number, row[grid.labels :])] for row in grid.rows]
        head, *body = (" & ".join(cells) + r" \\" for cells in [list(map(words, grid.headings)), *rows])
        notes = [rf"\multicolumn{{{count}}}{{l}}{{\footnotesize {words(t)}}} \\" for t in (grid.title, grid.note) if t]
        opening = rf"\begin{{tabular}}{{{'l' * grid.labels}{'r' * (count - grid.labels)}}}"
        return "\n".join([opening, r"\hline", head, r"\hline", *body, r"\hline", *notes, r"\end{tabular}", ""])

    return "\n\\bigskip\n".join(map(tabular, grids))
