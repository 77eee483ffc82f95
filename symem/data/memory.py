"""Tables that are already in memory: data frames, and dicts of arrays."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from ..runtime.data.cells import as_cells
from ..runtime.data.lists import list_cells
from ..runtime.errors import DataError
from ..runtime.schema import Array
from .conversion import typed_column
from .table import HEAD_ROWS, Request, Table


class DictTable(Table):
    """Arrays by name. One of them may hold all the axes of a variable."""

    name = "the data"

    def __init__(self, arrays: Mapping[Any, Any]) -> None:
        self.header = [str(key).strip() for key in arrays]
        self._values = list(arrays.values())

    def read(self, requests: Sequence[Request], *, skip_blank: bool) -> list[Array]:
        readers = [list_cells if request.kind == "list" else as_cells for request in requests]
        return [
            typed_column(read(r.name, self._values[r.position]), r) for read, r in zip(readers, requests, strict=True)
        ]

    def inner_names(self, position: int) -> list[str]:
        names = list(getattr(self._values[position], "columns", ()))
        return names if len({name for name in names if isinstance(name, str)}) == len(names) else []

    def first_cells(self, position: int) -> Sequence[Any]:
        with suppress(DataError):
            if (cells := as_cells(self.header[position], self._values[position])).ndim == 1:
                return list(cells[:HEAD_ROWS])
        return []


class FrameTable(Table):
    """Any data frame that narwhals knows."""

    name = "the frame"

    def __init__(self, native: Any, first_row: int = 0) -> None:
        """`first_row` is the number of rows above it, where it is a part of a larger frame."""
        import narwhals

        self._first_row = first_row
        try:
            frame = narwhals.from_native(native, pass_through=True)
            self._frame = frame.collect() if isinstance(frame, narwhals.LazyFrame) else frame
        except narwhals.exceptions.NarwhalsError as error:
            raise DataError(f"the frame cannot be read: {error}") from None
        if not isinstance(self._frame, narwhals.DataFrame):
            raise DataError(
                f"the data must be a path, a data frame or a dict of arrays by variable name, such as {{'x': values}}, "
                f"not {type(native).__name__}"
            )
        self._keys = self._frame.columns
        self.header = [str(key).strip() for key in self._keys]

    def read(self, requests: Sequence[Request], *, skip_blank: bool) -> list[Array]:
        return [typed_column(self._cells(request), request, self._first_row) for request in requests]

    def _cells(self, request: Request) -> Array:
        series = self._frame.get_column(self._keys[request.position])
        gaps = series.is_null().to_numpy()
        # As floats, long whole-number labels would run together.
        if series.dtype.is_float() or (
            series.dtype.is_integer() and (request.kind not in ("label", "list") or not gaps.any())
        ):
            return series.to_numpy()
        cells = np.fromiter(series.to_list(), dtype=object, count=len(series))
        cells[gaps] = None
        return cells

    def first_cells(self, position: int) -> Sequence[Any]:
        return self._frame.get_column(self._keys[position]).head(HEAD_ROWS).to_list()
