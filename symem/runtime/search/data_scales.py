"""Starting values for the parameters that meet data inside a nonlinear function, such as a knot among years."""

import numpy as np

from ..data.dataset import Dataset
from ..engine import Engine
from ..schema import Array, Arrays

_STRATA = 8  # successive draws of a place fall in different parts of the data


class DataScales:
    """Draws a value for each parameter in the program's `meetings`."""

    def __init__(self, engine: Engine, rng: np.random.Generator) -> None:
        self._layout, self._rng, self._count = engine.layout, rng, 0
        self._meetings = [meeting for meeting in engine.outline.meetings if meeting.variable in engine.data.arrays]
        arrays = {meeting.variable: engine.data.arrays[meeting.variable] for meeting in self._meetings}
        self._cells = {name: array.flat[:: 1 + array.size // 4000].astype(float) for name, array in arrays.items()}
        self._steps = {m.variable: _mean_step(engine.data, m.variable) for m in self._meetings if m.kind == "step"}
        self._strata = {
            m.param: rng.random((_STRATA, *self._layout.shapes[m.param])).argsort(0) for m in self._meetings
        }

    def draw(self) -> Arrays:
        """Part of a theta with S = 1. A parameter is left out if the data give it no scale."""
        self._count, theta = self._count + 1, {}
        for meeting in self._meetings:
            cells, shape = self._cells[meeting.variable], (1, *self._layout.shapes[meeting.param])
            domain = self._layout.domains[meeting.param]
            value: Array
            if meeting.kind == "place":
                level = (self._strata[meeting.param][self._count % _STRATA] + self._rng.random(shape)) / _STRATA
                # Between the quantiles, as a place on a tied value would sit on a kink.
                value = np.quantile(cells, 0.05 + 0.9 * level) + 0.01 * cells.std() * self._rng.standard_normal(shape)
                value = meeting.number * value
            else:
                scale = cells.std() if meeting.kind == "spread" else np.abs(cells).mean()
                scale = self._steps[meeting.variable] if meeting.kind == "step" else scale
                if domain.rank:  # a chain that has forgotten its state within a gap has no slope to follow
                    scale *= 4 * shape[-1]
                value = (scale * np.exp(self._rng.normal(-0.5, 0.8, shape))) ** meeting.number
                value = value * self._rng.choice([-1.0, 1.0], shape)
            if np.isfinite(value).all() and value.all():
                theta[meeting.param] = value if domain.is_unconstrained else domain.project(np.abs(value))
        return theta


def _mean_step(data: Dataset, name: str) -> float:
    """Within the sequences. It is NaN if they are all one row long."""
    assert data.first is not None
    steps = np.abs(np.diff(data.arrays[name]))[..., data.first[1:] == 0]
    return float(steps.mean()) if steps.size else np.nan
