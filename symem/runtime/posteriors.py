"""Each latent's marginal posterior, turned from the engine's order to the user's."""

from collections.abc import Callable

import numpy as np

from .data.dataset import Dataset
from .data.lists import Lists, lists_in
from .engine import Engine
from .errors import DataError
from .schema import TABLE, Array, Arrays, Variable, is_sound

Amendment = Callable[[dict[str, Arrays]], dict[str, Arrays]]  # of `Engine.marginals`


def by_value(data: Dataset, latent: Variable, chances: Array | Lists) -> Array:
    """A latent's probabilities [value, ..., plate], from those of its states, which may be the places in a list."""
    if not (isinstance(chances, Lists) and latent.among):
        return np.asarray(chances)
    whole, rows = np.zeros((data.sizes[str(latent.of)], len(chances.starts))), np.arange(len(chances.starts))
    np.add.at(whole, (lists_in(data.arrays, latent.among).flat(), np.repeat(rows, chances.lengths)), chances.flat())
    return whole


def likeliest(data: Dataset, latent: Variable, chances: Lists) -> Array:
    """[row]: the most probable value of a latent whose states are the places in a list."""
    flat = chances.flat()
    is_lower = flat < np.repeat(chances.across_items(np.fmax, flat), chances.lengths)
    best = chances.across_items(np.minimum, np.where(is_lower, len(flat), np.arange(len(flat))))
    return np.asarray(items_of(data, latent, chances)[best])


def items_of(data: Dataset, latent: Variable, chances: Lists) -> Array:
    """The value of the latent that each of `chances.flat()` is for."""
    if latent.among:
        return lists_in(data.arrays, latent.among).flat()
    ends = np.cumsum(chances.lengths)
    return np.asarray(np.arange(ends[-1]) - np.repeat(ends - chances.lengths, chances.lengths))


def latent_posteriors(engine: Engine, theta: Arrays, amended: Amendment = dict) -> dict[str, Array | Arrays]:
    """With S = 1: probabilities [*declared axes, state] for a discrete latent, and else its `mean` and `sd`.

    Where the states are the places in a list, each row has an array of its own.
    """
    with np.errstate(all="ignore"):
        if not is_sound(engine.evaluate(theta)[1]).all():
            raise DataError(f"the fit gives these data no probability: {engine.explain_unsound(theta)}")
        marginals = amended(engine.marginals(theta))
    found: dict[str, Array | Arrays] = {}
    # A variable that is censored between two bounds is declared as a latent, but has no posterior of its own.
    for latent in (latent for latent in engine.data.schema.having("latent") if latent.name in marginals):
        plate = engine.data.schema.plate_of(latent)
        order = 0 if plate == TABLE else np.argsort(engine.data.members[plate])
        if engine.data.schema.list_of(latent):
            found[latent.name] = lists_in(marginals[latent.name], "probability")[0].split()[order]
            continue
        parts = {key: np.moveaxis(value[0], -1, 0)[order] for key, value in marginals[latent.name].items()}
        found[latent.name] = np.moveaxis(parts["probability"], int(plate != TABLE), -1) if latent.of else parts
    return found
