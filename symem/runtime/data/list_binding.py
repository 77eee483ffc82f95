"""The steps of binding for the inputs whose cells are lists."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ..errors import DataError
from ..schema import Array, Arrays, Schema, Variable, firsts_of
from .cell_checks import check_cell_domain, check_gaps
from .cells import Coded, Origin, label_positions, label_value, not_a_number_words, short_quote
from .dimensions import DimBook
from .lists import ItemOrigin, Lists, coded_lists, rows_holding, used_items, without_repeats
from .sources import listed_levels


class ListBinder:
    """`columns` has the lists of the kept rows, and `origin` says where a variable's rows came from."""

    def __init__(self, schema: Schema, book: DimBook, cells: Arrays, origin: Callable[[str], Origin]) -> None:
        self.schema, self.book, self._origin = schema, book, origin
        self.columns: dict[str, Lists] = {}
        self._labels: dict[str, list[str]] = {}
        for name, column in cells.items():
            listed = listed_levels(schema, schema.variables[name].of, book.levels)
            self.columns[name], self._labels[name] = coded_lists(name, schema.variables[name].dims[1], column, listed)

    def keep(self, positions: Array) -> None:
        self.columns = {name: lists[..., positions] for name, lists in self.columns.items()}

    def gaps(self, name: str) -> Array:
        """[row]: whether its list is empty or lacks an item."""
        lists = self.columns[name]
        return np.asarray((lists.lengths == 0) | rows_holding(lists, lists.items < 0))

    def settle_lengths(self) -> None:
        """Size each dim by its longest list, and check what the model needs of the lengths."""
        for name, lists in self.columns.items():
            variable, origin = self.schema.variables[name], self._origin(name)
            check_gaps(variable, lists.lengths == 0, origin, fitting=False)
            check_gaps(variable, self.coded(name).codes < 0, self.origin(name), fitting=False)
            dim = variable.dims[1]
            first = self._first_on(dim)
            if (unequal := lists.lengths != self.columns[first].lengths).any():
                (row,) = origin.earliest(unequal)
                raise DataError(
                    f"{origin.cell((row,))} lists {_items(lists.lengths[row])}, but {self._origin(first).whole()} "
                    f"lists {self.columns[first].lengths[row]}. Both run over {dim}, so they must agree in every row."
                )
            for rule in (rule for rule in self.schema.size_rules if rule.dim == dim and isinstance(rule.other, int)):
                if (short := lists.lengths <= rule.other).any():
                    (row,) = origin.earliest(short)
                    raise DataError(f"{origin.cell((row,))} lists only {_items(lists.lengths[row])}, but {rule.reason}")
            self.book.settle(dim, int(lists.lengths.max()), "that is the length of the longest list")

    def coded(self, name: str) -> Coded:
        """The items of the kept rows."""
        return used_items(self.columns[name], self._labels[name])

    def origin(self, name: str) -> Origin:
        """That of its `coded` items."""
        cells = self._origin(name)
        return ItemOrigin(name, cells.columns, lists=self.columns[name], cells=cells)

    def positions(self, dim: str, coded: Coded, origin: Origin) -> Coded:
        """Cells that name a place in their row's list, as numbers."""
        lengths, places = self.columns[self._first_on(dim)].lengths, self.book.names(dim)
        codes = np.append(label_positions(coded.labels, places), -1)[coded.codes]
        if (outside := (coded.codes >= 0) & ((codes < 0) | (codes >= lengths))).any():
            at = origin.earliest(outside)
            raise DataError(
                f"{origin.cell(at)}: {short_quote(coded.labels[coded.codes[at]])} is not a position in this row's "
                f"list, which has {_items(lengths[at[-1]])}. Positions count from 0."
            )
        return Coded(codes, places)

    def arrays(self, levels: Callable[[str, Coded, Origin], Coded]) -> dict[str, Any]:
        """The finished lists, and the inputs that are worked out from them. `levels` turns labels into positions."""
        arrays: dict[str, Any] = {}
        for name, lists in self.columns.items():
            variable, coded, origin = self.schema.variables[name], self.coded(name), self.origin(name)
            items = levels(name, coded, origin).codes if variable.of else _numbers(variable, coded, origin)
            arrays[name] = replace(lists, items=items, width=self.book.sizes[variable.dims[1]])
            arrays[variable.dims[1]] = lists.lengths.astype(np.float64)
            if firsts_of(name) in self.schema.variables:
                arrays[firsts_of(name)] = without_repeats(arrays[name])
        return arrays

    def _first_on(self, dim: str) -> str:
        return next(name for name in self.columns if self.schema.variables[name].dims[1] == dim)


def _items(count: int) -> str:
    return f"{count} item{'s' * int(count != 1)}"


def _numbers(variable: Variable, coded: Coded, origin: Origin) -> Array:
    values = np.array(list(map(label_value, coded.labels)), dtype=np.float64)[coded.codes]
    if np.isnan(values).any():
        at = origin.earliest(np.isnan(values))
        text = coded.labels[coded.codes[at]]
        cause = f"{short_quote(text)} is not a number. Spaces part the items of a list."
        raise DataError(f"{origin.cell(at)}: {cause if {*text} & {*',;[|'} else not_a_number_words(text)}")
    check_cell_domain(variable, values, origin)
    return values
