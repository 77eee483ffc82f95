"""How well a fit describes its data, as users hold it and as it prints."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from typing import Any

from ..inference.diagnostics.suite import diagnose
from ..model.checked import CheckedModel
from ..report.markup import tag
from ..report.parts import Grid, fragment, tables_html
from ..runtime.schema import Arrays
from .fitted_data import fitted_engine, other_data_words
from .result_file import FORMAT, Result, result_json
from .text import printable
from .uncertainty import p_words

_MOST_PAIRS = 15
_MOST_COLUMNS = 60
_RESIDUAL_HEADINGS = ("residuals of", "n", "mean", "sd", "skewness", "kurtosis", "normality p", "lag 1", "Ljung–Box p")


class Diagnostics:
    """It prints as tables. Each attribute is the key of that name in the JSON, and None or empty where unsuited."""

    def __init__(self, found: dict[str, Any]) -> None:
        self._found = found
        self.g2: float | None = found["g2"]
        self.chi2: float | None = found["chi2"]
        self.df: int | None = found["df"]
        self.p_value: float | None = found["p_value"]
        self.bivariate_residuals: list[dict[str, Any]] = found["bivariate_residuals"]
        self.classes: dict[str, dict[str, Any]] = found["classes"]
        self.residuals: dict[str, dict[str, Any]] = found["residuals"]
        self.notes: list[str] = found["notes"]

    def to_dict(self) -> dict[str, Any]:
        """As plain data."""
        return copy.deepcopy({"format": FORMAT} | self._found)

    def to_json(self) -> str:
        """As `symem diagnose --json` prints it."""
        return result_json(self.to_dict())

    def __str__(self) -> str:
        notes = "\n".join(f"note: {printable(note)}" for note in self.notes)
        return "\n\n".join(filter(None, [*map(_as_text, self._grids()), notes]))

    def __repr__(self) -> str:
        return f"<Diagnostics: {', '.join(key for key, value in self._found.items() if value not in (None, [], {}))}>"

    def _repr_html_(self) -> str:
        return fragment(tables_html(self._grids()), [tag("p", note, class_="note") for note in self.notes])

    def _grids(self) -> Iterator[Grid]:
        if self.g2 is not None:
            row = ["whole table", f"{self.g2:.4f}", f"{self.chi2:.6g}", str(self.df), _p(self.p_value)]
            yield Grid(["fit to", "G²", "χ²", "df", "p of G²"], [row])
        if pairs := self.bivariate_residuals:
            rows = [[*pair["columns"], f"{pair['residual']:.3f}", str(pair["df"])] for pair in pairs[:_MOST_PAIRS]]
            title = "bivariate residuals: one above about 4 shows a dependence that the model misses"
            yield Grid(["column", "with", "χ² / df", "df"], rows, 2, title, _more(len(pairs) - len(rows)))
        for name, table in self.classes.items():
            lines = zip(table["levels"], table["shares"], table["modal_shares"], table["classification"], strict=True)
            rows = [
                [
                    level,
                    *(
                        "-" if v is None else f"{v:.4f}"
                        for v in [share, modal, *(row or [None] * len(table["levels"]))]
                    ),
                ]
                for level, share, modal, row in lines
            ]
            title = f"classes of {name}, and the mean probability of each among those assigned to one"
            note = f"entropy {table['entropy']:.4f}, relative entropy {table['relative_entropy']:.4f}"
            yield Grid([name, "share", "assigned", *(f"P({level})" for level in table["levels"])], rows, 1, title, note)
        if self.residuals:
            rows = [_residual_row(*item) for item in list(self.residuals.items())[:_MOST_COLUMNS]]
            title = "quantile residuals, which are independent standard normals if the model is right"
            yield Grid(_RESIDUAL_HEADINGS, rows, 1, title, _more(len(self.residuals) - len(rows)))


def diagnostics_of(checked: CheckedModel, result: Result, params: Arrays, data: Any, /, **reading: Any) -> Diagnostics:
    engine, theta, engine_on = fitted_engine(checked, result, params, data, **reading)
    differ = other_data_words(result, engine, theta)
    # A two-step fit has estimated its held entries too.
    n_params = 0 if differ else result["n_params"] + (result.get("first_step") or {}).get("n_params", 0)
    found = diagnose(checked, engine, engine_on, theta, n_params, "absent" in result and not differ)
    found["notes"][:0] = [f"{differ}. They count as new data, so df does not subtract the parameters"] * bool(differ)
    found["notes"][:0] = [message for _, message in engine.data.cautions]
    return Diagnostics(found)


def _residual_row(column: str, found: dict[str, Any]) -> list[str]:
    moments = (f"{found[key]:.3f}" for key in ("mean", "sd", "skewness", "kurtosis"))
    lag = f"{found['autocorrelation'][0]:.3f}" if found["autocorrelation"] else "-"
    return [column, f"{found['n']:.10g}", *moments, _p(found["normality_p"]), lag, _p(found["autocorrelation_p"])]


def _p(value: float | None) -> str:
    return "-" if value is None else p_words(value)


def _more(hidden: int) -> str:
    return f"and {hidden:,} more, in the JSON" if hidden else ""


def _as_text(grid: Grid) -> str:
    rows = [list(map(printable, row)) for row in (grid.headings, *grid.rows)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    head, *body = (
        "   ".join(cell.ljust(widths[n]) if n < grid.labels else cell.rjust(widths[n]) for n, cell in enumerate(row))
        for row in rows
    )
    return "\n".join(filter(None, [printable(grid.title), head, "─" * len(head), *body, grid.note]))
