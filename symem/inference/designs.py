"""Small stand-ins for a dataset: copies of some of its units, cut short, on which to simulate."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ..runtime.data.dataset import Dataset
from ..runtime.data.lists import lists_in
from ..runtime.schema import Array, Arrays
from ..simulation.units import copied, rows_of

LONGEST_UNIT = 16  # rows
_ROWS_WITH_LISTS = 20_000
_ROWS_FOR_A_LEVEL = 16
_MOST_LEVELS = 4096


def plain_design(data: Dataset, count: int, rng: np.random.Generator) -> tuple[Dataset, bool]:
    """`count` units, and whether they show every row of the data."""
    rows, owner = _random_rows(data, count, rng)
    return copied(data, rows, owner), len(np.unique(rows)) == data.sizes[data.schema.rows]


def covering_design(data: Dataset, count: int, rng: np.random.Generator, longest: int = LONGEST_UNIT) -> Dataset:
    """Random units as before, and as many again that show every level, rare value and pattern of empty cells."""
    chance = np.zeros(data.sizes[data.schema.rows])
    for codes in _features(data):
        chance = np.maximum(chance, (_ROWS_FOR_A_LEVEL / np.maximum(np.bincount(codes), 1))[codes])
    for variable in (v for v in data.schema.having("input") if v.of and data.schema.is_list(v)):
        lists = lists_in(data.arrays, variable.name)
        shares = (_ROWS_FOR_A_LEVEL / np.maximum(np.bincount(lists.flat()), 1))[lists.flat()]
        # Which levels are listed together matters too, so many more rows are taken.
        chance = np.maximum(chance, lists.across_items(np.maximum, shares) + _ROWS_WITH_LISTS / len(chance))
    rows, owner = _random_rows(data, count, rng, longest)
    marked = np.flatnonzero(rng.random(len(chance)) < chance)
    if not len(marked):
        return copied(data, rows, owner)
    more, more_owner = _around(data, rng.permutation(np.tile(marked, -(-count // len(marked)))))
    rows, owner = np.concatenate([rows, more]), np.concatenate([owner, more_owner + count])
    owner = rng.permutation(owner.max() + 1)[owner]
    order = np.argsort(owner, kind="stable")
    return copied(data, rows[order], owner[order])


class LevelDesigns:
    """Units that show chosen levels of a factor. `codes` [column, row] are the levels that the rows have."""

    def __init__(self, data: Dataset, codes: Array, size: int, rng: np.random.Generator) -> None:
        self._data, self._codes, self._rng = data, codes, rng
        self._counts = np.bincount(codes.ravel(), minlength=size)
        self._rows, self.filled = np.argsort(codes.ravel()) % codes.shape[-1], self._counts > 0

    def of(self, levels: Array, count: int, whole: bool) -> Dataset:
        """`count` random rows of each level, with repeats; and with `whole`, all their rows too."""
        starts, counts = (np.cumsum(self._counts) - self._counts)[levels], self._counts[levels]
        rows = self._rows[starts + self._rng.integers(counts, size=(count, len(levels)))].ravel()
        if whole:
            rows = np.concatenate([rows, np.flatnonzero(np.isin(self._codes, levels).any(axis=0))])
        return copied(self._data, *_around(self._data, rows))


def level_designs(data: Dataset, dim: str, rng: np.random.Generator) -> LevelDesigns | None:
    """None unless inputs along the rows or groups are all that take values in the dim or run along it."""
    schema, by_row = data.schema, _by_row(data, data.arrays)
    users = [v for v in schema.having("input", "observed", "latent") if v.of == dim or dim in v.dims[1:]]
    if not users or any(v.role != "input" or v.of != dim or v.name not in by_row for v in users):
        return None
    codes = np.vstack([by_row[v.name].reshape(-1, data.sizes[schema.rows]) for v in users])
    return LevelDesigns(data, codes, data.sizes[dim], rng)


def _random_rows(
    data: Dataset, count: int, rng: np.random.Generator, longest: int = LONGEST_UNIT
) -> tuple[Array, Array]:
    """The beginnings of random units, each unit about equally often."""
    filled = data.n_units if data.unit_starts is None else np.flatnonzero(np.diff(data.unit_starts))
    units = rng.choice(filled, min(count, filled if isinstance(filled, int) else len(filled)), replace=False)
    units = rng.permutation(np.resize(units, count))
    if len(data.schema.nesting) + data.schema.sequential < 2:
        return rows_of(data, units, longest)
    # The beginning of a large unit may lie in one of its inner groups, which would hide the levels above.
    assert data.unit_starts is not None
    return _around(data, rng.integers(data.unit_starts[units], data.unit_starts[units + 1]), longest)


def _around(data: Dataset, marked: Array, longest: int = LONGEST_UNIT) -> tuple[Array, Array]:
    """For each marked row, a short unit: the first rows of its own unit, and the rows that end at it.

    Returns the rows, and for each the number of its new unit.
    """
    if data.unit_starts is None:
        return marked, np.arange(len(marked))
    unit = np.searchsorted(data.unit_starts, marked, side="right") - 1
    start, stop, half = data.unit_starts[unit, None], data.unit_starts[unit + 1, None], longest // 2
    later = np.maximum(marked[:, None] - half + 1, start + half)
    rows = np.hstack([start + np.arange(half), later + np.arange(half)])
    return rows[rows < stop], np.nonzero(rows < stop)[0]


def _features(data: Dataset) -> Iterator[Array]:
    """Ways to sort the rows into a few kinds, each as a code for every row."""
    schema, joint, kinds = data.schema, np.zeros(1, np.intp), 1
    for name, array in _by_row(data, data.arrays).items():
        variable = schema.variables[name]
        if variable.family == "Multinomial":
            array = array.sum(axis=-2)
        elif variable.role != "input" or variable.of in schema.plates or schema.is_list(variable):
            continue
        for column in array.reshape(-1, array.shape[-1]):
            if variable.of is None:
                yield (column > column.min()).astype(np.intp) + (column == column.max())
            elif data.sizes[variable.of] <= _MOST_LEVELS:
                yield column
                if kinds * data.sizes[variable.of] <= _MOST_LEVELS:
                    joint, kinds = joint * data.sizes[variable.of] + column, kinds * data.sizes[variable.of]
    if kinds > 1:
        yield joint
    gaps = [column > 0 for seen in _by_row(data, data.seen).values() for column in seen.reshape(-1, seen.shape[-1])]
    yield from (column.astype(np.intp) for column in gaps)
    if 1 < len(gaps) < _MOST_LEVELS.bit_length():
        yield np.ravel_multi_index(gaps, [2] * len(gaps))
    if data.unit_starts is not None:
        lengths = np.diff(data.unit_starts)
        yield np.repeat(np.minimum(lengths, LONGEST_UNIT), lengths)


def _by_row(data: Dataset, arrays: Arrays) -> Arrays:
    """Those of the arrays that lie along a plate, with a group's value repeated on its rows."""
    schema = data.schema
    places: dict[str, slice | Array] = {schema.rows: slice(None)}
    for factor, inner, outer in zip(schema.nesting, schema.plates, schema.plates[1:], strict=False):
        places[outer] = data.arrays[factor][places[inner]]
    plates = {name: v.dims[0] for name, v in schema.variables.items() if v.dims and v.role != "const"}
    return {name: array[..., places[plates[name]]] for name, array in arrays.items() if plates.get(name) in places}
