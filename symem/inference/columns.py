"""The names of the columns of a prediction, from the user's own columns and levels."""

from collections.abc import Iterable, Iterator

import numpy as np

from ..runtime.data.dataset import Dataset
from ..runtime.schema import TABLE, Array, Arrays, Variable

Columns = Iterator[tuple[str, Array]]
Entries = Iterator[tuple[tuple[int, ...], str]]  # a position along a variable's further axes, and its name


def as_table(columns: Iterable[tuple[str, Array]]) -> Arrays:
    """A name that is taken gains an underscore."""
    table: Arrays = {}
    for name, column in columns:
        while name in table:
            name += "_"
        table[name] = column
    return table


class ColumnNames:
    """Those of one dataset."""

    def __init__(self, data: Dataset) -> None:
        self._data = data

    def entries(self, variable: Variable) -> Entries:
        """Such as `b_slope`."""
        labels = [self.labels(dim) for dim in variable.dims[self._data.schema.plate_of(variable) != TABLE :]]
        for at in np.ndindex(*map(len, labels)):
            yield at, "_".join([variable.name, *(str(names[n]) for names, n in zip(labels, at, strict=True))])

    def cells(self, variable: Variable, own_name: bool = False) -> Entries:
        """An observation's entries, by the columns that they were read from; or by its `own_name`, if it has one."""
        entries, sources = list(self.entries(variable)), self.sources(variable.name)
        if len(sources) != len(entries) or (own_name and len(variable.dims) == 1):
            return iter(entries)
        return ((at, source) for (at, _), source in zip(entries, sources, strict=True))

    def marginals(self, latents: Iterable[Variable], found: Arrays, suffix: str = "") -> Columns:
        """From the arrays of `View.marginals`, with the rows last."""
        for latent in latents:
            for at, name in self.entries(latent):
                if (chances := found.get(f"probability:{latent.name}")) is not None:
                    yield from self.chances(name + suffix, str(latent.of), chances, at)
                elif f"mean:{latent.name}" in found:
                    yield from ((f"{name}{suffix}_{key}", found[f"{key}:{latent.name}"][at]) for key in ("mean", "sd"))

    def chances(self, name: str, dim: str, chances: Array, at: tuple[int, ...]) -> Columns:
        """A column for each level, from [level, *axes, row]."""
        return ((f"{name}_prob_{label}", chance[at]) for label, chance in zip(self.labels(dim), chances, strict=True))

    def sources(self, name: str) -> list[str]:
        return self._data.columns.get(name) or [name]

    def labels(self, dim: str) -> Array:
        levels = self._data.levels.get(dim)
        return np.arange(self._data.sizes[dim]) if levels is None else np.array(levels, dtype=object)

    def levels(self, positions: Array, dim: str) -> Array:
        """The levels at these positions, with None for NaN."""
        gaps = np.isnan(positions)
        labels = self.labels(dim)[np.where(gaps, 0, positions).astype(np.intp)]
        return np.where(gaps, None, labels) if gaps.any() else labels  # type: ignore[call-overload]
