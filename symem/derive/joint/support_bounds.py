"""Priors whose support ends where their density does not vanish, so that the maximum can lie on the edge."""

from __future__ import annotations

from collections.abc import Iterator

from sympy import Expr, S

from ...algebra.functions import log
from ...algebra.nodes import variables
from ...model.checked import Branch, CheckedModel, Draw
from ...model.intervals import applied, larger, smaller, support_of


def bounded_priors(model: CheckedModel) -> Iterator[tuple[Draw, Branch]]:
    """Each prior that is truncated, or whose density is above 0 at an end of its support, with its branch."""
    for prior in model.priors:
        for branch in prior.branches:
            repels = any(prior.var in variables(call) for call in S(branch.log_density).atoms(log))
            if branch.family is not None and (prior.truncation or (branch.support != 1 and not repels)):
                yield prior, branch


def bounds_of(prior: Draw, branch: Branch) -> tuple[Expr, ...]:
    """The lowest and highest value that such a prior allows, as far as its density states them."""
    assert branch.family is not None
    low, high = (applied(end, branch, prior.target) for end in support_of(branch.family))
    for kept in prior.truncation:
        low, high = larger(low, kept.low), smaller(high, kept.high)
    return low, high
