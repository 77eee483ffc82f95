"""Components that are empty, or equal to each other, where EM ended."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from ..data.dataset import Dataset
from ..engine import Engine, over_parts
from ..schema import Array
from .surface import mean_weight


def listing(names: list[str], most: int = 6) -> str:
    """Such as "a, b and c"."""
    shown = names if len(names) <= most else [*names[: most - 1], f"{len(names) - most + 1} more"]
    return " and ".join([", ".join(shown[:-1]), shown[-1]] if len(shown) > 1 else shown)


@dataclass(frozen=True)
class StateSums:
    """Sums of one discrete latent's posterior probabilities."""

    mass: Array  # weighted, for each state
    products: Array  # for each pair of states
    lightest: float  # the weight of the lightest unit


def class_latents(data: Dataset) -> list[str]:
    """The discrete latents whose states are components, and not the values of a count or the places in a list."""
    names = [v.name for v in data.schema.having("latent") if v.of and (v.of[0] != "#" or data.sizes[v.of] == 2)]
    return [name for name in names if not data.schema.list_of(data.schema.variables[name])]


def state_sums(engine: Engine, flat: Array) -> dict[str, StateSums]:
    """For each of the `class_latents`."""
    names = class_latents(engine.data)
    lightest_copy = mean_weight(engine) if engine.copies > 1 else np.inf
    parts = over_parts(engine, partial(_sums_of_part, names, flat)) if names else []
    return {
        name: StateSums(np.sum(mass, axis=0), np.sum(products, axis=0), min(*lightest, lightest_copy))
        for name in names
        for mass, products, lightest in [zip(*(part[name] for part in parts), strict=True)]
    }


def _sums_of_part(names: list[str], flat: Array, engine: Engine) -> dict[str, tuple[Array, Array, float]]:
    marginals, sums = engine.marginals(engine.layout.unflatten(flat[None])), {}
    for name in names:
        probability = marginals[name]["probability"][0]
        weights = engine.data.weights[engine.data.schema.plate_of(engine.data.schema.variables[name])]
        by_state = probability.reshape(len(probability), -1)
        mass = (probability @ weights).reshape(len(probability), -1).sum(axis=1)
        sums[name] = mass, by_state @ by_state.T, float(np.min(weights, where=weights > 0, initial=np.inf))
    return sums


def empty_states(engine: Engine, sums: dict[str, StateSums]) -> list[str]:
    """Such as "z = 2", for each state that holds less than a hundredth of one unit."""
    variables = engine.data.schema.variables
    return [
        f"{name} = {engine.layout.label(str(variables[name].of), int(state))}"
        for name, found in sums.items()
        for state in np.flatnonzero(found.mass < 0.01 * found.lightest)
    ]


def has_doubtful_state(sums: dict[str, StateSums]) -> bool:
    """Whether a state's own members are, on average, more likely to be in another."""
    return any((2 * np.diag(found.products) < found.products.sum(axis=1)).any() for found in sums.values())


def has_twin_states(sums: dict[str, StateSums]) -> bool:
    """Whether two states have proportional posteriors, as equal components do."""
    for products in (found.products for found in sums.values()):
        norms = np.sqrt(np.diag(products))
        if (np.triu(products / np.outer(norms, norms), 1) > 1 - 1e-5).any():
            return True
    return False
