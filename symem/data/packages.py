"""The data files of SPSS, Stata and SAS, read by pyreadstat."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..runtime.errors import DataError
from ..runtime.schema import Array
from .conversion import typed_column
from .table import HEAD_ROWS, FileTable, ReadOptions, Request

# By suffix: the package, and the function that reads its files.
PACKAGE_FORMATS = {
    ".sav": ("SPSS", "read_sav"),
    ".zsav": ("SPSS", "read_sav"),
    ".por": ("SPSS", "read_por"),
    ".dta": ("Stata", "read_dta"),
    ".sas7bdat": ("SAS", "read_sas7bdat"),
    ".xpt": ("SAS", "read_xport"),
}


class PackageTable(FileTable):
    """What the package calls missing is a gap. A cell is its code, or its value label where the model names that."""

    most_pieces = 1

    def __init__(self, path: Path, options: ReadOptions) -> None:
        self.name, self._path = repr(str(path)), path
        self._package, self._function = PACKAGE_FORMATS[path.suffix.lower()]
        self._encoding = {"encoding": options.encoding} if options.encoding and self._function != "read_por" else {}
        self._head, about = self._read(row_limit=HEAD_ROWS)
        self.header, self._value_labels = list(about.column_names), about.variable_value_labels

    def _read(self, **part: Any) -> tuple[dict[str, Any], Any]:
        try:
            import pyreadstat
        except ImportError:
            raise DataError(
                f"{self.name} is a file of {self._package}. To read it, install symem's extra `stats`, "
                "or: pip install pyreadstat"
            ) from None
        try:
            return getattr(pyreadstat, self._function)(str(self._path), output_format="dict", **self._encoding, **part)
        except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError, OverflowError) as error:
            raise DataError(f"{self.name} cannot be read as a file of {self._package}: {error}") from None

    def first_cells(self, position: int) -> Sequence[Any]:
        return list(self._head[self.header[position]])

    def spans(self, columns: int) -> list[range]:
        return [range(1)]

    def blocks(self, requests: Sequence[Request], skip_blank: bool, span: range | None = None) -> Iterator[list[Array]]:
        columns, _ = self._read(usecols=[self.header[request.position] for request in requests])
        try:
            yield [self._column(columns[self.header[request.position]], request) for request in requests]
        except DataError as error:
            raise DataError(f"{self.name}, {error}") from None

    def _column(self, values: Sequence[Any], request: Request) -> Array:
        cells = typed_column(np.fromiter(values, dtype=object, count=len(values)), request)
        labels = self._value_labels.get(self.header[request.position], {})
        if set(request.levels) & set(labels.values()) and not set(request.levels) & {
            f"{code}".removesuffix(".0") for code in labels
        }:
            return np.fromiter(map(labels.get, cells, cells), dtype=object, count=len(cells))
        return cells
