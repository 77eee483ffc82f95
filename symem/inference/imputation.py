"""The posterior mean and sd of each missing cell, and each cell's fitted value. Arrays are laid out as the data are."""

from collections.abc import Sequence

import numpy as np
from sympy import Expr, S

from ..algebra.nodes import Same, fresh
from ..model.checked import Draw
from ..runtime.schema import Array, Arrays
from .expectation import Case, Expectations
from .means import are_angles, lacks_total, mean_of, moments_given, probability_of, resultant_of


def fitted(expectations: Expectations, theta: Arrays, name: str) -> Array:
    """The posterior mean of E[y | latents]: a direction for an angle, and the most likely level for a category."""
    draw = _draw_of(expectations, name)
    if draw.var.domain == "level":
        level = fresh(str(draw.var.of))
        cases = [(branch.guard, probability_of(draw, branch, level)) for branch in draw.branches]
        return _likeliest(*_means(expectations, theta, draw, [cases], level))
    if are_angles(draw):
        return np.asarray(np.arctan2(*_resultants(expectations, theta, draw)))
    cases = [(branch.guard, mean_of(draw, branch, expectations.families)) for branch in draw.branches]
    return _means(expectations, theta, draw, [cases])[0]


def imputed(expectations: Expectations, theta: Arrays, name: str) -> Array:
    """What each cell would be filled with if it were missing; NaN where there is no mean."""
    draw = _draw_of(expectations, name)
    if lacks_total(draw):
        return np.full(expectations.data.arrays[name].shape, np.nan)
    if draw.var.role != "latent":
        return fitted(expectations, theta, name)
    if draw.var.domain != "level":  # it is a parent with gaps, of which its children tell too
        return _means(expectations, theta, draw, [[(S.One, draw.target)]])[0]
    level = fresh(str(draw.var.of))
    return _likeliest(*_means(expectations, theta, draw, [[(Same(draw.target, level), S.One)]], level))


@np.errstate(all="ignore")
def imputed_sd(expectations: Expectations, theta: Arrays, name: str) -> Array:
    """The sd about that. For an angle it is the circular sd."""
    draw = _draw_of(expectations, name)
    if lacks_total(draw):
        return imputed(expectations, theta, name)
    if are_angles(draw):
        return circular_sd(*_resultants(expectations, theta, draw))
    moments = [(branch.guard, *moments_given(draw, branch, expectations.families)) for branch in draw.branches]
    moments = [(S.One, draw.target, S.Zero)] if draw.var.role == "latent" else moments
    centre = draw.target if draw.var.domain == "real" else 0  # a gap holds its column's mean, so little cancels
    first = [(guard, mean - centre) for guard, mean, _ in moments]
    second = [(guard, (mean - centre) ** 2 + variance) for guard, mean, variance in moments]
    shift, square = _means(expectations, theta, draw, [first, second])
    return np.asarray(np.sqrt(np.maximum(square - shift**2, 0)))


def circular_sd(sine: Array, cosine: Array) -> Array:
    """From the means of sin x and cos x."""
    return np.asarray(np.sqrt(-np.log(sine**2 + cosine**2)))


def _draw_of(expectations: Expectations, name: str) -> Draw:
    return next(draw for draw in expectations.draws if draw.var.name == name)


def _means(
    expectations: Expectations, theta: Arrays, draw: Draw, outputs: Sequence[Sequence[Case]], *first: Expr
) -> list[Array]:
    computed, stored = (*first, *draw.axes, *draw.plates), (*first, *draw.target.positions[1:], draw.plates[-1])
    values = expectations.compiled(draw.plates, outputs, (*first, *draw.axes))(theta)
    return [value.transpose([computed.index(index) for index in stored]) for value in values]


def _resultants(expectations: Expectations, theta: Arrays, draw: Draw) -> list[Array]:
    outputs = [[(branch.guard, resultant_of(branch)[n]) for branch in draw.branches] for n in range(2)]
    return _means(expectations, theta, draw, outputs)


def _likeliest(chances: Array) -> Array:
    return np.where(np.isnan(chances).any(axis=0), np.nan, chances.argmax(axis=0))
