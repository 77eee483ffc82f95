"""The cells of a table, as numbers or as labels, and the words that point to one."""

import difflib
import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

import numpy as np

from ..errors import DataError
from ..schema import Array

MISSING_WORDS = ("", "NA", "NaN", "nan")
MISSING_NUMBER_WORDS = (".", "N/A", "n/a", "-nan")  # among text these may be levels, but among numbers they are gaps
TRUTH_WORDS = {"false": 0.0, "true": 1.0}
NUMERAL_PATTERN = r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?"
_is_numeral = re.compile(NUMERAL_PATTERN).fullmatch
_whole_with_point = re.compile(r"(-?[0-9]+)\.0+").fullmatch


def number_words(value: Any) -> str:
    """A number as a person would write it: 3, not 3.0."""
    number = float(value)
    return str(int(number)) if number.is_integer() and abs(number) < 1e16 else repr(number)


def short_quote(text: str) -> str:
    return repr(text if len(text) <= 60 else text[:57] + "...")


def some_names(names: Sequence[str], limit: int = 12) -> str:
    """The first few of these names, quoted."""
    shown = ", ".join(short_quote(name) for name in names[:limit])
    return shown + (f" and {len(names) - limit} more" if len(names) > limit else "")


def nearest_name_hint(name: str, names: Iterable[str]) -> str:
    """A sentence that offers the closest name, or nothing where none is close."""
    folded = {other.casefold(): other for other in names}
    close = difflib.get_close_matches(name.casefold(), folded, n=1)
    return f" Did you mean {short_quote(folded[close[0]])}?" if close else ""


def cell_words(name: str, columns: Sequence[str], axes: Sequence[int]) -> str:
    """Which column of a variable an entry lies in. `axes` is its position on the axes after the rows."""
    if len(columns) > 1 and len(axes) == 1:
        return f"column {columns[axes[0]]!r}"
    where = f"column {columns[0] if len(columns) == 1 else name!r}"
    return f"{where}, entry {[int(place) for place in axes]}" if any(axes) else where


@dataclass(frozen=True)
class Origin:
    """Where an array's cells came from, for messages. The array's last axis is the rows."""

    name: str
    columns: Sequence[str] = ()
    rows: Array | None = None  # the place in the input of each row, where that is not its position

    def earliest(self, faults: Array) -> tuple[int, ...]:
        """The position of the fault that comes first in the input."""
        rows = np.flatnonzero(faults.reshape(-1, faults.shape[-1]).any(axis=0))
        row = int(rows[0] if self.rows is None else rows[np.argmin(self.rows[rows])])
        return (*(int(place) for place in np.unravel_index(np.argmax(faults[..., row]), faults.shape[:-1])), row)

    def row(self, position: int) -> int:
        return int(position if self.rows is None else self.rows[position]) + 1

    def cell(self, position: tuple[int, ...]) -> str:
        return f"{cell_words(self.name, self.columns, position[:-1])}, row {self.row(position[-1])}"

    def whole(self) -> str:
        return f"the columns of '{self.name}'" if len(self.columns) > 1 else cell_words(self.name, self.columns, ())


@dataclass(frozen=True)
class Coded:
    """Cells as positions in `labels`, with -1 where one is missing."""

    codes: Array
    labels: list[str]

    def used_labels(self) -> list[str]:
        counts = np.bincount(self.codes.ravel() + 1, minlength=len(self.labels) + 1)
        return [label for label, count in zip(self.labels, counts[1:].tolist(), strict=True) if count]


def as_cells(name: str, values: Any) -> Array:
    """Whatever holds a variable's cells, as an array of numbers or of objects. It is copied only if need be."""
    if isinstance(values, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(values), np.nan if values.dtype.kind == "f" else None, values.data)  # type: ignore[arg-type]
    try:
        return np.asarray(values)
    except (TypeError, ValueError) as error:
        raise DataError(f"the data for '{name}' is not a rectangular array: {error}") from None


def code_cells(cells: Array, listed: Collection[str] = ()) -> Coded:
    """Give equal cells one code. 1, 1.0 and "1.0" are equal, as a gap turns a frame's whole numbers into floats.

    A word for a missing cell, such as NA, is a label if it is among the `listed` levels.
    """
    if cells.dtype.kind in "biuf":
        distinct, inverse = np.unique(cells.ravel(), return_inverse=True)
        values = distinct.tolist() if cells.dtype.kind != "f" else list(distinct)
    else:
        flat = cells.ravel().astype(str).tolist() if cells.dtype.kind in "Mm" else cells.ravel().tolist()
        try:
            places = {value: place for place, value in enumerate(dict.fromkeys(flat))}
        except TypeError:
            raise DataError("a cell must hold one number or one piece of text, not a list") from None
        inverse = np.fromiter(map(places.__getitem__, flat), dtype=np.intp, count=len(flat))
        values = [None if value == "NaT" else value for value in places] if cells.dtype.kind in "Mm" else list(places)
    labels: dict[str, int] = {}
    texts, gaps = list(map(_label_of, values)), {*MISSING_WORDS, *MISSING_NUMBER_WORDS}
    if not all(text in gaps or label_value(text) is not None for text in texts):
        gaps = set(MISSING_WORDS)
    gaps = gaps.difference(listed) | {""}
    codes = [-1 if text in gaps else labels.setdefault(text, len(labels)) for text in texts]
    return Coded(np.array(codes, dtype=np.intp)[inverse].reshape(cells.shape), list(labels))


def _label_of(value: Any) -> str:
    if isinstance(value, str):
        text = unicodedata.normalize("NFC", value.strip())
        whole = _whole_with_point(text)
        return whole[1] if whole else text
    if isinstance(value, float | np.floating):
        return number_words(value) if value.is_integer() else str(value) if value == value else ""
    if type(value) is timedelta:  # as pandas spells its own, so that every kind of frame gives one label
        clock = (datetime.min + value % timedelta(days=1)).time()
        return f"{value.days} days {'+' * (value.days < 0)}{clock}"
    if isinstance(value, bytes):
        return _label_of(value.decode(errors="backslashreplace"))
    # pandas marks gaps with objects of its own, and this module cannot import it.
    return "" if value is None or type(value).__name__ in ("NAType", "NaTType") else str(value)


def label_value(label: str) -> float | None:
    """The number that a label spells, with true as 1 and false as 0."""
    return float(label) if _is_numeral(label) else TRUTH_WORDS.get(label.lower())


def sorted_labels(labels: Iterable[str]) -> list[str]:
    """By value where all are numbers, and otherwise by code point."""
    ordered = sorted(labels)
    return sorted(ordered, key=float) if all(map(_is_numeral, ordered)) else ordered


def label_positions(labels: Sequence[str], levels: Sequence[str]) -> Array:
    """The level that each label names, by its text or failing that by its meaning, and -1 where there is none."""
    by_text = {level: place for place, level in enumerate(levels)}
    places = [by_text.get(label, -1) for label in labels]
    if -1 in places:
        by_meaning: dict[Any, int] = {}
        for place, meaning in enumerate(map(_meaning, levels)):
            by_meaning[meaning] = -1 if meaning in by_meaning else place
        places = [
            by_meaning.get(_meaning(label), -1) if place < 0 else place
            for label, place in zip(labels, places, strict=True)
        ]
    return np.array(places, dtype=np.intp)


def label_duration(label: str) -> timedelta | None:
    """The length of time that a label spells, as in 1:30:00 or 2 days 01:30:00."""
    parts = re.fullmatch(r"(?:(-?[0-9]{1,8}) days?,? \+?)?([0-9]{1,8}):([0-9]{2}):([0-9]{2}(?:\.[0-9]+)?)", label)
    if parts is None:
        return None
    days, hours, minutes, seconds = map(float, parts.groups("0"))
    return timedelta(days, seconds, minutes=minutes, hours=hours)


def _meaning(label: str) -> Any:
    """What the spellings of one level share: a number, a duration, a time, or text in Unicode's composed form."""
    number = label_value(label)
    if number is not None:
        return number if abs(number) < 2**53 else label
    if (duration := label_duration(label)) is not None:
        return duration
    try:
        return datetime.fromisoformat(label)
    except ValueError:
        # symem writes a level such as + or =high after an apostrophe, so that a spreadsheet does not run it.
        return unguarded(unicodedata.normalize("NFC", label))


def unguarded(text: str) -> str:
    """Text without the apostrophe that symem writes before what a spreadsheet would take for a formula."""
    return text[1:] if text.startswith(("'=", "'+", "'-", "'@")) else text


def cell_numbers(cells: Array, origin: Origin, *, truth: bool = False) -> Array:
    """Cells as C-ordered float64, with NaN where one is missing. `truth` admits the words true and false."""
    if cells.dtype.kind in "biuf":
        return _in_c_order(cells)
    if cells.dtype.kind == "O" and set(map(type, cells.ravel().tolist())) <= {float, bool, type(None)}:
        return np.ascontiguousarray(cells, dtype=np.float64)
    coded = code_cells(cells)
    truth = truth or (cells.dtype.kind == "O" and not any(isinstance(cell, str) for cell in cells.flat))
    values = [label_value(label) if truth or _is_numeral(label) else None for label in coded.labels]
    values = [np.nan if label in MISSING_NUMBER_WORDS else v for label, v in zip(coded.labels, values, strict=True)]
    faults = np.array([value is None for value in values] + [False])[coded.codes]
    if faults.any():
        at = origin.earliest(faults)
        raise DataError(f"{origin.cell(at)}: {not_a_number_words(coded.labels[coded.codes[at]])}")
    return np.ascontiguousarray(np.array([*values, np.nan], dtype=np.float64)[coded.codes])


def _in_c_order(cells: Array, step: int = 1024) -> Array:
    """As float64. A table is transposed in strips that stay in the cache."""
    if cells.flags.c_contiguous or cells.ndim == 1:
        return np.ascontiguousarray(cells, dtype=np.float64)
    numbers = np.empty(cells.shape)
    for start in range(0, cells.shape[-1], step):
        numbers[..., start : start + step] = cells[..., start : start + step]
    return numbers


def not_a_number_words(text: str) -> str:
    """Why a cell is refused, with the one option that could help."""
    refusal = f"{short_quote(text)} is not a finite number."
    if re.fullmatch(r"[+-]?[0-9]*,[0-9]+([eE][+-]?[0-9]+)?", text):
        return f"{refusal} If its comma is a decimal mark, use --decimal ','."
    if (re.search(r"\d", text) and not text.startswith("#")) or text.lower() in TRUTH_WORDS:
        return refusal
    return f"{refusal} If it marks a missing cell, use --missing {short_quote(text)}."
