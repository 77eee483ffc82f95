"""The number of parameters of a fit, and the information criteria that rest on it."""

from __future__ import annotations

import math
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

import numpy as np

from ..backends.threads import threaded
from ..cache import AnyModel, checked, remembered
from ..runtime.data.dataset import Dataset
from ..runtime.data.tiles import can_be_cut
from ..runtime.engine import Engine
from ..runtime.errors import SymemError
from ..runtime.parameters.layout import Layout
from ..runtime.schema import Array, Arrays
from ..runtime.search.outcome import Outcome
from .absent_answers import absent_answers
from .coordinates import HeldLayout, count_free
from .resampling import member_units, unit_weights

if TYPE_CHECKING:
    from .counting import Count

_MOST_UNDIVIDED = 2_000_000  # rows × free parameters, where the data cannot be cut down
_LONG_SEQUENCE = 1000  # rows, beyond which a longer one is not taken to determine more


def criteria(model: AnyModel, engine: Engine, outcome: Outcome, check: bool | None = None) -> dict[str, Any]:
    """A result's n_params, aic and BICs, and all its warnings; and `absent`, if some items lack some answers.

    With `check` None, the count is checked unless that would take far longer than the fit.
    """
    absent = absent_answers(model, outcome.params)
    theta = {name: value[None] for name, value in outcome.params.items()}
    layout = HeldLayout(engine.layout, absent, outcome.params)
    # No ridge passes through a regular maximum of the likelihood itself, with no prior added.
    is_regular = outcome.regular and abs(outcome.trace[-1] - outcome.loglik) < 1e-8
    if check is None and is_regular and not engine.outline.carried:
        n_params, warnings = count_free(layout), list[dict[str, str]]()
    else:
        n_params, warnings = _count(model, engine, layout, theta, check)
    if any(warning["code"] == "not_identifiable" for warning in warnings):  # it says more than the search could
        warnings = [warning for warning in outcome.warnings if warning["code"] != "not_identifiable"] + warnings
    else:
        told = {warning["code"] for warning in outcome.warnings}
        warnings = outcome.warnings + [warning for warning in warnings if warning["code"] not in told]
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


def _count(model: AnyModel, engine: Engine, layout: Layout, theta: Arrays, check: bool | None) -> Count:
    data, free = engine.data, count_free(layout)
    if free == 0:
        return 0, []
    if check is False:
        return _unchecked(free, "the check was left out")
    if engine.outline.carried:  # a bound has optima in q, and may slope along a ridge of the likelihood
        reason = "the objective is a bound, whose ridges are not those of the likelihood"
        return _unchecked(free, reason) if check else (free, [])  # its criteria are marked approximate as it is
    work = 0 if can_be_cut(data.schema) else free * data.sizes[data.schema.rows]
    if check is None and work > _MOST_UNDIVIDED and not data.schema.is_one_unit:
        return _unchecked(free, "it would be slow here (--identify checks all the same)")

    def count() -> Count:
        from .counting import counted

        # BLAS's threads only spin on matrices this small.
        (found,) = threaded(1)(lambda _: counted(checked(model), engine, layout, theta, bool(check)), [None])
        return found

    key = None if work else _likeness(engine, layout)
    try:
        return remembered(model, key, count, lambda found: found == (free, [])) if key else count()
    except (SymemError, np.linalg.LinAlgError) as error:
        return _unchecked(free, str(error))
    except KeyboardInterrupt:
        return _unchecked(free, "the check was interrupted")


def _likeness(engine: Engine, layout: Layout) -> Hashable | None:
    """All that the count depends on, where units differ in nothing but the lengths of their sequences."""
    data, schema = engine.data, engine.data.schema
    totals = any(variable.joint and variable.domain == "count" for variable in schema.having("observed"))
    if data.seen or totals or len(schema.plates) > 1 or schema.having("input"):
        return None
    longest = 1 if data.unit_starts is None else min(int(np.diff(data.unit_starts).max()), _LONG_SEQUENCE)
    sizes = {dim: size for dim, size in data.sizes.items() if dim != schema.rows}
    consts = [data.arrays[const.name].tobytes() for const in schema.having("const")]
    return "n_params", longest, repr((sizes, engine.fixes)), *consts, layout.mask_of().tobytes()


def _unchecked(free: int, cause: str) -> Count:
    message = f"identifiability was not checked, so n_params counts all {free} free entries: {cause}"
    return free, [{"code": "identifiability_not_checked", "message": message}]
