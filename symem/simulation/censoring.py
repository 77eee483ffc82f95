"""What is recorded of a censored variable. A model says which values are censored, but not how that came about."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np
from sympy import Expr

from ..algebra.nodes import Less, Ref, Same, parts_of, variables
from ..model.checked import CheckedModel, Draw
from ..model.draws import inputs_of, refs_in
from ..runtime.errors import DataError
from ..runtime.schema import Array
from .bounds import bounds_recorder
from .evaluator import At, Evaluator

# Turns the true values that were just drawn at some places into the recorded ones, in the evaluator's arrays.
Recorder = Callable[[At], None]


def needs_recorded_values(draw: Draw) -> bool:
    """Whether the limits must be read from data, as the condition does not give them."""
    return draw.exact is None and any(draw.var not in variables(one.condition) for one in draw.intervals)


def recorder(
    model: CheckedModel, draw: Draw, evaluator: Evaluator, seen: Array | None, rng: np.random.Generator
) -> Recorder:
    """Censor at the threshold in the condition, or else at times like those in the data before the draw."""
    if draw.exact is not None:
        return bounds_recorder(model, draw, evaluator)
    if len(draw.intervals) > 1:
        if all(map(needs_recorded_values, _sides(draw))):
            raise DataError("it is censored on both sides by a status, so no limit is known for its other side")
        return _in_turn([recorder(model, side, evaluator, seen, rng) for side in _sides(draw)])
    if needs_recorded_values(draw):
        return _by_status(model, draw, evaluator, seen, rng)
    limit = _threshold(draw)
    if limit is None:
        raise DataError(_no_threshold(draw))
    return _at_threshold(draw, evaluator, limit, strict=True)


def lenient_recorder(model: CheckedModel, draw: Draw, evaluator: Evaluator) -> Recorder:
    """For values that need only be possible: what cannot be cut at a threshold keeps its censored cells."""
    if draw.exact is not None:
        with suppress(DataError):
            return bounds_recorder(model, draw, evaluator, keep_gaps=True)
        return _in_turn([])
    if len(draw.intervals) > 1:
        return _in_turn([lenient_recorder(model, side, evaluator) for side in _sides(draw)])
    limit, name = _threshold(draw), draw.var.name
    if limit is not None:
        return _at_threshold(draw, evaluator, limit, strict=False)
    if name not in evaluator.arrays:
        return lambda at: None
    before = evaluator.arrays[name]
    censored = np.broadcast_to(
        evaluator.value(draw.censored, At().spanning(draw.plates, evaluator.sizes)), before.shape
    )

    def record(at: At) -> None:
        cells = _cells(draw, at)
        evaluator.arrays[name][cells] = np.where(censored[cells], before[cells], evaluator.arrays[name][cells])

    return record


def _sides(draw: Draw) -> list[Draw]:
    return [replace(draw, intervals=(interval,)) for interval in draw.intervals]


def _in_turn(recorders: list[Recorder]) -> Recorder:
    def record(at: At) -> None:
        for each in recorders:
            each(at)

    return record


def _is_right(draw: Draw) -> bool:
    return bool(draw.intervals[0].high.is_infinite)


def _cells(draw: Draw, at: At) -> tuple[Array, ...]:
    return tuple(at.positions[index] for index in draw.plates)


def _threshold(draw: Draw) -> Expr | None:
    """The one thing with which the condition compares the recorded value."""
    tests = [part for part in parts_of(draw.censored) if isinstance(part, Same | Less) and part.has(draw.target)]
    sides = {side for test in tests for side in test.args if side != draw.target}
    return sides.pop() if len(sides) == 1 and not next(iter(sides)).has(draw.target) else None


def _no_threshold(draw: Draw) -> str:
    name, sign = draw.var.name, ">=" if _is_right(draw) else "<="
    return (
        "its condition does not say what a censored value is recorded as. Compare the value with one limit, as in "
        f"'if {name}[i] == 0' or 'if {name}[i] {sign} limit[i]', or use a status input"
    )


def _at_threshold(draw: Draw, evaluator: Evaluator, limit: Expr, strict: bool) -> Recorder:
    def record(at: At) -> None:
        values, cells, bound = evaluator.arrays[draw.var.name], _cells(draw, at), evaluator.value(limit, at)
        true = np.array(values[cells])
        values[cells] = bound
        cut = evaluator.value(draw.censored, at) & (true >= bound if _is_right(draw) else true <= bound)
        values[cells] = np.where(cut, bound, true)
        if strict and np.any(evaluator.value(draw.censored, at) != cut):
            raise DataError(_no_threshold(draw))

    return record


def _by_status(
    model: CheckedModel, draw: Draw, evaluator: Evaluator, seen: Array | None, rng: np.random.Generator
) -> Recorder:
    name, statuses = draw.var.name, _statuses(model, draw)
    if name not in evaluator.arrays:
        raise DataError("the model does not say when values are censored. Give data to take that from, with --like")
    side = 1 if _is_right(draw) else -1
    times = side * evaluator.arrays[name]
    censored = (
        np.broadcast_to(evaluator.value(draw.censored, At().spanning(draw.plates, evaluator.sizes)), times.shape) > 0
    )
    if censored.all():
        raise DataError(f"every value in the data is censored, so none shows how '{statuses[0]}' marks one that is not")
    limits = np.full(times.shape, np.inf)
    for column in np.ndindex(times.shape[1:]):
        filled = (slice(None) if seen is None else seen[:, *column] > 0, *column)
        limits[filled] = _censoring_times(times[filled], censored[filled], rng)
    marks = {status: np.array(evaluator.arrays[status]) for status in statuses}
    evaluator.arrays |= {status: mark.copy() for status, mark in marks.items()}

    def record(at: At) -> None:
        values, cells = evaluator.arrays[name], _cells(draw, at)
        true = side * values[cells]
        limit = np.where(np.isinf(true) & np.isinf(limits[cells]), times.max(), limits[cells])  # it never fails
        cut = true >= limit if draw.intervals[0].closed else true > limit
        values[cells] = np.where(cut, side * limit, values[cells])
        for status, mark in marks.items():
            changed = np.where(cut, mark.flat[censored.argmax()], mark.flat[censored.argmin()])
            evaluator.arrays[status][cells] = np.where(cut == censored[cells], mark[cells], changed)

    return record


def _statuses(model: CheckedModel, draw: Draw) -> list[str]:
    """The inputs that mark the censored cells. They are to be rewritten, so they must mean nothing else."""
    refs: list[Ref] = [ref for ref in refs_in([draw.censored]) if ref.var.role != "const"]
    others = [expr for other in model.draws for expr in inputs_of(other)]
    others += [other.censored for other in model.draws if other.var != draw.var and other.censored is not None]
    for ref in refs:
        shared = any(ref.var in variables(expr) for expr in others) or ref.var.name == model.schema.by
        if ref.var.role != "input" or ref.positions != draw.target.positions or shared:
            raise DataError(
                f"'{ref.var.name}' would have to change with each new value, so it must be an input with a cell for "
                "each value, which nothing else in the model reads"
            )
    if not refs:
        raise DataError(_no_threshold(draw))
    return [ref.var.name for ref in refs]


def _censoring_times(times: Array, censored: Array, rng: np.random.Generator) -> Array:
    """A censored row keeps its time. Any other draws a later one, from the Kaplan-Meier estimate of their law."""
    steps, counts = np.unique(times[censored], return_counts=True)
    # An event at the very time of a censoring is taken to have come first.
    at_risk = counts + len(times) - np.searchsorted(np.sort(times), steps, side="right")
    survival = np.concatenate([[1.0], np.cumprod(1 - counts / at_risk)])
    level = survival[np.searchsorted(steps, times)] * rng.random(len(times))
    drawn = np.append(steps, np.inf)[np.searchsorted(-survival[1:], -level)]
    return np.where(censored, times, drawn)
