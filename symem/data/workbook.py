"""A sheet of an Excel or OpenDocument workbook, read by python-calamine."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from ..runtime.data.cells import number_words, some_names
from ..runtime.errors import DataError
from ..runtime.schema import Array
from .rows import RowTable, is_blank
from .table import HEAD_ROWS, ReadOptions, Request, block_rows

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


class SheetTable(RowTable):
    """Its cells are spelt as they would be in a text file, with every digit, and then read as those are."""

    most_pieces = 1

    def __init__(self, path: Path, options: ReadOptions) -> None:
        from python_calamine import CalamineError, CalamineWorkbook

        self.name, self._decimal = repr(str(path)), options.decimal
        try:
            with CalamineWorkbook.from_path(str(path)) as book:
                cells = self._sheet(book, options.sheet).to_python(skip_empty_area=False)
        except (CalamineError, OSError) as error:
            raise DataError(f"{self.name} cannot be read as a workbook: {error}") from None
        rows = [list(map(self._text, row)) for row in cells]
        top = next((at for at in range(options.skip_rows or 0, len(rows)) if not is_blank(rows[at])), None)
        if top is None:
            raise DataError(f"{self.name} is empty" + (" after --skip-rows" if options.skip_rows else ""))
        self.header = first = [name.strip() for name in rows[top]]
        if options.names:
            filled = [at for at, column in enumerate(zip(*rows[top:], strict=True)) if not is_blank(column)]
            if len(filled) != len(options.names):
                raise DataError(f"{self.name} has {len(filled)} columns, but --names gives {len(options.names)}")
            named = dict(zip(filled, options.names, strict=True))
            self.header = [named.get(at, "") for at in range(len(first))]
        self._above = top + ([*map(str.casefold, first)] == [*map(str.casefold, self.header)])
        self._rows, self._headless = rows[self._above :], self._above == top
        self._head = self._rows[:HEAD_ROWS]

    def _sheet(self, book: Any, wanted: str | None) -> Any:
        names, sheet = book.sheet_names, partial(book.get_sheet_by_name, load_merged_cells=False)
        if wanted is None:
            filled = [name for name in names if sheet(name).height] or names[:1]
            if len(filled) > 1:
                raise DataError(f"{self.name} has the sheets {some_names(filled)}. Choose one with --sheet.")
            return sheet(filled[0])
        known = {str(number): name for number, name in enumerate(names, 1)} | {name.casefold(): name for name in names}
        if wanted.casefold() not in known:
            raise DataError(f"--sheet {wanted}: {self.name} has no such sheet. It has {some_names(names)}.")
        return sheet(known[wanted.casefold()])

    def _text(self, cell: Any) -> str:
        return number_words(cell).replace(".", self._decimal or ".") if isinstance(cell, float) else str(cell)

    def spans(self, columns: int) -> list[range]:
        return [range(len(self._rows))] if self._rows else []

    def blocks(self, requests: Sequence[Request], skip_blank: bool, span: range | None = None) -> Iterator[list[Array]]:
        rows = [row for row in self._rows if not (skip_blank and len(row) > 1 and is_blank(row))]
        step = block_rows(len(requests))
        for start in range(0, len(rows), step):
            yield self._columns(rows[start : start + step], requests, start)
