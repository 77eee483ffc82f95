"""A fit as a report or as plots."""

from __future__ import annotations

import math
import os
import warnings
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..backends import build_engine
from ..data import load_dataset
from ..derive import derive
from ..report import plots
from ..report.page import report_page
from ..runtime.errors import DataError, OptionError
from ..runtime.schema import is_sound
from ..runtime.search.options import SearchOptions
from .display import estimate_grids
from .estimates_table import summary_lines
from .files import PathLike, check_writable, replacing
from .finishing import Finishing
from .result_file import Result
from .selection_table import label_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from .fit import Fit

_MOST_ENTRIES = 1000  # beyond which standard errors nobody asked for would take minutes
_IMAGE_FORMATS = ("png", "svg", "pdf")


def report_html(fit: Fit, data: Any, reading: Mapping[str, Any]) -> str:
    checked, fitted = fit.model._checked, _on_data(fit, data, **reading)
    result = fit._result | _assessed(fit._result, fitted)
    derivation = derive(checked, fixes=fitted.engine.fixes)
    sizes, *rest = summary_lines(result)
    summary = [sizes.removeprefix(f"{result['name']}: "), *rest]
    charts = plots.charts(plots.Estimates(checked, result), fitted)
    return report_page(derivation, result, summary, estimate_grids(result, checked.schema), charts)


def fit_figure(fit: Fit, data: Any, reading: Mapping[str, Any]) -> Figure:
    fitted = None if data is None else _on_data(fit, data, **reading)
    charts = plots.charts(plots.Estimates(fit.model._checked, fit._result), fitted)
    return plots.as_figure([*charts, plots.traces(fit._result)])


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


def _on_data(fit: Fit, data: Any, bind: Any = None, weights: Any = None, **read: Any) -> plots.Fitted:
    """With the fit's own column of weights, where the data have it."""
    checked, result, options = fit.model._checked, fit._result, fit._read_options(read)
    known = {"settings": result["set"], "saved_bind": result["bind"], "known_levels": fit.levels}
    known["saved_weights"] = result["weights"]
    dataset = load_dataset(
        checked.schema, data, bind=bind, weights=weights, read=options, known_sizes=fit.dims, **known
    )
    engine_on = partial(build_engine, checked, fixes=fit.model._fixes(result["fix"]), nodes=result["nodes"])
    engine = engine_on(dataset)
    theta = engine.layout.check_init(fit.params)
    engine.refine(theta)
    if not is_sound(engine.evaluate(theta)[1]).all():
        raise DataError(f"the fit gives these data no probability: {engine.explain_unsound(theta)}")
    return plots.Fitted(checked, engine, theta, partial(engine_on, backend="numpy"))


def _assessed(result: Result, fitted: plots.Fitted) -> Result:
    """The keys that a report adds or changes. Standard errors can come only from the data that were fitted."""

    def warned(code: str, message: str) -> Result:
        warnings.warn(message, stacklevel=5)
        return {"warnings": [*result["warnings"], {"code": code, "message": message}]}

    loglik = np.ravel(fitted.engine.evaluate(fitted.theta)[1])[0]
    if not math.isclose(loglik, result["loglik"], rel_tol=1e-8, abs_tol=1e-6):
        return warned(
            "other_data",
            f"these data have the log-likelihood {loglik:.4f}, and the fit's had {result['loglik']:.4f}, so they or "
            "their weights differ. The plots show these data, and no standard errors are taken from them",
        )
    if "stderr" in result:
        return {}
    if fitted.engine.layout.size > _MOST_ENTRIES:
        limit = f"a report computes standard errors for at most {_MOST_ENTRIES:,} parameter entries"
        return warned("no_stderr", f"{limit}. To have them, fit with --stderr or --bootstrap")
    finishing = Finishing(fitted.model, fitted.engine, order_by=None, stderr=True, bootstrap=None)
    return finishing.uncertainty(result, fitted.engine_on, SearchOptions())
