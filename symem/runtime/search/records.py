"""How each start fared, as plain data for a result."""

from typing import Any

import numpy as np

from ..schema import Array, is_sound
from .em_runs import Status
from .start_pruning import StartPool

_SAVED_POINTS = 2000  # of the traces of all starts


def start_records(pool: StartPool, total: int) -> list[dict[str, Any]]:
    """One for each start of the pool. `total` is the number of starts in the whole search."""
    runs, records = pool.runs, []
    for start, status in enumerate(map(Status, runs.status)):
        objective = None if status == Status.DISCARDED else float(runs.value[start])
        record = {"status": status.name.lower(), "objective": objective, "n_iter": int(runs.n_iter[start])}
        if status == Status.DISCARDED:
            record["reason"] = pool.reasons[start]
        elif status == Status.FELL:
            record["reason"] = f"the next step lowered the objective by {runs.fall[start]:.3g}"
        records.append(record | {"trace": _thinned(runs.trace(start), _SAVED_POINTS // total)})
    return records


def _thinned(trace: Array, share: int) -> list[list[float]]:
    """[iteration, objective] for some of a start's sound iterations, with its first and last, and closest early on."""
    steps, most = np.flatnonzero(is_sound(trace)), min(max(share, 4), 50)
    if len(steps) > most:
        steps = steps[np.unique(np.geomspace(1, len(steps), most).round().astype(int)) - 1]
    return [[int(step), float(trace[step])] for step in steps]
