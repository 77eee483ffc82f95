"""Priors whose support ends where their density does not vanish, so that the maximum can lie on the edge."""

from __future__ import annotations

from collections.abc import Iterator

from sympy import S, oo

from ..algebra.functions import log
from ..algebra.nodes import variables
from ..model.checked import Branch, CheckedModel, Draw
from ..model.fixes import places_of
from ..runtime.schema import Fix
from .censoring import applied, support_of


def walled_priors(model: CheckedModel) -> Iterator[tuple[Draw, Branch]]:
    """A stationary point knows nothing of such an edge."""
    for prior in model.priors:
        for branch in prior.branches:
            repels = any(prior.var in variables(call) for call in S(branch.log_density).atoms(log))
            if branch.family is not None and branch.support != 1 and not repels:
                yield prior, branch


def inner_points(model: CheckedModel) -> Iterator[Fix]:
    """For each such prior whose bounds are numbers, a value between them, from which a search can set out."""
    for prior, branch in walled_priors(model):
        assert branch.family is not None
        low, high = (applied(end, branch, prior.target) for end in support_of(branch.family))
        if low.is_number and high.is_number:
            value = (low + high) / 2 if high - low < oo else low + 1 if low > -oo else high - 1
            yield Fix(prior.var.name, places_of(prior.target.positions), float(value))
