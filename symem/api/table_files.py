"""Writing columns as CSV, TSV or Parquet."""

import csv
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from ..data.packages import PACKAGE_FORMATS
from ..data.workbook import WORKBOOK_SUFFIXES
from ..runtime.data.cells import NUMERAL_PATTERN
from ..runtime.errors import OptionError
from ..runtime.schema import Array
from .files import PathLike, replacing
from .text import printable

_CHUNK_ROWS = 1 << 14
_OTHER_FORMATS = (*WORKBOOK_SUFFIXES, *PACKAGE_FORMATS, ".json", ".html", ".feather", ".arrow", ".gz", ".zip")
_looks_like_formula = re.compile(rf"(?!{NUMERAL_PATTERN}\Z)([\t\r]|\s*[-+=@])").match


def write_table(columns: Mapping[str, Array], path: PathLike | None = None) -> None:
    """As CSV, to standard output if there is no path; as TSV or Parquet where the path ends in `.tsv` or `.parquet`.

    NaN and None are missing cells. In a text file, text that a spreadsheet would run is given a leading apostrophe.
    """
    if path is None:
        _write_lines(columns, sys.stdout, ",")
        return
    suffix = Path(path).suffix.lower()
    if suffix in _OTHER_FORMATS:
        raise OptionError(f"cannot write a table as {suffix}: end the file's name in .csv, .tsv or .parquet")
    with replacing(path) as draft:
        if suffix in (".parquet", ".pq"):
            _write_parquet(columns, draft)
        else:
            with draft.open("w", encoding="utf-8", newline="") as file:
                _write_lines(columns, file, "\t" if suffix == ".tsv" else ",")


def _write_lines(columns: Mapping[str, Array], file: TextIO, separator: str) -> None:
    writer, shown = csv.writer(file, delimiter=separator, lineterminator="\n"), file.isatty()
    writer.writerow(_inert(name, shown) for name in columns)
    for start in range(0, max(map(len, columns.values()), default=0), _CHUNK_ROWS):
        cells = [_cells(np.asarray(column[start : start + _CHUNK_ROWS]), shown) for column in columns.values()]
        writer.writerows(zip(*cells, strict=True))


def _cells(column: Array, shown: bool) -> list[Any]:
    if column.dtype.kind == "f":
        return ["" if text == "nan" else text.removesuffix(".0") for text in map(repr, column.tolist())]
    return [
        _inert(cell, shown) if isinstance(cell, str) else cell if cell == cell else None for cell in column.tolist()
    ]


def _inert(text: str, shown: bool) -> str:
    """Text that neither a spreadsheet nor, where it is `shown` in one, a terminal will obey."""
    # A bare carriage return ends a line in a spreadsheet, and not every Python's writer quotes it.
    text = printable(text) if shown else re.sub(r"\r(?!\n)", "\r\n", text) if "\r" in text else text
    return f"'{text}" if _looks_like_formula(text) else text


def _write_parquet(columns: Mapping[str, Array], draft: Path) -> None:
    import pyarrow
    import pyarrow.parquet

    table = pyarrow.table({name: pyarrow.array(np.asarray(cells), from_pandas=True) for name, cells in columns.items()})
    with draft.open("wb") as file:
        pyarrow.parquet.write_table(table, file)
