"""What delimited text and a worksheet share: rows of text under a header, and hints drawn from the first few."""

import fnmatch
import re
from collections.abc import Sequence

from ..runtime.errors import DataError
from ..runtime.schema import Array
from .conversion import text_columns
from .table import FileTable, Request

SEPARATORS = "\t;|,"
NAMES_ADVICE = "If the file has no header, name its columns with --names A,B,C."
looks_numeric = re.compile(r"[-+.,]*[0-9][-+.,eE0-9]*").fullmatch


def is_blank(row: Sequence[str]) -> bool:
    return not "".join(row).strip()


def are_counting(names: Sequence[str]) -> bool:
    """Whether they are ascending whole numbers, as are the names of a frame's columns, or years."""
    return len(names) > 1 and all(map(str.isdecimal, names)) and list(names) == sorted(set(names), key=int)


class RowTable(FileTable):
    _head: list[list[str]]  # the first rows under the header
    _above: int  # how many lines lie above those
    _headless: bool  # the names were given, and the first row is read as data
    _decimal: str | None = None

    def first_cells(self, position: int) -> Sequence[str]:
        return [row[position] for row in self._head if position < len(row)]

    def advice(self, column: str) -> str:
        return self._title_advice(column) or (f" {NAMES_ADVICE}" if self._is_like_data(self.header, self._head) else "")

    def _title_advice(self, column: str) -> str:
        for place, row in enumerate(self._head):
            cells = [cell.strip(' "').casefold() for cell in re.split(f"[{SEPARATORS}]", ",".join(row))]
            if fnmatch.filter(cells, column.casefold()):
                return f" Line {self._above + place + 1} looks like the header: use --skip-rows {self._above + place}."
        return ""

    @staticmethod
    def _is_like_data(first: list[str], rows: list[list[str]]) -> bool:
        """Whether a first row has numbers just where the rows below have them, or text that recurs there."""
        columns = list(zip(*(row for row in rows if len(row) >= len(first)), strict=False))
        numeric = [bool(looks_numeric(cell)) for cell in first]
        below = [any(looks_numeric(cell.strip()) for cell in column) for column in columns]
        if any(there and not here and len(cell) > 0 for cell, here, there in zip(first, numeric, below, strict=False)):
            return False
        return any(numeric) or any(cell and cell in column for cell, column in zip(first, columns, strict=False))

    def _columns(self, rows: list[list[str]], requests: Sequence[Request], first_row: int) -> list[Array]:
        try:
            return text_columns(rows, requests, first_row, self._decimal)
        except DataError as error:
            if self._headless and rows[:1] == self._head[:1] and not any(map(looks_numeric, map(str.strip, rows[0]))):
                raise DataError(
                    f"line {self._above + 1} of {self.name} looks like a header. "
                    f"To replace it with the names given, use --skip-rows {self._above + 1}."
                ) from None
            raise DataError(f"{self.name}, {error}") from None
