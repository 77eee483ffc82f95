"""Changes to a fit's classes that EM cannot make, as guessed posteriors for further starts."""

import math
from collections.abc import Iterator
from itertools import combinations, count, cycle

import numpy as np

from ..schema import Array
from .features import Points, scored_points
from .partitions import halves, partition


def regroupings(posterior: Array, points: Points, rng: np.random.Generator) -> Iterator[Array]:
    """Split and merge (Ueda and others, 2000) of a `posterior` [state, member], the most promising first, without end.

    With three or more states, a local maximum may have two of them in one cluster, and one that spans two.
    Each merges two states, and uses the one that is freed to split a third. Pairs are ranked in turn by the overlap of
    their posteriors and by Ward's distance, and the states to split by their scatter.
    """
    weights, sample = posterior[:, points.members] * points.share, points.sample[points.observed]
    mass = weights.sum(axis=1) + 1e-300
    centres = weights @ sample.T / mass[:, None]
    lengths = (centres**2).sum(axis=1)
    widest = np.argsort(mass * lengths - weights @ (sample**2).sum(axis=0), kind="stable")
    first, second = np.triu_indices(len(posterior), 1)
    products = weights @ posterior[:, points.members].T
    norms = np.sqrt(np.diag(products)) + 1e-150
    overlap = products[first, second] / (norms[first] * norms[second])
    distance = lengths[first] + lengths[second] - 2 * (centres @ centres.T)[first, second]
    ward = distance / (1 / mass[first] + 1 / mass[second])
    rankings = cycle([np.argsort(-overlap, kind="stable"), np.argsort(ward, kind="stable")])
    ranks = ((pair, total - pair) for total in count() for pair in range(total + 1) for _ in range(2))
    for turn, (ranking, (pair_rank, split_rank)) in enumerate(zip(rankings, ranks, strict=False)):
        pair = ranking[pair_rank % len(ranking)]
        kept, freed = sorted((first[pair], second[pair]), key=lambda state: -mass[state])
        others = widest[(widest != kept) & (widest != freed)]
        split = others[split_rank % len(others)]
        moved, seed = posterior[split] * halves(points, weights[split], turn, rng), posterior.copy()
        seed[kept], seed[freed], seed[split] = posterior[kept] + posterior[freed], moved, posterior[split] - moved
        yield seed


def exchanges(posterior: Array, among: Array | bool = True) -> Iterator[Array]:
    """With each pair of states exchanged. Where the model treats them almost alike, each order has a maximum."""
    for first, second in combinations(range(len(posterior)), 2):
        seed = posterior.copy()
        seed[[first, second]] = posterior[[second, first]]
        yield np.where(among, seed, posterior)


def ill_fitted_levels(factors: list[Array], logliks: Array, weights: Array) -> Iterator[Array]:
    """The members at each level of the `factors` whose mean log-likelihood is two standard errors low, worst first.

    Where each class has an effect of its own for a level, the classes may have changed places at that level alone.
    """
    deviations = logliks - np.average(logliks, weights=weights)
    spread, found = np.sqrt(np.average(deviations**2, weights=weights)), []
    for n, codes in enumerate(factors):
        scores = np.bincount(codes, weights * deviations) / (spread * np.sqrt(np.bincount(codes, weights)))
        found += [(scores[level], n, level) for level in np.flatnonzero(scores < -2)]
    return (factors[n] == level for _, n, level in sorted(found))


def reassignments(posterior: Array, logliks: Array, points: Points, rng: np.random.Generator) -> Iterator[Array]:
    """With the most doubtful state given to a cluster of the members that fit worst, which may be a rare component."""
    freed = np.argmin((posterior**2).sum(axis=1) / (posterior.sum(axis=1) + 1e-300))
    others = (posterior + 1e-12) * (np.arange(len(posterior)) != freed)[:, None]
    ranked, most = np.argsort(logliks, kind="stable"), math.isqrt(len(logliks))
    for worst in (ranked[:most], ranked[: most // 3]):
        sides = partition(scored_points(points.at(worst)[points.observed], np.ones(len(worst)), rng), 2, 0, rng)
        for side in np.unique(sides):
            seed = others / others.sum(axis=0)
            seed[:, worst[sides == side]] = np.eye(len(seed))[:, [freed]]
            yield seed
