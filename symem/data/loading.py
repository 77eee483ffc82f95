"""The path from a user's table to a Dataset."""

import os
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from itertools import takewhile
from typing import Any

import numpy as np

from ..runtime.data.binding import bind_arrays
from ..runtime.data.cells import MISSING_WORDS, some_names
from ..runtime.data.dataset import Dataset
from ..runtime.data.dimensions import checked_settings
from ..runtime.data.grouping import has_row_cells
from ..runtime.data.sources import admits_truth, data_variables, listed_levels
from ..runtime.data.times import looks_like_date
from ..runtime.errors import DataError, OptionError
from ..runtime.schema import Array, Arrays, Schema, Variable
from .columns import Bind, Found, Header, check_bound_names, in_level_order, resolve_columns
from .files import FilesTable, data_files
from .memory import DictTable, FrameTable
from .rows import NAMES_ADVICE, are_counting, looks_numeric
from .table import Kind, ReadOptions, Request, Table

_NO_DATES = (*MISSING_WORDS, "None", "NaT")

# The ways to spell a bound that is open.
_INFINITIES = tuple(sign + word for sign in ("", "+", "-") for word in ("inf", "Inf", "INF", "Infinity", "∞"))


@dataclass(frozen=True)
class Reading:
    """The columns to read from a table, and the variables that they make."""

    requests: list[Request]
    skip_blank: bool
    columns: dict[str, list[str]]
    labelled: list[str]
    weights: str | None  # the column's name
    dates: Sequence[str] = ()  # columns that are read only to check the order of a sequence
    drop_incomplete: bool = False
    cautions: tuple[tuple[str, str], ...] = ()
    inner: Mapping[str, Found] = field(default_factory=dict)  # the columns of a variable that is one frame in a dict

    def position(self, variable: str) -> int:
        """Which request is for a variable's first column."""
        return sum(len(self.columns[name]) for name in takewhile(variable.__ne__, self.columns))

    def arrays(self, cells: list[Array]) -> tuple[Arrays, Array | None, Arrays]:
        """Each variable's cells (rows first), the weights and the dates, which are taken off `cells`."""
        dates = {name: cells.pop() for name in reversed(self.dates)}
        weights = None if self.weights is None else cells.pop()
        arrays = {name: _side_by_side(cells, names) for name, names in self.columns.items()}
        arrays |= {name: arrays[name][:, [place for _, place in found]] for name, found in self.inner.items()}
        return arrays, weights, dict(reversed(dates.items()))


def load_dataset(
    schema: Schema,
    data: Any,
    *,
    settings: Mapping[str, Any] | None = None,
    bind: Bind | None = None,
    weights: Any = None,
    read: ReadOptions | None = None,
    saved_bind: Mapping[str, Sequence[str]] | None = None,
    saved_weights: str | None = None,
    known_levels: Mapping[str, Sequence[str]] | None = None,
    known_sizes: Mapping[str, int] | None = None,
    keep_unweighted: bool = False,
    observed: bool = True,
    n_rows: int | None = None,
    outcomes_optional: bool = False,
) -> Dataset:
    """Read a path, a frame or a dict, and bind it. `Dataset.columns` is `bind` as resolved.

    `weights` is a column's name or an array. `saved_bind` is a fit's resolved bind: an entry applies where `bind` has
    none, but gives way where its columns are absent and the variable is a latent or has a column of its own name. With
    `outcomes_optional`, a fit's observed variable that has none of its columns here is missing in every row. The rest
    are as for `bind_arrays`.
    """
    checked_settings(schema, settings)  # a mistyped option should not wait for a large file
    check_bound_names(schema, bind or {})
    options = read or ReadOptions()

    def read_with(options: ReadOptions) -> tuple[Reading, list[Array]]:
        table = open_table(data, options)
        header = Header(table)
        column = saved_weights if weights is None and saved_weights and saved_weights in header else weights
        resolved = {**_reusable(schema, header, saved_bind or {}), **(bind or {})}
        absent = _absent_outcomes(schema, header, resolved, bind or {}) if outcomes_optional else []
        named = column if isinstance(column, str) else None
        reading = plan_reading(schema, table, resolved, named, options, known_levels, observed, absent)
        # With no column to read, one is read all the same, for its length.
        requests = reading.requests or [Request(0, "", "label")]
        return reading, table.read(requests, skip_blank=reading.skip_blank) if table.header else []

    reading, cells = _as_new_data(read_with, options, data)
    if not reading.columns and cells:
        n_rows = len(cells[0])
    arrays, weight_cells, dates = reading.arrays(cells)
    columns = dict(reading.columns)
    absent = tuple(v.name for v in schema.having("observed") if outcomes_optional and v.name not in arrays)
    for variable in map(schema.variables.__getitem__, absent):
        sizes = [(known_sizes or {})[dim] for dim in variable.dims[1:]]
        arrays[variable.name] = np.full((len(next(iter(arrays.values()))), *sizes), np.nan)
        columns[variable.name] = list((saved_bind or {}).get(variable.name, [variable.name]))
    dataset = bind_arrays(
        schema,
        arrays,
        settings=settings,
        weights=weights if weight_cells is None else weight_cells,
        weights_name=reading.weights or "weights",
        labelled=reading.labelled,
        columns=columns | {name: [column for column, _ in found] for name, found in reading.inner.items()},
        known_levels=known_levels,
        known_sizes=known_sizes,
        keep_unweighted=keep_unweighted,
        observed=observed,
        n_rows=n_rows,
        drop_incomplete=reading.drop_incomplete,
        dates=dates,
    )
    return replace(dataset, columns=columns, absent=absent, cautions=(*reading.cautions, *dataset.cautions))


def _as_new_data(
    read_with: Callable[[ReadOptions], tuple[Reading, list[Array]]], options: ReadOptions, data: Any
) -> tuple[Reading, list[Array]]:
    """A file that reads as it stands, as all that symem writes does, needs nothing that a fit remembers of its own."""
    if not (options.remembered and isinstance(data, str | os.PathLike)):
        return read_with(options)
    if not all(path.is_file() for path in data_files(os.fspath(data))):  # a pipe can be read only once
        return read_with(options.as_remembered())
    try:
        reading, cells = read_with(options)
    except DataError as plainly:
        try:
            return read_with(options.as_remembered())
        except DataError as error:
            used = " ".join(f"--{name.replace('_', '-')}" for name in options.remembered)
            also = "" if str(error) == str(plainly) else f"\nWithout the fit's {used}: {plainly}"
            raise DataError(f"{error}{also}") from None
    if reading.requests or not options.remembered.keys() & {"names", "skip_rows"}:
        return reading, cells
    return read_with(options.as_remembered())  # no column was looked for, so nothing showed where the rows begin


def plan_reading(
    schema: Schema,
    table: Table,
    bind: Bind,
    weights: str | None,
    options: ReadOptions,
    known_levels: Mapping[str, Sequence[str]] | None = None,
    observed: bool = True,
    absent: Collection[str] = (),
) -> Reading:
    """Find the columns of each variable that is not `absent`, from the header and the first rows."""
    header = Header(table)
    labelled = [latent.name for latent in schema.having("latent") if latent.name in bind]
    variables = data_variables(schema, labelled, observed=observed)
    variables = {name: variable for name, variable in variables.items() if name not in absent}
    _check_tabular(schema, table, variables)
    weight_requests = [] if weights is None else [Request(header.find(weights), weights, "number")]
    found = resolve_columns(header, variables, bind, {request.position for request in weight_requests})
    cautions, inner = table.cautions, dict[str, Found]()
    for name, variable in variables.items():
        if schema.is_list(variable) and len(found[name]) > 1:
            raise OptionError(f"--bind {name}: its lists lie in the cells of one column, so name just one")
        if len(variable.dims) == 2 and not schema.is_list(variable):
            levels = schema.dims[variable.dims[1]].levels or (known_levels or {}).get(variable.dims[1])
            if len(found[name]) == 1 and (names := table.inner_names(found[name][0][1])):
                inner[name] = [(column, place) for place, column in enumerate(names)]
            levels = levels or _first_columns_along(variable.dims[1], variables, found | inner)
            held = inner if name in inner else found
            held[name] = in_level_order(held[name], levels)
        if isinstance(table, FilesTable) and bind.get(name) in ("*", ["*"]):
            cautions += _header_doubts(table, found[name])

    requests = [
        Request(
            place,
            column,
            _kind(schema, variables[name]),
            missing=_INFINITIES * variables[name].bound,
            levels=listed_levels(schema, variables[name].of, known_levels),
        )
        for name in found
        for column, place in found[name]
    ]
    dates = _date_requests(table) if schema.sequential and not schema.along and requests else []
    requests = _with_missing_codes([*requests, *weight_requests, *dates], options, header, known_levels is None)
    needs_a_cell = bool(weight_requests) or any(v.must_be_filled for v in variables.values())
    columns = {name: [column for column, _ in found[name]] for name in found}
    names, drop = [request.name for request in dates], bool(options.drop_incomplete)
    return Reading(requests, needs_a_cell, columns, labelled, weights, names, drop, cautions, inner)


def _date_requests(table: Table) -> list[Request]:
    """The columns that begin with a date, or that are named for one."""
    requests = []
    for place, name in enumerate(table.header):
        if name and table.header.count(name) == 1:
            single = [cell for cell in table.first_cells(place) if isinstance(cell, Hashable)]  # lists are no dates
            cells = [text for cell in single if (text := str(cell).strip()) not in _NO_DATES]
            if cells and (name.casefold() in ("date", "year") or looks_like_date(cells[0])):
                requests.append(Request(place, name, "label"))
    return requests


def _with_missing_codes(requests: list[Request], options: ReadOptions, header: Header, fitting: bool) -> list[Request]:
    """New data for a fit need not have every column that a code was given for."""
    codes: dict[int | None, list[str]] = defaultdict(list)
    for column, _, code in (item.rpartition("=") for item in options.missing or ()):
        if fitting or not column or column in header:
            codes[header.find(column) if column else None].append(code)
    return [
        replace(request, missing=(*request.missing, *codes[None], *codes[request.position])) for request in requests
    ]


def open_table(data: Any, options: ReadOptions) -> Table:
    if isinstance(data, str | os.PathLike):
        return FilesTable(os.fspath(data), options)
    return DictTable(data) if isinstance(data, Mapping) else FrameTable(data)


def _reusable(schema: Schema, header: Header, saved: Mapping[str, Sequence[str]]) -> dict[str, Sequence[str]]:
    latents = {latent.name for latent in schema.having("latent")}
    return {
        name: columns
        for name, columns in saved.items()
        if any(column in header for column in columns) or not (name in latents or name in header)
    }


def _absent_outcomes(schema: Schema, header: Header, resolved: Bind, asked: Bind) -> list[str]:
    """Not one that seems to be there but misspelt; and none if that would leave nothing to read."""
    variables = data_variables(schema)
    columns = {name: [name] if name in asked else list(resolved.get(name, [name])) for name in variables}
    unused = set(header.table.header).difference(*columns.values())
    absent = [
        name
        for name, variable in variables.items()
        if variable.role == "observed" and not variable.must_be_filled and name not in asked
        if not any(column in header or get_close_matches(column, unused, cutoff=0.85) for column in columns[name])
    ]
    return absent if len(absent) < len(variables) else []


def _check_tabular(schema: Schema, table: Table, variables: Mapping[str, Variable]) -> None:
    for name, variable in variables.items():
        if not isinstance(table, DictTable) and (len(variable.dims) > 2 or not has_row_cells(schema, variable)):
            raise DataError(
                f"'{name}' has the axes [{', '.join(variable.dims)}], which the columns of a table cannot hold. "
                "Give the data as a dict of arrays from Python, or declare known values as a const."
            )


def _first_columns_along(dim: str, variables: Mapping[str, Variable], found: Mapping[str, Found]) -> list[str]:
    first = next(name for name, variable in variables.items() if variable.dims[1:] == (dim,))
    return [column for column, _ in found[first]]


def _header_doubts(table: Table, found: Found) -> tuple[tuple[str, str], ...]:
    """`*` asks for no name, so nothing else would notice a row of data being taken for the header."""
    names = [name for name, _ in found]
    if all(map(looks_numeric, names)) and not are_counting(names):
        raise DataError(
            f"the first row of {table.name} looks like data, not a header: {some_names(names)}. {NAMES_ADVICE} "
            "If these are the names, list them in place of *."
        )
    below = (
        [str(cell).strip() for _, place in found for cell in table.first_cells(place)] if are_counting(names) else []
    )
    if any(map(str.isdecimal, below)) and all(cell.isdecimal() or cell in MISSING_WORDS for cell in below):
        message = f"the first row of {table.name} was taken for a header, but is like those below: {some_names(names)}"
        return (("no_header", f"{message}. {NAMES_ADVICE}"),)
    return ()


def _kind(schema: Schema, variable: Variable) -> Kind:
    if schema.is_list(variable):
        return "list"
    if variable.domain == "level" or variable.role == "latent":
        return "label"
    return "truth" if admits_truth(variable) else "number"


def _side_by_side(cells: list[Array], names: list[str]) -> Array:
    """Take the next columns off `cells`, as one matrix whose columns are contiguous, which binding need not copy."""
    if len(names) == 1:
        return cells.pop(0)
    columns = [cells.pop(0) for _ in names]
    for name, column in zip(names, columns, strict=True):
        if column.ndim != 1 or column.shape != columns[0].shape:
            raise DataError(
                f"the columns {some_names(names)} must be vectors of one length, "
                f"but {name!r} has the shape {column.shape}"
            )
    kinds = {column.dtype for column in columns}
    numeric = all(kind.kind in "biuf" for kind in kinds)
    matrix = np.empty((len(columns), len(columns[0])), np.result_type(*kinds) if numeric else object)
    for place in reversed(range(len(columns))):
        matrix[place] = columns.pop()
    return matrix.T
