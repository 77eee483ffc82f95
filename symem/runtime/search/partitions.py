"""Guessed classes for a discrete latent. No one way of splitting suits every model, so starts take turns."""

from collections.abc import Callable

import numpy as np

from ..schema import Array
from .features import Points

PointView = Callable[[Array], Array]  # standardised points -> the coordinates in which they are clustered

_MOST_SPARE, _POINTS_FOR_A_CENTRE, _FOR_A_MEDIAN = 32, 50, 1000


def _observed_view(points: Points, rng: np.random.Generator) -> PointView:
    return lambda block: block[points.observed]


def _joint_view(points: Points, rng: np.random.Generator) -> PointView:
    return lambda block: block


def _other_view(points: Points, rng: np.random.Generator) -> PointView:
    """One that is unlike the observations as they stand."""
    return (_tempered_view if points.observed.all() else _joint_view)(points, rng)


def _residual_view(points: Points, rng: np.random.Generator) -> PointView:
    """Cluster on the least-squares residuals of the observations on the inputs, as a mixture of regressions needs."""
    if points.observed.all():
        return _tempered_view(points, rng)
    root = np.sqrt(points.share)
    inputs, observed = points.sample[~points.observed] * root, points.sample[points.observed] * root
    slopes = np.linalg.lstsq(inputs.T, observed.T, rcond=1e-8)[0].T
    return lambda block: block[points.observed] - slopes @ block[~points.observed]


def _tempered_view(points: Points, rng: np.random.Generator) -> PointView:
    """Cluster on asinh(5 (x − median)), which shortens long tails, so that outliers do not take all the centres."""
    middle = np.median(points.sample[points.observed, :: 1 + len(points.share) // _FOR_A_MEDIAN], axis=1, keepdims=True)
    return lambda block: np.arcsinh(5 * (block[points.observed] - middle))


def _distance_view(points: Points, rng: np.random.Generator) -> PointView:
    """The distance from one point, for classes that differ in spread."""
    origin = points.sample[points.observed][:, _draw_members(points.share, 1, rng)]
    return lambda block: np.sqrt(np.linalg.norm(block[points.observed] - origin, axis=0, keepdims=True))


def _draw_members(share: Array, count: int, rng: np.random.Generator) -> Array:
    cumulative = np.cumsum(share)
    return np.searchsorted(cumulative[:-1], rng.random(count) * cumulative[-1], side="right")


def _spread_centres(sample: Array, share: Array, known: list[Array], count: int, rng: np.random.Generator) -> Array:
    """k-means++, going on from any known centres."""
    centres, nearest, lengths = list(known), np.full(len(share), np.inf), (sample**2).sum(axis=0)
    for index in range(count):
        if index == len(centres):
            chance = share * nearest if index and nearest.any() else share
            centres.append(sample[:, _draw_members(chance, 1, rng)[0]])
        centre = centres[index]
        nearest = np.minimum(nearest, np.abs(lengths - 2 * centre @ sample + centre @ centre))
    return np.array(centres)


def _plus_plus_centres(sample: Array, share: Array, count: int, rng: np.random.Generator) -> Array:
    return _spread_centres(sample, share, [], count, rng)


def _settled(sample: Array, share: Array, centres: Array, rounds: int) -> tuple[Array, Array]:
    """The centres after some rounds of Lloyd's algorithm, and the share of each."""
    for _ in range(rounds):
        weight = np.zeros((len(centres), len(share)))
        weight[_nearest_centre(centres, sample), np.arange(len(share))] = share
        mass = weight.sum(axis=1)
        centres[mass > 0] = (weight @ sample.T)[mass > 0] / mass[mass > 0, None]
    return centres, mass


def _k_means_centres(sample: Array, share: Array, count: int, rng: np.random.Generator) -> Array:
    return _settled(sample, share, _plus_plus_centres(sample, share, count, rng), 5)[0]


def _merged_centres(sample: Array, share: Array, count: int, rng: np.random.Generator) -> Array:
    """k-means with centres to spare, and then Ward's merging. With just enough, it often misses a cluster."""
    spare = min(2 * count, _MOST_SPARE)
    step = max(len(share) // (_POINTS_FOR_A_CENTRE * (count + spare)), 1)
    sample, share = np.ascontiguousarray(sample[:, ::step]), share[::step]
    centres, mass = _settled(sample, share, _plus_plus_centres(sample, share, count + spare, rng), 1)
    for _ in range(spare):
        lengths, inverse = (centres**2).sum(axis=1), 1 / (mass + 1e-300)
        costs = (lengths + lengths[:, None] - 2 * centres @ centres.T) / (inverse + inverse[:, None])
        np.fill_diagonal(costs, np.inf)
        kept, gone = divmod(int(costs.argmin()), len(mass))
        mass[kept] += mass[gone]
        centres[kept] += (centres[gone] - centres[kept]) * mass[gone] / (mass[kept] + 1e-300)
        centres[gone], mass[gone] = centres[-1], mass[-1]
        centres, mass = centres[:-1], mass[:-1]
    return _settled(sample, share, centres, 2)[0]


def _few_row_centres(sample: Array, share: Array, count: int, rng: np.random.Generator) -> Array:
    return sample[:, _draw_members(share, 3 * count, rng)].reshape(-1, count, 3).mean(axis=2).T


def _nearest_centre(centres: Array, block: Array) -> Array:
    # Ties are common in discrete data. The tilt settles them the same way whatever the rounding.
    offset = 0.5 * (centres**2).sum(axis=1) + 1e-9 * np.arange(len(centres))
    return np.argmax(centres @ block - offset[:, None], axis=0)


_PARTITION_TURNS = (
    (_observed_view, _k_means_centres),
    (_joint_view, _few_row_centres),
    (_residual_view, _plus_plus_centres),
    (_joint_view, _plus_plus_centres),
    None,  # at random; not among the first four, which are all that large data get
    (_distance_view, _k_means_centres),
    (_observed_view, _plus_plus_centres),
    (_residual_view, _few_row_centres),
)
# The surest ways find much the same classes each time, so they take only one turn each.
_SUREST_TURNS = {0: (_observed_view, _merged_centres), 3: (_other_view, _merged_centres)}


def is_random_turn(turn: int) -> bool:
    """Whether this turn's partition ignores the data."""
    return _PARTITION_TURNS[turn % len(_PARTITION_TURNS)] is None


def partition(points: Points, count: int, turn: int, rng: np.random.Generator) -> Array:
    """A class for each member. The classes come in random order, as a model's states need not be exchangeable."""
    recipe = _SUREST_TURNS.get(turn) or _PARTITION_TURNS[turn % len(_PARTITION_TURNS)]
    if recipe is None:
        return rng.integers(count, size=points.count)
    view = recipe[0](points, rng)
    centres = rng.permutation(recipe[1](sample := view(points.sample), points.share, count, rng))
    return _nearest_centre(centres, sample) if len(points.share) == points.count else _assign(points, view, centres)


def halves(points: Points, share: Array, turn: int, rng: np.random.Generator) -> Array:
    """0 or 1 for each member: a cut through one class, whose weight at each sampled point is `share`."""
    view = (_observed_view, _observed_view, _observed_view, _residual_view, _distance_view)[turn % 5](points, rng)
    return _assign(points, view, _k_means_centres(view(points.sample), share, 2, rng))


def partition_by_labels(points: Points, count: int, labels: Array, known: Array, rng: np.random.Generator) -> Array:
    """A class for each member, about the means of the labelled ones. States with no label get centres elsewhere."""
    view = _observed_view(points, rng)
    states = [int(state) for state in np.unique(labels[known])]
    means = [view(points.at(np.flatnonzero(known & (labels == state))[:1000])).mean(axis=1) for state in states]
    order = np.array(states + [state for state in range(count) if state not in states])
    return order[_assign(points, view, _spread_centres(view(points.sample), points.share, means, count, rng))]


def _assign(points: Points, view: PointView, centres: Array) -> Array:
    return np.concatenate([_nearest_centre(centres, view(block)) for block in points.blocks()])
