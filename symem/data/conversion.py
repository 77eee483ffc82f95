"""A column's cells, as the numbers or the labels that were asked for."""

import re
from collections.abc import Sequence
from contextlib import suppress
from operator import itemgetter

import numpy as np

from ..runtime.data.cells import (
    MISSING_NUMBER_WORDS,
    MISSING_WORDS,
    NUMERAL_PATTERN,
    TRUTH_WORDS,
    Origin,
    cell_numbers,
    code_cells,
    not_a_number_words,
    short_quote,
)
from ..runtime.errors import DataError
from ..runtime.schema import Array
from .table import Request

_is_numeral = re.compile(NUMERAL_PATTERN).fullmatch
_IN_NUMERALS = b"-+.0123456789eEna "  # float() would also take 1_0 and inf
_SWAPPED_MARKS = str.maketrans(",.", ".,")  # so that a thousands point under a decimal comma is refused


def typed_column(cells: Array, request: Request, first_row: int = 0) -> Array:
    """From a frame, a dict or a binary file. Text becomes numbers here, so that its neighbours stay numbers."""
    if request.kind == "list":
        return _lists(cells, request.missing)
    cells = _without_codes(cells, request.missing)
    if request.kind == "label" or cells.ndim != 1 or cells.dtype.kind in "biuf":
        return cells
    origin = Origin(request.name, rows=first_row + np.arange(len(cells)))
    return cell_numbers(cells, origin, truth=request.kind == "truth")


def text_columns(
    rows: Sequence[Sequence[str]], requests: Sequence[Request], first_row: int, decimal: str | None
) -> list[Array]:
    """From rows of text. `first_row` is the number of rows above them."""
    columns = []
    for request in requests:
        cells = list(map(itemgetter(request.position), rows))
        if request.kind == "list":
            columns.append(_lists(_labels(cells, decimal, in_list=True), request.missing))
            continue
        values = _labels(cells, decimal) if request.kind == "label" else _numbers(cells, request, first_row, decimal)
        columns.append(_without_codes(values, request.missing))
    return columns


def _lists(cells: Array, codes: Sequence[str]) -> Array:
    """With a gap wherever a whole cell is one of the codes."""
    if not codes:
        return cells
    gaps = [isinstance(cell, str | int | float) and str(cell).strip() in codes for cell in cells.tolist()]
    return np.where(gaps, np.array(None), cells)


def _with_point(cell: str, in_list: bool) -> str:
    """A cell with a point for the decimal comma in its number, or in each number that it lists."""
    pattern = r"(?<!\S)(-?[0-9]+),([0-9]+)(?!\S)" if in_list else r"^ *(-?[0-9]+),([0-9]+) *$"
    return re.sub(pattern, r"\1.\2", cell)


def _labels(cells: list[str], decimal: str | None, in_list: bool = False) -> Array:
    """Equal labels share one string, where there was a copy for each cell."""
    labels = {cell: cell for cell in cells}
    if decimal == ",":
        labels = {cell: _with_point(cell, in_list) for cell in labels}
    return np.fromiter(map(labels.__getitem__, cells), dtype=object, count=len(cells))


def _numbers(cells: list[str], request: Request, first_row: int, decimal: str | None) -> Array:
    gaps = dict.fromkeys((*MISSING_WORDS, *MISSING_NUMBER_WORDS, *request.missing), "nan")
    spelt = cells if gaps.keys().isdisjoint(cells) else list(map(gaps.get, cells, cells))
    if decimal == ",":
        spelt = [text.translate(_SWAPPED_MARKS) for text in spelt]
    if not "".join(spelt).encode(errors="replace").translate(None, _IN_NUMERALS):
        with suppress(ValueError):
            return np.fromiter(map(float, spelt), dtype=np.float64, count=len(cells))
    values = {}
    for cell in dict.fromkeys(cells):
        text = cell.strip()
        numeral = text.translate(_SWAPPED_MARKS) if decimal == "," else text
        if text in gaps or _is_numeral(numeral):
            values[cell] = float(gaps.get(text, numeral))
        elif request.kind == "truth" and text.lower() in TRUTH_WORDS:
            values[cell] = TRUTH_WORDS[text.lower()]
        else:
            fault = not_a_number_words(text)
            if decimal == "," and "." in text:
                fault = f"{short_quote(text)} is not a number: with --decimal ',' it cannot hold a point."
            raise DataError(f"column {request.name!r}, row {first_row + cells.index(cell) + 1}: {fault}")
    return np.fromiter(map(values.__getitem__, cells), dtype=np.float64, count=len(cells))


def _without_codes(cells: Array, codes: Sequence[str]) -> Array:
    """With a gap wherever a cell is one of the codes, by its text or by its value."""
    if not codes:
        return cells
    numbers = [float(code.replace(",", ".")) for code in codes if _is_numeral(code.replace(",", "."))]
    if cells.dtype.kind == "f":
        return np.where(np.isin(cells, np.array(numbers, dtype=cells.dtype)), np.nan, cells)
    coded = code_cells(cells, codes)
    meant = [label in codes or bool(_is_numeral(label) and float(label) in numbers) for label in coded.labels]
    gaps = np.array([*meant, False])[coded.codes]
    return np.where(gaps, np.array(None), cells) if gaps.any() else cells
