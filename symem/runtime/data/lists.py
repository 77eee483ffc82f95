"""Lists in a cell: reading a column of them, and holding them in no more room than their items take."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np

from ..errors import DataError
from ..schema import Array, Arrays
from .cells import MISSING_WORDS, Coded, Origin, code_cells


@dataclass(frozen=True, eq=False)
class Lists:
    """Stands for an array [..., place in the list, row], whose rows have `lengths` entries from `starts` in `items`.

    Rows are taken as `lists[..., rows]`, which copies no item. As an array it is `padded` to `width`.
    """

    items: Array  # [..., item]
    starts: Array
    lengths: Array
    width: int  # no row is longer
    dim: str
    filling: float | None = None  # what stands past the end of a row; None for its last item, which is always valid

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.items.shape[:-1], self.width, len(self.starts))

    @property
    def ndim(self) -> int:
        return self.items.ndim + 1

    def __len__(self) -> int:
        return self.shape[0]

    def across_items(self, join: np.ufunc, values: Array) -> Array:
        """[..., row]: values that are laid out as `flat` is, joined within each row."""
        return np.asarray(join.reduceat(values, np.cumsum(self.lengths) - self.lengths, axis=-1))

    def padded(self, width: int) -> Array:
        """[..., place, row], with this many places."""
        places = np.arange(width)[:, None]
        cells = np.take(self.items, self.starts + np.minimum(places, self.lengths - 1), axis=-1)
        return cells if self.filling is None else np.where(places < self.lengths, cells, self.filling)

    def flat(self) -> Array:
        """[..., item]: the items of each row in turn."""
        ends = np.cumsum(self.lengths)
        return self.items[..., np.repeat(self.starts - ends + self.lengths, self.lengths) + np.arange(ends[-1])]

    def split(self) -> Array:
        """[row]: each list as an array of its own."""
        return np.fromiter(np.split(self.flat(), np.cumsum(self.lengths)[:-1], axis=-1), object, len(self.starts))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self.padded(self.width), dtype)

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, tuple):
            return replace(self, items=self.items[key]) if self.items.ndim > 1 else np.asarray(self)[key]
        *others, rows = key
        if others == [Ellipsis] and (isinstance(rows, slice) or np.ndim(rows) == 1):
            return replace(self, starts=self.starts[rows], lengths=self.lengths[rows])
        if isinstance(rows, int | np.integer):
            return np.asarray(self[..., [rows]])[(*others, 0)]
        return np.asarray(self)[key]


def lists_in(arrays: Arrays, name: str) -> Lists:
    """An entry that is known to be lists."""
    lists: Any = arrays[name]
    assert isinstance(lists, Lists)
    return lists


def as_padded(array: Array | Lists, sizes: dict[str, int]) -> Array:
    """An array as it is, or lists padded to the size of their dim."""
    return array.padded(sizes[array.dim]) if isinstance(array, Lists) else array


def joined_lists(parts: list[Array], rows: list[slice | Array], lengths: Array, dim: str, width: int) -> Lists:
    """Lists from padded arrays [..., place, row], each for some of the rows."""
    starts = np.cumsum(lengths) - lengths
    items = np.zeros((*parts[0].shape[:-2], lengths.sum()))
    for part, own in zip(parts, rows, strict=True):
        places = np.arange(part.shape[-2])[:, None]
        listed = places < lengths[own]
        items[..., (starts[own] + places)[listed]] = part[..., listed]
    return Lists(items, starts, lengths, width, dim, 0.0)


def without_repeats(lists: Lists) -> Lists:
    """1 at each level that has not come earlier in its row, and 0 at the others."""
    starts, first = np.unique(lists.starts, return_index=True)
    distinct = replace(lists, starts=starts, lengths=lists.lengths[first])
    places = replace(distinct, items=np.arange(len(lists.items))).flat()
    keys = np.repeat(np.arange(len(starts)), distinct.lengths) * (int(lists.items.max()) + 1) + distinct.flat()
    marks = np.zeros(len(lists.items))
    marks[places[np.unique(keys, return_index=True)[1]]] = 1.0
    return replace(lists, items=marks, filling=0.0)


def list_cells(name: str, values: Any) -> Array:
    """Whatever holds a list for each row, as an array with one cell for each."""
    if isinstance(values, np.ndarray) and values.ndim == 1:
        return values
    if isinstance(values, str) or not isinstance(values, Collection):
        raise DataError(f"the data for '{name}' must have a list for each row")
    return np.fromiter(values, dtype=object, count=len(values))


def list_cell(items: list[Any]) -> str | list[Any]:
    """A list as a cell: its items parted by spaces, unless one holds a space."""
    texts = list(map(str, items))
    return " ".join(texts) if all(len(text.split()) == 1 for text in texts) else items


def _items_of(cell: Any) -> Collection[Any]:
    if isinstance(cell, str):
        return () if cell.strip() in MISSING_WORDS else cell.split()
    if isinstance(cell, Collection) and not isinstance(cell, bytes):
        return cell
    return () if cell is None or type(cell).__name__ == "NAType" or cell != cell else (cell,)


def _hashable(cell: Any) -> Any:
    if isinstance(cell, set | frozenset):
        return tuple(sorted(cell, key=str))
    return tuple(cell.tolist()) if isinstance(cell, np.ndarray) else tuple(cell) if isinstance(cell, list) else cell


def coded_lists(name: str, dim: str, cells: Array, listed: Collection[str] = ()) -> tuple[Lists, list[str]]:
    """Each item as a position among some labels, with -1 where it is missing. Equal cells share their items."""
    keys = list(map(_hashable, cells.tolist()))
    try:
        places = {key: place for place, key in enumerate(dict.fromkeys(keys))}
    except TypeError:
        raise DataError(f"a cell of '{name}' must list numbers or pieces of text, not further lists") from None
    which = np.fromiter(map(places.__getitem__, keys), np.intp, len(keys))
    lengths = np.fromiter(map(len, map(_items_of, places)), np.intp, len(places))
    known: dict[Any, int] = {}
    items = (known.setdefault(item, len(known)) for item in chain.from_iterable(map(_items_of, places)))
    codes = np.fromiter(items, np.intp, int(lengths.sum()))
    coded = code_cells(np.fromiter(known, object, len(known)), listed)
    starts = np.cumsum(lengths) - lengths
    return Lists(coded.codes[codes], starts[which], lengths[which], int(lengths.max(initial=1)), dim), coded.labels


def rows_holding(lists: Lists, marks: Array) -> Array:
    """[row]: whether any of its items is marked. `marks` is laid out as `items`."""
    before = np.concatenate(([0], np.cumsum(marks)))
    return np.asarray(before[lists.starts + lists.lengths] > before[lists.starts])


def items_in_use(lists: Lists) -> Array:
    """For each of `items`, whether a row holds it."""
    size = len(lists.items) + 1
    opened = np.bincount(lists.starts, minlength=size) - np.bincount(lists.starts + lists.lengths, minlength=size)
    return np.asarray(np.cumsum(opened)[:-1] > 0)


@dataclass(frozen=True)
class ItemOrigin(Origin):
    """Where the `items` of some lists came from, for messages. Only those that a row holds can be at fault."""

    lists: Lists | None = None
    cells: Origin = Origin("")

    def earliest(self, faults: Array) -> tuple[int, ...]:
        assert self.lists is not None
        (row,) = self.cells.earliest(rows_holding(self.lists, faults))
        return (int(self.lists.starts[row] + np.argmax(faults[self.lists.starts[row] :])),)

    def cell(self, position: tuple[int, ...]) -> str:
        assert self.lists is not None
        place = position[-1] - self.lists.starts
        (row,) = self.cells.earliest((place >= 0) & (place < self.lists.lengths))
        return f"{self.cells.cell((row,))}, item {place[row] + 1}"


def used_items(lists: Lists, labels: list[str]) -> Coded:
    """The codes of `items`, where one that no row holds is made a copy of one that is held."""
    used = items_in_use(lists)
    return Coded(lists.items if used.all() else np.where(used, lists.items, lists.items[used.argmax()]), labels)
