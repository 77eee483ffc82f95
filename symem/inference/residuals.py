"""Quantile residuals: Φ⁻¹(F(y)), where F is a cell's predictive distribution given its unit's earlier rows."""

from collections.abc import Callable

import numpy as np
from scipy.special import ndtri_exp
from sympy import S

from ..model.checked import CheckedModel, Draw
from ..runtime.engine import Engine
from ..runtime.schema import LOG_ZERO, Array, Arrays
from ..simulation.evaluator import At, Evaluator
from .filtering.filter import Block, Filter
from .filtering.plan import why_no_filter
from .jointly_normal import JointlyNormal
from .means import is_angle
from .tails import log_tails, point_of


def recorded_ranges(evaluator: Evaluator, draw: Draw) -> tuple[Array, Array]:
    """The least and the greatest value that each cell can have, [row, *axes]. A blank one has NaN."""
    at = At().spanning(draw.target.positions, evaluator.sizes)
    exact = np.where(
        evaluator.arrays.get(f"seen:{draw.var.name}", 1) > 0, evaluator.value(S(draw.recorded), at), np.nan
    )
    low = high = np.broadcast_to(exact, at.shape)
    for interval in draw.intervals:
        holds = np.greater(evaluator.value(S(interval.condition), at), 0) & ~np.isnan(exact)
        ends = zip((interval.low, interval.high), (low, high), strict=True)
        low, high = (np.where(holds, evaluator.value(S(end), at), others) for end, others in ends)
    is_blank = np.isinf(low) & np.isinf(high)
    return np.where(is_blank, np.nan, low), np.where(is_blank, np.nan, high)


def tails_at(block: Block, name: str, points: Array) -> tuple[Array, Array]:
    """The predictive log P(y ≤ v) and log P(y > v), for v of the shape [row, *axes]."""
    view, finite = block.given(block.plan.parents(name)), np.where(np.isfinite(points), points, 0.0)
    weights, logs = view.answers("tails", name, {point_of(block.plan.outcomes[name]): np.moveaxis(finite, 0, -1)})
    below, above = (view.cells(name, view.log_mean(weights, one)) for one in logs)
    ends = [np.isneginf(points), np.isposinf(points), np.isnan(points)]
    return np.select(ends, [-np.inf, 0, np.nan], below), np.select(ends, [0, -np.inf, np.nan], above)


def normal_score(below: Array, above: Array) -> Array:
    """Φ⁻¹ of a probability, from the logs of it and of its complement. The smaller has the more digits."""
    smaller = np.minimum(below, above)
    return np.asarray(np.where(below < above, 1, -1) * ndtri_exp(np.where(smaller < LOG_ZERO / 1e40, -np.inf, smaller)))


def quantile_residuals(
    model: CheckedModel, engine: Engine, theta: Arrays, warn: Callable[[str], None]
) -> tuple[Arrays, dict[str, str]]:
    """For each observation that has them, an array [row, *axes]; and for each other one, the reason.

    Where F jumps at a cell, or the cell is censored, they take the middle of the jump.
    """
    if cause := why_no_filter(engine):
        return JointlyNormal(model, engine.data, theta, cause).residuals(), {}
    source = Filter(model, engine, theta, {"tails": log_tails}, warn)
    evaluator, ranges = Evaluator.of(engine.data, theta), {}
    for draw in (draw for draw in model.draws if ("tails", draw.var.name) in source.plan.answers):
        low, high = recorded_ranges(evaluator, draw)
        if any(map(is_angle, draw.branches)):
            low = high = np.pi - (np.pi - low) % (2 * np.pi)
        is_smooth = all(branch.continuous for branch in draw.branches)
        ranges[draw.var.name] = low if is_smooth else np.nextafter(low, -np.inf), high

    def scores(block: Block) -> Arrays:
        found = {}
        for name, ends in ranges.items():
            low, high = (end[block.rows] for end in ends)
            tails = tails_at(block, name, high)
            if not np.array_equal(low, high, equal_nan=True):
                below, above = np.logaddexp(tails, tails_at(block, name, low)) - np.log(2)
                tails = below, above
            found[name] = normal_score(*tails)
        return found

    return source.read(scores) if ranges else {}, source.plan.refusals
