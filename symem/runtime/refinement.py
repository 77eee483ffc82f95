"""Choosing the cheapest rule of quadrature under which the log-likelihood is right, by comparison with the next."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from .schema import Array, Arrays, is_sound
from .solvers.quadrature import Method, Rule

if TYPE_CHECKING:
    from .engine import Engine

TOLERANCE = 1e-3  # of the log-likelihood
_ROUNDING = 1e-11  # of one unit's log-likelihood, relative to its size

# Calls a function with the engine of each part of the table, and gives the results.
OverParts = Callable[[Callable[["Engine"], Any]], list[Any]]


def sufficient_rule(over_parts: OverParts, rules: Sequence[Rule], theta: Arrays) -> tuple[Rule, float]:
    """The first of `rules` that agrees with the next at theta (S = 1), or else the last but one; and its error."""
    for rule, finer in zip(rules, rules[1:], strict=False):
        if (error := rule_error(over_parts, rule, finer, theta)) <= TOLERANCE / 2:
            break
    return rule, error


def rule_error(over_parts: OverParts, rule: Rule, finer: Rule, theta: Arrays) -> float:
    """How far the log-likelihood moves between two rules: |Σ d| + sqrt(Σ d²), over the units' weighted changes d.

    The second term keeps errors of opposite signs from hiding each other. Weights count as at least 1 on average.
    """
    signed, squared, weight, count = np.sum(over_parts(partial(_changes, rule, finer, theta)), axis=0)
    error = (abs(signed) + np.sqrt(squared)) * (count / weight if 0 < weight < count else 1)
    return float(error) if np.isfinite(error) else np.inf


@np.errstate(all="ignore")
def _changes(rule: Rule, finer: Rule, theta: Arrays, engine: Engine) -> Array:
    """Σ d, Σ d², and the total weight and the number of the units that count."""
    rough = engine.with_rule(rule).evidence(theta)[0]
    exact = engine.with_rule(finer).evidence(theta, survey=True)[0]
    change = np.where(np.abs(exact - rough) <= _ROUNDING * (1 + np.abs(exact)), 0, exact - rough)
    # Only panels, which need no mode, can tell a unit that is impossible from one on which the rule failed.
    unsound = np.where(is_sound(rough) | is_sound(exact) | (rule.method != Method.PANELS), np.inf, 0)
    change = np.where(is_sound(rough) & is_sound(exact), change, unsound)
    weights = engine.data.weights[engine.data.schema.plates[-1]]
    weighted = np.where(weights > 0, weights * change, 0)
    return np.array([weighted.sum(), (weighted**2).sum(), weights.sum(), np.count_nonzero(weights)])
