"""What every source of data looks like once it is opened."""

import codecs
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from ..runtime.errors import OptionError
from ..runtime.schema import Array

Kind = Literal["number", "truth", "label", "list"]  # "truth" is a number that may be spelt true or false

BLOCK_CELLS = 1 << 20  # read from a file at a time
BLOCK_ROWS = 1 << 18
HEAD_ROWS = 30  # from which the separator and the hints are drawn
_LAYOUT = ("sep", "decimal", "encoding", "skip_rows", "sheet", "names")
READ_KEYWORDS = (*_LAYOUT, "missing", "drop_incomplete")


def block_rows(columns: int) -> int:
    """How many rows of this width to read at a time."""
    return max(1, min(BLOCK_ROWS, BLOCK_CELLS // columns))


@dataclass(frozen=True)
class ReadOptions:
    """How to read a table. None leaves the default. The options are those of the commands, with `_` for `-`."""

    sep: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    skip_rows: int | None = None
    sheet: str | None = None
    names: Sequence[str] | None = None
    missing: Sequence[str] | None = None  # each is CODE, or COLUMN=CODE
    drop_incomplete: bool | None = None
    remembered: Mapping[str, Any] = field(default_factory=dict, repr=False)  # how a saved fit's file was laid out

    @classmethod
    def of(cls, keywords: Mapping[str, Any], saved: Mapping[str, Any] | None = None) -> "ReadOptions":
        """From the keywords that a caller has left over, and from `as_saved()` of the options of a fit."""
        if unknown := sorted(keywords.keys() - set(READ_KEYWORDS)):
            known = ", ".join(READ_KEYWORDS)
            raise TypeError(f"unexpected keyword argument {unknown[0]!r}; data are read with bind, {known}")
        given = {name: value for name, value in keywords.items() if value is not None}
        kept = {name: value for name, value in (saved or {}).items() if name not in given}
        layout = {name: kept.pop(name) for name in _LAYOUT if name in kept}
        return cls(**given, **kept, remembered=layout)

    def as_saved(self) -> dict[str, Any]:
        """The options that were given, as plain data."""
        return {name: getattr(self, name) for name in READ_KEYWORDS if getattr(self, name)}

    def as_remembered(self) -> "ReadOptions":
        return replace(self, **self.remembered, remembered={})

    def __post_init__(self) -> None:
        if self.sep in ("\\t", "tab"):
            object.__setattr__(self, "sep", "\t")
        if self.sheet is not None:
            object.__setattr__(self, "sheet", str(self.sheet))
        if self.names is not None:
            object.__setattr__(self, "names", _listed(self.names, ","))
            if not (self.names and all(self.names)):
                raise OptionError("--names: give every column a name, as in --names a,b,c")
        if self.missing is not None:
            object.__setattr__(self, "missing", _missing_codes(self.missing, self.decimal))
        if self.drop_incomplete not in (None, True, False):
            raise OptionError(f"drop_incomplete must be True or False, not {self.drop_incomplete!r}")
        sep = self.sep
        if sep is not None and not (isinstance(sep, str) and len(sep) == 1 and sep.isascii() and sep not in '"\r\n\0'):
            raise OptionError(f"--sep {sep!r}: the separator must be one character, such as ';', or the word tab")
        if self.decimal not in (None, ".", ","):
            raise OptionError(f"--decimal {self.decimal!r}: the decimal mark must be '.' or ','")
        if self.skip_rows is not None and not (isinstance(self.skip_rows, int) and self.skip_rows >= 0):
            raise OptionError(f"--skip-rows {self.skip_rows}: the number of lines must be a whole number, 0 or more")
        try:
            "".encode(self.codec)
        except (LookupError, TypeError, ValueError):
            raise OptionError(
                f"--encoding {self.encoding}: there is no such encoding. Common ones are utf-8, cp1252 and utf-16."
            ) from None

    @property
    def codec(self) -> str:
        return codecs.lookup(self.encoding or "utf-8").name


def _listed(given: Any, separator: str | None) -> list[str]:
    """One item or several, as text. In a single string, `separator` parts the items."""
    if isinstance(given, str):
        given = given.split(separator) if separator else [given]
    return [str(item).strip() for item in (given if isinstance(given, Iterable) else [given])]


def _missing_codes(given: Any, decimal: str | None) -> list[str]:
    """Each code as CODE or COLUMN=CODE, from a code, a list of them, or a dict of either by column."""
    if isinstance(given, Mapping):
        return [f"{column}={code}" for column, codes in given.items() for code in _listed(codes, None)]
    items = (item.rpartition("=") for item in _listed(given, None))
    separator = None if decimal == "," else ","
    return [column + equals + code for column, equals, codes in items for code in _listed(codes, separator)]


@dataclass(frozen=True)
class Request:
    """One column to read."""

    position: int  # in the header
    name: str  # what messages call it
    kind: Kind
    missing: tuple[str, ...] = ()  # the codes that --missing gives for it
    levels: tuple[str, ...] = ()  # those that the model or a saved fit names


class Columns:
    """Named columns of equal length."""

    name: str  # for messages
    header: list[str]
    index_columns: Collection[int] = ()  # positions that are read by name alone, and never by a pattern
    cautions: tuple[tuple[str, str], ...] = ()  # a code and a message for each thing to warn of

    def advice(self, column: str) -> str:
        """A sentence on what may have hidden this column, or nothing."""
        return ""

    def inner_names(self, position: int) -> list[str]:
        """Where one entry is itself a frame, the names of its columns."""
        return []

    def first_cells(self, position: int) -> Sequence[Any]:
        """The top few cells of a column."""
        raise NotImplementedError


class Table(Columns):
    """Columns that can be read whole."""

    def read(self, requests: Sequence[Request], *, skip_blank: bool) -> list[Array]:
        """The cells of each column: floats with NaN for a gap where numbers are asked for, else any labels.

        `skip_blank` leaves out a file's rows that hold nothing but separators.
        """
        raise NotImplementedError


class FileTable(Columns):
    """One file, whose rows can be read a block at a time."""

    most_pieces = 32  # for a cluster, as the reader of each piece passes over all the rows above it

    def spans(self, columns: int) -> list[range]:
        """Where each block lies, in any measure that `blocks` understands."""
        raise NotImplementedError

    def blocks(self, requests: Sequence[Request], skip_blank: bool, span: range | None = None) -> Iterator[list[Array]]:
        """As `Table.read`, for some rows at a time: of the whole file, or of a span."""
        raise NotImplementedError
