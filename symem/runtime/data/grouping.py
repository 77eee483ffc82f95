"""Rows into groups, sequences and units."""

from collections.abc import Callable, Sequence

import numpy as np

from ..errors import DataError, ModelError
from ..schema import Array, Schema, Variable
from .cells import Origin


def leading_factors(schema: Schema) -> dict[str, str]:
    """For each dim that groups the rows, the factor that leads to it. Inner dims come first."""
    leading: dict[str, str] = {}
    for name in schema.factors:
        leading.setdefault(str(schema.variables[name].of), name)
    factors = [v for v in schema.having("input") if v.of and v.of != schema.rows and len(v.dims) == 1]
    for factor in factors * len(factors):
        if factor.dims[0] == schema.rows or factor.dims[0] in leading:
            leading.setdefault(str(factor.of), factor.name)
    return leading


def has_row_cells(schema: Schema, variable: Variable) -> bool:
    """Whether a variable's data has an entry for each row, as it does where its first axis is the rows or a group."""
    return bool(variable.dims) and (variable.dims[0] == schema.rows or variable.dims[0] in leading_factors(schema))


def check_data_axes(schema: Schema, variable: Variable) -> None:
    """Refuse data that tiles could not divide."""
    for dim in variable.dims[1:]:
        if dim in schema.plates:
            raise ModelError(f"'{variable.name}' on line {variable.line} can have {dim} only as its first axis")
    if variable.of in schema.plates and variable.name not in schema.factors and not schema.is_one_unit:
        inner = schema.plates[: schema.plates.index(variable.of)]
        if variable.role != "input" or len(variable.dims) != 1 or variable.dims[0] not in inner:
            raise ModelError(
                f"the values of '{variable.name}' on line {variable.line} are levels of {variable.of}, which would tie "
                "one unit of the data to another. Give it a dim of its own."
            )


def unit_order(keys: Sequence[Array]) -> Array | None:
    """The stable order of the rows by these codes, outermost first; None if they are in that order already."""
    order = None
    for key in reversed(keys):
        codes = key if order is None else key[order]
        if (codes[1:] < codes[:-1]).any():
            step = _radix_order(codes)
            order = step if order is None else order[step]
    return None if order is None or (order[1:] > order[:-1]).all() else order


def _radix_order(codes: Array) -> Array:
    """numpy's stable sort takes linear time only on 16-bit keys, so sort by 16 bits at a time."""
    order = np.argsort(codes.astype(np.uint16), kind="stable")
    for shift in range(16, int(codes.max()).bit_length(), 16):
        order = order[np.argsort((codes[order] >> shift).astype(np.uint16), kind="stable")]
    return order


def first_disagreement(values: Array, filled: Array | None, groups: Array, origin: Origin) -> tuple[int, ...] | None:
    """(*axes, a row, an earlier row of its group) where the two hold different values, if there is such a pair."""
    for column in np.ndindex(values.shape[:-1]):
        rows = np.arange(len(groups)) if filled is None else np.flatnonzero(filled[column])
        leaders = np.full(groups.max() + 1, len(groups))
        np.minimum.at(leaders, groups[rows], rows)
        faults = np.zeros(len(groups), dtype=bool)
        faults[rows] = values[column][rows] != values[column][leaders[groups[rows]]]
        if faults.any():
            (row,) = origin.earliest(faults)
            return (*column, row, int(leaders[groups[row]]))
    return None


def check_constant(
    values: Array,
    filled: Array | None,
    groups: Array,
    origin: Origin,
    *,
    show: Callable[[Array], str],
    rule: Callable[[int], str],
) -> None:
    """Refuse a value that varies within a group. `rule` says, for a group's code, what was required."""
    fault = first_disagreement(values, filled, groups, origin)
    if fault is not None:
        *column, row, other = fault
        raise DataError(
            f"{origin.cell((*column, row))}: {show(values[(*column, row)])} differs from "
            f"{show(values[(*column, other)])} in row {origin.row(other)}, but {rule(int(groups[row]))}"
        )


def by_group(values: Array, missing: Array, groups: Array, size: int) -> tuple[Array, Array]:
    """Each group's one value, taken from any filled row of it, and where a group has none."""
    shape = (*values.shape[:-1], size)
    gathered, gaps = np.zeros(shape, dtype=values.dtype), np.ones(shape, dtype=bool)
    for column in np.ndindex(shape[:-1]):
        filled = ~missing[column]
        gathered[column][groups[filled]] = values[column][filled]
        gaps[column][groups[filled]] = False
    return gathered, gaps


def run_beginnings(codes: Array) -> Array:
    """Whether each row begins a run of equal codes."""
    return np.concatenate(([True], codes[1:] != codes[:-1]))
