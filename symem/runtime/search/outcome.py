"""What a search found, and the same as plain data."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..derived import derived_result
from ..engine import Engine
from ..schema import Array, Arrays


@dataclass(frozen=True)
class Outcome:
    """The winning run. `trace` ends with the objective at exactly these `params`."""

    params: Arrays  # with the axes as declared
    q: Arrays  # as `Engine.q`
    loglik: float
    trace: Array
    converged: bool
    starts: list[dict[str, Any]]  # each has status, objective, n_iter, trace, and a reason if it fell or was discarded
    warnings: list[dict[str, str]]  # each has a code and a message
    regular: bool = False  # the objective curves clearly down in every direction


def _as_lists(value: Array) -> Any:
    """`tolist`, but with one object for all the zeros, which may be most of a large table."""
    cells, others = np.empty(value.shape, object), value != 0
    cells.fill(0.0)
    cells[others] = value[others]
    return cells.tolist()


def result_dict(outcome: Outcome, engine: Engine) -> dict[str, Any]:
    """The part of a result that comes from the search, ready for JSON."""
    data = engine.data
    is_weighted = (data.weights[data.schema.rows] != 1).any()
    return {
        "dims": {dim: int(size) for dim, size in data.sizes.items() if not dim.startswith("#")},
        "levels": {dim: list(levels) for dim, levels in data.levels.items() if not dim.startswith("#")},
        "params": {name: _as_lists(value) for name, value in outcome.params.items()},
        "objective": engine.outline.objective,
        **derived_result(engine, outcome.params),
        "loglik": outcome.loglik,
        "trace": outcome.trace.tolist(),
        "n_iter": len(outcome.trace) - 1,
        "converged": outcome.converged,
        **({"weights_repeat": data.schema.repeated} if is_weighted and len(data.schema.plates) > 1 else {}),
        "starts": outcome.starts,
        "warnings": [*({"code": code, "message": text} for code, text in data.cautions), *outcome.warnings],
    }
