"""Turning a DuckDB relation's columns into arrays. Columns are named by position, so no user's text enters the SQL."""

import re
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from ..runtime.cells import MISSING_WORDS, NUMERAL_PATTERN, not_a_number_words, short_quote
from ..runtime.errors import DataError
from ..runtime.schema import Array
from .table import Request

_SPACES = " \t\r\n\u00a0"


def connect() -> Any:
    """A private in-memory database that fetches nothing and writes nothing."""
    import duckdb

    config: Any = {"autoinstall_known_extensions": False, "autoload_known_extensions": False, "temp_directory": ""}
    connection = duckdb.connect(config=config)
    connection.execute("SET enable_progress_bar = false").fetchall()
    return connection


def fetch_columns(
    relation: Any, requests: Sequence[Request], *, source: str, decimal: str | None, numeric: Collection[int] = ()
) -> list[Array]:
    """Read the columns in one scan. `decimal` is None if not a text file; `numeric` columns need no parsing."""
    expressions = [_expression(request, decimal, request.position in numeric) for request in requests]
    fetched = relation.project(", ".join(f"{sql} AS v{place}" for place, sql in enumerate(expressions))).fetchnumpy()
    columns = list(fetched.values())
    for request, column in zip(requests, columns, strict=True):
        if np.ma.is_masked(column):
            row = int(np.argmax(np.ma.getmaskarray(column)))
            ((text,),) = relation.project(_text(request)).limit(1, offset=row).fetchall()
            raise DataError(f"{source}, column {request.name!r}, row {row + 1}: {_fault(text, request, row, decimal)}")
    return [np.asarray(column) for column in columns]


def _text(request: Request) -> str:
    return f"trim(coalesce(CAST(#{request.position + 1} AS VARCHAR), ''), '{_SPACES}')"


def _expression(request: Request, decimal: str | None, numeric: bool) -> str:
    """SQL for a column, which is NULL only where a cell that should be a number is not one."""
    text = _text(request)
    if request.kind == "label":
        return rf"regexp_replace({text}, '^(-?[0-9]+),([0-9]+)$', '\1.\2')" if decimal == "," else text
    if numeric:
        return f"coalesce(CAST(#{request.position + 1} AS DOUBLE), 'NaN'::DOUBLE)"
    # The marks are swapped, so that a thousands point under a decimal comma is refused.
    number = f"translate({text}, ',.', '.,')" if decimal == "," else text
    truth = f"WHEN lower({text}) = 'true' THEN 1 WHEN lower({text}) = 'false' THEN 0" if request.kind == "truth" else ""
    return (
        f"CASE WHEN regexp_full_match({number}, '{NUMERAL_PATTERN}') THEN TRY_CAST({number} AS DOUBLE) "
        f"WHEN {text} IN {MISSING_WORDS} THEN 'NaN'::DOUBLE {truth} END"
    )


def _fault(text: str, request: Request, row: int, decimal: str | None) -> str:
    if decimal == "." and re.fullmatch(r"[+-]?[0-9]*,[0-9]+([eE][+-]?[0-9]+)?", text):
        return f"{short_quote(text)} is not a number. If its comma is a decimal mark, use --decimal ','."
    if decimal == "," and "." in text:
        return f"{short_quote(text)} is not a number: with --decimal ',' it cannot hold a point."
    words = not_a_number_words(text, request.kind == "truth")
    if decimal is not None and row < 3 and request.name.casefold() != text.casefold():
        words += " If there is a title above the header, use --skip-rows; if the cells are not split right, --sep."
    return words
