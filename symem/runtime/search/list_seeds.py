"""Guessed posteriors for a latent that picks one item of its row's list."""

from collections.abc import Callable

import numpy as np

from ..data.dataset import Dataset
from ..data.lists import Lists, lists_in
from ..schema import Array, Variable, firsts_of

_MOST_CLASSES = 32  # with more levels than this, the rows are not clustered


def list_seeds(
    data: Dataset, latent: Variable, turns: Array, classes: Callable[[int], Array], rng: np.random.Generator
) -> Lists:
    """Probabilities [start, place in the list, row]. One turn in four gives every item of a list the same.

    Of the others, some draw them at random, and some favour the level that `classes(turn)` gives the row.
    """
    dim = str(data.schema.list_of(latent))
    lengths = data.arrays[dim].astype(np.intp)
    starts = np.cumsum(lengths) - lengths
    odds = np.ones((len(turns), lengths.sum()))
    levels = np.arange(odds.shape[1]) - np.repeat(starts, lengths)
    if latent.among:
        odds *= lists_in(data.arrays, firsts_of(latent.among)).flat()
        levels = lists_in(data.arrays, latent.among).flat()
    for own, turn in zip(odds, turns.tolist(), strict=True):
        if turn % 2 and latent.among and data.sizes[str(latent.of)] <= _MOST_CLASSES:
            own *= np.where(levels == np.repeat(classes(turn // 2).ravel(), lengths), 1.0, rng.uniform(0.02, 0.2))
        elif turn % 4:
            own *= rng.standard_exponential(len(own)) + 1e-3
    if latent.name in data.seen:
        other = np.repeat(data.seen[latent.name] > 0, lengths) & (
            levels != np.repeat(data.arrays[latent.name], lengths)
        )
        odds[:, other] *= 1e-9
    odds /= np.repeat(np.add.reduceat(odds, starts, axis=1), lengths, axis=1)
    return Lists(odds, starts, lengths, data.sizes[dim], dim, 0.0)
