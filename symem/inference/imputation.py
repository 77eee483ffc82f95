"""The posterior mean of each missing cell, or its most likely level."""

import numpy as np
from sympy import S

from ..algebra.nodes import Same, fresh
from ..model.checked import Draw
from ..runtime.schema import Array, Arrays
from .expectation import Expectations
from .means import mean_of, probability_of, resultant_of


def imputed(expectations: Expectations, theta: Arrays, name: str) -> Array:
    """An observed variable's array with its gaps filled, as floats; NaN where there is no mean."""
    cells, gaps = expectations.data.arrays[name], expectations.data.seen[name] == 0
    draw = next(draw for draw in expectations.draws if draw.var.name == name)
    computed = (*draw.axes, *draw.plates)
    bound = (*draw.target.positions[1:], draw.plates[-1])
    values = _best_guess(expectations, draw, theta)
    return np.where(gaps, values.transpose([computed.index(index) for index in bound]), cells)


def _best_guess(expectations: Expectations, draw: Draw, theta: Arrays) -> Array:
    """[*draw.axes, *draw.plates]."""
    is_latent = draw.var.role == "latent"  # a parent with gaps, of which its children tell too
    if is_latent and draw.var.domain != "level":
        return expectations.compiled(draw.plates, [[(S.One, draw.target)]], ())(theta)[0]
    if draw.var.domain == "level":
        level = fresh(str(draw.var.of))
        cases = [(branch.guard, probability_of(draw, branch, level)) for branch in draw.branches]
        cases = [(Same(draw.target, level), S.One)] if is_latent else cases
        (chances,) = expectations.compiled(draw.plates, [cases], (level, *draw.axes))(theta)
        return np.where(np.isnan(chances).any(axis=0), np.nan, chances.argmax(axis=0))
    resultants = [resultant_of(draw, branch) for branch in draw.branches]
    if any(resultants):
        # A branch that is no angle, such as a uniform background, points nowhere.
        pairs = [(b.guard, parts) for b, parts in zip(draw.branches, resultants, strict=True) if parts]
        outputs = [[(guard, parts[n]) for guard, parts in pairs] for n in range(2)]
        return np.asarray(np.arctan2(*expectations.compiled(draw.plates, outputs, ())(theta)))
    cases = [(branch.guard, mean_of(draw, branch, expectations.families)) for branch in draw.branches]
    return expectations.compiled(draw.plates, [cases], draw.axes)(theta)[0]
