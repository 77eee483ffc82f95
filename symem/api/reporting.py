"""A fit as a report or as plots."""

from __future__ import annotations

import os
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..backends.engines import gaps_of
from ..derive import Gaps, derive
from ..model.checked import CheckedModel
from ..report import plots
from ..report.page import report_page
from ..runtime.errors import OptionError
from ..runtime.schema import Arrays
from ..runtime.search.options import SearchOptions
from .display import estimate_grids
from .estimates_table import summary_lines
from .files import PathLike, check_writable, replacing
from .finishing import Finishing
from .fitted_data import fitted_engine, other_data_words
from .latex_table import latex_tables
from .raised_warnings import SymemWarning
from .result_file import Result
from .selection_table import label_of
from .wald import wald_tests

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_ENTRIES = 1000  # beyond which standard errors nobody asked for would take minutes
_IMAGE_FORMATS = ("png", "svg", "pdf")


def report_html(result: Result, fitted: plots.Fitted) -> str:
    checked, result = fitted.model, result | _assessed(result, fitted)
    result |= wald_tests(checked, result)
    derivation = derive(checked, fitted.engine.fixes, Gaps(sizes=gaps_of(fitted.engine.data).sizes))
    sizes, *rest = summary_lines(result, fitted.schema)
    summary = [sizes.removeprefix(f"{result['name']}: "), *rest]
    charts = plots.charts(plots.Estimates(checked, result), fitted)
    return report_page(derivation, result, summary, estimate_grids(result, checked.schema), charts)


def report_latex(result: Result, fitted: plots.Fitted) -> str:
    """The report's estimates alone."""
    result = result | _assessed(result, fitted)
    return latex_tables(estimate_grids(result | wald_tests(fitted.model, result), fitted.schema, whole=True))


def fit_figure(model: CheckedModel, result: Result, fitted: plots.Fitted | None, only: Any = None) -> Figure:
    """All the charts, or those whose titles are in `only`, in that order."""
    charts = [*plots.charts(plots.Estimates(model, result), fitted), plots.traces(result)]
    if only is None:
        return plots.as_figure(charts)
    titles, wanted = [chart.title for chart in charts], only if isinstance(only, list | tuple) else [only]
    if not wanted or any(title not in titles for title in wanted):
        has = "this fit has" if fitted else "with no data, this fit has"
        raise OptionError(f"only takes the titles of plots, not {only!r}: {has} {', '.join(map(repr, titles))}")
    return plots.as_figure([chart for title in wanted for chart in charts if chart.title == title])


def selection_figure(table: list[dict[str, Any]]) -> Figure:
    alone = len({record["model"] for record in table}) == 1
    labels = [label_of(record | {"model": ""} if alone and record["set"] else record).strip() for record in table]
    return plots.as_figure([plots.criteria(table, labels)])


def image_format(path: PathLike) -> str:
    """Refuses a file that `save_figure` could not write."""
    format = Path(path).suffix.lower().removeprefix(".")
    if format not in _IMAGE_FORMATS:
        raise OptionError(f"cannot write a plot to {os.fspath(path)}: its name must end in .png, .svg or .pdf")
    check_writable(path)
    return format


def save_figure(figure: Figure, path: PathLike) -> None:
    image = plots.as_image(figure, image_format(path))
    with replacing(path) as draft:
        draft.write_bytes(image)


def on_data(checked: CheckedModel, result: Result, params: Arrays, data: Any, /, **reading: Any) -> plots.Fitted:
    return plots.Fitted(checked, *fitted_engine(checked, result, params, data, **reading))


def _assessed(result: Result, fitted: plots.Fitted) -> Result:
    """The keys that a report adds or changes. Standard errors can come only from the data that were fitted."""

    def warned(code: str, message: str) -> Result:
        warnings.warn(SymemWarning(message, code), stacklevel=5)
        return {"warnings": [*result["warnings"], {"code": code, "message": message}]}

    if differ := other_data_words(result, fitted.engine, fitted.theta):
        return warned("other_data", f"{differ}. The plots show these data, and no standard errors are taken from them")
    if "stderr" in result:
        return {}
    if result.get("first_step"):
        return warned("no_stderr", "the standard errors of a two-step fit need its first step. Fit it with --stderr")
    if fitted.engine.layout.size > _MOST_ENTRIES:
        limit = f"a report computes standard errors for at most {_MOST_ENTRIES:,} parameter entries"
        return warned("no_stderr", f"{limit}. To have them, fit with --stderr or --bootstrap")
    finishing = Finishing(fitted.model, fitted.engine, order_by=None, stderr=True, bootstrap=None)
    return finishing.uncertainty(result, fitted.engine_on, SearchOptions())
