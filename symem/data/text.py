"""CSV and other delimited text."""

import csv
import fnmatch
import glob
import gzip
import re
import tempfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import accumulate, chain, islice, pairwise, starmap
from pathlib import Path

from ..runtime.data.cells import short_quote
from ..runtime.errors import DataError
from ..runtime.schema import Array
from .sql import connect, fetch_columns
from .table import ReadOptions, Request, block_rows

_SEPARATORS = "\t;|,"
_LINES_TO_SEARCH = 30  # for the separator, and for a header that a title has hidden
_BLOCK_CHARACTERS = 1 << 21
_LINES_AT_ONCE = 256


class TextTable:
    """A delimited file, read once from start to end, so it may be a pipe.

    Python decodes it and takes the header. DuckDB parses the remaining lines strictly, from a scratch file, with
    nothing left to guess: its own detection takes a ragged file for a file of one column. The lines are handed over
    a block of whole records at a time.
    """

    def __init__(self, path: Path, options: ReadOptions) -> None:
        self.name = repr(str(path))
        self._options = options
        self._lines = self._decoded(path)
        self._line_count = sum(1 for _ in islice(self._lines, options.skip_rows or 0))
        first = self._first_filled_line()
        self._head = list(islice(self._lines, _LINES_TO_SEARCH))
        self._sep = options.sep or _separator_of(first, self._head, options.decimal)
        self.header = self._take_header(first)

    def _decoded(self, path: Path) -> Iterator[str]:
        codec = self._options.codec
        opener = gzip.open if path.suffix.lower() == ".gz" else open
        try:
            with opener(path, "rt", encoding="utf-8-sig" if codec == "utf-8" else codec) as file:
                yield from file
        except UnicodeError:
            raise self._wrong_encoding() from None
        except (OSError, EOFError, zlib.error) as error:
            raise DataError(f"{self.name} cannot be read: {getattr(error, 'strerror', None) or error}") from None

    def _wrong_encoding(self) -> DataError:
        return DataError(
            f"{self.name} is not {self._options.codec} text. Name its encoding, as in --encoding cp1252 or "
            "--encoding utf-16. If it is a spreadsheet, save it as CSV."
        )

    def _first_filled_line(self) -> str:
        for line in self._lines:
            if "\0" in line:
                raise self._wrong_encoding()
            if line.replace("\ufeff", "").strip().strip(_SEPARATORS + " "):
                return line.removeprefix("\ufeff")
            self._line_count += 1
        raise DataError(f"{self.name} is empty" + (" after --skip-rows" if self._options.skip_rows else ""))

    def _take_header(self, first: str) -> list[str]:
        reader = csv.reader([first, *self._head], delimiter=self._sep, skipinitialspace=True)
        try:
            names = [name.strip() for name in next(reader)]
        except csv.Error as error:
            raise DataError(f"the header of {self.name} cannot be read: {error}") from None
        if reader.line_num > max(len(self._head), 1):
            raise DataError(f"the header of {self.name} has a quote that is not closed")
        self._line_count += reader.line_num
        del self._head[: reader.line_num - 1]
        while len(names) > 1 and not names[-1]:
            names.pop()
        return names

    def advice(self, column: str) -> str:
        for place, line in enumerate(self._head):
            cells = [cell.strip(' "\n').casefold() for cell in re.split(f"[{_SEPARATORS}]", line)]
            if fnmatch.filter(cells, column.casefold()):
                above = self._line_count + place
                return f" Line {above + 1} looks like the header: use --skip-rows {above}."
        if any(re.search(rf"[{_SEPARATORS} ]", name) and column.casefold() in name.casefold() for name in self.header):
            return " If the columns are not split right, name their separator with --sep."
        return ""

    def spans(self, columns: int) -> list[range]:
        """The lines of each block, counted from the one after the header. This reads the file to its end."""
        edges = accumulate(map(len, self._records(columns, 0, None)), initial=0)
        return list(starmap(range, pairwise(edges)))

    def blocks(self, requests: Sequence[Request], skip_blank: bool, span: range | None = None) -> Iterator[list[Array]]:
        """The cells of some rows at a time. With a `span`, messages count the rows from its start."""
        import duckdb

        line, row = span.start if span else 0, 0
        with self._scratch() as scratch, connect() as connection:
            for lines in self._records(len(requests), line, span.stop if span else None):
                self._write(scratch, lines, skip_blank)
                try:
                    relation = connection.read_csv(
                        glob.escape(str(scratch)),
                        auto_detect=False,
                        header=True,
                        columns={f"c{place}": "VARCHAR" for place in range(len(self.header))},
                        sep=self._sep,
                        quotechar='"',
                        escapechar='"',
                        comment="",
                        strict_mode=True,
                    )
                    decimal = self._options.decimal or "."
                    cells = fetch_columns(relation, requests, source=self.name, first_row=row, decimal=decimal)
                except duckdb.Error as error:
                    raise DataError(self._explain(str(error), self._line_count + line)) from None
                line, row = line + len(lines), row + len(cells[0])
                yield cells

    def _records(self, columns: int, start: int, stop: int | None) -> Iterator[list[str]]:
        """Blocks of lines, none of which ends inside a quoted cell."""
        lines, most = islice(chain(self._head, self._lines), start, stop), block_rows(columns)
        while True:
            block: list[str] = []
            size, quoted = 0, False
            while size < _BLOCK_CHARACTERS and (more := list(islice(lines, min(_LINES_AT_ONCE, most - len(block))))):
                text = "".join(more)
                block += more
                size, quoted = size + len(text), quoted or '"' in text
            if not block:
                return
            yield block + self._rest_of_record(block, lines) if quoted else block

    def _rest_of_record(self, block: list[str], lines: Iterator[str]) -> list[str]:
        rest: list[str] = []

        def taken() -> Iterator[str]:
            for line in lines:
                rest.append(line)
                yield line

        reader = csv.reader(chain(block, taken()), delimiter=self._sep, skipinitialspace=True)
        with suppress(csv.Error):  # a quote that is never closed, which DuckDB will point to
            for _ in reader:
                if reader.line_num >= len(block):
                    break
        return rest

    @contextmanager
    def _scratch(self) -> Iterator[Path]:
        try:
            with tempfile.TemporaryDirectory(prefix="symem-") as folder:
                yield Path(folder, "rows.csv")
        except OSError as error:
            raise DataError(
                f"{self.name} cannot be read, as {tempfile.gettempdir()} cannot be written: {error.strerror}"
            ) from None

    def _write(self, path: Path, lines: list[str], skip_blank: bool) -> None:
        """The lines as UTF-8 under a stand-in header, with each blank row spelt one way."""
        sep, blank = self._sep, f" \t\n\u00a0{self._sep}"
        empty_row = "\n" if skip_blank else sep * (len(self.header) - 1) + "\n"
        rows = [line if line.strip(blank) else empty_row if sep in line else "\n" for line in lines]
        path.write_text("".join([sep.join("c" * len(self.header)), "\n", *rows]), encoding="utf-8", newline="")

    def _explain(self, report: str, lines_above: int) -> str:
        number = re.search(r"CSV Error on Line: (\d+)", report)
        where = f"{self.name}, line {int(number[1]) - 1 + lines_above}" if number else self.name
        text = re.search(r"Original Line: \s*(.*)", report)
        where += f" ({short_quote(text[1])})" if text else ""
        counts = re.search(r"Expected Number of Columns: (\d+) Found: (\d+)", report)
        if counts is None:
            cause = "a quote is not closed, or text follows it" if "quote" in report else report.splitlines()[0]
            return f"{where} cannot be read: {cause}"
        longer = int(counts[2]) > int(counts[1])
        advice = "If there is a title above the header, use --skip-rows; if the separator is wrong, --sep."
        if longer and self._sep == ",":
            remedy = "use --decimal ','" if len(self.header) == 1 else "quote those cells and use --decimal ','"
            advice = f"If the commas are decimal marks, {remedy}. {advice}"
        return f"{where} has {'more' if longer else 'fewer'} cells than the {counts[1]} that the header names. {advice}"


def _separator_of(header: str, rows: list[str], decimal: str | None) -> str:
    """The separator that the header and the first rows share most. A wrong one shows as ragged rows."""
    unquoted = re.sub(r'"[^"]*"', "x", header)

    def shared(sep: str) -> int:
        return min(unquoted.count(sep), max((row.count(sep) for row in rows), default=len(unquoted)))

    best = max(_SEPARATORS, key=shared)
    return best if shared(best) else ";" if decimal == "," else ","
