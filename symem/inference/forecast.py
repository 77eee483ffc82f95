"""Forecasts: the predictive distribution of the rows after each sequence's last, given all its data."""

from collections.abc import Callable, Sequence
from functools import cache, partial

import numpy as np
from scipy.optimize.elementwise import find_root
from scipy.special import ndtri
from sympy import Expr

from ..algebra.nodes import fresh
from ..model.checked import Branch, CheckedModel, Draw, Family
from ..model.domains import DISCRETE
from ..runtime.data.dataset import Dataset
from ..runtime.engine import Engine
from ..runtime.errors import ModelError, OptionError
from ..runtime.schema import COUNTS, Array, Arrays, Variable, is_sound
from .autoregression import LEVEL, forecast_by_paths
from .columns import ColumnNames, Columns, as_table
from .filtering.filter import Block, Filter, by_sd
from .filtering.plan import outcomes_of, why_no_filter
from .future import Future
from .imputation import circular_sd
from .jointly_normal import JointlyNormal
from .means import are_angles, lacks_total, moments_given, probability_of, resultant_of
from .residuals import normal_score, tails_at
from .tails import log_tails

EngineOn = Callable[[Dataset], tuple[Engine, Arrays]]
_MOST_PAIRS = 1e7
_level_of = cache(fresh)


def forecast(model: CheckedModel, future: Future, engine_on: EngineOn, warn: Callable[[str], None]) -> Arrays:
    """The columns of `predict --ahead`, with the sequences in the order of the input."""
    for name in (name for name, draw in outcomes_of(model).items() if lacks_total(draw)):
        raise OptionError(f"--ahead: the model does not give the total of a future row of '{name}'")
    by_paths = any(_needs_paths(variable, future) for variable in model.schema.having("observed"))
    try:
        if not by_paths:
            try:
                engine, theta = engine_on(future.data)
            except ModelError:
                if not (by_paths := any(variable.read for variable in model.schema.having("observed"))):
                    raise
        if by_paths:
            _require_a_past(future)
            engine, theta = engine_on(future.past())
        if not is_sound(engine.unit_logliks(theta)).all():
            raise OptionError(f"--ahead: the fit gives no probability to these data: {engine.explain_unsound(theta)}")
        found = (forecast_by_paths if by_paths else _by_filter)(model, engine, theta, future, warn)
    except ModelError as error:
        raise OptionError(f"--ahead: this model has no forecast, as {str(error).splitlines()[0]}") from None
    order = np.argsort(np.repeat(future.places, future.ahead), kind="stable")
    return as_table((name, column[order]) for name, column in _columns(model, future, found))


def _needs_paths(variable: Variable, future: Future) -> bool:
    """The E-step cannot take a blank continuous cell that others read. For a count, it sums over pairs of values."""
    cells, seen = future.data.arrays[variable.name], future.data.seen[variable.name]
    if not str(variable.states).startswith(COUNTS):
        return variable.must_be_filled
    return bool(seen[..., future.steps == 0].all() and cells.size * cells.max() ** 2 > _MOST_PAIRS)


def _require_a_past(future: Future) -> None:
    assert future.data.first is not None
    if (empty := np.flatnonzero(future.steps[future.data.first > 0])).size:
        which = "the table" if future.names is None else f"the sequence {future.names[empty[0]]!r}"
        raise OptionError(f"--ahead: {which} has no observation for its autoregression to start from")


def _columns(model: CheckedModel, future: Future, found: Arrays) -> Columns:
    schema, names, outcomes = model.schema, ColumnNames(future.data), outcomes_of(model)
    found = {key: np.moveaxis(value, 0, -1) for key, value in found.items()}
    if future.names is not None:
        yield names.sources(str(schema.by))[0], np.repeat(future.names, future.ahead)
    yield "ahead", future.steps[future.steps > 0]
    for variable in map(schema.variables.__getitem__, outcomes):
        for at, column in names.cells(variable, own_name=True):
            if variable.of:
                yield from names.chances(column, variable.of, found[f"probability:{variable.name}"], at)
            keys = (key for key in ("mean", "sd", "lower", "upper") if f"{key}:{variable.name}" in found)
            yield from ((f"{column}_{key}", found[f"{key}:{variable.name}"][at]) for key in keys)
    yield from names.marginals((one for one in schema.having("latent") if one.name not in outcomes), found)


def _summary(draw: Draw, branch: Branch, families: dict[str, Family]) -> Sequence[Expr]:
    if draw.var.domain == "level":
        return [probability_of(draw, branch, _level_of(draw.var.of))]
    return resultant_of(branch) if are_angles(draw) else moments_given(draw, branch, families)


def _by_filter(
    model: CheckedModel, engine: Engine, theta: Arrays, future: Future, warn: Callable[[str], None]
) -> Arrays:
    """A blank row's predictive distribution is the forecast. The keys are "MEANING:NAME", and the rows come first."""
    if cause := why_no_filter(engine):
        return JointlyNormal(model, engine.data, theta, cause).forecast(future.steps > 0, ndtri((1 + LEVEL) / 2))
    source = Filter(model, engine, theta, {"summary": _summary, "tails": log_tails}, warn, whole_units=True)
    plan, wanted = source.plan, future.steps > 0
    for name in (name for name in plan.outcomes if ("summary", name) not in plan.answers):
        raise ModelError(plan.refusals[name])

    def read(block: Block) -> Arrays:
        found = block.given(plan.outcomes).marginals()
        for name, draw in plan.outcomes.items():
            view = block.given(plan.parents(name))
            weights, values = view.answers("summary", name, {})
            if draw.var.domain == "level":
                found[f"probability:{name}"] = view.cells(name, view.mean(weights, *values), _level_of(draw.var.of))
            elif are_angles(draw):
                sine, cosine = (view.cells(name, view.mean(weights, value)) for value in values)
                found |= {f"mean:{name}": np.arctan2(sine, cosine), f"sd:{name}": circular_sd(sine, cosine)}
            else:
                mean, sd = (view.cells(name, value) for value in view.mixed(weights, *values))
                found |= {f"mean:{name}": mean, f"sd:{name}": sd}
                centre = np.where(wanted[block.rows], mean.T, np.nan).T
                for key, side in (("lower", -1), ("upper", 1)) if ("tails", name) in plan.answers else ():
                    score, is_whole = side * ndtri((1 + LEVEL) / 2), draw.var.domain in DISCRETE
                    found[f"{key}:{name}"] = _quantiles(partial(tails_at, block, name), score, centre, sd, is_whole)
        return found

    return source.read(read, wanted, by_sd)


def _quantiles(
    tails: Callable[[Array], tuple[Array, Array]], score: float, mean: Array, sd: Array, is_whole: bool
) -> Array:
    """For each cell that has a mean, the least value at which the distribution function reaches Φ(score)."""
    cells = np.flatnonzero(np.isfinite(mean))
    centre, unit = mean.ravel()[cells], np.where(sd > 0, sd, 1.0).ravel()[cells]
    width, unit = (np.maximum(unit, 1), np.ones(len(cells))) if is_whole else (np.ones(len(cells)), unit)

    def value(x: Array, at: Array) -> Array:
        return np.floor(centre[at] + x) if is_whole else centre[at] + unit[at] * x

    def excess(x: Array, at: Array) -> Array:
        points = np.full(mean.shape, np.nan)
        points.flat[cells[at]] = value(x, at)
        return np.clip(normal_score(*tails(points)).flat[cells[at]], -10, 10) - score

    every, width = np.arange(len(cells)), 7 * width  # enough by Cantelli's inequality, if there is an sd
    for _ in range(30 if np.isnan(sd.ravel()[cells]).any() else 0):
        if not (is_short := (excess(-width, every) > 0) | (excess(width, every) < 0)).any():
            break
        width = np.where(is_short, 8 * width, width)
    tolerances = {"xatol": 0.5 if is_whole else 1e-9, "fatol": 1e-9}
    root = find_root(excess, (-width, width), args=(every,), tolerances=tolerances)
    low, high = (value(end, every) for end in root.bracket)
    is_jump = np.abs(root.f_x) > 1e-6
    # A point mass is found to within the tolerance, and is nearly always at a whole number.
    point = np.where((low <= np.floor(high)), np.floor(high), high)
    found = np.full(mean.shape, np.nan)
    found.flat[cells] = np.where(root.success, np.where(is_jump, point, value(root.x, every)), np.nan)
    return found
