"""What a bound table is warned of: likely missing codes, levels that look alike, and dates out of order."""

import unicodedata
from collections.abc import Iterator, Mapping

import numpy as np

from ..errors import DataError
from ..schema import Array, Schema, Variable
from .cells import MISSING_NUMBER_WORDS, cell_words, code_cells, label_value, number_words, short_quote, some_names
from .dataset import Dataset
from .times import time_readings

Caution = tuple[str, str]  # a warning's code and message

_REPEATED_DIGITS = [float(digit * length) for digit in "789" for length in range(2, 10)]
_NEAR_NINES = [10.0**length - less for length in range(2, 7) for less in (2, 3)]  # 98 and 97, 998 and 997, ...
_UNSIGNED_CODES = (*_REPEATED_DIGITS, *_NEAR_NINES, 99.9, 99.99, 999.9, 999.99, 9999.9)
MISSING_CODES = (*_UNSIGNED_CODES, *(-code for code in _UNSIGNED_CODES), -7.0, -8.0, -9.0, -999.25)
_FEWEST_OTHER_CELLS = 5


def cautions_of(data: Dataset, dates: Mapping[str, Array]) -> Iterator[Caution]:
    """`dates` are columns by name, with a cell for each row of `data`, in its order."""
    variables = [v for v in data.schema.having("input", "observed", "latent") if v.name in data.arrays]
    for variable in (variable for variable in variables if not data.schema.is_list(variable)):
        yield from _level_codes(data, variable) if variable.of else _number_codes(data, variable)
    for dim in dict.fromkeys(variable.of for variable in variables):
        if dim in data.levels and data.schema.dims[dim].levels is None:
            yield from _similar_levels(dim, data.levels[dim])
    yield from _date_order(data, dates)


def dropped_caution(schema: Schema, dropped: int, rows: int) -> tuple[Caution, ...]:
    if not dropped:
        return ()
    if dropped == rows:
        raise DataError("every row has a gap in an input, so --drop-incomplete leaves none")
    message = f"dropped {dropped:,} of {rows:,} rows for gaps in inputs"
    return (
        ("dropped_rows", message + ". The rows on either side of one are now a single step apart" * schema.sequential),
    )


def _outlying_codes(values: Array) -> list[float]:
    """The usual missing codes that lie further from the other values than those spread, or alone are negative."""
    coded = np.isin(values, MISSING_CODES)
    others = values[~coded]
    if len(others) < _FEWEST_OTHER_CELLS:
        return []
    low, high = others.min(), others.max()
    spread, codes = high - low, np.unique(values[coded]).tolist()
    return [
        code for code in codes if code > high + spread or code < low - spread or (code < 0 <= low and len(others) >= 30)
    ]


def _code_caution(where: str, codes: list[str]) -> Caution:
    options = " ".join(f"--missing {code}" for code in codes)
    return "missing_code", f"{' and '.join(codes)} in {where} may be a code for a missing cell. If so, use {options}"


def _number_codes(data: Dataset, variable: Variable) -> Iterator[Caution]:
    values, seen = data.arrays[variable.name], data.seen.get(variable.name)
    if not values.size or not variable.dims:
        return
    if variable.dims[0] not in data.schema.plates:
        values, seen = np.moveaxis(values, 0, -1), None if seen is None else np.moveaxis(seen, 0, -1)
    suspect = np.isin(values.max(axis=-1), MISSING_CODES) | np.isin(values.min(axis=-1), MISSING_CODES)
    found = {}
    for column in map(tuple, np.argwhere(suspect)):
        if codes := _outlying_codes(values[column] if seen is None else values[column][seen[column] > 0]):
            found[cell_words(variable.name, data.columns.get(variable.name, ()), column)] = codes
    if found:
        where = next(iter(found)) + f" and {len(found) - 1} more" * (len(found) > 1)
        yield _code_caution(where, [number_words(code) for code in sorted(set().union(*found.values()))])


def _level_codes(data: Dataset, variable: Variable) -> Iterator[Caution]:
    """Among the levels that an observation took from the data."""
    dim = str(variable.of)
    if variable.role != "observed" or dim not in data.levels or data.schema.dims[dim].levels is not None:
        return
    levels = data.levels[dim]
    codes = [level for level in levels if level in MISSING_NUMBER_WORDS]
    values = np.array([label_value(level) for level in levels], dtype=float)
    if not np.isnan(values).any():
        codes += map(number_words, _outlying_codes(values.repeat(_FEWEST_OTHER_CELLS)))
    if codes:
        yield _code_caution(f"'{variable.name}'", codes)


def _similar_levels(dim: str, levels: list[str]) -> Iterator[Caution]:
    spellings: dict[str, list[str]] = {}
    for level in levels:
        spellings.setdefault(unicodedata.normalize("NFKC", level).casefold().removesuffix("."), []).append(level)
    if alike := [level for group in spellings.values() if len(group) > 1 for level in group]:
        yield (
            "similar_levels",
            f"the levels {some_names(alike)} of {dim} differ only in the case or form of a letter, or in a final stop, "
            "and are kept apart. Mend the cells; or if they do differ, list the levels in the model",
        )


def _date_order(data: Dataset, dates: Mapping[str, Array]) -> Iterator[Caution]:
    """The first column of dates that falls in a sequence, unless another rises in all. With `along`, a date twice."""
    schema, faults = data.schema, []
    for name, cells in dates.items():
        coded = code_cells(cells)
        filled = np.flatnonzero(coded.codes >= 0)
        together = np.diff(np.cumsum(data.first)[filled]) == 0  # type: ignore[arg-type]
        steps = [np.diff(ranks[coded.codes[filled]]) * together for ranks in time_readings(coded.labels)]
        wrong = [(step == 0) & together if schema.along else step < 0 for step in steps]
        if wrong and all(map(np.any, wrong)):
            pair = filled[np.argmax(min(wrong, key=np.count_nonzero)) + np.arange(2)]
            rows, labels = data.members[schema.rows][pair] + 1, [coded.labels[code] for code in coded.codes[pair]]
            earlier, later = (f"row {row} ({short_quote(label)})" for row, label in zip(rows, labels, strict=True))
            faults.append(_order_words(schema, name, earlier, later))
        elif any(map(np.any, steps)):
            return
    if faults:
        yield "row_order", faults[0]


def _order_words(schema: Schema, name: str, earlier: str, later: str) -> str:
    if schema.along:
        remedy = f". If they belong to two sequences, declare `dim {schema.rows} by COLUMN along {name}`"
        return f"{earlier} and {later} have the same {name}, so they are taken in file order" + remedy * (not schema.by)
    by, column = f" by {schema.by}" if schema.by else "", name if name.isidentifier() else "date"
    bind = "" if column == name else f" and use --bind 'date={name}'"
    return (
        f"the dates in column {name!r} are out of order: {later} follows {earlier}, and a sequence is taken "
        f"in file order. To sort it, declare `dim {schema.rows}{by} along {column}`{bind}"
    )
