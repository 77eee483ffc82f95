"""The number of parameters of a fit, and the information criteria that rest on it."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..model.checked import CheckedModel
from ..runtime.data.cells import some_names
from ..runtime.data.dataset import Dataset
from ..runtime.data.tiles import can_be_cut
from ..runtime.engine import Engine
from ..runtime.errors import SymemError
from ..runtime.search.outcome import Outcome
from .coordinates import count_free
from .identifiability import Identifiability, has_one_kind_of_unit, identify

MOST_CHECKED = 200  # free parameters
_MOST_UNDIVIDED = 2_000_000  # rows × free parameters, where the data cannot be cut down
_MOST_ENTRIES_NAMED = 6

Count = tuple[int, list[dict[str, str]]]  # n_params, and warnings


def criteria(model: CheckedModel, engine: Engine, outcome: Outcome, check: bool | None = None) -> dict[str, Any]:
    """A result's n_params, aic and bic, and all its warnings. With `check` None, a large model is not checked."""
    n_params, warnings = _count(model, engine, outcome, check)
    if any(warning["code"] == "not_identifiable" for warning in warnings):  # it says more than the search could
        warnings = [warning for warning in outcome.warnings if warning["code"] != "not_identifiable"] + warnings
    else:
        warnings = outcome.warnings + warnings
    rows = observed_weight(engine.data)
    return {
        "n_params": n_params,
        "aic": 2 * n_params - 2 * outcome.loglik,
        "bic": (n_params * math.log(rows) if rows > 0 else 0.0) - 2 * outcome.loglik,
        "warnings": [dict(warning) for warning in warnings],
    }


def observed_weight(data: Dataset) -> float:
    """BIC's n: the summed weight of the rows that hold an observation."""
    weights, observed = data.weights[data.schema.rows], data.schema.having("observed")
    if any(variable.name not in data.seen for variable in observed):
        return float(weights.sum())
    filled = [data.seen[variable.name].reshape(-1, len(weights)).any(axis=0) for variable in observed]
    return float(weights[np.any(filled, axis=0)].sum())


def _count(model: CheckedModel, engine: Engine, outcome: Outcome, check: bool | None) -> Count:
    data, free = engine.data, count_free(engine.layout)
    if free == 0:
        return 0, []
    if check is False:
        return _unchecked(free, "the check was left out")
    work = 0 if can_be_cut(data.schema) else free * data.sizes[data.schema.rows]
    if check is None and (free > MOST_CHECKED or work > _MOST_UNDIVIDED):
        cause = f"there are over {MOST_CHECKED} free parameters" if free > MOST_CHECKED else "it would be slow here"
        return _unchecked(free, f"{cause} (--identify checks all the same)")
    # Where all units are alike, the answer depends on the sizes and constants alone.
    sizes = {dim: size for dim, size in data.sizes.items() if dim != data.schema.rows}
    consts = [data.arrays[const.name].tolist() for const in data.schema.having("const")]
    key = ("n_params", repr((sizes, data.levels, consts, engine.fixes)))
    alike = has_one_kind_of_unit(data) and not work
    if alike and key in model.cache:
        return model.cache[key], []
    try:
        found = identify(model, engine, {name: value[None] for name, value in outcome.params.items()})
    except (SymemError, np.linalg.LinAlgError) as error:
        return _unchecked(free, str(error))
    except KeyboardInterrupt:
        return _unchecked(free, "the check was interrupted")
    if len(found.null):
        return found.n_params, [{"code": "not_identifiable", "message": _ridge_words(model, engine, found)}]
    if alike and found.n_params == free:
        model.cache[key] = found.n_params
    return found.n_params, []


def _unchecked(free: int, cause: str) -> Count:
    message = f"identifiability was not checked, so n_params counts all {free} free entries: {cause}"
    return free, [{"code": "identifiability_not_checked", "message": message}]


def _ridge_words(model: CheckedModel, engine: Engine, found: Identifiability) -> str:
    names = []
    for name in found.params:
        places = np.argwhere(np.atleast_1d(found.entries[name])).tolist()
        few = len(places) <= _MOST_ENTRIES_NAMED and not found.entries[name].all()
        names += [engine.layout.entry_name(name, tuple(place)) for place in places] if few else [name]
    listed = ", ".join(names) if len(names) <= 2 * _MOST_ENTRIES_NAMED else some_names(found.params)
    prior = ", so only the prior can choose among them" if model.priors else ""
    return (
        f"data like these can determine only {found.n_params} of the {found.n_params + len(found.null)} free "
        f"directions: other values of {listed} fit exactly as well{prior}. {found.hint}"
    )
