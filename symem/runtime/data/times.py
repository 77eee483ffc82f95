"""Putting dates and times in order."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from itertools import takewhile
from typing import Any

import numpy as np

from ..errors import DataError
from ..schema import Array
from .cells import NUMERAL_PATTERN, Coded, Origin, label_duration, short_quote

# With a space for any punctuation, and %b for the name of a month.
_DAY_FORMATS = (
    "%Y %m %d",
    "%d %m %Y",
    "%m %d %Y",
    "%y %m %d",
    "%d %m %y",
    "%m %d %y",
    "%d %b %Y",
    "%b %d %Y",
    "%d %b %y",
    "%d%b%Y",
)
_CLOCK_FORMATS = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
_DATE_FORMATS = (
    *(day + clock for day in _DAY_FORMATS for clock in _CLOCK_FORMATS),
    "%Y %m",
    "%m %Y",
    "%b %Y",
    "%b %y",
    "%Y %b",
    "%Ym%m",
    "%YQ%m",
    "%Y Q%m",
    "Q%m %Y",
    "%H:%M",
)


def time_readings(labels: Sequence[str]) -> Iterator[Array]:
    """The rank in time of each label, under each way of reading all of them as numbers, durations or dates."""
    if all(map(re.compile(NUMERAL_PATTERN).fullmatch, labels)):
        # Whole numbers stay whole, as a time in nanoseconds has more digits than a float.
        yield _dense_ranks([int(label) if label.isdigit() else float(label) for label in labels])
        return
    durations = list(takewhile(lambda duration: duration is not None, map(label_duration, labels)))
    if len(durations) == len(labels):
        yield _dense_ranks(durations)
        return
    for parse in _date_parsers():
        with suppress(ValueError, OverflowError):
            yield _dense_ranks([_instant(parse(label), label) for label in labels])
            if parse == datetime.fromisoformat:
                return


def _date_parsers() -> list[Callable[[str], datetime]]:
    return [datetime.fromisoformat, *(partial(_parsed_date, form) for form in _DATE_FORMATS)]


def _parsed_date(form: str, label: str) -> datetime:
    text = re.sub(r"[-/., ]+", " ", label)
    return datetime.strptime(re.sub(r"([A-Za-z]{3})[A-Za-z]+", r"\1", text), form)


def _instant(time: datetime, label: str) -> tuple[datetime, float]:
    """A point in time, with the fraction of a microsecond that a datetime leaves out."""
    finer = re.search(r"\.[0-9]{6}([0-9]+)", label) if len(label) > 26 else None
    return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC), float(f".{finer[1]}") if finer else 0.0


def _dense_ranks(values: Sequence[Any]) -> Array:
    ranks = {value: rank for rank, value in enumerate(sorted(dict.fromkeys(values)))}
    return np.fromiter(map(ranks.__getitem__, values), dtype=np.intp, count=len(values))


def looks_like_date(label: str) -> bool:
    if len(label) > 40 or not re.search("[0-9]{2}", label) or re.fullmatch(NUMERAL_PATTERN, label):
        return False
    return next(time_readings([label]), None) is not None


def time_ranks(coded: Coded, origin: Origin) -> Array:
    """The rank in time of each cell. Dates whose order depends on which number is the month are refused."""
    readings = list(time_readings(coded.labels))
    if not readings:
        odd = next((code for code, label in enumerate(coded.labels) if not list(time_readings([label]))), None)
        if odd is None or not (coded.codes == odd).any():
            fault = f"{origin.whole()} is not all dates of one form, nor all numbers"
        else:
            where = origin.cell(origin.earliest(coded.codes == odd))
            fault = f"{where}: {short_quote(coded.labels[odd])} is not a date or a number"
        raise DataError(f"{fault}, so the rows cannot be sorted by it. Write dates as 2024-01-31.")
    for other in readings[1:]:
        if (other != readings[0]).any():
            label = short_quote(coded.labels[int(np.argmax(other != readings[0]))])
            raise DataError(
                f"in {origin.whole()}, it is not clear which number of {label} is the day and which the month, and "
                "the order of the rows depends on it. Write dates as 2024-01-31."
            )
    return readings[0][coded.codes]
