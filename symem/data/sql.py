"""Turning a DuckDB relation's columns into arrays. Columns are named by position, so no user's text enters the SQL."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from ..runtime.data.cells import MISSING_WORDS, NUMERAL_PATTERN, TRUTH_WORDS, not_a_number_words, short_quote
from ..runtime.errors import DataError
from ..runtime.schema import Array
from .table import Kind, Request

_SPACES = " \t\r\n\u00a0"


def connect() -> Any:
    """A private in-memory database that fetches nothing and writes nothing."""
    import duckdb

    config: Any = {"autoinstall_known_extensions": False, "autoload_known_extensions": False, "temp_directory": ""}
    connection = duckdb.connect(config=config)
    # In a notebook without ipywidgets it is off already, and setting it at all raises.
    if connection.execute("SELECT current_setting('enable_progress_bar')").fetchall() == [(True,)]:
        connection.execute("SET enable_progress_bar = false").fetchall()
    return connection


def fetch_columns(
    relation: Any,
    requests: Sequence[Request],
    *,
    source: str,
    first_row: int,
    decimal: str | None,
    numeric: Collection[int] = (),
) -> list[Array]:
    """Read the columns. `decimal` is None if they are not from a text file; `numeric` columns need no parsing."""
    alike: dict[tuple[Kind, bool], list[Request]] = defaultdict(list)
    for request in dict.fromkeys(requests):
        alike[request.kind, request.kind != "label" and request.position in numeric].append(request)
    columns: dict[Request, Array] = {}
    for (kind, is_numeric), group in alike.items():
        # Columns of one kind go through one expression, cell by cell: planning one for each takes seconds if wide.
        cells = _cells(relation, group, "DOUBLE" if is_numeric else "VARCHAR")
        sql = "coalesce(cell, 'NaN'::DOUBLE)" if is_numeric else _parsing(kind, decimal)
        values = cells.project(f"{sql} AS value").fetchnumpy()["value"]
        if np.ma.is_masked(values):
            row, place = divmod(int(np.argmax(np.ma.getmaskarray(values))), len(group))
            ((text,),) = _cells(relation, [group[place]], "VARCHAR").limit(1, offset=row).fetchall()
            fault = _fault(text.strip(), group[place], first_row + row, decimal)
            raise DataError(f"{source}, column {group[place].name!r}, row {first_row + row + 1}: {fault}")
        if kind == "label":
            values = _shared(values)
        columns.update(zip(group, np.asarray(values).reshape(-1, len(group)).T, strict=True))
    return [columns[request] for request in requests]


def _shared(labels: Array) -> Array:
    """Equal labels as one string, where there was a copy for each cell."""
    cells = labels.tolist()
    return np.fromiter(map({}.setdefault, cells, cells), dtype=object, count=len(cells))  # type: ignore[arg-type]


def _cells(relation: Any, requests: Sequence[Request], sql_type: str) -> Any:
    """The cells of these columns, row by row, as one column named `cell`."""
    casts = ", ".join(f"CAST(#{request.position + 1} AS {sql_type})" for request in requests)
    return relation.project(f"{casts} AS cell" if len(requests) == 1 else f"unnest([{casts}]) AS cell")


def _parsing(kind: Kind, decimal: str | None) -> str:
    """SQL for a cell's value, which is NULL only where it should be a number and is not one."""
    text = f"trim(cell, '{_SPACES}')"
    if kind == "label":
        if decimal is None:
            return "coalesce(cell, '')"
        # DuckDB overlooks a quote that follows more than one space.
        label = f"""CASE WHEN starts_with(cell, '  ') THEN regexp_replace({text}, '^"(.*)"$', '\\1') ELSE cell END"""
        label = rf"regexp_replace({label}, '^ *(-?[0-9]+),([0-9]+) *$', '\1.\2')" if decimal == "," else label
        return f"coalesce({label}, '')"
    # The marks are swapped, so that a thousands point under a decimal comma is refused.
    spellings = [f"translate({cell}, ',.', '.,')" if decimal == "," else cell for cell in ("cell", text)]
    cases = [
        f"WHEN regexp_full_match({cell}, '{NUMERAL_PATTERN}') THEN TRY_CAST({cell} AS DOUBLE)" for cell in spellings
    ]
    cases.append(f"WHEN cell IS NULL OR {text} IN {MISSING_WORDS} THEN 'NaN'::DOUBLE")
    if kind == "truth":
        cases += [f"WHEN lower({text}) = '{word}' THEN {value}::DOUBLE" for word, value in TRUTH_WORDS.items()]
    return f"CASE {' '.join(cases)} END"


def _fault(text: str, request: Request, row: int, decimal: str | None) -> str:
    if decimal == "." and re.fullmatch(r"[+-]?[0-9]*,[0-9]+([eE][+-]?[0-9]+)?", text):
        return f"{short_quote(text)} is not a number. If its comma is a decimal mark, use --decimal ','."
    if decimal == "," and "." in text:
        return f"{short_quote(text)} is not a number: with --decimal ',' it cannot hold a point."
    words = not_a_number_words(text, request.kind == "truth")
    if decimal is not None and row < 3:
        words += " If there is a title above the header, use --skip-rows; if the cells are not split right, --sep."
    return words
