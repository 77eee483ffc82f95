"""Checking a variable's cells against its domain, and filling its gaps. The rows are always the last axis."""

import re

import numpy as np

from ..errors import DataError
from ..schema import Array, Variable
from .cautions import MISSING_CODES
from .cells import Coded, Origin, cell_words, number_words

SIMPLEX_ROW_SLACK = 1e-3  # shares are usually rounded
_CELL_RULES = {
    "positive": (lambda x: x <= 0, "above 0"),
    "nonnegative": (lambda x: x < 0, "0 or more"),
    "probability": (lambda x: (x < 0) | (x > 1), "from 0 to 1"),
    "simplex": (lambda x: (x <= 0) | (x > 1), "above 0 and at most 1"),
    "count": (lambda x: (x < 0) | (x > np.floor(x)), "a whole number, 0 or more"),
    "binary": (lambda x: (x < 0) | (x > 1) | (x > np.floor(x)), "0 or 1 (or true or false)"),
}
_is_failed_calculation = re.compile(r"-?(inf|Inf|Infinity)|#(N/A|DIV/0!|VALUE!|REF!|NAME\?|NUM!|NULL!)").fullmatch
_CHECK_BLOCK = 1 << 18  # cells at a time, so that the temporaries stay small


def check_cell_domain(variable: Variable, values: Array, origin: Origin) -> None:
    """Refuse a filled cell that is infinite or outside the variable's domain."""
    outside, wanted = _CELL_RULES.get(variable.domain, (lambda x: np.False_, "finite"))
    flat = values.reshape(-1)
    blocks = (flat[start : start + _CHECK_BLOCK] for start in range(0, flat.size, _CHECK_BLOCK))
    if any(np.isinf(block).any() or outside(block).any() for block in blocks):
        at = origin.earliest(np.isinf(values) | outside(values))
        why = f"is {variable.family}, so it " if variable.family else ""
        wanted = "finite" if np.isinf(values[at]) else wanted
        raise DataError(
            f"{origin.cell(at)}: {number_words(values[at])} is not allowed. '{variable.name}' {why}must be {wanted}."
            + (
                f" If it marks a missing cell, use --missing {number_words(values[at])}."
                * bool(values[at] in (-1, 9, *MISSING_CODES))
            )
        )
    if variable.domain == "simplex":
        totals = values.sum(axis=-2)
        faults = np.abs(totals - 1) > SIMPLEX_ROW_SLACK
        if faults.any():
            at = origin.earliest(faults)
            raise DataError(
                f"{origin.whole()}, row {origin.row(at[-1])}: the shares add up to {totals[at]:.9g}, not 1. "
                "Divide each row by its total."
            )


def check_new_levels(coded: Coded, origin: Origin) -> None:
    """Refuse to make a level of what a failed calculation leaves in a cell."""
    failed = [code for code, label in enumerate(coded.labels) if _is_failed_calculation(label)]
    faults = np.isin(coded.codes, failed)
    if faults.any():
        at = origin.earliest(faults)
        raise DataError(
            f"{origin.cell(at)}: {coded.labels[coded.codes[at]]!r} looks like a failed calculation, not a level. "
            f"If it marks a missing cell, use --missing {coded.labels[coded.codes[at]]!r}. "
            "If it is a level, list the dim's levels in the model."
        )


def check_gaps(variable: Variable, missing: Array, origin: Origin, *, fitting: bool) -> None:
    """Refuse the missing cells that cannot be integrated out."""
    if variable.role == "latent" or variable.bound or not missing.any():
        return
    if variable.must_be_filled:
        why = "is an input" if variable.role == "input" else "is read by another statement"
        raise DataError(
            f"{origin.cell(origin.earliest(missing))} is missing. '{variable.name}' {why}, so it can have no gaps. "
            "To leave out such rows, use --drop-incomplete."
        )
    if variable.joint and variable.family != "MultivariateNormal":
        partly = missing & ~missing.all(axis=-2, keepdims=True)
        if partly.any():
            raise DataError(
                f"{origin.cell(origin.earliest(partly))} is missing, but the rest of the row is not. A row of "
                f"'{variable.name}' is one draw, and not simply normal, so it must be wholly filled or wholly missing."
            )
    empty = missing.all(axis=-1)
    if fitting and empty.any():
        axes = [int(place) for place in np.unravel_index(np.argmax(empty), empty.shape)]
        raise DataError(f"{cell_words(origin.name, origin.columns, axes)} has no filled cell, so it cannot be fitted")


def harmless_value(variable: Variable, shape: tuple[int, ...]) -> float:
    """A value in the variable's domain, for a cell that nothing will count."""
    if variable.domain == "simplex":
        return 1 / shape[-2]
    return {"positive": 1, "nonnegative": 1, "probability": 0.5}.get(variable.domain, 0)


def fill_gaps(variable: Variable, values: Array, missing: Array, weights: Array) -> None:
    """Put a valid value in each missing cell, in place: its column's weighted mean, if the domain is continuous."""
    discrete = variable.of is not None or variable.domain in ("count", "binary")
    for column in np.ndindex(values.shape[:-1]):
        cells, gaps = values[column], missing[column]
        if not gaps.any():
            continue
        filled, shares = cells[~gaps], weights[~gaps]
        # Only 0 is sure to be within a row's own trials, or its own list.
        if not shares.any() or variable.family == "Binomial" or variable.domain == "level":
            cells[gaps] = harmless_value(variable, values.shape)
        elif discrete:
            cells[gaps] = filled.min()
        else:
            cells[gaps] = np.clip((filled * (shares / shares.sum())).sum(), filled.min(), filled.max())


def check_weight_cells(weights: Array, origin: Origin) -> None:
    faults = ~(np.isfinite(weights) & (weights >= 0))
    if faults.any():
        at = origin.earliest(faults)
        shown = "a missing cell" if np.isnan(weights[at]) else number_words(weights[at])
        raise DataError(f"{origin.cell(at)}: {shown} cannot be a weight. Weights must be finite, and 0 or more.")
    if not weights.any():
        raise DataError(f"every weight in {origin.whole()} is zero, so there is nothing to fit")
