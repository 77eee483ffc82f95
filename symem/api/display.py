"""Models, fits and selections as a notebook shows them, and their tables as data frames."""

from __future__ import annotations

from collections.abc import Mapping
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np

from ..model.checked import CheckedModel
from ..report.markup import tag
from ..report.parts import Grid, fragment, model_html, tables_html, warnings_html
from ..runtime.errors import OptionError
from ..runtime.schema import Schema
from .estimates_table import estimate_tables, summary_lines
from .result_file import Result
from .selection_table import selection_columns, selection_note
from .uncertainty import absent_of, arrays_of, intervals_of, labels_of, reported, stderr_of, value_of

_FRAME_LIBRARIES = ("pandas", "polars")


def model_fragment(model: CheckedModel) -> str:
    return fragment(model_html(model))


def fit_fragment(result: Result, schema: Schema) -> str:
    title, *lines = summary_lines(result, schema)
    summary = tag("p", tag("strong", title), ((tag("br"), line) for line in lines))
    return fragment(summary, tables_html(estimate_grids(result, schema)), warnings_html(result["warnings"]))


def selection_fragment(table: list[dict[str, Any]], best: int, warnings: list[dict[str, str]]) -> str:
    headings, *rows = zip(*selection_columns(table), strict=True)
    note = selection_note(table, best)
    rows = [tuple(cell.replace(" ", "\xa0") for cell in row) for row in rows]
    return fragment(tables_html([Grid(headings, rows, note=note)]), warnings_html(warnings))


def estimate_grids(result: Result, schema: Schema, whole: bool = False) -> list[Grid]:
    """The tables that the terminal shows."""
    return [
        Grid(
            [str(column.header) for column in table.columns],
            list(zip(*(map(str, column.cells) for column in table.columns), strict=True)),
            labels=sum(column.justify == "left" for column in table.columns),
            title=str(table.title or ""),
            note=str(table.caption or ""),
        )
        for table in estimate_tables(result, schema, whole)
    ]


def estimates_frame(result: Result, schema: Schema, library: str) -> Any:
    params = reported(schema)
    names, entries = [], []
    present = {param.name: ~absent_of(result, param.name) for param in params}
    for param in params:
        levels = labels_of(result, param)
        for at in np.argwhere(present[param.name]).tolist():
            names.append(param.name)
            entries.append(", ".join(str(axis[n]) for axis, n in zip(levels, at, strict=True)))
    arrays, stderr, intervals = (
        {"estimate": {p.name: value_of(result, p.name) for p in params}},
        stderr_of(result),
        intervals_of(result),
    )
    if stderr is not None and intervals is not None:
        lower, upper = ({name: ends[side] for name, ends in intervals.items()} for side in (0, 1))
        arrays |= {"stderr": stderr, "lower": lower, "upper": upper}
        arrays |= {"z": arrays_of(result, "z") or {}, "p": arrays_of(result, "p_values") or {}}
    numbers = {
        key: np.concatenate([[], *(values[name][at] for name, at in present.items())]) for key, values in arrays.items()
    }
    return _frame({"parameter": names, "entry": entries} | numbers, library)


def _frame(columns: Mapping[str, Any], library: str) -> Any:
    import narwhals

    if library not in _FRAME_LIBRARIES:
        raise OptionError(f"library must be one of {', '.join(_FRAME_LIBRARIES)}, not {library!r}")
    if find_spec(library) is None:
        raise OptionError(f"this data frame needs {library}. Install it with: pip install {library}")
    return narwhals.from_dict(columns, backend=import_module(library)).to_native()
