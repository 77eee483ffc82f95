"""Rows as points: one outcome against another, and an outcome against an input."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import combinations, product

import numpy as np
from matplotlib.axes import Axes

from ...runtime.schema import Array
from ..structure import numeric_outcomes, parents
from .canvas import ACCENT, INK, MOST_PANELS, Chart, add_legend, colour, short
from .fitted import Column, Fitted, some_of

_MOST_POINTS = 3000
_MOST_LINES = 60
_COLOURED = " Each row has the colour of its most probable class."


def scatters(fitted: Fitted) -> Iterator[Chart]:
    columns = fitted.columns(numeric_outcomes(fitted.schema))
    if len(columns) < 2 or fitted.classes is None:
        return
    pairs, rows = list(combinations(columns[:4], 2)), _sample(fitted)

    def draw(panels: list[Axes]) -> None:
        for axes, (x, y) in zip(panels, pairs, strict=True):
            _points(fitted, axes, x, y, rows)
        add_legend(panels[0])

    caption = (
        _COLOURED.strip() + some_of(4, len(columns), "columns") + some_of(len(rows), len(columns[0].values), "rows")
    )
    yield Chart("Classes", caption, draw, len(pairs))


def regressions(fitted: Fitted) -> Iterator[Chart]:
    if fitted.schema.sequential:
        return
    pairs: list[tuple[Column, Column]] = []
    for outcome in numeric_outcomes(fitted.schema):
        inputs = parents(fitted.model, outcome.name, "input")
        measured = [v for v in inputs if v.domain in ("real", "positive") and v.dims[:1] == (fitted.schema.rows,)]
        varying = (x for x in fitted.columns(measured) if np.ptp(x.values))  # a design matrix has an intercept
        pairs += product(varying, fitted.columns([outcome]))
    shown, rows = pairs[:MOST_PANELS], _sample(fitted)
    lines = [list(_lines(fitted, x, y, rows)) for x, y in shown]

    def draw(panels: list[Axes]) -> None:
        for axes, (x, y), own in zip(panels, shown, lines, strict=True):
            _points(fitted, axes, x, y, rows)
            axes.set_ylim(axes.get_ylim())
            width, alpha = (0.9, 0.6) if len(own) > 8 else (1.6, 1.0)
            for along, means, shade in own:
                axes.plot(along, means, color=shade, linewidth=width, alpha=alpha)
        add_legend(panels[0])

    if shown:
        whose = "of each group" if fitted.schema.factors else "of each class" if fitted.classes else "of the outcome"
        caption = f"The data, with the fitted mean {whose}." if any(lines) else "The data, against each input."
        caption += _COLOURED * bool(fitted.classes) + some_of(len(shown), len(pairs), "pairs")
        if any(lines) and fitted.schema.factors:
            caption += some_of(_MOST_LINES, fitted.data.sizes[fitted.schema.plates[1]], "groups' lines")
        yield Chart(
            "Outcome and inputs", caption + some_of(len(rows), len(shown[0][0].values), "rows"), draw, len(shown)
        )


def _sample(fitted: Fitted) -> Array:
    count = fitted.data.sizes[fitted.schema.rows]
    return np.sort(np.random.default_rng(0).choice(count, min(count, _MOST_POINTS), replace=False))


def _points(fitted: Fitted, axes: Axes, x: Column, y: Column, rows: Array) -> None:
    weights = fitted.data.weights[fitted.schema.rows]
    area, even = 16 if len(rows) < 500 else 6, np.ptp(weights) == 0
    names = fitted.state_names(fitted.classes) if fitted.classes else [""]
    for n, name in enumerate(names):
        own = rows if fitted.row_classes is None else rows[fitted.row_classes[rows] == n]
        areas = area if even else area * np.clip(weights[own] / weights.mean(), 0.2, 20)
        dots = axes.scatter(x.values[own], y.values[own], areas, color=colour(n), alpha=0.7, linewidths=0, gid=name)
        dots.set_rasterized(len(rows) > (1000 if even else 200))  # which keeps an SVG small
    axes.set(xlabel=short(x.label), ylabel=short(y.label))


def _lines(fitted: Fitted, x: Column, y: Column, rows: Array) -> Iterator[tuple[Array, Array, str]]:
    """The mean of y along x, where that is all that it depends on within a class or a group."""
    schema, classes = fitted.schema, fitted.classes
    read = parents(fitted.model, y.variable.name, "input", "observed", "latent")
    others = [v for v in read if v not in (x.variable, classes) and v.name not in schema.factors]
    varies = fitted.data.arrays[x.variable.name].size > len(x.values) or any(schema.rows in v.dims for v in others)
    if varies or schema.is_crossed or not fitted.has_mean(y.variable):
        return
    if schema.factors:
        groups = fitted.data.arrays[schema.factors[0]]
        for group in np.unique(groups)[:_MOST_LINES]:
            own = _ascending(x, np.flatnonzero(groups == group))
            shade = ACCENT if fitted.row_classes is None else colour(fitted.row_classes[own[0]])
            yield x.values[own], fitted.mean(y, own), shade
        return
    rows = _ascending(x, rows)
    if classes is None:
        yield x.values[rows], fitted.mean(y, rows), INK
        return
    for n in range(len(fitted.state_names(classes))):
        yield x.values[rows], fitted.mean(y, rows, {classes.name: n}), colour(n)


def _ascending(x: Column, rows: Array) -> Array:
    return rows[np.argsort(x.values[rows])]
