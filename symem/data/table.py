"""What every source of data looks like once it is opened."""

import codecs
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Literal, Protocol

from ..runtime.errors import OptionError
from ..runtime.schema import Array

Kind = Literal["number", "truth", "label"]  # "truth" is a number that may be spelt true or false

BLOCK_CELLS = 1 << 20  # read from a file at a time
BLOCK_ROWS = 1 << 18


def block_rows(columns: int) -> int:
    """How many rows of this width to read at a time."""
    return max(1, min(BLOCK_ROWS, BLOCK_CELLS // columns))


@dataclass(frozen=True)
class ReadOptions:
    """How to read a text file. None leaves the default: the header's separator, a decimal point, UTF-8, no title."""

    sep: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    skip_rows: int | None = None

    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> "ReadOptions":
        """From the keywords that a caller has left over."""
        names = [field.name for field in fields(cls)]
        if unknown := sorted(keywords.keys() - set(names)):
            raise TypeError(f"unexpected keyword argument {unknown[0]!r}; data are read with bind, {', '.join(names)}")
        return cls(**keywords)

    def __post_init__(self) -> None:
        if self.sep in ("\\t", "tab"):
            object.__setattr__(self, "sep", "\t")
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


@dataclass(frozen=True)
class Request:
    """One column to read."""

    position: int  # in the header
    name: str  # what messages call it
    kind: Kind


class Columns(Protocol):
    """Named columns of equal length."""

    name: str  # for messages
    header: list[str]

    def advice(self, column: str) -> str:
        """A sentence on what may have hidden this column, or nothing."""


class Table(Columns, Protocol):
    """Columns that can be read whole."""

    def read(self, requests: Sequence[Request], *, skip_blank: bool) -> list[Array]:
        """The cells of each column: floats with NaN for a gap where numbers are asked for, else any labels.

        `skip_blank` leaves out a text file's rows that hold nothing but separators.
        """
