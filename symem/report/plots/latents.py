"""The posteriors of latents: along a series, across groups, and as the cause of each item."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from ...runtime.schema import Array, Arrays, Variable
from ..structure import parents
from .canvas import ACCENT, DATA, INK, MOST_PANELS, Chart, add_legend, colour, name_ticks, short
from .fitted import Column, Fitted, some_of

_MOST_STEPS = 1500
_MOST_TRACKS = 3  # of outcomes, and of latents
_MOST_GROUPS = 200
_MOST_NAMED = 40
_MOST_CURVES = 12

Entry = tuple[Variable, tuple[int, ...]]


def _entries(fitted: Fitted, latents: list[Variable]) -> list[Entry]:
    charted = filter(fitted.has_few_values, latents)
    return [(v, at) for v in charted for at in np.ndindex(*(fitted.data.sizes[dim] for dim in v.dims[1:]))]


def _chances(marginal: Arrays, at: tuple[int, ...]) -> Array:
    """One entry's probabilities, as [state, plate]."""
    return np.moveaxis(marginal["probability"], 0, -2)[at]


def series(fitted: Fitted) -> Iterator[Chart]:
    schema, first = fitted.schema, fitted.data.first
    if first is None:
        return
    outcomes = fitted.columns([v for v in schema.having("observed") if v.dims[0] == schema.rows])
    entries = _entries(fitted, [v for v in schema.having("latent") if schema.plate_of(v) == schema.rows])
    columns, tracks = outcomes[:_MOST_TRACKS], entries[:_MOST_TRACKS]
    begins = np.flatnonzero(first)
    rows = np.arange(min(_MOST_STEPS, begins[20] if len(begins) > 20 else len(first)))

    def draw(panels: list[Axes]) -> None:
        for axes, column in zip(panels, columns, strict=False):
            _outcome(fitted, axes, column, rows)
        for axes, entry in zip(panels[len(columns) :], tracks, strict=True):
            _track(fitted, axes, entry, rows)
        for axes in panels:
            axes.vlines(begins[1:] + 0.5, 0, 1, transform=axes.get_xaxis_transform(), color=INK, linewidth=0.5)
            axes.set_xlim(0.5, len(rows) + 0.5)
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
            axes.label_outer()
        panels[-1].set_xlabel(short(schema.rows))
        add_legend(panels[0])

    caption = "The data in order."
    if any(fitted.has_mean(column.variable) for column in columns):
        caption += " The dark line is the fitted mean, with each latent at its posterior mean or mode."
    caption += " Below are the states' posterior probabilities." * any(v.of for v, _ in tracks)
    caption += " A band is two posterior standard deviations either side." * any(not v.of for v, _ in tracks)
    caption += " Upright lines part the sequences." * (len(begins) > 1) + some_of(len(rows), len(first), "rows")
    caption += some_of(len(columns), len(outcomes), "columns") + some_of(len(tracks), len(entries), "latents")
    yield Chart("Along the series", caption, draw, len(columns) + len(tracks), across=1, height=1.9)


def _outcome(fitted: Fitted, axes: Axes, column: Column, rows: Array) -> None:
    values, size = column.values[rows], 14 if len(rows) < 300 else 5
    axes.plot(rows + 1, values, color=DATA, linewidth=0.8, zorder=0)
    for n, name in enumerate(fitted.state_names(fitted.classes) if fitted.classes else ["data"]):
        own = rows if fitted.row_classes is None else rows[fitted.row_classes[rows] == n]
        axes.scatter(own + 1, values[own], size, color=colour(n), linewidths=0, gid=name)
    if fitted.has_mean(column.variable):
        style = "steps-mid" if fitted.classes else "default"
        axes.plot(rows + 1, fitted.mean(column, rows), color=INK, linewidth=1.1, drawstyle=style, gid="fitted mean")
    if column.variable.of:
        name_ticks(axes, "y", fitted.labels(column.variable.of))
    axes.set_ylabel(short(column.label))


def _track(fitted: Fitted, axes: Axes, entry: Entry, rows: Array) -> None:
    (latent, at), found = entry, fitted.marginals[entry[0].name]
    if latent.of:
        chances = _chances(found, at)[:, rows]
        colours = [colour(n) for n in range(len(chances))]
        edges, doubled = (rows[:, None] + [0.5, 1.5]).ravel(), np.repeat(chances, 2, axis=1)
        bands = axes.stackplot(edges, doubled, colors=colours, alpha=0.8, linewidth=0)
        if latent != fitted.classes:
            axes.legend(bands, map(short, fitted.state_names(latent)), loc="upper left", bbox_to_anchor=(1, 1))
        axes.set(ylim=(0, 1), ylabel=f"P({short(fitted.entry_name(latent, at))})")
    else:
        mean, sd = found["mean"][at][rows], found["sd"][at][rows]
        axes.fill_between(rows + 1, mean - 2 * sd, mean + 2 * sd, color=ACCENT, alpha=0.2, linewidth=0)
        axes.plot(rows + 1, mean, color=ACCENT)
        axes.set_ylabel(short(fitted.entry_name(latent, at)))


def group_effects(fitted: Fitted) -> Iterator[Chart]:
    for latent in fitted.schema.having("latent"):
        if fitted.schema.plate_of(latent) in fitted.schema.groups:
            entries, count = _entries(fitted, [latent]), fitted.data.sizes[latent.dims[0]]
            shown = entries[:MOST_PANELS]
            what = "probabilities" if latent.of else "mean, with 1.96 sd either side. The line is their average"
            caption = f"Each group's posterior {what}." + some_of(_MOST_GROUPS, count, "groups, evenly spread in rank,")
            caption += some_of(len(shown), len(entries), "entries")
            yield Chart(
                f"{latent.name} for each {latent.dims[0]}", caption, partial(_groups, fitted, shown), len(shown)
            )


def _groups(fitted: Fitted, entries: list[Entry], panels: list[Axes]) -> None:
    for axes, (latent, at) in zip(panels, entries, strict=True):
        found, plate = fitted.marginals[latent.name], latent.dims[0]
        chances = _chances(found, at) if latent.of else None
        order = np.argsort(found["mean"][at] if chances is None else np.arange(len(chances)) @ chances, kind="stable")
        order = order[np.linspace(0, len(order) - 1, min(len(order), _MOST_GROUPS)).round().astype(int)]
        places = np.arange(len(order))
        if chances is None:
            spread = 1.96 * found["sd"][at][order]
            axes.errorbar(places, found["mean"][at][order], spread, fmt="o", color=ACCENT, ms=3.5, elinewidth=0.9)
            axes.axhline(found["mean"][at].mean(), color=INK, linewidth=0.7, zorder=0)
        else:
            tops = chances.cumsum(axis=0)[:, order]
            for n, name in enumerate(fitted.state_names(latent)):
                below = tops[n] - chances[n, order]
                axes.stairs(tops[n], np.arange(len(order) + 1) - 0.5, baseline=below, fill=True, fc=colour(n), gid=name)
            axes.set(ylim=(0, 1), xlim=(-0.5, len(order) - 0.5))
        labels = fitted.labels(plate)
        if len(order) <= _MOST_NAMED:
            name_ticks(axes, "x", [labels[n] for n in order])
        else:
            axes.set_xticks([])
        name = short(fitted.entry_name(latent, at))
        axes.set(xlabel=f"{short(plate)}, in order", ylabel=f"P({name})" if latent.of else name)
    add_legend(panels[0])


def response_curves(fitted: Fitted) -> Iterator[Chart]:
    """Where several items of a row depend on one continuous latent, and on no other data."""
    for outcome in fitted.schema.having("observed"):
        read = parents(fitted.model, outcome.name, "input", "observed", "latent")
        if len(outcome.dims) == 2 and len(read) == 1 and fitted.has_mean(outcome) and not outcome.joint:
            (cause,) = read
            if cause.role == "latent" and not cause.of and cause.dims == (fitted.schema.plate_of(cause),):
                columns = fitted.columns([outcome])
                caption = f"The mean of each column of {outcome.name}, given {cause.name}."
                caption += some_of(_MOST_CURVES, len(columns), "columns")
                yield Chart("Response curves", caption, partial(_curves, fitted, cause, columns[:_MOST_CURVES]))


def _curves(fitted: Fitted, latent: Variable, columns: list[Column], panels: list[Axes]) -> None:
    (axes,), mean, sd = panels, fitted.marginals[latent.name]["mean"], fitted.marginals[latent.name]["sd"]
    low, high = (mean - 2 * sd).min(), (mean + 2 * sd).max()
    low = low if latent.domain == "real" else max(low, mean.min() / 100)
    grid = np.linspace(low, min(high, 1.0) if latent.domain == "probability" else high, 60)
    for n, column in enumerate(columns):
        means = [fitted.mean(column, np.zeros(1, dtype=np.intp), {latent.name: value})[0] for value in grid]
        axes.plot(grid, means, color=colour(n), linestyle="-" if n < 10 else "--", gid=column.label)
    axes.set(xlabel=short(latent.name), ylabel=f"mean of {short(columns[0].variable.name)}")
    add_legend(axes)
