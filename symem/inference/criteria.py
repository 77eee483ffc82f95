"""The number of parameters of a fit, and the information criteria that rest on it."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..backends.threads import threaded
from ..model.checked import CheckedModel
from ..runtime.data.cells import some_names
from ..runtime.data.dataset import Dataset
from ..runtime.data.tiles import can_be_cut
from ..runtime.engine import Engine
from ..runtime.errors import FitError, SymemError
from ..runtime.parameters.layout import Layout
from ..runtime.schema import Array, Arrays
from ..runtime.search.outcome import Outcome
from ..runtime.search.starts import pass_work
from .absent_answers import absent_answers
from .coordinates import HeldLayout, count_free
from .identifiability import Identifiability, has_one_kind_of_unit, identify
from .many_levels import MOST_AT_ALL, identify_large, most_direct
from .resampling import member_units, unit_weights
from .subtables import growing_subtables

_MOST_UNDIVIDED = 2_000_000  # rows × free parameters, where the data cannot be cut down
_MOST_ON_ONE_UNIT = 100_000_000  # free parameters × the work of a pass
_MOST_ENTRIES_NAMED = 6

Count = tuple[int, list[dict[str, str]]]  # n_params, and warnings


def criteria(model: CheckedModel, engine: Engine, outcome: Outcome, check: bool | None = None) -> dict[str, Any]:
    """A result's n_params, aic and BICs, and all its warnings; and `absent`, if some items lack some answers.

    With `check` None, the count is checked unless that would take far longer than the fit.
    """
    absent = absent_answers(model, outcome.params)
    theta = {name: value[None] for name, value in outcome.params.items()}
    n_params, warnings = _count(model, engine, HeldLayout(engine.layout, absent, outcome.params), theta, check)
    if any(warning["code"] == "not_identifiable" for warning in warnings):  # it says more than the search could
        warnings = [warning for warning in outcome.warnings if warning["code"] != "not_identifiable"] + warnings
    else:
        warnings = outcome.warnings + warnings
    warnings = [{"code": code, "message": message} for code, message in engine.data.cautions] + warnings
    return {
        "n_params": n_params,
        "aic": 2 * n_params - 2 * outcome.loglik,
        **bic_values(n_params, outcome.loglik, *observed_weights(engine.data)),
        "warnings": [dict(warning) for warning in warnings],
    } | ({"absent": {name: mask.astype(int).tolist() for name, mask in absent.items()}} if absent else {})


def bic_values(n_params: int, loglik: float, rows: float, units: float) -> dict[str, Any]:
    """BIC with each n: the rows; the independent units; and Sclove's (n + 2) / 24, on the units if there are several.

    The last two are None where their penalty would not be positive.
    """

    def bic(n: float) -> float | None:
        return n_params * math.log(n) - 2 * loglik if n > 1 else None

    return {
        "bic": (n_params * math.log(rows) if rows > 0 else 0.0) - 2 * loglik,
        "bic_units": bic(units),
        "adjusted_bic": bic(((units if units > 1 else rows) + 2) / 24),
        "n_rows": rows,
        "n_units": units,
    }


def observed_weights(data: Dataset) -> tuple[float, float]:
    """The summed weights of the rows that hold an observation, and of the independent units that do."""
    weights, observed = data.weights[data.schema.rows], data.schema.having("observed")
    observed += [variable for variable in data.schema.having("input") if variable.bound and not observed]
    filled: Array | slice = slice(None)
    if observed and all(variable.name in data.seen for variable in observed):
        filled = np.any([data.seen[v.name].reshape(-1, len(weights)).any(axis=0) for v in observed], axis=0)
    rows = float(weights[filled].sum())
    if data.unit_starts is None:
        return rows, rows
    return rows, float(unit_weights(data)[np.unique(member_units(data)[data.schema.rows][filled])].sum())


def _count(model: CheckedModel, engine: Engine, layout: Layout, theta: Arrays, check: bool | None) -> Count:
    data, free = engine.data, count_free(layout)
    if free == 0:
        return 0, []
    if check is False:
        return _unchecked(free, "the check was left out")
    if engine.outline.carried:  # a bound has optima in q, and may slope along a ridge of the likelihood
        return _unchecked(free, "the objective is a bound, whose ridges are not those of the likelihood")
    work = 0 if can_be_cut(data.schema) else free * data.sizes[data.schema.rows]
    if check is None and work > _MOST_UNDIVIDED and not data.schema.is_one_unit:
        return _unchecked(free, "it would be slow here (--identify checks all the same)")
    # Where all units are alike, the answer depends on the sizes and constants alone.
    sizes = {dim: size for dim, size in data.sizes.items() if dim != data.schema.rows}
    consts = [data.arrays[const.name].tobytes() for const in data.schema.having("const")]
    key = ("n_params", repr((sizes, engine.fixes)), *consts, layout.mask_of().tobytes())
    alike = has_one_kind_of_unit(data) and not work
    if alike and key in model.cache:
        return model.cache[key], []
    try:
        # BLAS's threads only spin on matrices this small.
        (found,) = threaded(1)(lambda _: _identified(model, engine, layout, theta, bool(check)), [None])
    except (SymemError, np.linalg.LinAlgError) as error:
        return _unchecked(free, str(error))
    except KeyboardInterrupt:
        return _unchecked(free, "the check was interrupted")
    if found is None:
        cause = f"they cannot be reduced to {MOST_AT_ALL:,} that stand for the rest"
        return _unchecked(free, f"{cause} (--identify checks all the same)")
    if found.n_null:
        return found.n_params, [{"code": "not_identifiable", "message": _ridge_words(model, engine, found)}]
    if alike and found.n_params == free:
        model.cache[key] = found.n_params
    return found.n_params, []


def _identified(
    model: CheckedModel, engine: Engine, layout: Layout, theta: Arrays, forced: bool
) -> Identifiability | None:
    free = count_free(layout)
    if engine.data.schema.is_one_unit:
        for part in growing_subtables(engine.data):
            if not forced and free * pass_work(engine.on(part)) > _MOST_ON_ONE_UNIT:
                raise FitError("it would be slow here (--identify checks all the same)")
            # What a part of the data can determine, the whole can.
            if not (whole := identify(model, engine, theta, layout, part)).n_null:
                break
        return whole
    is_large = free > most_direct(engine.data) and can_be_cut(engine.data.schema) and not engine.data.schema.lists
    found = identify_large(model, engine, layout, theta) if is_large else None
    return identify(model, engine, theta, layout) if found is None and (forced or free <= MOST_AT_ALL) else found


def _unchecked(free: int, cause: str) -> Count:
    message = f"identifiability was not checked, so n_params counts all {free} free entries: {cause}"
    return free, [{"code": "identifiability_not_checked", "message": message}]


def _ridge_words(model: CheckedModel, engine: Engine, found: Identifiability) -> str:
    names = []
    for name in found.params:
        places = np.argwhere(np.atleast_1d(found.entries[name]))[: _MOST_ENTRIES_NAMED + 1].tolist()
        few = len(places) <= _MOST_ENTRIES_NAMED and not found.entries[name].all()
        names += [engine.layout.entry_name(name, tuple(place)) for place in places] if few else [name]
    listed = ", ".join(names) if len(names) <= 2 * _MOST_ENTRIES_NAMED else some_names(found.params)
    prior = ", so only the prior can choose among them" if model.priors else ""
    hold = "If it is not meant to, hold" if model.priors else "Hold"
    hint = found.hint or f"{hold} {found.n_null} of these entries with `fix`, or simplify the model."
    return (
        f"data like these can determine only {found.n_params} of the {found.n_params + found.n_null} free "
        f"directions: other values of {listed} fit exactly as well{prior}. {hint}"
    )
