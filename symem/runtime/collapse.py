"""A component has collapsed if a perturbation of the data, far below its resolution, moves its mean log-density."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from .data.dataset import Dataset
from .parameters.layout import Layout
from .program import CollapseCheck
from .schema import Array, Arrays, first_position

_SAMPLED_ROWS = 1 << 16
_FINEST_NOISE = 1e-10  # about a regression, as a share of the range of its values

# From the perturbations, for each check in turn, the change [S, ...] in its components' log-densities and their mass.
Sums = Callable[[Arrays], Sequence[Array]]


class CollapseTest:
    """For one table."""

    def __init__(self, data: Dataset, layout: Layout, checks: Sequence[CollapseCheck]) -> None:
        self._data, self._layout, self._checks = data, layout, checks
        self._coarse = {f"free:{name}": 1.0 - layout.fixed[name] for check in checks for name in check.params}
        self._fine = dict(self._coarse)
        for name in dict.fromkeys(check.variable for check in checks):
            self._coarse[f"perturbation:{name}"], self._fine[f"perturbation:{name}"] = _perturbations(data, name)

    def clauses(self, sums: Sums, count: int) -> list[str | None]:
        """For each of S points, None, or a clause naming the component, column and parameters that have collapsed."""
        found: list[str | None] = [None] * count
        coarse, fine = sums(self._coarse), cache(lambda: sums(self._fine))
        for n, check in enumerate(self._checks):
            moved = _is_moved(*coarse[2 * n : 2 * n + 2])
            # If every component is that narrow, the data are precise. One alone has found rows that line up by chance.
            is_precise = moved.all(axis=tuple(range(1, 1 + len(check.states))), keepdims=True) & check.is_regression
            if is_precise.any():
                moved &= ~is_precise | _is_moved(*fine()[2 * n : 2 * n + 2])
            for start in np.flatnonzero(moved.reshape(count, -1).any(axis=1)):
                found[start] = found[start] or _clause(self._data, self._layout, check, moved[start])
        return found


def _is_moved(change: Array, mass: Array) -> Array:
    return np.asarray((mass > 0) & ~(np.abs(change) <= mass / 2))


def _perturbations(data: Dataset, variable: str) -> tuple[Array, Array]:
    """[1, column]: a thousandth of the smallest gap between its values; and a finer one, for a regression.

    The check adds each value's own rounding. Values above 0 may span any number of decades. Others may be what is left
    of a subtraction, so a gap counts only if it is more than the rounding of a usual value.
    """
    values = data.arrays[variable]
    values = np.sort(values[..., :: max(1, values.shape[-1] // _SAMPLED_ROWS)], axis=-1)
    is_positive = values[..., :1] > 0
    gaps = np.diff(values, axis=-1, prepend=values[..., :1] * ~is_positive)
    smallest = np.min(gaps, axis=-1, where=gaps > 0, initial=np.inf)
    distinct = np.sort(np.where((gaps > 0) | (np.arange(values.shape[-1]) == 0), np.abs(values), np.inf), axis=-1)
    middle = np.isfinite(distinct).sum(axis=-1, keepdims=True) // 2
    rounding = 8 * np.spacing(np.take_along_axis(distinct, middle, axis=-1)[..., 0] * ~is_positive[..., 0])
    coarse = np.where(np.isfinite(smallest), smallest / 1000, 0)
    fine = np.minimum(coarse, _FINEST_NOISE * (values[..., -1] - values[..., 0]))
    return np.maximum(coarse, rounding)[None], np.maximum(fine, rounding)[None]


def _clause(data: Dataset, layout: Layout, check: CollapseCheck, moved: Array) -> str:
    at, variables = first_position(moved), data.schema.variables
    states = [
        f"{name} = {layout.label(str(variables[name].of), state)}"
        for name, state in zip(check.states, at, strict=False)
    ]
    columns, axes = data.columns.get(check.variable, []), moved.shape[len(states) :]
    flat = int(np.ravel_multi_index(at[len(states) :], axes)) if axes else 0
    column = f"column {columns[flat]!r}" if flat < len(columns) else repr(check.variable)
    scales = [name for name in check.params if layout.domains[name].is_scale] or check.params
    subject = f"the component {', '.join(states)}" if states else "the distribution"
    return f"{subject} has collapsed onto too few distinct values of {column}, so {' or '.join(scales)} is degenerate"
