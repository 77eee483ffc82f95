"""A path, a folder or a glob, as one table."""

import glob
import math
import os
import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import chain
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np

from ..runtime.data.cells import some_names
from ..runtime.errors import DataError
from ..runtime.schema import Array
from .columns import Header, column_key
from .packages import PACKAGE_FORMATS, PackageTable
from .parquet import PARQUET_SUFFIXES, ParquetTable
from .table import FileTable, ReadOptions, Request, Table, block_rows
from .text import TextTable
from .workbook import WORKBOOK_SUFFIXES, SheetTable

_DATA_SUFFIXES = (".csv", ".tsv", ".csv.gz", ".tsv.gz", *PARQUET_SUFFIXES)
_UNREAD_FORMATS = {
    **dict.fromkeys((".rds", ".rda", ".rdata"), "a file of R"),
    **dict.fromkeys((".feather", ".arrow"), "an Arrow file"),
    **dict.fromkeys((".zip", ".bz2", ".xz", ".zst"), "an archive"),
}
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


def _open(path: Path, options: ReadOptions, given: str = "") -> FileTable:
    suffix = path.suffix.lower()
    if suffix in _UNREAD_FORMATS:
        raise DataError(
            f"{str(path)!r} is {_UNREAD_FORMATS[suffix]}, which symem does not read. Save it as CSV or Parquet."
        )
    if suffix in WORKBOOK_SUFFIXES:
        return SheetTable(path, options)
    if options.sheet is not None:
        raise DataError(f"--sheet is for a workbook, and {str(path)!r} is not one")
    if suffix not in (*PARQUET_SUFFIXES, *PACKAGE_FORMATS):
        return TextTable(path, options)
    if options.names:
        raise DataError(f"--names is for a file with no header, and {str(path)!r} names its own columns")
    return (
        PackageTable(path, options) if suffix in PACKAGE_FORMATS else ParquetTable(path, Path(given).absolute().parts)
    )


def _checksum(path: Path) -> int | None:
    """Of a file's bytes, which are read again only if it has been touched. None if it cannot be read."""
    try:
        status = path.stat()
        return _checksum_at(path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    except OSError:
        return None


@lru_cache(maxsize=1024)
def _checksum_at(path: Path, *stamps: int) -> int:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            checksum = zlib.crc32(block, checksum)
    return checksum


@dataclass(frozen=True)
class Piece:
    """Some rows of one file, which any process that sees the same file can read."""

    path: Path
    checksum: int | None  # of the file that the spans were measured in
    options: ReadOptions
    requests: Sequence[Request]
    skip_blank: bool
    span: range

    def read(self) -> list[Array]:
        self._require_same_file()
        table = _open(self.path, self.options)
        try:
            cells = _joined(table.blocks(self.requests, self.skip_blank, self.span), self.requests)
        except DataError:
            if isinstance(table, TextTable):  # only reading from the top can tell which row a line holds
                for _ in _open(self.path, self.options).blocks(self.requests, self.skip_blank):
                    pass
            raise
        self._require_same_file()
        return cells

    def _require_same_file(self) -> None:
        if (found := _checksum(self.path)) != self.checksum:
            raise DataError(
                f"a worker {'cannot read' if found is None else 'sees other rows in'} {str(self.path)!r}. "
                "Every worker must see the same file at that path, and it must not change during the fit."
            )


class FilesTable(Table):
    """The rows of several files, one after another. They have the same columns, in any order."""

    def __init__(self, given: str, options: ReadOptions) -> None:
        self._given, self._options = given, options
        self.paths = data_files(given)
        self._first = _open(self.paths[0], options, given)
        self.name, self.header = self._first.name, self._first.header
        self.index_columns, self.cautions = self._first.index_columns, self._first.cautions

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
            whole = Piece(
                path.absolute(),
                _checksum(path.absolute()),
                self._options,
                self._requests_of(table, requests),
                skip_blank,
                range(0),
            )
            files.append((whole, table.spans(len(requests)), table.most_pieces))
        total = sum(len(span) for _, spans, _ in files for span in spans)
        rows = min(total / wanted, _BLOCKS_IN_A_PIECE * block_rows(len(requests)))
        for whole, spans, most_pieces in filter(itemgetter(1), files):
            step = math.ceil(max(rows / len(spans[0]), len(spans) / most_pieces))
            for run in (spans[at : at + step] for at in range(0, len(spans), step)):
                yield replace(whole, span=range(run[0].start, run[-1].stop))

    def _blocks_by_file(self, requests: Sequence[Request], skip_blank: bool) -> Iterator[Iterator[list[Array]]]:
        return (table.blocks(self._requests_of(table, requests), skip_blank) for table in self._tables())

    def _tables(self) -> Iterator[FileTable]:
        return chain([self._first], (_open(path, self._options, self._given) for path in self.paths[1:]))

    def _requests_of(self, table: FileTable, requests: Sequence[Request]) -> Sequence[Request]:
        if table is self._first:
            return requests
        differing = _column_keys(table) ^ _column_keys(self._first)
        if differing:
            raise DataError(
                f"{self.name} and {table.name} must have the same columns, "
                f"but only one has {some_names(sorted(differing))}"
            )
        header = Header(table)
        return [replace(request, position=header.find(self.header[request.position])) for request in requests]

    def advice(self, column: str) -> str:
        return self._first.advice(column)

    def first_cells(self, position: int) -> Sequence[Any]:
        return self._first.first_cells(position)


def _column_keys(table: FileTable) -> set[str]:
    return {column_key(name) for at, name in enumerate(table.header) if name and at not in table.index_columns}


def _joined(blocks: Iterable[list[Array]], requests: Sequence[Request]) -> list[Array]:
    """Each column, whole. It grows in place, so that the blocks and their join are never both in memory."""
    columns = [np.empty(0, object if request.kind in ("label", "list") else np.float64) for request in requests]
    for block in blocks:
        for column, cells in zip(columns, block, strict=True):
            held = len(column)
            column.resize(held + len(cells), refcheck=False)
            column[held:] = cells
    return columns
