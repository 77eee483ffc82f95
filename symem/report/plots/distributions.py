"""The distribution of each observed column, in the data and under the fit."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from ...runtime.counts import covering
from ...runtime.errors import SymemError
from ...runtime.schema import Array, Variable, is_sound
from ...simulation.ancestral import draw_variables
from ...simulation.evaluator import as_stored
from ...simulation.units import copied, rows_of, unit_edges
from ..structure import draw_of, is_continuous
from .canvas import DATA, INK, MOST_PANELS, Chart, add_legend, colour, name_ticks, short
from .fitted import Column, Fitted, some_of

_GRID = 400
_MOST_BARS = 80
_SIMULATED_ROWS = 20_000


@dataclass(frozen=True)
class Histogram:
    """`whole` is for a bar at each whole number. Heights are then probabilities, and otherwise densities."""

    edges: Array
    whole: bool

    @property
    def centres(self) -> Array:
        return (self.edges[1:] + self.edges[:-1]) / 2

    def heights(self, values: Array, weights: Array) -> Array:
        known = ~np.isnan(values)
        counts = np.histogram(values[known], self.edges, weights=weights[known])[0]
        return counts / weights[known].sum() / np.diff(self.edges)


@dataclass(frozen=True)
class Curve:
    """The fit's density or probability at some points, and each class's share of it as [class, point]."""

    points: Array
    heights: Array
    parts: Array | None = None


def distributions(fitted: Fitted) -> Iterator[Chart]:
    schema = fitted.schema
    if schema.sequential:
        return
    outcomes = [v for v in schema.having("observed") if v.dims[0] == schema.rows]
    columns = fitted.columns([v for v in outcomes if len(v.dims) == 1 or v.domain not in ("level", "binary")])
    shown = columns[:MOST_PANELS]
    histograms = [histogram_of(fitted, column) for column in shown]
    exact = all(_has_exact_margin(fitted, column.variable) for column in shown)
    try:
        curves = (
            list(map(partial(_exact, fitted), shown, histograms)) if exact else _simulated(fitted, shown, histograms)
        )
    except SymemError:  # not every model can be simulated, as where censoring times are unknown
        return

    def draw(panels: list[Axes]) -> None:
        for panel in zip(panels, shown, histograms, curves, strict=True):
            draw_distribution(fitted, *panel, exact=exact)
        add_legend(panels[0])

    if shown:
        fit = "the fitted distribution" if exact else "data simulated from the fit, with the same inputs and groups"
        shares = " Each class's share has a colour." * any(curve.parts is not None for curve in curves)
        caption = f"The data in grey, beside {fit}.{shares}" + some_of(len(shown), len(columns), "columns")
        yield Chart("Fitted distribution", caption, draw, len(shown))


def _has_exact_margin(fitted: Fitted, variable: Variable) -> bool:
    """Whether the likelihood of a row that has only one of its cells is the same for every row."""
    schema = fitted.schema
    if len(schema.plates) > 1 or schema.having("input") or any(other.read for other in schema.having("observed")):
        return False
    draw = draw_of(fitted.model, variable.name)
    separable = not variable.joint or variable.family == "MultivariateNormal"
    unmixed = variable.domain in ("count", "binary", "level") or is_continuous(fitted.model, variable.name)
    return (
        separable
        and unmixed
        and not fitted.model.events
        and all(other.censored is None for other in (draw, *fitted.model.draws))
    )


def histogram_of(fitted: Fitted, column: Column) -> Histogram:
    variable, known = column.variable, ~np.isnan(column.values)
    low, high = column.values[known].min(), column.values[known].max()
    whole = variable.domain in ("count", "binary", "level")
    if variable.domain in ("binary", "level"):
        low, high = 0, fitted.data.sizes[variable.of] - 1 if variable.of else 1
    if whole and (high - low < _MOST_BARS or variable.domain == "level"):
        return Histogram(np.arange(low - 0.5, high + 1), True)
    values, total = column.values[known], fitted.data.weights[fitted.schema.rows][known].sum()
    span, middle = (high - low) or abs(high) or 1.0, np.ptp(np.quantile(values, [0.25, 0.75]))
    width = span / np.clip(max(1.4 * math.sqrt(total), 2 * span / (middle or span)), 8, 50)
    # Bars that are a whole number of the data's own steps wide do not show rounding as a pattern.
    step = np.quantile(np.diff(np.unique(values)), 0.25, method="lower") if high > low else width
    width = step * max(round(width / step), 1)
    start = low - step / 2 if variable.domain == "real" or whole else max(low - step / 2, 0.0)
    return Histogram(start + width * np.arange(int((high - start) / width) + 2), False)


def _exact(fitted: Fitted, column: Column, histogram: Histogram) -> Curve:
    """From the likelihood of made-up rows, in which every other cell is missing."""
    variable, points = column.variable, grid_of(column, histogram)
    rows = copied(fitted.data, np.zeros(len(points), dtype=np.intp), np.arange(len(points)))
    observed = [other.name for other in fitted.schema.having("observed")]
    arrays = {name: rows.arrays[name].copy() for name in rows.arrays if fitted.schema.variables[name].role != "latent"}
    arrays[variable.name][column.at] = points
    seen = {name: np.zeros(arrays[name].shape) for name in observed}
    seen[variable.name][column.at] = 1
    engine = fitted.engine_on(replace(rows, arrays=arrays, seen={k: v for k, v in seen.items() if not v.all()}))
    engine = covering(engine, fitted.theta)
    logliks = engine.unit_logliks(fitted.theta)[0]
    heights = np.exp(np.where(is_sound(logliks), logliks, -np.inf))
    if fitted.classes is None or variable.family == "Delta":
        return Curve(points, heights)
    shares = engine.marginals(fitted.theta)[fitted.classes.name]["probability"][0]
    return Curve(points, heights, np.where(heights > 0, shares, 0) * heights)


def grid_of(column: Column, histogram: Histogram) -> Array:
    if histogram.whole:
        return histogram.centres
    domain, (low, high) = column.variable.domain, histogram.edges[[0, -1]]
    margin = 0.06 * (high - low)
    low = low - margin if domain == "real" else max(low - margin, 0.0)
    high = min(high + margin, 1.0) if domain == "probability" else high + margin
    if domain == "count":
        return np.unique(np.linspace(low, high, _GRID).round())
    # The data's quantiles keep a narrow peak from falling between the points.
    return np.union1d(np.linspace(low, high, _GRID)[1:-1], np.nanquantile(column.values, np.linspace(0, 1, _GRID // 2)))


def _simulated(fitted: Fitted, columns: list[Column], histograms: list[Histogram]) -> list[Curve]:
    data, rng = fitted.data, np.random.default_rng(0)
    count = math.ceil(_SIMULATED_ROWS * data.n_units / data.sizes[fitted.schema.rows])
    weights = data.weights[fitted.schema.plates[-1]]
    chances = np.where(np.diff(unit_edges(data)) > 0, weights, 0.0)
    units = rng.choice(data.n_units, count, p=chances / chances.sum())
    like = copied(data, *rows_of(data, units), own_groups=not fitted.schema.is_crossed)
    drawn, curves = draw_variables(fitted.model, like, fitted.theta | fitted.flat_values, rng), []
    for column, histogram in zip(columns, histograms, strict=True):
        name = column.variable.name
        values = np.where(like.seen.get(name, 1), as_stored(like, name, drawn[name]), np.nan)[column.at]
        curves.append(Curve(histogram.centres, histogram.heights(values, np.ones(len(values)))))
    return curves


def draw_distribution(
    fitted: Fitted, axes: Axes, column: Column, histogram: Histogram, curve: Curve, exact: bool
) -> None:
    heights = histogram.heights(column.values, fitted.data.weights[fitted.schema.rows])
    widths = np.diff(histogram.edges) * (0.8 if histogram.whole else 1)
    axes.bar(histogram.centres, heights, widths, color=DATA, edgecolor="white", linewidth=0.5, gid="data")
    if curve.parts is not None and fitted.classes is not None:
        names, tops = fitted.state_names(fitted.classes), curve.parts.cumsum(axis=0)
        for n, (name, part, top) in enumerate(zip(names, curve.parts, tops, strict=True)):
            if histogram.whole:
                axes.bar(curve.points, part, 0.25, bottom=top - part, color=colour(n), gid=name)
            else:
                axes.plot(curve.points, part, color=colour(n), linewidth=1.2, gid=name)
                axes.fill_between(curve.points, part, color=colour(n), alpha=0.16, linewidth=0)
    if histogram.whole:
        axes.plot(curve.points, curve.heights, "o", color=INK, markersize=5, gid="fit" if exact else "simulated")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    elif exact:
        axes.plot(curve.points, curve.heights, color=INK, linewidth=1.4, gid="fit")
    else:
        axes.stairs(curve.heights, histogram.edges, color=INK, linewidth=1.4, gid="simulated")
    if column.variable.of:
        name_ticks(axes, "x", fitted.labels(column.variable.of))
    axes.set(xlabel=short(column.label), ylabel="probability" if histogram.whole else "density")
    axes.set_ylim(0, 1.06 * np.clip(curve.heights.max(), heights.max(), 3 * heights.max()))
