"""Split and merge (Ueda and others, 2000): starts that differ from a fit in three of its components.

With many components, a local maximum has two of them in one cluster, and one that spans two. EM cannot mend that.
"""

from collections.abc import Iterator
from itertools import count, cycle

import numpy as np

from ..schema import Array
from .features import Points
from .partitions import halves


def regroupings(posterior: Array, points: Points, rng: np.random.Generator) -> Iterator[Array]:
    """Endless changes to a `posterior` [state, member] with three or more states, the most promising first.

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
