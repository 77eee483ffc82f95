"""The log of a distribution's mass beyond a bound, and its derivatives, where no closed form is known."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from ..schema import LOG_ZERO, Array
from .count_rule import CountRule, build_count_rule
from .tail_rule import TailPanels, TailProblem, TailRule, build_tail_rule

_TAIL_TILE = 512
_TAIL_STEP = 0.01  # of a finite difference, in units of the argument's own scale
_LEAST_SHORTFALL = 1e-7  # of a mass from 1, which is no error of integration


@np.errstate(all="ignore")
def log_tail(
    log_density: Callable[..., Array],
    low: ArrayLike,
    high: ArrayLike,
    upper: bool,
    bound: ArrayLike,
    *arguments: ArrayLike,
    orders: tuple[int, ...] = (),
    counts: bool = False,
    defective: bool = False,
) -> Array:
    """log ∫ exp(log_density(x, *arguments)) dx over the part of (low, high) above (`upper`) or below a finite bound.

    Everything broadcasts. `log_density` is elementwise, is given a selection of the elements, and so must take every
    array through `arguments`. The result is differentiated by the arguments at up to two positions, `orders`.
    It is NaN where the integral diverges, or where floats cannot resolve the density's peak.

    With `counts` it is the sum over the whole numbers from the bound to the end, both included. If the distribution
    may be `defective`, what its mass lacks of 1 lies above every bound, so that the upper tail is 1 - F.
    """
    values = [np.asarray(value, float) for value in (low, high, bound, *arguments)]
    shape = np.broadcast_shapes(*(value.shape for value in values))
    lows, highs, bounds, *columns = (np.broadcast_to(value, shape).ravel() for value in values)
    start = np.clip(bounds, lows, highs)
    end, edge = (highs, lows) if upper else (lows, highs)

    defined = np.isfinite(start) & ~np.isnan(sum(columns, end))
    empty = (start == end) & (not counts)
    result = np.where(empty, 0.0 if orders else LOG_ZERO, np.nan)
    wanted, build = np.flatnonzero(defined & ~empty), build_count_rule if counts else build_tail_rule
    for at in range(0, len(wanted), _TAIL_TILE):
        tile = wanted[at : at + _TAIL_TILE]
        # A shared argument stays a scalar, so that functions of it are worked out once.
        taken = [v.reshape(()) if v.size == 1 else column[tile] for v, column in zip(values[3:], columns, strict=True)]
        problem = TailProblem(log_density, taken, start[tile], end[tile], 1 if upper else -1, start[tile] == edge[tile])
        rule = build(problem)
        result[tile] = _tail_derivative(problem, rule, orders) if orders else _tail_value(problem, rule)
        if defective:
            head = TailProblem(log_density, taken, problem.start - counts, edge[tile], -1, problem.at_edge)
            lacking = 1 - np.exp(build(head).log_mass(head)) - np.exp(rule.log_mass(problem))
            if (short := lacking > _LEAST_SHORTFALL).any():
                head = head.part(short)
                rest = _Rest(build(head))
                result[tile[short]] = _tail_derivative(head, rest, orders) if orders else rest.log_mass(head)
    return result.reshape(shape)


@dataclass(frozen=True)
class _Rest:
    """1 less the mass that a rule finds."""

    rule: TailRule | CountRule

    @property
    def sample(self) -> TailPanels:
        return self.rule.sample

    def log_mass(self, problem: TailProblem) -> Array:
        return np.log(-np.expm1(self.rule.log_mass(problem)))


def _tail_value(problem: TailProblem, rule: TailRule | CountRule) -> Array:
    log_mass = rule.log_mass(problem)
    if np.isinf(log_mass).any():
        inside = rule.ends[0, 1] if isinstance(rule, TailRule) else problem.start
        invalid = np.isnan(problem.log_density(inside, *problem.arguments))
        return np.where(np.isinf(log_mass), np.where(invalid, np.nan, LOG_ZERO), log_mass)
    return log_mass


def _tail_derivative(problem: TailProblem, rule: TailRule | CountRule | _Rest, orders: tuple[int, ...]) -> Array:
    """Central differences at two step sizes, combined so that their leading errors cancel."""
    steps = {position: _argument_step(problem, rule.sample, position) for position in set(orders)}
    known: dict[tuple[float, ...], Array] = {}

    def difference(remaining: tuple[int, ...], size: float, moves: dict[int, float]) -> Array:
        if not remaining:
            key = tuple(moves.values())
            if key not in known:
                known[key] = rule.log_mass(_perturbed(problem, {at: moves[at] * steps[at] for at in moves}))
            return known[key]
        at, half = remaining[0], size / orders.count(remaining[0])
        ahead, behind = (difference(remaining[1:], size, moves | {at: moves[at] + move}) for move in (half, -half))
        return (ahead - behind) / (2 * half * steps[at])

    still = dict.fromkeys(steps, 0.0)
    return (4 * difference(orders, 0.5, still) - difference(orders, 1.0, still)) / 3


def _perturbed(problem: TailProblem, moves: dict[int, Array]) -> TailProblem:
    arguments = [value + moves[at] if at in moves else value for at, value in enumerate(problem.arguments)]
    return replace(problem, arguments=arguments)


def _argument_step(problem: TailProblem, nodes: TailPanels, position: int) -> Array:
    """For each element, a step in one argument over which the log density bends a little, wherever the mass lies.

    The argument's size is only a first guess: a location may be 0, or a billion times the spread.
    """
    count = len(problem.start)
    x, owner = nodes.x, nodes.owner
    heights = problem.height(x, owner)
    terms, top = heights + nodes.log_weights, np.full(count, -np.inf)
    np.maximum.at(top, owner, terms.max(axis=0))
    weights = np.exp(terms - top[owner])
    total = np.bincount(owner, weights.sum(axis=0), count)

    def mean(values: Array) -> Array:
        return np.bincount(owner, np.where(weights > 1e-12, weights * values, 0).sum(axis=0), count) / total

    def spread(values: Array) -> Array:
        return np.sqrt(mean((values - mean(values)[owner]) ** 2))

    value = np.broadcast_to(np.abs(problem.arguments[position]), count)
    step = _power_of_two(_TAIL_STEP * np.where(value == 0, 1, value))
    settled, ceiling = ~np.isfinite(top), np.full(count, np.inf)
    for _ in range(40):
        ahead, behind = (_perturbed(problem, {position: move}).height(x, owner) - heights for move in (step, -step))
        slope, bend = (ahead - behind) / 2, ahead + behind
        # How far the step reshapes the density, and how far from linear it is. 1e-5 keeps the latter above the noise.
        reshaping = np.maximum(spread(slope), np.sqrt(spread(bend)))
        size = np.maximum(reshaping, mean(np.abs(bend)) / (mean(np.abs(slope)) + 1e-5)) / _TAIL_STEP
        size = np.where(np.isfinite(size), size, 16)  # the step left the argument's domain
        ceiling = np.where(size > 2, step / 2, ceiling)
        proposed = np.minimum(_power_of_two(step / np.clip(size, 1e-4, 1e4)), ceiling)
        proposed = np.maximum(proposed, 2 * np.spacing(value))
        settled |= ((size > 0.4) & (size <= 2)) | (proposed == step)
        if settled.all():
            break
        step = np.where(settled, step, proposed)
    return step


def _power_of_two(x: Array) -> Array:
    """The nearest one, which can be added to an argument without rounding."""
    return np.exp2(np.round(np.log2(x)))
