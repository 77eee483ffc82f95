"""The predictive distribution beside the data: residuals, and a forecast."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from scipy.special import betaincinv, ndtri

from ...inference.columns import ColumnNames
from ...inference.diagnostics.contingency import column_label
from ...inference.diagnostics.residual_tests import autocorrelations
from ...inference.diagnostics.suite import is_smooth, residual_columns
from ...inference.forecast import forecast
from ...inference.future import future_of
from ...runtime.data.dataset import Dataset
from ...runtime.data.tiles import can_be_cut
from ...runtime.engine import Engine
from ...runtime.errors import SymemError
from ...runtime.schema import Array, Arrays, Schema
from ...simulation.units import unit_edges
from ..structure import numeric_outcomes, parents
from .canvas import ACCENT, DATA, INK, Chart, short
from .fitted import Column, Fitted, some_of

_MOST_COLUMNS = 3
_MOST_ROWS = 20_000
_MOST_POINTS = 1500
_LAGS = 20
_MOST_AHEAD = 24
_MOST_BEHIND = 120


def _ignore(note: str) -> None:
    """A chart that cannot be drawn is left out. `diagnose` and `predict` give the reason."""


def residuals(fitted: Fitted) -> Iterator[Chart]:
    schema, engine = fitted.schema, fitted.engine
    if not numeric_outcomes(schema) and not any(draw.exact is not None for draw in fitted.model.draws):
        return
    if can_be_cut(schema) and not engine.q and fitted.data.sizes[schema.rows] > _MOST_ROWS:
        engine = engine.on(fitted.data.take(0, int(np.searchsorted(unit_edges(fitted.data), _MOST_ROWS))))
    data, weights = engine.data, engine.data.weights[schema.rows]
    found = [
        (name, at, values)
        for name, at, values in residual_columns(fitted.model, engine, fitted.theta, _ignore)
        if schema.variables[name].domain != "binary" and len(np.unique(values[np.isfinite(values)])) > 1
    ]
    shown, across = found[:_MOST_COLUMNS], 2 if data.unit_starts is None else 3

    def draw(panels: list[Axes]) -> None:
        for n, (name, at, values) in enumerate(shown):
            quantiles, scatter, *lags = panels[n * across : (n + 1) * across]
            known = np.isfinite(values) & (weights > 0)
            _quantiles(quantiles, values[known], weights[known], is_smooth(fitted.model, name))
            quantiles.set_ylabel(f"residual of {short(column_label(data, name, at))}")
            label, along = _abscissa(fitted, name, at, np.arange(len(values)))
            rows = np.flatnonzero(known)[:: -(-int(known.sum()) // _MOST_POINTS)]
            scatter.scatter(along[rows], values[rows], 10 if len(rows) < 500 else 5, color=ACCENT, alpha=0.7, lw=0)
            scatter.axhline(0, color=INK, linewidth=0.7)
            scatter.set(xlabel=short(label), ylabel="residual")
            for axes in lags:
                _correlations(axes, *autocorrelations(data, values, _LAGS))

    if shown:
        caption = "Quantile residuals are independent standard normals if the model is right."
        caption += " The grey bands then hold each point with probability 0.95."
        if not all(is_smooth(fitted.model, name) for name, _, _ in shown):
            caption += " Those of counts and censored cells lie at the middle of a jump, so are only roughly normal."
        caption += some_of(len(shown), len(found), "columns") + some_of(
            len(weights), fitted.data.sizes[schema.rows], "rows"
        )
        yield Chart("Residuals", caption, draw, across * len(shown), across, height=2.6)


def _quantiles(axes: Axes, values: Array, weights: Array, banded: bool) -> None:
    """The r-th of n sorted uniforms is Beta(r, n + 1 − r). A row of weight w stands at the middle of its w ranks."""
    order, total = np.argsort(values), weights.sum()
    ranks = np.cumsum(weights[order]) - weights[order] / 2 + 0.5
    expected = ndtri((ranks - 0.5) / total)
    # Evenly along the axis, so that thinning leaves the tails whole.
    kept = np.unique(np.searchsorted(expected, np.linspace(expected[0], expected[-1], _MOST_POINTS)))
    kept = kept if len(values) > _MOST_POINTS else np.arange(len(values))
    if banded:
        low, high = (ndtri(betaincinv(ranks[kept], total + 1 - ranks[kept], p)) for p in (0.025, 0.975))
        axes.fill_between(expected[kept], low, high, color=DATA, alpha=0.6, linewidth=0)
    axes.plot(expected[[0, -1]], expected[[0, -1]], color=INK, linewidth=0.7)
    axes.plot(expected[kept], values[order][kept], "o", color=ACCENT, ms=2.8, gid="residuals")
    axes.set_xlabel("normal quantile")


def _abscissa(fitted: Fitted, name: str, at: tuple[int, ...], rows: Array) -> tuple[str, Array]:
    """Something that a residual should be independent of. A fitted value with a latent in it has seen the cell."""
    schema, variable = fitted.schema, fitted.schema.variables[name]
    if not schema.sequential and variable.role == "observed":
        inputs = [v for v in parents(fitted.model, name, "input") if v.dims[:1] == (schema.rows,)]
        if inputs and not parents(fitted.model, name, "latent") and fitted.has_mean(variable):
            return "fitted mean", fitted.mean(Column(variable, at, name, rows), rows)
        for column in fitted.columns([v for v in inputs if v.domain in ("real", "positive")]):
            if len(np.unique(column.values)) > 2:
                return column.label, column.values[rows]
    return (schema.rows, rows + 1) if schema.sequential else ("row", fitted.data.members[schema.rows][rows] + 1)


def _correlations(axes: Axes, correlations: Array, variances: Array) -> None:
    lags, reach = np.arange(1, len(correlations) + 1), 1.96 * np.sqrt(variances)
    axes.bar(lags, 2 * reach, 1, bottom=-reach, color=DATA, alpha=0.6, linewidth=0)
    axes.bar(lags, correlations, 0.35, color=ACCENT)
    axes.axhline(0, color=INK, linewidth=0.7)
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.use_sticky_edges = False
    axes.set(xlabel="lag", ylabel="autocorrelation")


def forecasts(fitted: Fitted) -> Iterator[Chart]:
    """For the first sequence. If the model reads inputs, it goes as far as that sequence's trailing blank rows."""
    schema, data = fitted.schema, fitted.data
    columns = fitted.columns(numeric_outcomes(schema))
    if data.first is None or not columns:
        return
    part = data.take(0, 1) if can_be_cut(schema) else data
    assert part.first is not None
    starts = np.flatnonzero(part.first)
    first = int(np.argmin(part.members[schema.rows][starts]))
    rows = np.arange(starts[first], np.append(starts, len(part.first))[first + 1])
    filled = np.flatnonzero(~np.isnan([column.values[rows] for column in columns]).all(axis=0))
    if not len(filled):
        return
    past = rows[: filled[-1] + 1]
    ahead = min(len(rows) - len(past), _MOST_BEHIND) or int(np.clip(len(past) // 5, 3, _MOST_AHEAD))

    def load(asked: Schema) -> Dataset:
        names = {asked.by: np.zeros(part.sizes[schema.rows], np.intp)} if asked.by else {}
        return replace(part, arrays=names | part.arrays)

    def engine_on(future: Dataset) -> tuple[Engine, Arrays]:
        engine = fitted.engine_on(future)
        engine.refine(fitted.theta)
        return engine, fitted.theta

    try:
        table = forecast(fitted.model, future_of(fitted.model, ahead, load), engine_on, _ignore)
    except SymemError:
        return
    stems = ((c, dict(ColumnNames(data).cells(c.variable, own_name=True))[c.at]) for c in columns)
    shown = list(islice(((column, stem) for column, stem in stems if f"{stem}_lower" in table), _MOST_COLUMNS))

    def draw(panels: list[Axes]) -> None:
        steps, times = np.arange(len(past))[-_MOST_BEHIND:], len(past) + np.arange(1, ahead + 1)
        for axes, (column, stem) in zip(panels, shown, strict=True):
            mean, lower, upper = (table[f"{stem}_{key}"][:ahead] for key in ("mean", "lower", "upper"))
            axes.plot(steps + 1, column.values[past[steps]], ".-", color=INK, linewidth=0.8, ms=4)
            axes.fill_between(times, lower, upper, color=ACCENT, alpha=0.22, linewidth=2 * (ahead == 1))
            axes.plot(times, mean, ".-", color=ACCENT, ms=4, gid="forecast")
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
            axes.set_ylabel(short(column.label))
        panels[-1].set_xlabel(short(schema.rows))

    if shown:
        whose = "the first sequence" if data.first.sum() > 1 else "the series"
        caption = (
            f"The mean and the 95% interval of the next {ahead} steps of {whose}, with the estimates taken as known."
        )
        yield Chart("Forecast", caption + some_of(len(shown), len(columns), "columns"), draw, len(shown), 1, height=2.4)
