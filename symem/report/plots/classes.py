"""What sets latent classes apart: their densities, their courses over time, and the covariates that predict them."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from sympy import S

from ...algebra.nodes import Ref, Var
from ...model.checked import Draw
from ...runtime.errors import SymemError
from ...runtime.schema import Array, Arrays, Variable
from ...simulation.ancestral import draw_variables
from ...simulation.evaluator import At, as_stored
from ...simulation.units import copied, rows_of
from ..structure import draw_of, is_continuous, numeric_outcomes, parents
from .canvas import MOST_PANELS, Chart, add_legend, colour, name_ticks, short
from .distributions import Curve, draw_distribution, grid_of, histogram_of
from .fitted import Column, Fitted, some_of

_MOST_AVERAGED = 300  # rows, where a state's density depends on the row
_GRID = 80
_MOST_TIMES = 24
_MOST_COURSES = 150
_SIMULATED_ROWS = 40_000
_MOST_CLASSES = 10


@np.errstate(all="ignore")
def _density(fitted: Fitted, draw: Draw, values: Array, positions: tuple[Array | int, ...], given: Arrays) -> Array:
    """Of a draw, as [value, member], with the arrays that are `given` in place of the fit's."""
    evaluator, point = fitted.evaluator, Ref(Var("#value", "const", (), draw.var.domain, draw.var.of))
    evaluator = replace(evaluator, arrays=evaluator.arrays | given | {"#value": values[:, None]})
    at, total = At(dict(zip(draw.target.positions, positions, strict=True)), 2), np.zeros(())
    for branch in draw.branches:
        parts = (branch.guard, branch.support, branch.log_density)
        guard, support, log = (evaluator.value(S(part).xreplace({draw.target: point}), at) for part in parts)
        total = total + np.where(np.logical_and(guard, support), np.exp(log), 0.0)
    return np.broadcast_to(total, (len(values), np.size(positions[0])))


def state_densities(fitted: Fitted) -> Iterator[Chart]:
    """Along a chain. State k's part is Σ P(z = k | data) f(y | z = k) / n over the rows."""
    classes = fitted.classes
    if classes is None or not fitted.schema.sequential or classes.dims != (fitted.schema.rows,):
        return

    def has_formula(variable: Variable) -> bool:
        draw = draw_of(fitted.model, variable.name)
        unmixed = variable.domain in ("count", "binary", "level") or is_continuous(fitted.model, variable.name)
        whole = not (variable.joint or draw.intervals or draw.truncation)
        return whole and unmixed and parents(fitted.model, variable.name, "latent") == [classes]

    columns = fitted.columns([v for v in fitted.schema.having("observed") if has_formula(v)])
    chances = fitted.marginals[classes.name]["probability"] * fitted.data.weights[fitted.schema.rows]
    shown, rng = columns[:MOST_PANELS], np.random.default_rng(0)

    def part(column: Column, points: Array, state: int) -> Array:
        own = chances[state] * ~np.isnan(column.values)
        if not own.any():
            return np.zeros(len(points))
        rows = (
            np.flatnonzero(own)
            if len(own) <= _MOST_AVERAGED
            else rng.choice(len(own), _MOST_AVERAGED, p=own / own.sum())
        )
        shares = own[rows] if len(own) <= _MOST_AVERAGED else np.full(len(rows), own.sum() / len(rows))
        values = points.astype(np.intp) if column.variable.of else points
        draw, given = draw_of(fitted.model, column.variable.name), {classes.name: np.full(len(own), state)}
        return _density(fitted, draw, values, (rows, *column.at), given) @ shares

    def draw(panels: list[Axes]) -> None:
        for axes, column in zip(panels, shown, strict=True):
            histogram = histogram_of(fitted, column)
            points, total = grid_of(column, histogram), chances[:, ~np.isnan(column.values)].sum()
            parts = np.array([part(column, points, state) for state in range(len(chances))]) / total
            draw_distribution(fitted, axes, column, histogram, Curve(points, parts.sum(axis=0), parts), exact=True)
        add_legend(panels[0])

    if shown:
        caption = "The data in grey, and each state's distribution times its posterior share of the rows."
        yield Chart("State densities", caption + some_of(len(shown), len(columns), "columns"), draw, len(shown))


def class_probabilities(fitted: Fitted) -> Iterator[Chart]:
    """Where the class depends on inputs of its own plate, and on no other latent."""
    classes = fitted.classes
    if classes is None or fitted.schema.list_of(classes) or parents(fitted.model, classes.name, "latent", "observed"):
        return
    inputs = parents(fitted.model, classes.name, "input")
    if any(variable.dims[:1] != classes.dims or fitted.schema.is_list(variable) for variable in inputs):
        return
    columns = [column for column in fitted.columns(inputs) if np.ptp(column.values)]
    shown, weights, names = columns[:MOST_PANELS], fitted.data.weights[classes.dims[0]], fitted.state_names(classes)

    def typical(variable: Variable) -> Array:
        values = fitted.evaluator.arrays[variable.name]
        if variable.domain in ("real", "positive", "nonnegative", "probability"):
            return np.asarray(np.average(values, axis=0, weights=weights))
        return np.apply_along_axis(lambda codes: np.bincount(codes.astype(int), weights).argmax(), 0, values).astype(
            values.dtype
        )

    def panel(axes: Axes, column: Column) -> None:
        seen = np.unique(column.values)
        is_few = bool(column.variable.of) or len(seen) == 2
        grid = seen if is_few or column.variable.domain == "count" else np.linspace(seen[0], seen[-1], _GRID)
        given = {v.name: np.repeat(typical(v)[None], len(grid), axis=0) for v in inputs}
        np.moveaxis(given[column.variable.name], 0, -1)[column.at] = grid
        draw, members = draw_of(fitted.model, classes.name), np.arange(len(grid))
        for n, curve in enumerate(_density(fitted, draw, np.arange(len(names)), (members,), given)):
            axes.plot(grid, curve, "o:" if is_few else "-", color=colour(n), gid=names[n])
        if column.variable.of:
            name_ticks(axes, "x", fitted.labels(column.variable.of))
        axes.set(xlabel=short(column.label), ylabel=f"P({short(classes.name)})", ylim=(0, 1))

    def draw(panels: list[Axes]) -> None:
        for axes, column in zip(panels, shown, strict=True):
            panel(axes, column)
        add_legend(panels[0])

    if shown:
        caption = "Each class's probability before the responses are seen."
        caption += " The other inputs are at their means, or their commonest values." * (len(columns) > 1)
        yield Chart("Class probabilities", caption + some_of(len(shown), len(columns), "inputs"), draw, len(shown))


def trajectories(fitted: Fitted) -> Iterator[Chart]:
    """Where a class belongs to a group whose rows run over time, or to a row whose columns do."""
    schema, classes = fitted.schema, fitted.classes
    if classes is None or schema.is_one_unit or classes.dims != schema.plates[-1:] or schema.lists:
        return
    if (count := len(fitted.state_names(classes))) > _MOST_CLASSES or (schema.sequential and not schema.groups):
        return
    courses = [(v, *time) for v in schema.having("observed") if (time := _time_of(fitted, v))][:MOST_PANELS]
    try:
        means = [_class_means(fitted, classes, courses, state) for state in range(count)] if courses else []
    except SymemError:  # not every model can be simulated
        return

    def draw(panels: list[Axes]) -> None:
        for n, (axes, course) in enumerate(zip(panels, courses, strict=True)):
            _courses(fitted, classes, axes, *course, [own[n] for own in means])
        add_legend(panels[0])

    if courses:
        caption = "A thick line is a class's mean under the fit, by simulation. Dots are the data's means, weighted by "
        caption += "the class's posterior probability. Each thin line has the colour of its most probable class."
        yield Chart(
            "Class trajectories",
            caption + some_of(_MOST_COURSES, fitted.data.n_units, "thin lines"),
            draw,
            len(courses),
        )


def _time_of(fitted: Fitted, outcome: Variable) -> tuple[str, Array] | None:
    """The input or const that an outcome reads and that most often rises within a unit, shaped as the outcome is."""
    schema, data = fitted.schema, fitted.data
    if outcome.domain == "level" or outcome.joint or len(outcome.dims) != (1 if schema.groups else 2):
        return None
    read = [v for v in parents(fitted.model, outcome.name, "input", "const") if not v.of]
    if not schema.groups:
        times = [
            (v.name, data.arrays[v.name].reshape(len(data.arrays[v.name]), -1))
            for v in read
            if v.dims in (outcome.dims, outcome.dims[1:])
        ]
        rising = [
            (name, np.broadcast_to(t, data.arrays[outcome.name].shape))
            for name, t in times
            if (np.diff(t, axis=0) > 0).all()
        ]
        return rising[0] if rising else None
    within = np.diff(data.lying_in(schema.rows, schema.plates[-1])) == 0
    columns = fitted.columns([v for v in read if v.role == "input" and v.dims[:1] == (schema.rows,)])
    columns = [column for column in columns if len(np.unique(column.values)) > 2]
    rises = [np.count_nonzero(np.diff(column.values)[within] > 0) for column in columns]
    if not any(rises):
        return None
    return columns[int(np.argmax(rises))].label, columns[int(np.argmax(rises))].values


def _binned(times: Array, at: Array, values: Array, weights: Array) -> tuple[Array, Array]:
    """The weighted means of `at` and of `values`: at each of `times` if they are few, or between their quantiles."""
    edges = np.unique(times)
    edges = edges if len(edges) <= _MOST_TIMES else np.unique(np.quantile(times, np.arange(12) / 12))
    known = ~np.isnan(values)
    bins, weights = np.searchsorted(edges, at[known], side="right") - 1, np.broadcast_to(weights, at.shape)[known]
    totals = np.bincount(bins, weights)
    x, y = (np.bincount(bins, weights * each[known])[totals > 0] / totals[totals > 0] for each in (at, values))
    return x, y


def _class_means(
    fitted: Fitted, classes: Variable, courses: list[tuple[Variable, str, Array]], state: int
) -> list[tuple[Array, Array]]:
    """From units that are drawn by their probability of the class, put in it, and simulated."""
    data, rng = fitted.data, np.random.default_rng(0)
    chances = fitted.marginals[classes.name]["probability"][state] * data.weights[classes.dims[0]] + 1e-300
    count = math.ceil(_SIMULATED_ROWS * data.n_units / data.sizes[fitted.schema.rows])
    rows, owners = rows_of(data, rng.choice(data.n_units, count, p=chances / chances.sum()))
    like = copied(data, rows, owners)
    drawn = draw_variables(fitted.model, like, fitted.theta | {classes.name: np.full((1, like.n_units), state)}, rng)
    return [_binned(t, t[..., rows], as_stored(like, v.name, drawn[v.name]), np.ones(1)) for v, _, t in courses]


def _courses(
    fitted: Fitted,
    classes: Variable,
    axes: Axes,
    outcome: Variable,
    label: str,
    times: Array,
    means: list[tuple[Array, Array]],
) -> None:
    data, chances = fitted.data, fitted.marginals[classes.name]["probability"]
    values = np.where(data.seen.get(outcome.name, 1), data.arrays[outcome.name], np.nan)
    if outcome in numeric_outcomes(fitted.schema):
        units = np.random.default_rng(0).choice(data.n_units, min(data.n_units, _MOST_COURSES), replace=False)
        owned = (rows_of(data, unit[None])[0] for unit in units)
        points = (np.c_[times[..., rows].ravel(), values[..., rows].ravel()] for rows in owned)
        lines = [own[np.argsort(own[:, 0])] for own in (each[~np.isnan(each[:, 1])] for each in points)]
        shades = [colour(n) for n in chances[:, units].argmax(axis=0)]
        axes.add_collection(LineCollection(lines, colors=shades, linewidths=0.6, alpha=0.25))
    weights = fitted.on_rows(chances, classes.dims[0]) * data.weights[fitted.schema.rows]
    for n, name in enumerate(fitted.state_names(classes)):
        axes.plot(*means[n], color=colour(n), linewidth=2.6, gid=name)
        axes.plot(*_binned(times, times, values, weights[n]), "o", color=colour(n), ms=5.5, markeredgecolor="white")
    sources = data.columns.get(outcome.name, [])
    axes.set(xlabel=short(label), ylabel=short(sources[0] if len(sources) == 1 else outcome.name))
