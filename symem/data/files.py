"""A path, a folder or a glob, as one table."""

import glob
import math
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from operator import itemgetter
from pathlib import Path

import numpy as np

from ..runtime.data.cells import some_names
from ..runtime.errors import DataError
from ..runtime.schema import Array
from .columns import Header
from .sql import connect, fetch_columns
from .table import ReadOptions, Request, block_rows
from .text import TextTable

_PARQUET_SUFFIXES = (".parquet", ".pq")
_DATA_SUFFIXES = (".csv", ".tsv", ".csv.gz", ".tsv.gz", *_PARQUET_SUFFIXES)
_NUMERIC_TYPE = re.compile(r"U?(TINY|SMALL|BIG|HUGE)?INT(EGER)?|FLOAT|DOUBLE|BOOLEAN|DECIMAL\(.*\)")
_PIECES_OF_A_TEXT_FILE = 32  # at most, as the reader of each passes over all the lines above it
_BLOCKS_IN_A_PIECE = 8  # at most, where a file is not held to that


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
                self._rows = len(relation)
        except duckdb.Error as error:
            raise self._damaged(error) from None
        self._numeric = {place for place, kind in enumerate(kinds) if _NUMERIC_TYPE.fullmatch(kind)}

    def _damaged(self, error: Exception) -> DataError:
        return DataError(f"{self.name} cannot be read as Parquet: {str(error).splitlines()[0]}")

    def spans(self, columns: int) -> list[range]:
        """The rows of each block."""
        step = block_rows(columns)
        return [range(start, min(start + step, self._rows)) for start in range(0, self._rows, step)]

    def blocks(self, requests: Sequence[Request], skip_blank: bool, span: range | None = None) -> Iterator[list[Array]]:
        """The cells of some rows at a time."""
        import duckdb

        try:
            with connect() as connection:
                for rows in [span] if span else self.spans(len(requests)):
                    if "file_row_number" in map(str.casefold, self.header):  # that hides DuckDB's own, quicker way
                        relation = connection.read_parquet(self._pattern).limit(len(rows), offset=rows.start)
                    else:
                        relation = connection.read_parquet(self._pattern, file_row_number=True)
                        relation = relation.filter(f"file_row_number BETWEEN {rows.start} AND {rows.stop - 1}")
                    yield fetch_columns(
                        relation, requests, source=self.name, first_row=rows.start, decimal=None, numeric=self._numeric
                    )
        except duckdb.Error as error:
            raise self._damaged(error) from None

    def advice(self, column: str) -> str:
        return ""


FileTable = ParquetTable | TextTable


def _open(path: Path, options: ReadOptions) -> FileTable:
    return ParquetTable(path) if path.suffix.lower() in _PARQUET_SUFFIXES else TextTable(path, options)


@dataclass(frozen=True)
class Piece:
    """Some rows of one file, which any process that sees the file can read."""

    path: Path
    options: ReadOptions
    requests: Sequence[Request]
    skip_blank: bool
    span: range

    def read(self) -> list[Array]:
        table = _open(self.path, self.options)
        try:
            return _joined(table.blocks(self.requests, self.skip_blank, self.span), self.requests)
        except DataError:
            if isinstance(table, TextTable):  # only reading from the top can tell which row a line holds
                for _ in _open(self.path, self.options).blocks(self.requests, self.skip_blank):
                    pass
            raise


class FilesTable:
    """The rows of several files, one after another. They have the same columns, in any order."""

    def __init__(self, given: str, options: ReadOptions) -> None:
        self._options = options
        self.paths = data_files(given)
        self._first = _open(self.paths[0], options)
        self.name, self.header = self._first.name, self._first.header

    def read(self, requests: Sequence[Request], *, skip_blank: bool) -> list[Array]:
        return _joined(chain.from_iterable(self._blocks_by_file(requests, skip_blank)), requests)

    def blocks(self, requests: Sequence[Request], skip_blank: bool) -> Iterator[list[Array]]:
        """The cells of some rows at a time. Text is parsed in smaller blocks, which are joined here."""
        for blocks in self._blocks_by_file(requests, skip_blank):
            run: list[list[Array]] = []
            for block in blocks:
                run.append(block)
                if sum(len(cells[0]) for cells in [*run, block]) > block_rows(len(requests)):  # no room for its like
                    yield _joined(run, requests)
                    run = []
            if run:
                yield _joined(run, requests)

    def pieces(self, requests: Sequence[Request], skip_blank: bool, wanted: int) -> Iterator[Piece]:
        """All the rows, in order, for other processes to read: in `wanted` pieces, if those are of a fair size."""
        files = []
        for path, table in zip(self.paths, self._tables(), strict=True):
            if not path.is_file():
                raise DataError(f"{table.name} can be read only once, so the workers of a cluster cannot share it")
            most_pieces = _PIECES_OF_A_TEXT_FILE if isinstance(table, TextTable) else math.inf
            files.append((path, self._requests_of(table, requests), table.spans(len(requests)), most_pieces))
        total = sum(len(span) for _, _, spans, _ in files for span in spans)
        rows = min(total / wanted, _BLOCKS_IN_A_PIECE * block_rows(len(requests)))
        for path, own, spans, most_pieces in filter(itemgetter(2), files):
            step = math.ceil(max(rows / len(spans[0]), len(spans) / most_pieces))
            for run in (spans[at : at + step] for at in range(0, len(spans), step)):
                yield Piece(path.absolute(), self._options, own, skip_blank, range(run[0].start, run[-1].stop))

    def _blocks_by_file(self, requests: Sequence[Request], skip_blank: bool) -> Iterator[Iterator[list[Array]]]:
        return (table.blocks(self._requests_of(table, requests), skip_blank) for table in self._tables())

    def _tables(self) -> Iterator[FileTable]:
        return chain([self._first], (_open(path, self._options) for path in self.paths[1:]))

    def _requests_of(self, table: FileTable, requests: Sequence[Request]) -> Sequence[Request]:
        if table is self._first:
            return requests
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


def _joined(blocks: Iterable[list[Array]], requests: Sequence[Request]) -> list[Array]:
    """Each column, whole. It grows in place, so that the blocks and their join are never both in memory."""
    columns = [np.empty(0, object if request.kind == "label" else np.float64) for request in requests]
    for block in blocks:
        for column, cells in zip(columns, block, strict=True):
            held = len(column)
            column.resize(held + len(cells), refcheck=False)
            column[held:] = cells
    return columns
