"""Messages that explain a failed fit: an impossible cell, a collapsed component, or an objective that is NaN."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from .data.dataset import Dataset
from .errors import DataError
from .parameters.layout import Layout
from .program import Check
from .schema import TABLE, Array, Arrays, first_position, is_sound


def first_fault(data: Dataset, checks: Sequence[Check], faults: Arrays) -> str | None:
    """A clause about the first check that fails. `faults` are what its pass gives, for S = 1."""
    for check, fault in zip(checks, faults.values(), strict=True):
        if not (fault[0] > 0).any():
            continue
        *columns, member = np.roll(first_position(np.moveaxis(fault[0] > 0, -1, 0)), -1).tolist()
        variable = data.schema.variables[check.variable]
        where = f"{check.families} on line {check.line}"
        if variable.role != "observed":
            words = _member_words(data, data.schema.plate_of(variable), member)
            return f"for {where}, {check.need}, but that fails for {words}"
        cell = data.describe_cell(check.variable, (*columns, *[0] * variable.joint, member))
        return (
            f"for {where}, {check.need}, but that fails at {cell}"
            if check.need
            else f"{cell} is outside the support of {where}"
        )
    return None


def require_possible(data: Dataset, checks: Sequence[Check], faults: Arrays) -> None:
    """Refuse data that the model gives no probability, whatever its parameters."""
    if fault := first_fault(data, checks, faults):
        raise DataError(fault)


def _member_words(data: Dataset, plate: str, member: int) -> str:
    place = int(data.members[plate][member])
    if plate == TABLE:
        return "the table"
    if plate == data.schema.rows:
        return f"row {place + 1}"
    return f"{plate} {data.levels[plate][place]!r}" if plate in data.levels else f"{plate} {place}"


def faults_in_values(layout: Layout, theta: Arrays) -> Iterator[str]:
    """Clauses about entries that no density can use, for S = 1."""
    for name, (value,) in theta.items():
        if not (finite := np.isfinite(value)).all():
            at = first_position(~finite)
            yield f"{layout.entry_name(name, at)} is degenerate: it has become {value[at]}"
        elif clause := layout.domains[name].collapse(
            value, partial(layout.entry_name, name), partial(layout.label, "".join(layout.dims[name][-1:]))
        ):
            yield clause


def improper_words(data: Dataset) -> str | None:
    """A clause about the flat latents, if there are any, for a likelihood that is not finite."""
    names = [repr(latent.name) for latent in data.schema.having("latent") if latent.family == "Flat"]
    return (
        f"the data do not determine every entry of the flat {', '.join(names)}, so there is no posterior. Look for "
        "inputs that are collinear or need centring, a level with no rows, or an intercept beside an effect for "
        "every level"
        if names
        else None
    )


def impossible_unit(data: Dataset, evidence: Array) -> tuple[str, bool] | None:
    """A clause about the first row or group whose log-probability is not sound, and whether that is just log 0."""
    bad = np.flatnonzero(~is_sound(evidence))
    if not len(bad):
        return None
    plate, member = data.schema.plates[-1], int(bad[0])
    zero, words = bool(evidence[member] < 0), _member_words(data, plate, member)
    cells = [data.describe_cell(v.name, (member,)) for v in data.schema.having("observed") if v.dims == (plate,)]
    shown = f" ({'; '.join(cells[:3])})" if cells else ""
    return f"{words} has {'probability 0' if zero else 'no finite density'} under these parameters{shown}", zero
