"""The mass of a distribution in an interval, by a fixed rule that shares nothing with the fitter's formulas."""

from __future__ import annotations

import numpy as np

from ...model.checked import Branch, Interval
from ...model.intervals import contains, support_of
from ...runtime.schema import LOG_ZERO, Array
from ...simulation.evaluator import At, Evaluator, log_sum_exp
from ...simulation.grid import MASS_TOLERANCE

_STEP = 1 / 20
_NODES = np.arange(-4, 4.01, _STEP)  # of the double-exponential rule
_COUNTS = np.arange(600.0)


def between(free: Array, low: Array | float, high: Array | float) -> tuple[Array, Array]:
    """Values inside an interval, and the log of their derivative."""
    up, down = np.logaddexp(0, free), np.logaddexp(0, -free)
    kinds = [np.isinf(low) & np.isinf(high), np.isinf(high), np.isinf(low)]
    value = np.select(kinds, [free, low + np.exp(free), high - np.exp(free)], low + (high - low) * np.exp(-down))
    return value, np.select(kinds, [0 * free, free, free], np.log(np.subtract(high, low)) - up - down)


def log_mass(branch: Branch, interval: Interval, evaluator: Evaluator, at: At) -> Array:
    """log P(interval). What a user's density lacks of a mass of 1 lies above every bound."""
    if branch.family is None:
        return np.where(evaluator.value(contains(interval, branch.arguments[0].value), at), 0.0, LOG_ZERO)
    if interval.low.is_infinite and interval.high.is_infinite:
        return np.zeros(())
    mass = log_sum_exp(log_terms(branch, interval, evaluator, at), 0)
    if interval.high.is_infinite and not branch.family.built_in:
        head = log_sum_exp(log_terms(branch, Interval(interval.condition, high=interval.low), evaluator, at), 0)
        mass = np.where(1 - np.exp(head) - np.exp(mass) > MASS_TOLERANCE, np.log(-np.expm1(head)), mass)
    return mass


def jensen_bound(
    branch: Branch, interval: Interval, evaluator: Evaluator, old: Evaluator, at: At
) -> tuple[Array, Array]:
    """log P(interval) at the `old` parameters; and the mean there of how much the log-density has risen since."""
    terms, old_terms = (log_terms(branch, interval, each, at) for each in (evaluator, old))
    mass = log_sum_exp(old_terms, 0)
    return mass, np.where(old_terms - mass > -100, np.exp(old_terms - mass) * (terms - old_terms), 0.0).sum(axis=0)


def log_terms(branch: Branch, interval: Interval, evaluator: Evaluator, at: At) -> Array:
    """The logs of the terms of the rule or of the sum, on a new first axis."""
    family = branch.family
    assert family is not None
    formals = zip(family.formals, branch.arguments, strict=True)
    own = Evaluator({formal.var.name: np.asarray(evaluator.value(argument.value, at)) for formal, argument in formals})
    first, last = (own.value(end, At()) for end in support_of(family))
    low, high = (
        np.maximum(evaluator.value(interval.low, at), first),
        np.minimum(evaluator.value(interval.high, at), last),
    )
    if family.is_discrete:
        x = np.ceil(low) + _COUNTS.reshape(-1, *[1] * at.depth)
        log_weights = np.where(x <= high, 0.0, -np.inf)
    else:
        t = _NODES.reshape(-1, *[1] * at.depth)
        halves = [(low, 0.0), (0.0, high)] if np.all(np.isinf(low) & np.isinf(high)) else [(low, high)]
        x, slope = map(np.concatenate, zip(*(between(np.sinh(t), *ends) for ends in halves), strict=True))
        log_weights = np.where(low < high, slope + np.log(np.concatenate([np.cosh(t)] * len(halves)) * _STEP), -np.inf)
    own.arrays[family.x.var.name] = x
    heights = np.where(own.value(family.support, At()), own.value(family.log_density, At()) + log_weights, -np.inf)
    return np.where(np.isnan(heights), -np.inf, heights)
