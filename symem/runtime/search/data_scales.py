"""Starting values for the unknowns that meet data inside a nonlinear function, such as a knot among years."""

import numpy as np

from ..data.dataset import Dataset
from ..domains.registry import DOMAINS
from ..engine import Engine
from ..program import StartScale
from ..schema import Array, Arrays

_STRATA = 8  # successive draws of a place fall in different parts of the data
_SEED_SPREAD = 0.3  # of a latent's guesses, relative to that of the data or to their own size


class DataScales:
    """Draws a value for each parameter and latent in the program's `start_scales`."""

    def __init__(self, engine: Engine, rng: np.random.Generator) -> None:
        self._rng, self._count, self._variables = rng, 0, engine.data.schema.variables
        self._start_scales = [rule for rule in engine.outline.start_scales if rule.variable in engine.data.arrays]
        arrays = {rule.variable: engine.data.arrays[rule.variable] for rule in self._start_scales}
        self._cells = {name: array.flat[:: 1 + array.size // 4000].astype(float) for name, array in arrays.items()}
        self._steps = {m.variable: _mean_step(engine.data, m.variable) for m in self._start_scales if m.kind == "step"}
        self._params = engine.layout.shapes
        self._strata = {
            m.param: rng.random((_STRATA, *self._params.get(m.param, ()))).argsort(0) for m in self._start_scales
        }

    def draw(self) -> Arrays:
        """Part of a theta with S = 1. A parameter is left out if the data give it no scale."""
        self._count += 1
        values = ((rule.param, self._value(rule)) for rule in self._start_scales if rule.param in self._params)
        return {name: value for name, value in values if value is not None}

    def move_seeds(self, seeds: Arrays, start: int) -> None:
        """Put one start's guesses at its latents about such values. They keep their order."""
        for rule in (rule for rule in self._start_scales if rule.param in seeds):
            self._count += 1
            seed, is_real = seeds[rule.param][start], self._variables[rule.param].domain == "real"
            scores = seed if is_real else np.log(seed)
            if (value := self._value(rule)) is not None and scores.std() > 0:
                noise = _SEED_SPREAD * (scores - scores.mean()) / scores.std()
                is_place = is_real and rule.kind == "place"
                seed[...] = value + self._cells[rule.variable].std() * noise if is_place else value * np.exp(noise)

    def _value(self, rule: StartScale) -> Array | None:
        cells, shape = self._cells[rule.variable], (1, *self._params.get(rule.param, ()))
        domain = DOMAINS[self._variables[rule.param].domain]
        value: Array
        if rule.kind in ("place", "crossing"):
            level = (self._strata[rule.param][self._count % _STRATA] + self._rng.random(shape)) / _STRATA
            # Between the quantiles, as a place on a tied value would sit on a kink.
            value = np.quantile(cells, 0.05 + 0.9 * level.ravel()).reshape(shape)
            value += 0.01 * cells.std() * self._rng.standard_normal(shape)
            value = rule.number * (value if rule.kind == "place" else 1 / value)
        else:
            scale = cells.std() if rule.kind == "spread" else np.abs(cells).mean()
            scale = self._steps[rule.variable] if rule.kind == "step" else scale
            if domain.rank:  # a chain that has forgotten its state within a gap has no slope to follow
                scale *= 4 * shape[-1]
            value = (scale * np.exp(self._rng.normal(-0.5, 0.8, shape))) ** rule.number
            value = value * self._rng.choice([-1.0, 1.0], shape)
        if not (np.isfinite(value).all() and value.all()):
            return None
        return value if domain.is_unconstrained else domain.project(np.abs(value))


def _mean_step(data: Dataset, name: str) -> float:
    """Within the sequences. It is NaN if they are all one row long."""
    assert data.first is not None
    steps = np.abs(np.diff(data.arrays[name]))[..., data.first[1:] == 0]
    return float(steps.mean()) if steps.size else np.nan
