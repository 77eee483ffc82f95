"""Parquet, read by pyarrow into frames, so that a file gives what its data frame gives."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import accumulate, pairwise, starmap
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from ..runtime.errors import DataError
from ..runtime.schema import Array
from .memory import FrameTable
from .table import HEAD_ROWS, FileTable, Request, block_rows

PARQUET_SUFFIXES = (".parquet", ".pq")
_NO_PARTITION = ("__HIVE_DEFAULT_PARTITION__", "NULL")


class ParquetTable(FileTable):
    """A folder above it that is named KEY=VALUE, as the writers of partitions name them, is one more column."""

    def __init__(self, path: Path, typed_folders: Collection[str] = ()) -> None:
        """`typed_folders` were spelt out in the path that the user gave, so a pattern does not take their columns."""
        self.name, self._path = repr(str(path)), path
        with self._opened() as file:
            self._stored, about = file.schema_arrow.names, file.schema_arrow.pandas_metadata or {}
            sizes = (file.metadata.row_group(group).num_rows for group in range(file.num_row_groups))
            self._groups = list(starmap(range, pairwise(accumulate(sizes, initial=0))))
        folders = [part.split("=") for part in path.absolute().parent.parts if part.count("=") == 1]
        self._constants = {key: unquote(value) for key, value in folders if key and key not in self._stored}
        names = [*self._stored, *self._constants]
        index = [*about.get("index_columns", ()), *(part.partition("=")[0] for part in typed_folders if "=" in part)]
        self.header = [name.strip() for name in names]
        self.index_columns = {place for place, name in enumerate(names) if name in index}
        self.most_pieces *= max(1, len(self._groups))

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        import pyarrow
        import pyarrow.parquet

        try:
            with pyarrow.parquet.ParquetFile(self._path, buffer_size=1 << 20, pre_buffer=False) as file:
                yield file
        except DataError as error:
            raise DataError(f"{self.name}, {error}") from None
        except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
            raise DataError(f"{self.name} cannot be read as Parquet: {str(error).splitlines()[0]}") from None

    def first_cells(self, position: int) -> Sequence[Any]:
        with self._opened() as file:
            for batch in file.iter_batches(HEAD_ROWS, columns=self._stored[position : position + 1]):
                return batch.column(0).to_pylist() if batch.num_columns else []
        return []

    def spans(self, columns: int) -> list[range]:
        """The rows of each block."""
        rows, step = sum(map(len, self._groups)), block_rows(columns)
        return [range(start, min(start + step, rows)) for start in range(0, rows, step)]

    def blocks(self, requests: Sequence[Request], skip_blank: bool, span: range | None = None) -> Iterator[list[Array]]:
        span = span or range(sum(map(len, self._groups)))
        groups = [at for at, rows in enumerate(self._groups) if rows.start < span.stop and span.start < rows.stop]
        if not groups:
            return
        names = [[*self._stored, *self._constants][request.position] for request in requests]
        stored = [name for name in dict.fromkeys(names) if name not in self._constants]
        own, row = [replace(request, position=at) for at, request in enumerate(requests)], self._groups[groups[0]].start
        with self._opened() as file:
            for batch in file.iter_batches(block_rows(len(requests)), groups, stored or self._stored[:1]):
                start, stop = max(row, span.start), min(row + len(batch), span.stop)
                if start < stop:
                    yield FrameTable(self._frame(batch.slice(start - row, stop - start), names), start).read(
                        own, skip_blank=False
                    )
                row += len(batch)
                if row >= span.stop:
                    return

    def _frame(self, batch: Any, names: list[str]) -> Any:
        import pyarrow

        def column(name: str) -> Any:
            if name not in self._constants:
                return batch.column(name)
            return pyarrow.repeat("" if self._constants[name] in _NO_PARTITION else self._constants[name], len(batch))

        return pyarrow.table({str(at): column(name) for at, name in enumerate(names)})
