"""Responses with few values: the fit to their whole table, and to the table of each pair."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

import numpy as np
from scipy.special import chdtrc
from sympy import S

from ...model.checked import Branch, CheckedModel, Draw
from ...model.ordinal import ORDINAL
from ...runtime.data.dataset import Dataset
from ...runtime.data.tiles import can_be_cut
from ...runtime.engine import Engine
from ...runtime.schema import Array, Arrays, is_sound
from ...simulation.evaluator import At, Evaluator
from ...simulation.units import copied, unit_edges
from ..resampling import EngineMaker, unit_weights
from .saturated import saturated_chances

_FEWEST_IN_A_CELL = 5  # on average, for the chi-squared law
_MOST_CELLS = 1e15
_MOST_FILLINGS = 5_000_000  # of the gaps, over all the distinct patterns
_MOST_PAIR_NUMBERS = 100_000_000  # in the made-up rows from which the pairs' tables are found
_NUMBERS_AT_ONCE = 1 << 20


class Unsuited(Exception):
    """Why a check is left out."""


@dataclass(frozen=True)
class Item:
    """One column of responses. `values` is -1 in a missing cell, and `counts` says how many values each row allows."""

    name: str
    at: tuple[int, ...]
    label: str
    values: Array
    counts: Array


def column_label(data: Dataset, name: str, at: tuple[int, ...]) -> str:
    """The column of the file that an entry of an observed variable was read from, or else the entry's name."""
    dims, sources = data.schema.variables[name].dims[1:], data.columns.get(name, [])
    shape = tuple(data.sizes[dim] for dim in dims)
    if len(sources) == math.prod(shape):
        return sources[int(np.ravel_multi_index(at, shape)) if at else 0]
    levels = (data.levels[dim][n] if dim in data.levels else str(n) for dim, n in zip(dims, at, strict=True))
    return f"{name}[{', '.join(levels)}]" if at else name


def finite_items(model: CheckedModel, data: Dataset, theta: Arrays, drop_absent: bool) -> list[Item]:
    """The columns of responses, if each has finitely many values. With `drop_absent`, an item has only those seen."""
    schema, evaluator, items = data.schema, Evaluator.of(data, theta), []
    rows = np.arange(data.sizes[schema.rows])
    if any(draw.intervals and not draw.is_cut or draw.truncation for draw in model.draws) or schema.lists:
        return []
    for draw in (draw for draw in model.draws if draw.var.role == "observed"):
        name, variable = draw.var.name, schema.variables[draw.var.name]
        if variable.joint or variable.dims[0] != schema.rows:
            return []
        cells = np.where(data.seen.get(name, 1), data.arrays[name], -1)
        for at in np.ndindex(cells.shape[:-1]):
            where = At(dict(zip(draw.target.positions, (rows, *at), strict=True)), 1)
            counts = [_value_count(data, draw, branch, evaluator, where) for branch in draw.branches]
            if any(count is None for count in counts):
                return []
            most = np.max([np.broadcast_to(count, rows.shape) for count in counts], axis=0).astype(np.intp)
            values = cells[at].astype(np.intp)
            if drop_absent and variable.of:
                most[:] = len(np.unique(values[values >= 0]))
            items.append(Item(name, at, column_label(data, name, at), values, most))
    return items if all(item.counts.max() > 1 for item in items[:1]) else []


def _value_count(data: Dataset, draw: Draw, branch: Branch, evaluator: Evaluator, at: At) -> Any:
    """How many values a branch allows in each row; None if they have no end."""
    variable = data.schema.variables[draw.var.name]
    if variable.domain in ("level", "binary"):
        return data.sizes[variable.of] if variable.of else 2
    if branch.name in ORDINAL:
        return data.sizes[branch.arguments[1].axes[0].dim] + 1
    if branch.name == "Delta":
        return 1 if len(draw.branches) > 1 else None
    if branch.name in ("Binomial", "BetaBinomial"):
        try:
            return evaluator.value(S(branch.arguments[0].value), at) + 1
        except KeyError:  # the number of trials is latent
            return None
    return 2 if branch.name == "Bernoulli" else None


def _kinds(columns: list[Array], count: int) -> Array:
    """A number for each distinct row of these arrays [..., row]."""
    table = np.vstack([np.zeros((1, count)), *(np.reshape(column, (-1, count)) for column in columns)])
    return np.unique(table.T, axis=0, return_inverse=True)[1].ravel()


def _conditions(data: Dataset) -> list[Array]:
    """All that a row's probabilities are conditional on."""
    schema = data.schema
    inputs = [
        v for v in schema.having("input") if v.name not in schema.factors and v.dims[:1] and v.dims[0] in schema.plates
    ]
    found = [data.arrays[v.name][..., data.lying_in(schema.rows, v.dims[0])] for v in inputs]
    return found if data.first is None else [*found, data.first]


def _unit_kinds(data: Dataset, rows: Array) -> Array:
    """The same for units, from the kinds of their rows."""
    if data.unit_starts is None:
        return rows
    numbers: dict[bytes, int] = {}
    return np.array(
        [numbers.setdefault(unit.tobytes(), len(numbers)) for unit in np.split(rows, data.unit_starts[1:-1])]
    )


def whole_table(model: CheckedModel, engine: Engine, theta: Arrays, items: list[Item], n_params: int) -> dict[str, Any]:
    """G² = 2 Σ n log(n / m) and χ² = Σ (n − m)² / m, over every pattern of a unit's responses, seen or not.

    Units with the same inputs form a stratum, with a table of its own. In one of N units, m is N times the pattern's
    probability. So with r the ratio of a unit's probability in the saturated model to that in the fit, G² = 2 Σ log r
    and χ² = Σ (r − 1), and those serve with gaps too. `p_value` is that of G², and is None where the table is sparse.
    """
    data, schema = engine.data, engine.data.schema
    if not can_be_cut(schema) or len(schema.groups) > 1 or data.n_units == 1 or schema.repeats_rows:
        raise Unsuited("no two independent units have the same probabilities")
    if model.events or any(latent.name in data.seen for latent in schema.having("latent")):
        raise Unsuited("something is known of the latents, beside the responses")
    if engine.outline.objective == "elbo":
        raise Unsuited("there is only a bound on each pattern's probability")
    count, weights = data.sizes[schema.rows], unit_weights(data)
    given = _kinds(_conditions(data), count)
    stratum = _unit_kinds(data, given)
    pattern = _unit_kinds(data, _kinds([given, *(item.values for item in items)], count))
    if weights.sum() < 2 * (stratum.max() + 1):
        raise Unsuited("few units share their inputs")
    first, sizes = np.unique(pattern, return_index=True)[1], np.bincount(pattern, weights)
    first, sizes = first[sizes > 0], sizes[sizes > 0]
    stratum = np.unique(stratum[first], return_inverse=True)[1]
    values, counts = _responses(data, items, first, stratum)
    cells, fillings = np.array(
        [[c.prod(dtype=float), c[v < 0].prod(dtype=float)] for v, c in zip(values, counts, strict=True)]
    ).T
    if cells.max() > _MOST_CELLS:
        raise Unsuited(f"the table has over {_MOST_CELLS:.0e} cells")
    if fillings.sum() > len(first) + _MOST_FILLINGS:
        raise Unsuited(f"the gaps can be filled in over {_MOST_FILLINGS:,} ways")
    log_ratios = np.log(saturated_chances(values, counts, stratum, sizes)) - engine.unit_logliks(theta)[0][first]
    tables, complete = cells[np.unique(stratum, return_index=True)[1]], np.bincount(stratum, sizes * (fillings == 1))
    g2, df = max(2 * float(sizes @ log_ratios), 0.0), sum(map(int, tables)) - len(tables) - n_params
    is_dense = complete.all() and complete.sum() >= _FEWEST_IN_A_CELL * tables.sum()
    chi2 = max(float(sizes @ np.expm1(np.minimum(log_ratios, 600))), 0.0)
    return {"g2": g2, "chi2": chi2, "df": df, "p_value": float(chdtrc(df, g2)) if df > 0 and is_dense else None}


def _responses(data: Dataset, items: list[Item], units: Array, stratum: Array) -> tuple[list[Array], list[Array]]:
    """For each of these units, its responses in one line, as places among their levels or -1; and the counts of those.

    A response that a whole stratum lacks has the count 1.
    """
    places = np.transpose([np.where(i.values < 0, -1, np.searchsorted(_levels(i, data), i.values)) for i in items])
    counts, edges = np.transpose([item.counts for item in items]), unit_edges(data)
    spans, is_held = [slice(edges[unit], edges[unit + 1]) for unit in units], dict[int, Array]()
    for rows, own in zip(spans, stratum, strict=True):
        is_held[own] = is_held.get(own, False) | (places[rows] >= 0)
    held = [np.where(is_held[own], counts[rows], 1).ravel() for rows, own in zip(spans, stratum, strict=True)]
    return [places[rows].ravel() for rows in spans], held


def bivariate_residuals(
    engine_on: EngineMaker, data: Dataset, theta: Arrays, items: list[Item]
) -> list[dict[str, Any]]:
    """For each pair of columns, Pearson's χ² of their two-way table over its (R − 1)(C − 1), the largest first.

    The expected table is Σ P(both values | a row's inputs) over the rows that hold both. Each probability is the
    likelihood of a made-up row, in which every other cell is missing.
    """
    schema = data.schema
    if data.unit_starts is not None or not can_be_cut(schema):
        raise Unsuited("the rows are not independent and alike")
    if any(variable.read for variable in schema.having("observed")):
        raise Unsuited("one response depends on another")
    weights, stratum = data.weights[schema.rows], _kinds(_conditions(data), data.sizes[schema.rows])
    examples = np.unique(stratum, return_index=True)[1]
    levels = [_levels(item, data) for item in items]
    widths = np.array([len(own) for own in levels])
    cells = (widths.sum() ** 2 - (widths**2).sum()) // 2
    if int(cells) * len(examples) * len(items) > _MOST_PAIR_NUMBERS:
        raise Unsuited(f"their {cells:,} cells, for each of {len(examples):,} sets of inputs, are too many")
    pairs = [(a, b) for a, b in combinations(range(len(items)), 2) if min(widths[a], widths[b]) > 1]
    asked = np.array([(a, b, u, v) for a, b in pairs for u in levels[a] for v in levels[b]]).reshape(-1, 4)
    chances, found, done = _pair_chances(engine_on, data, theta, items, asked, examples), [], 0
    for a, b in pairs:
        one, other, size = items[a], items[b], widths[a] * widths[b]
        both = (one.values >= 0) & (other.values >= 0)
        cell = np.searchsorted(levels[a], one.values[both]) * widths[b] + np.searchsorted(levels[b], other.values[both])
        expected = chances[done : done + size] @ np.bincount(stratum, weights * both)
        observed, possible, done = np.bincount(cell, weights[both], size), expected > 0, done + size
        if both.any():
            chi2 = float(((observed - expected)[possible] ** 2 / expected[possible]).sum())
            df = int((widths[a] - 1) * (widths[b] - 1))
            found.append({"columns": [one.label, other.label], "chi2": chi2, "df": df, "residual": chi2 / df})
    return sorted(found, key=lambda pair: -pair["residual"])  # type: ignore[operator]


def _levels(item: Item, data: Dataset) -> Array:
    of = data.schema.variables[item.name].of
    lacks_some = of is not None and item.counts.max() < data.sizes[of]
    return np.unique(item.values[item.values >= 0]) if lacks_some else np.arange(item.counts.max())


def _pair_chances(
    engine_on: EngineMaker, data: Dataset, theta: Arrays, items: list[Item], asked: Array, examples: Array
) -> Array:
    """[cell, example row]. A line of `asked` has two items and a value of each."""
    names, total = dict.fromkeys(item.name for item in items), len(asked) * len(examples)
    step, chances = max(1, _NUMBERS_AT_ONCE // len(items)), np.zeros(total)
    for start in range(0, total, step):
        cell, example = np.divmod(np.arange(start, min(start + step, total)), len(examples))
        rows, (a, b, u, v) = copied(data, examples[example], np.arange(len(cell))), asked[cell].T
        arrays = {name: array for name, array in rows.arrays.items() if data.schema.variables[name].role != "latent"}
        seen, allowed = {name: np.zeros(arrays[name].shape) for name in names}, np.ones(len(cell), dtype=bool)
        for n, item in enumerate(items):
            values = np.where(a == n, u, np.where(b == n, v, -1))
            if data.schema.variables[item.name].of is None:  # a row may have fewer trials than the table has values
                allowed &= (fits := values < item.counts[examples[example]])
                values = np.where(fits, values, -1)
            seen[item.name][item.at] = values >= 0
            arrays[item.name][item.at] = np.where(values >= 0, values, arrays[item.name][item.at])
        engine = engine_on(replace(rows, arrays=arrays, seen={k: v for k, v in seen.items() if not v.all()}))
        engine.refine(theta)
        logliks = engine.unit_logliks(theta)[0]
        chances[start : start + step] = np.exp(np.where(is_sound(logliks) & allowed, logliks, -np.inf))
    return chances.reshape(len(asked), len(examples))
