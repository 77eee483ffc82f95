"""What is worth knowing about the point where a climb ended."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from ..engine import Engine, over_parts
from ..parameters.layout import Layout
from ..schema import Array, is_sound
from .starts import pass_work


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


def state_sums(engine: Engine, flat: Array) -> dict[str, StateSums]:
    """For each discrete latent whose states are components, and not the values of a count."""
    data = engine.data
    names = [v.name for v in data.schema.having("latent") if v.of and (v.of[0] != "#" or data.sizes[v.of] == 2)]
    parts = over_parts(engine, partial(_sums_of_part, names, flat)) if names else []
    return {
        name: StateSums(np.sum(mass, axis=0), np.sum(products, axis=0), min(lightest))
        for name in names
        for mass, products, lightest in [zip(*(part[name] for part in parts), strict=True)]
    }


def _sums_of_part(names: list[str], flat: Array, engine: Engine) -> dict[str, tuple[Array, Array, float]]:
    marginals, sums = engine.marginals(engine.layout.unflatten(flat[None])), {}
    for name in names:
        probability = marginals[name]["probability"][0]
        weights = engine.data.weights[engine.data.schema.variables[name].dims[0]]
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


def has_twin_states(sums: dict[str, StateSums]) -> bool:
    """Whether two states have proportional posteriors, as equal components do."""
    for products in (found.products for found in sums.values()):
        norms = np.sqrt(np.diag(products))
        if (np.triu(products / np.outer(norms, norms), 1) > 1 - 1e-5).any():
            return True
    return False


@dataclass(frozen=True)
class _Probe:
    """A way to rescale one variance."""

    name: str
    at: slice  # the flat entries that it changes
    scaled: Callable[[float], Array]  # their values, with the variance multiplied by a factor
    size: float


SHRINK, GROW = 0.1, 10.0


def runaways(engine: Engine, flat: Array, origin: Array, value: float, factor: float) -> dict[str, float]:
    """The positive entries, and directions of covariances, that `factor` can multiply at no cost; and what each gains.

    Each probe is a pass over the data. Where that is dear, only those that moved most that way from `origin` are run.
    """
    probes, affordable = list(_probes(engine.layout, flat)), 10_000_000 // pass_work(engine)
    if len(probes) > affordable:
        began = {probe.name: probe.size for probe in _probes(engine.layout, origin)}
        moved = {p.name: np.log(p.size / began.get(p.name, p.size)) / np.log(factor) for p in probes}
        probes = sorted((p for p in probes if moved[p.name] > 1), key=lambda p: -moved[p.name])[: max(affordable, 4)]
    slack = 1e-6 + 1e-12 * abs(value)
    gains = {p.name: h - value for p, h in zip(probes, _probe_heights(engine, flat, probes, factor), strict=True)}
    probes = [probe for probe in probes if gains[probe.name] >= -slack]
    # An entry that the objective does not depend on, as in an empty component, is not heading anywhere.
    opposite = _probe_heights(engine, flat, probes, factor**-12)
    return {p.name: gains[p.name] for p, height in zip(probes, opposite, strict=True) if abs(height - value) > slack}


def _probe_heights(engine: Engine, flat: Array, probes: list[_Probe], factor: float) -> list[float]:
    layout, heights = engine.layout, []
    step = max(1, 1_000_000 // max(1, layout.size))
    for batch in (probes[start : start + step] for start in range(0, len(probes), step)):
        trials = np.repeat(flat[None], len(batch), axis=0)
        for trial, probe in zip(trials, batch, strict=True):
            trial[probe.at] = probe.scaled(factor).ravel()
        values = engine.evaluate(layout.hold(layout.unflatten(trials)))[0]
        heights += np.where(is_sound(values), values, -np.inf).tolist()
    return heights


def _probes(layout: Layout, flat: Array) -> Iterator[_Probe]:
    for block, path in layout.approaches(flat, lambda domain: domain.is_scale):
        yield _Probe(path.label, slice(block.min(), block.max() + 1), path.scaled, path.distance)
