"""How many terms the sum over a count latent needs, found by comparing each number with its double."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from .data.dataset import Dataset
from .errors import FitError, ModelError
from .refinement import OverParts
from .schema import Array, Arrays, is_sound
from .solvers.quadrature import Rule

if TYPE_CHECKING:
    from .engine import Engine

OMITTED_SHARE = 1e-10  # of each unit's likelihood
_PRIOR_SHARE = 1e-3
_ROUNDING = 2e-15  # of a unit's log-likelihood, relative to its size
_MOST_TERMS, _MOST_FOR_EACH_DATUM = 1 << 12, 16


class _Shortfall(NamedTuple):
    """With a number of terms: how many units miss too much, how many priors do, and how many units are impossible."""

    terms: int
    units: int
    priors: int
    impossible: int


def terms_for_data(engine: Engine, over_parts: OverParts, theta: Arrays) -> int:
    """The terms to begin a search with: enough for every unit to be possible, with as many again to spare."""
    tried = []
    for found in _shortfalls(engine, over_parts, theta):
        tried.append(found)
        if not found.impossible:
            break
    best = min(tried, key=lambda found: found.impossible, default=None)
    return engine.rule.terms if best is None or best is tried[0] else 2 * best.terms


def sufficient_terms(engine: Engine, over_parts: OverParts, theta: Arrays) -> int:
    """The fewest terms, from the engine's own upwards, that omit less than `OMITTED_SHARE` at theta (S = 1)."""
    enough, terms = [], engine.rule.terms
    for found in _shortfalls(engine, over_parts, theta):
        terms = found.terms
        enough += [found] * (not found.units)
        if not (found.units or found.priors or found.impossible):
            return terms
    if enough and enough[-1].terms == terms:  # what else is amiss, more terms did not mend
        return min(enough, key=lambda found: (found.impossible, found.priors)).terms
    names = " and ".join(f"'{name}'" for name in engine.outline.counts)
    raise FitError(
        f"the sum over the counts of {names} needs more than {terms:,} terms, which is the limit for this model and "
        "these data. If the likelihood keeps rising as the counts grow, the data do not bound them: fix a parameter, "
        "or give one a prior"
    )


def covering(engine: Engine, theta: Arrays) -> Engine:
    """An engine on data in memory, with as many terms as theta needs there."""
    if not engine.outline.counts:
        return engine
    return engine.with_rule(engine.rule._replace(terms=sufficient_terms(engine, lambda work: [work(engine)], theta)))


def _shortfalls(engine: Engine, over_parts: OverParts, theta: Arrays) -> Iterator[_Shortfall]:
    terms, most = engine.rule.terms, _most_terms(engine.data)
    while terms <= max(most, engine.rule.terms):
        try:
            counted = np.sum(over_parts(partial(_counted, engine.rule._replace(terms=terms), theta)), axis=0)
        except ModelError:  # too many joint states
            return
        yield _Shortfall(terms, *map(int, counted))
        terms *= 2


def _most_terms(data: Dataset) -> float:
    """A search that runs off towards ever larger counts must end, so they are held to the scale of the data."""
    numbers = (v for v in data.schema.having("observed", "input", "const") if not v.of and not data.schema.is_list(v))
    largest = max((np.abs(data.arrays[v.name]).max(initial=0) for v in numbers if v.name in data.arrays), default=0)
    return max(_MOST_TERMS, _MOST_FOR_EACH_DATUM * float(largest))


@np.errstate(all="ignore")
def _counted(rule: Rule, theta: Arrays, engine: Engine) -> Array:
    """The three counts of a `_Shortfall`, on one part of the table."""
    engines = [engine.with_rule(rule._replace(terms=terms)) for terms in (rule.terms, 2 * rule.terms)]
    fewer, more = (one.unit_logliks(theta)[0] for one in engines)
    close = is_sound(fewer) & (np.abs(more - fewer) <= OMITTED_SHARE / 2 + _ROUNDING * np.abs(more))
    masses = zip(*(one.log_prior_masses(theta) for one in engines), strict=True)
    priors = sum(np.count_nonzero(larger - smaller > _PRIOR_SHARE) for smaller, larger in masses)
    return np.array([np.count_nonzero(is_sound(more) & ~close), priors, np.count_nonzero(~is_sound(fewer))])
