"""Starting values for the parameters that meet data inside a nonlinear function, such as a knot among years."""

import numpy as np

from ..data.dataset import Dataset
from ..engine import Engine
from ..schema import Array, Arrays

_STRATA = 8  # successive draws of a place fall in different parts of the data


class DataScales:
    """Draws a value for each parameter in the program's `start_scales`."""

    def __init__(self, engine: Engine, rng: np.random.Generator) -> None:
        self._layout, self._rng, self._count = engine.layout, rng, 0
        self._start_scales = [rule for rule in engine.outline.start_scales if rule.variable in engine.data.arrays]
        arrays = {rule.variable: engine.data.arrays[rule.variable] for rule in self._start_scales}
        self._cells = {name: array.flat[:: 1 + array.size // 4000].astype(float) for name, array in arrays.items()}
        self._steps = {m.variable: _mean_step(engine.data, m.variable) for m in self._start_scales if m.kind == "step"}
        self._strata = {
            m.param: rng.random((_STRATA, *self._layout.shapes[m.param])).argsort(0) for m in self._start_scales
        }

    def draw(self) -> Arrays:
        """Part of a theta with S = 1. A parameter is left out if the data give it no scale."""
        self._count, theta = self._count + 1, {}
        for rule in self._start_scales:
            cells, shape = self._cells[rule.variable], (1, *self._layout.shapes[rule.param])
            domain = self._layout.domains[rule.param]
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
            if np.isfinite(value).all() and value.all():
                theta[rule.param] = value if domain.is_unconstrained else domain.project(np.abs(value))
        return theta


def _mean_step(data: Dataset, name: str) -> float:
    """Within the sequences. It is NaN if they are all one row long."""
    assert data.first is not None
    steps = np.abs(np.diff(data.arrays[name]))[..., data.first[1:] == 0]
    return float(steps.mean()) if steps.size else np.nan
