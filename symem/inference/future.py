"""The rows that a forecast is for: each sequence's trailing blank rows, and as many more as it needs."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from sympy import S

from ..algebra.nodes import variables
from ..model.checked import CheckedModel
from ..model.draws import inputs_of
from ..runtime.data.cells import some_names
from ..runtime.data.dataset import Dataset
from ..runtime.data.tiles import can_be_renumbered
from ..runtime.errors import DataError, OptionError
from ..runtime.schema import Array, Dim, Schema, Variable
from ..runtime.search.options import require_whole
from ..simulation.evaluator import Evaluator
from ..simulation.units import copied
from .filtering.plan import outcomes_of, weights_bear
from .residuals import recorded_ranges

MOST_LINES = 10_000_000
_NAMES = "#sequences"


@dataclass(frozen=True)
class Future:
    """`data` has each sequence's own rows, and then `ahead` blank ones."""

    data: Dataset
    ahead: int
    steps: Array  # for each row, how many steps ahead it is; 0 for the past
    names: Array | None  # of the sequences, if a column gives them
    places: Array  # where each sequence begins in the input

    def past(self) -> Dataset:
        """Without the blank rows."""
        past = _rows_of(self.data, np.flatnonzero(self.steps == 0))
        variables = past.schema.variables
        seen = {name: seen for name, seen in past.seen.items() if variables[name].role == "latent" or not seen.all()}
        return replace(past, seen=seen)


def future_of(model: CheckedModel, ahead: int, load: Callable[[Schema], Dataset]) -> Future:
    """`load` reads the table for a schema."""
    require_whole("ahead", ahead, least=1, most=MOST_LINES)
    schema = model.schema
    if not schema.sequential:
        raise OptionError(
            f"--ahead: the model has no sequences. Declare `dim {schema.rows} by COLUMN` to make some, or predict rows "
            "whose outcome is blank, which gives each a mean and an sd"
        )
    if not outcomes_of(model):
        raise OptionError("--ahead: the model has only `known` conditions, and no observation to forecast")
    data, names = _loaded(schema, load)
    assert data.first is not None
    starts, evaluator, rows = np.flatnonzero(data.first), Evaluator.of(data, {}), np.arange(len(data.first))
    if len(starts) * ahead > MOST_LINES:
        raise OptionError(f"--ahead {ahead}: that is {len(starts) * ahead:,} lines, but the limit is {MOST_LINES:,}")
    blanks = [
        np.isnan(recorded_ranges(evaluator, draw)[0]).reshape(len(rows), -1) for draw in outcomes_of(model).values()
    ]
    filled = np.where(np.hstack(blanks).all(axis=1), 0, rows + 1)
    ends, stops = np.maximum(np.maximum.reduceat(filled, starts), starts), np.append(starts[1:], len(rows))
    given = stops - ends
    if (needed := _inputs_read(model)) and given.min() < ahead:
        which = "the table" if names is None else f"the sequence {names[starts[given.argmin()]]!r}"
        raise DataError(
            f"--ahead {ahead} needs the future values of {some_names(needed)}, but {which} ends with {given.min()} "
            f"rows with blank outcomes. Add {ahead} such rows to each sequence, with the inputs filled in"
        )
    lengths = ends - starts + ahead
    sequence = np.repeat(np.arange(len(starts)), lengths)
    position = np.arange(len(sequence)) - (np.cumsum(lengths) - lengths)[sequence]
    wanted = starts[sequence] + position
    steps, is_given = np.maximum(wanted - ends[sequence] + 1, 0), wanted < stops[sequence]
    whole = _rows_of(data, np.minimum(wanted, stops[sequence] - 1))
    seen = {
        name: seen * is_given if schema.variables[name].dims[0] == schema.rows else seen
        for name, seen in whole.seen.items()
    }
    for name in _blanked(model) - seen.keys():
        seen[name] = np.ones(whole.arrays[name].shape) * is_given
    whole = replace(whole, seen=seen, first=(position == 0).astype(float))
    for variable in (one for one in schema.having("observed") if one.must_be_filled):
        if (gaps := np.argwhere((seen[variable.name] == 0) & (steps == 0))).size:
            cell = whole.describe_cell(variable.name, tuple(gaps[0]))
            raise DataError(f"{cell}. '{variable.name}' is read by another statement, so only the future can be blank")
    return Future(whole, ahead, steps, None if names is None else names[starts], data.members[schema.rows][starts])


def _loaded(schema: Schema, load: Callable[[Schema], Dataset]) -> tuple[Dataset, Array | None]:
    """The table, in which any observation may have gaps, and the name of each row's sequence."""
    declared = {name: replace(v, read=False) if v.role == "observed" else v for name, v in schema.variables.items()}
    if schema.by is None:
        return replace(load(replace(schema, variables=declared)), schema=schema), None
    by = declared.setdefault(schema.by, Variable(schema.by, "input", (schema.rows,), "level", _NAMES))
    data = load(
        replace(
            schema, variables=declared, dims=schema.dims | {_NAMES: Dim(_NAMES)} if by.of == _NAMES else schema.dims
        )
    )
    names = data.arrays[by.name]
    names = np.array(data.levels[by.of], dtype=object)[names] if by.of in data.levels else names
    arrays = {name: array for name, array in data.arrays.items() if name in schema.variables}
    return replace(data, schema=schema, arrays=arrays), names


def _rows_of(data: Dataset, rows: Array) -> Dataset:
    """Some rows, in order and in their own units and groups."""
    assert data.unit_starts is not None
    units = np.searchsorted(data.unit_starts, rows, side="right")
    part = copied(data, rows, units, can_be_renumbered(data.schema) and not data.schema.is_one_unit)
    weights = {plate: data.weights[plate][rows] for plate in data.schema.plates[:1] if weights_bear(data.schema)}
    return replace(part, weights=part.weights | weights)


def _inputs_read(model: CheckedModel) -> list[str]:
    """Those that can change from one row of a sequence to the next, and that bear on what is drawn."""
    schema = model.schema
    parts = [part for draw in model.draws for part in inputs_of(draw)]
    parts += [branch.support for event in model.events for branch in event.branches]
    read = {var.name for part in parts for var in variables(S(part))} - {schema.by, *schema.nesting}
    return [one.name for one in schema.having("input") if one.name in read and one.dims[:1] == (schema.rows,)]


def _blanked(model: CheckedModel) -> set[str]:
    """What is empty in a blank row: the observations, and the bounds of those that are `censored between`."""
    between = (draw for draw in model.draws if draw.exact is not None)
    bounds = {var.name for draw in between for one in draw.intervals for var in variables(S(one.condition))}
    rows = model.schema.rows
    return {
        one.name
        for one in model.schema.having("observed", "input")
        if one.role == "observed" or (one.bound and one.name in bounds and one.dims[0] == rows)
    }
