"""A path, a folder or a glob, as one table."""

import glob
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..runtime.cells import some_names
from ..runtime.errors import DataError
from ..runtime.schema import Array
from .columns import Header
from .sql import connect, fetch_columns
from .table import ReadOptions, Request, Table
from .text import TextTable

_PARQUET_SUFFIXES = (".parquet", ".pq")
_DATA_SUFFIXES = (".csv", ".tsv", ".csv.gz", ".tsv.gz", *_PARQUET_SUFFIXES)
_NUMERIC_TYPE = re.compile(r"U?(TINY|SMALL|BIG|HUGE)?INT(EGER)?|FLOAT|DOUBLE|BOOLEAN|DECIMAL\(.*\)")


def data_files(given: str) -> list[Path]:
    """The files that a path means, by name, with numbers in order of value so that part-2 precedes part-10."""
    place = os.path.expanduser(given)
    if os.path.isdir(place):
        # glob passes over hidden files, and writers of partitions mark their own records with an underscore.
        inside = glob.glob("**/*", root_dir=place, recursive=True)
        names = [name for name in inside if name.lower().endswith(_DATA_SUFFIXES) and not re.search(r"(^|/)_", name)]
        paths, fault = [Path(place, name) for name in names], f"the folder {given!r} has no CSV, TSV or Parquet file"
    elif os.path.exists(place):
        return [Path(place)]
    else:
        paths = [Path(name) for name in glob.glob(place, recursive=True)]
        fault = f"no file matches {given!r}" if re.search(r"[*?]", given) else f"there is no file {given!r}"
    files = [path for path in paths if not path.is_dir()]
    if not files:
        raise DataError(fault)
    return sorted(files, key=lambda path: (re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), str(path)), path))


class ParquetTable:
    def __init__(self, path: Path) -> None:
        import duckdb

        self.name = repr(str(path))
        self._pattern = glob.escape(str(path.absolute()))  # DuckDB takes every path for a glob
        try:
            with connect() as connection:
                relation = connection.read_parquet(self._pattern)
                self.header = [name.strip() for name in relation.columns]
                kinds = [str(kind) for kind in relation.types]
        except duckdb.Error as error:
            raise self._damaged(error) from None
        self._numeric = {place for place, kind in enumerate(kinds) if _NUMERIC_TYPE.fullmatch(kind)}

    def _damaged(self, error: Exception) -> DataError:
        return DataError(f"{self.name} cannot be read as Parquet: {str(error).splitlines()[0]}")

    def read(self, requests: Sequence[Request], *, skip_blank: bool) -> list[Array]:
        import duckdb

        try:
            with connect() as connection:
                relation = connection.read_parquet(self._pattern)
                return fetch_columns(relation, requests, source=self.name, decimal=None, numeric=self._numeric)
        except duckdb.Error as error:
            raise self._damaged(error) from None

    def advice(self, column: str) -> str:
        return ""


class FilesTable:
    """The rows of several files, one after another. They have the same columns, in any order."""

    def __init__(self, given: str, options: ReadOptions) -> None:
        self._options = options
        first, *self._others = data_files(given)
        self._first = self._open(first)
        self.name, self.header = self._first.name, self._first.header

    def _open(self, path: Path) -> Table:
        return ParquetTable(path) if path.suffix.lower() in _PARQUET_SUFFIXES else TextTable(path, self._options)

    def read(self, requests: Sequence[Request], *, skip_blank: bool) -> list[Array]:
        parts = [self._first.read(requests, skip_blank=skip_blank)]
        for table in map(self._open, self._others):
            parts.append(table.read(self._requests_of(table, requests), skip_blank=skip_blank))
        return [np.concatenate(pieces) for pieces in zip(*parts, strict=True)] if self._others else parts[0]

    def _requests_of(self, table: Table, requests: Sequence[Request]) -> list[Request]:
        differing = {name.casefold() for name in table.header} ^ {name.casefold() for name in self.header}
        if differing:
            raise DataError(
                f"{self.name} and {table.name} must have the same columns, "
                f"but only one has {some_names(sorted(differing))}"
            )
        header = Header(table)
        return [replace(request, position=header.find(self.header[request.position])) for request in requests]

    def advice(self, column: str) -> str:
        return self._first.advice(column)
