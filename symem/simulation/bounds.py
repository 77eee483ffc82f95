"""The bounds that are recorded of a variable that is censored between them."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ..algebra.nodes import Ref
from ..model.checked import CheckedModel, Draw
from ..model.reading import refs_in
from ..model.structure import all_read
from ..runtime.errors import DataError
from ..runtime.schema import Array
from .evaluator import At, Evaluator


def bounds_recorder(
    model: CheckedModel, draw: Draw, evaluator: Evaluator, keep_gaps: bool = False
) -> Callable[[At], None]:
    """Put each new value between two of its row's old bounds. These were fixed before the draw, so tell nothing of it.

    Where the data's intervals do not overlap, as in a table of classes, every row has all their bounds. With
    `keep_gaps`, an input that has no open bound gets none: a row that would need one keeps its old bounds.
    """
    names = _bound_inputs(model, draw)
    step = 0.5 * all(not branch.continuous for branch in draw.branches)  # counts are parted between whole numbers
    low, high = (
        np.where(evaluator.arrays.get(f"seen:{name}", 1) > 0, evaluator.arrays[name], side * np.inf)
        for name, side in zip(names, (-1, 1), strict=True)
    )
    low, high = (np.ceil(low) - step, np.floor(high) + step) if step else (low, high)
    classes = _classes(low, high)
    never_open = [keep_gaps and f"seen:{name}" not in evaluator.arrays for name in names]
    for name in names:
        seen = np.ones(low.shape) * evaluator.arrays.get(f"seen:{name}", 1)
        evaluator.arrays |= {name: evaluator.arrays[name].copy(), f"seen:{name}": seen}

    def record(at: At) -> None:
        cells = tuple(at.positions[index] for index in draw.plates)
        value, first, last = evaluator.arrays[draw.var.name][cells], low[cells], high[cells]
        if classes is None:
            below, above = value < first, value > last
            ends = np.select([below, above], [-np.inf, last], first), np.select([below, above], [first, np.inf], last)
        else:
            place = np.clip(np.searchsorted(classes, value), 1, len(classes) - 1)
            ends = classes[place - 1], classes[place]
        stays = (np.isinf(ends[0]) & never_open[0]) | (np.isinf(ends[1]) & never_open[1])
        ends = np.where(stays, first, ends[0]), np.where(stays, last, ends[1])
        unseen = np.isinf(first) & np.isinf(last)
        for name, end, side in zip(names, ends, (1, -1), strict=True):
            end = np.where(first == last, value, end + side * step)
            given = np.isfinite(end) & ~unseen
            evaluator.arrays[name][cells] = np.where(given, end, evaluator.arrays[name][cells])
            evaluator.arrays[f"seen:{name}"][cells] = given

    return record


def _classes(low: Array, high: Array) -> Array | None:
    """All the bounds in order, from minus to plus infinity, unless one lies inside some row's interval."""
    wide = (low < high) & (np.isfinite(low) | np.isfinite(high))
    edges = np.unique(np.concatenate([low[wide], high[wide], [-np.inf, np.inf]]))
    return edges if (np.searchsorted(edges, high[wide]) - np.searchsorted(edges, low[wide]) == 1).all() else None


def _bound_inputs(model: CheckedModel, draw: Draw) -> list[str]:
    """They are to be rewritten, so they must mean nothing else."""
    ends = (draw.intervals[0].low, draw.intervals[0].high)
    others = [expr for other in (*model.draws, *model.events) if other.var != draw.var for expr in all_read(other)]
    read = {ref.var for ref in refs_in([*others, *(end for one in draw.truncation for end in (one.low, one.high))])}
    for end in ends:
        own = isinstance(end, Ref) and end.positions == draw.target.positions and end.var not in read
        if not own or not model.schema.variables[end.var.name].bound or ends[0] == ends[1]:
            raise DataError(
                "its bounds would have to change with each new value, so each must be an input of its own, with a "
                "cell for each value, which nothing else in the model reads"
            )
    return [end.var.name for end in ends]
