"""CSV and other delimited text, read by Python's csv module."""

import csv
import gzip
import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import accumulate, chain, islice, pairwise, starmap
from operator import itemgetter
from pathlib import Path
from typing import Any

from ..runtime.data.cells import short_quote
from ..runtime.errors import DataError
from ..runtime.schema import Array
from .rows import NAMES_ADVICE, SEPARATORS, RowTable, is_blank
from .table import HEAD_ROWS, ReadOptions, Request, block_rows

_SNIFFED_CHARACTERS = 2048  # the sniffer's time grows faster than its sample
_CHARACTERS_AT_ONCE = 1 << 16
_CELLS_AT_ONCE = 1 << 13  # as Python strings, of every column
_LONGEST_CELL = 1 << 24


class TextTable(RowTable):
    """A delimited file, read once from start to end, so it may be a pipe. Every row must have the header's cells."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
        self.name, self._options, self._decimal = repr(str(path)), options, options.decimal
        lines: Iterator[str] = chain.from_iterable(self._decoded(path))
        if options.sep == " ":
            lines = (line.replace("\t", " ") for line in lines)
        self._above = sum(1 for _ in islice(lines, options.skip_rows or 0))
        top = [self._first_filled_line(lines), *islice(lines, HEAD_ROWS)]
        self._sep = options.sep or self._sniffed(top)
        if self._sep not in ",\t":  # symem did not write it, so a fit's decimal comma still holds
            self._decimal = options.decimal or options.remembered.get("decimal")
        self._runs = self._sep == " " and bool(options.names or re.search("^ |  ", top[0]))
        reader = self._reader(top, strict=False)
        first = [name.strip() for name in next(reader)]
        if reader.line_num > max(len(top) - 1, 1):
            raise DataError(f"the header of {self.name} has a quote that is not closed")
        self.header = list(options.names or (filter(None, first) if self._runs else first))
        while len(self.header) > 1 and not self.header[-1]:
            self.header.pop()
        has_header = not options.names or [*filter(None, map(str.casefold, first))] == [*map(str.casefold, self.header)]
        self._headless = not has_header
        del top[: reader.line_num * has_header]
        self._above += reader.line_num * has_header
        self._head = [[*filter(None, row)] if self._sep == " " else row for row in self._reader(top, strict=False)]
        self._lines = chain(top, lines)
        if not options.names and (self._runs or len(first) == len(self.header)):
            self._allow_row_names(quoted=all(line.lstrip().startswith('"') for line in top[:1]))

    def _decoded(self, path: Path) -> Iterator[list[str]]:
        """Some lines at a time."""
        codec = self._options.codec
        opener = gzip.open if path.suffix.lower() == ".gz" else open
        try:
            with opener(path, "rt", encoding="utf-8-sig" if codec == "utf-8" else codec) as file:
                yield from iter(partial(file.readlines, _CHARACTERS_AT_ONCE), [])
        except UnicodeError:
            raise self._wrong_encoding() from None
        except (OSError, EOFError, zlib.error) as error:
            raise DataError(f"{self.name} cannot be read: {getattr(error, 'strerror', None) or error}") from None

    def _wrong_encoding(self) -> DataError:
        return DataError(
            f"{self.name} is not {self._options.codec} text. Name its encoding, as in --encoding cp1252 or "
            "--encoding utf-16."
        )

    def _first_filled_line(self, lines: Iterator[str]) -> str:
        for line in lines:
            if "\0" in line:
                raise self._wrong_encoding()
            if line.replace("\ufeff", "").strip().strip(SEPARATORS + " "):
                return line.removeprefix("\ufeff")
            self._above += 1
        raise DataError(f"{self.name} is empty" + (" after --skip-rows" if self._options.skip_rows else ""))

    def _sniffed(self, top: list[str]) -> str:
        """Among the separators that the header and the rows share. A wrong one shows as ragged rows."""
        sniffer = csv.Sniffer()
        shared = [sep for sep in SEPARATORS if sep in top[0] and sep in "".join(top[1:] or top)]
        sniffer.preferred = sorted(shared, key=top[0].count, reverse=True)
        if not sniffer.preferred or len(self._options.names or ()) == 1:
            return ";" if self._decimal == "," else ","
        try:
            sample = "".join(top)[:_SNIFFED_CHARACTERS].replace("'", "")  # it would take apostrophes for quotes
            return sniffer.sniff(sample, "".join(sniffer.preferred)).delimiter
        except csv.Error:  # the rows are ragged, and reading them will say where
            return sniffer.preferred[0]

    def _reader(self, lines: Iterable[str], *, strict: bool) -> Any:
        """Only a strict reader refuses an unclosed quote, but it would also refuse spaces after a closed one."""
        if strict and self._sep != " ":
            lines = chain.from_iterable(self._unpadded(iter(lines)))
        return csv.reader(lines, delimiter=self._sep, skipinitialspace=self._sep != " ", strict=strict)

    def _unpadded(self, lines: Iterator[str]) -> Iterator[list[str]]:
        """Some lines at a time, without the spaces between a closing quote and the end of its cell."""
        sep = re.escape(self._sep)
        padded = re.compile(f'((?<!")(?:"")*"|(?:^|{sep}) *"") +(?={sep}|$)')  # an odd run of quotes, or an empty cell
        while some := list(islice(lines, 256)):
            yield (
                [padded.sub(r"\1", line) if '" ' in line else line for line in some] if '" ' in "".join(some) else some
            )

    def _allow_row_names(self, quoted: bool) -> None:
        """R's write.table starts each row with its name, which has no cell in the header."""
        rows = [row for row in self._head if not is_blank(row)]
        longer = all(len(row) == len(self.header) + 1 for row in rows) and any(row[-1].strip() for row in rows)
        # Between commas, a cell too many may be a decimal comma.
        if longer and len({row[0] for row in rows}) == len(rows) and (quoted or self._sep != ","):
            self.header.insert(0, "")
            if not quoted:
                message = f"each row of {self.name} has one cell more than the header, so the first is its row name"
                self.cautions = (
                    ("row_names", f"{message}. If it is not, use --skip-rows {self._above} --names A,B,C"),
                )

    def advice(self, column: str) -> str:
        line = self._sep.join(self.header)
        for sep in () if self._title_advice(column) else (*SEPARATORS, ":", " "):
            first, *rows = (
                text.split(None if sep == " " else sep) for text in (line, *map(self._sep.join, self._head))
            )
            names = [name.strip(' "').casefold() for name in first]
            if sep != self._sep and len(first) > len(self.header):
                option = "--sep tab" if sep == "\t" else f"--sep {sep!r}"
                if column.casefold() in names or all(len(row) == len(first) for row in rows if row):
                    unnamed = column.casefold() not in names and self._is_like_data(first, rows)
                    return f" If the columns are not split right, use {option}." + f" {NAMES_ADVICE}" * unnamed
        return super().advice(column)

    def spans(self, columns: int) -> list[range]:
        """The lines of each block, counted from the first row's. This reads the file to its end."""
        edges = accumulate((len(lines) for lines, _ in self._records(columns, None)), initial=0)
        return list(starmap(range, pairwise(edges)))

    def blocks(self, requests: Sequence[Request], skip_blank: bool, span: range | None = None) -> Iterator[list[Array]]:
        """With a `span`, messages count the rows from its start."""
        count, width = 0, len(self.header)
        for lines, rows in self._records(len(requests), span):
            whole = set(map(len, rows)) == {width} and all(map(str.strip, map(itemgetter(0), rows)))
            if self._runs or not whole:
                rows = list(self._whole_rows(rows, lines.start, skip_blank, requests[0].name))
            yield self._columns(rows, requests, count)
            count += len(rows)

    def _records(self, columns: int, span: range | None) -> Iterator[tuple[range, list[list[str]]]]:
        """Blocks of rows, each with the lines that it takes up."""
        start = span.start if span else 0
        reader = self._reader(islice(self._lines, start, span.stop if span else None), strict=True)
        most = min(block_rows(columns), max(1, _CELLS_AT_ONCE // len(self.header)))
        while True:
            line = start + reader.line_num
            rows: list[list[str]] = []
            try:
                rows.extend(islice(reader, most))
            except csv.Error:
                raise DataError(
                    f"{self._place(line, rows)} has a quote that is not closed, or text after one"
                ) from None
            if not rows:
                return
            yield range(line, start + reader.line_num), rows

    def _place(self, line: int, rows_above: list[list[str]]) -> str:
        lines = sum(1 + "".join(row).count("\n") for row in rows_above)
        return f"{self.name}, line {self._above + line + lines + 1}"

    def _whole_rows(self, rows: list[list[str]], line: int, skip_blank: bool, column: str) -> Iterator[list[str]]:
        """Rows with a cell for each column. An empty line is left out, unless it is the one cell of a row."""
        width = len(self.header)
        for place, row in enumerate(rows):
            if self._runs or (self._sep == " " and not is_blank(row[width:])):
                row = list(filter(None, row))
            if is_blank(row):
                if (width == 1 and len(row) <= 1) or (len(row) > 1 and not skip_blank):
                    yield [""] * width
            elif len(row) >= width and is_blank(row[width:]):
                yield row
            else:
                raise DataError(f"{self._place(line, rows[:place])} {self._ragged_words(row, column)}")

    def _ragged_words(self, row: list[str], column: str) -> str:
        width, text = len(self.header), self._sep.join(row)
        source = "--names gives" if self._options.names else "the header names"
        fault = (
            f"({short_quote(text)}) has {'more' if len(row) > width else 'fewer'} cells than the {width} that {source}."
        )
        if title := self._title_advice(column):
            return fault + title
        miscounted = self._options.names and width > 1
        if len(row) > width and self._sep == "," and re.search("[0-9],[0-9]", text) and not miscounted:
            fault += f" If the commas are decimal marks, {'quote those cells and ' * (width > 1)}use --decimal ','."
        if width > 1 and not self._options.names and {len(other) for other in self._head if other} == {width + 1}:
            fault += f" If each row starts with a row name, use --skip-rows {self._above} --names row,A,B."
        return fault
