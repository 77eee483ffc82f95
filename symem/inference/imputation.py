"""The posterior mean of each missing cell, or its most likely level."""

import numpy as np
from sympy import S

from ..algebra.nodes import Var, fresh
from ..model.checked import CheckedModel, Draw
from ..runtime.schema import Array, Arrays
from .expectation import Expectations
from .means import mean_of, needs_summing, probability_of, resultant_of

_COUNTS = "#counts"
_BLOCK = 256
_MOST_COUNT = 1_000_000


def imputed(expectations: Expectations, theta: Arrays, name: str) -> Array:
    """An observed variable's array with its gaps filled, as floats; NaN where there is no mean."""
    model, cells, gaps = expectations.model, expectations.data.arrays[name], expectations.data.seen[name] == 0
    draw = next(draw for draw in expectations.draws if draw.var.name == name)
    computed = (*draw.axes, *draw.plates)
    bound = (*draw.target.positions[1:], draw.plates[-1])
    wanted = gaps.transpose([bound.index(index) for index in computed])
    values = _best_guess(model, expectations, draw, theta, wanted)
    return np.where(gaps, values.transpose([computed.index(index) for index in bound]), cells)


def _best_guess(model: CheckedModel, expectations: Expectations, draw: Draw, theta: Arrays, wanted: Array) -> Array:
    """[*draw.axes, *draw.plates]."""
    if draw.var.domain == "level":
        level = fresh(str(draw.var.of))
        cases = [(branch.guard, probability_of(draw, branch, level)) for branch in draw.branches]
        (chances,) = expectations.compiled(draw.plates, [cases], (level, *draw.axes))(theta)
        return np.where(np.isnan(chances).any(axis=0), np.nan, chances.argmax(axis=0))
    resultants = [resultant_of(model, branch) for branch in draw.branches]
    if any(resultants):
        # A branch that is no angle, such as a uniform background, points nowhere.
        pairs = [(b.guard, parts) for b, parts in zip(draw.branches, resultants, strict=True) if parts]
        outputs = [[(guard, parts[n]) for guard, parts in pairs] for n in range(2)]
        return np.asarray(np.arctan2(*expectations.compiled(draw.plates, outputs, ())(theta)))
    direct = [branch for branch in draw.branches if not needs_summing(model, branch)]
    cases = [(branch.guard, mean_of(model, draw, branch, expectations.families)) for branch in direct]
    (mean,) = expectations.compiled(draw.plates, [cases], draw.axes)(theta)
    return mean if len(direct) == len(draw.branches) else mean + _summed(model, expectations, draw, theta, wanted)


def _summed(model: CheckedModel, expectations: Expectations, draw: Draw, theta: Arrays, wanted: Array) -> Array:
    """Σ x p(x) over the branches that are users' distributions of counts, until nothing is left of their mass."""
    branches, step = [branch for branch in draw.branches if needs_summing(model, branch)], fresh(_COUNTS)
    count = Var(_COUNTS, "param", (_COUNTS,), "count").at(step)
    outputs = [[(b.guard, probability_of(draw, b, count)) for b in branches], [(b.guard, S.One) for b in branches]]
    expected = expectations.compiled(draw.plates, outputs, (step,), **{_COUNTS: _BLOCK})
    mass, mean = np.zeros(wanted.shape), np.zeros(wanted.shape)
    for start in range(0, _MOST_COUNT, _BLOCK):
        counts = np.arange(start, start + _BLOCK, dtype=float)
        chances, whole = expected(theta | {_COUNTS: counts[None]})
        part = np.tensordot(counts, chances, 1)
        mass, mean = mass + chances.sum(axis=0), mean + part
        unfinished = (whole[0] - mass > 1e-6) | (part > 1e-10 * mean)
        if not (unfinished & wanted).any():
            break
    return np.where(unfinished, np.nan, mean)
