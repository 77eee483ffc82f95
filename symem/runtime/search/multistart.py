"""The search for the maximum: make starts, race them, and say what is wrong with the winner."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..engine import Engine
from ..errors import FitError
from ..schema import Array, Arrays, is_sound
from .cautions import estimate_warnings, no_fit, stopping_warnings
from .climb import Status
from .degeneracy import has_twin_states, state_sums
from .options import SearchOptions
from .outcome import Outcome
from .refinement import with_refinement
from .start_pruning import StartPool
from .starts import Starter

CHECKPOINT_SECONDS = 30.0
_SAVED_POINTS = 2000  # of the traces of all starts

Relabel = Callable[[Arrays], tuple[Arrays, list[tuple[str, str]]]]  # theta -> an equal fit, and warnings


@dataclass(frozen=True)
class Progress:
    """How a search stands after an iteration."""

    starts: int
    finished: int
    iteration: int
    objective: float  # the best so far


def search(
    engine: Engine,
    options: SearchOptions,
    progress: Callable[[Progress], None] | None = None,
    checkpoint: Callable[[Outcome], object] | None = None,
    relabel: Relabel | None = None,
) -> Outcome:
    """The best fit from the starts that `options` asks for. `checkpoint` is given the best so far at intervals.

    `relabel` is given the winner before its warnings are worded, so that they name the final labels.
    A KeyboardInterrupt, once the climb has begun, returns the best so far with the warning `interrupted`.
    """
    return with_refinement(engine, options, lambda asked: _search(engine, asked, progress, checkpoint, relabel))


def _search(
    engine: Engine,
    options: SearchOptions,
    progress: Callable[[Progress], None] | None,
    checkpoint: Callable[[Outcome], object] | None,
    relabel: Relabel | None,
) -> Outcome:
    with np.errstate(all="ignore"):
        starter = Starter(engine, options.seed)
        pool = StartPool(engine, options, _first_starts(starter, options))
        try:
            pool.run(_ticker(pool, progress, checkpoint))
            return _conclude(pool, starter, relabel)
        except KeyboardInterrupt:
            outcome = _unfinished(pool, "interrupted", "the fit was interrupted, and this is the best point so far")
            if outcome is None:
                raise
            return outcome


def _first_starts(starter: Starter, options: SearchOptions) -> Array:
    layout = starter.layout
    if all(fixed.all() for fixed in layout.fixed.values()):  # there is nothing to estimate
        return layout.flatten(layout.default(1) | layout.check_init(options.init or {}))
    if not options.init:
        return starter.draw(options.starts) if options.starts else starter.by_default()
    own = starter.around(layout.check_init(options.init))
    others = (options.starts or 1) - 1
    return np.concatenate([own, starter.draw(others)]) if others else own


def _ticker(
    pool: StartPool, progress: Callable[[Progress], None] | None, checkpoint: Callable[[Outcome], object] | None
) -> Callable[[], None]:
    climb, saved = pool.climb, time.monotonic()

    def tick() -> None:
        nonlocal saved
        if progress:
            best = np.max(climb.value, where=climb.status < Status.UNSOUND, initial=-np.inf)
            finished = int(np.count_nonzero(climb.status))
            progress(Progress(len(climb.value), finished, int(climb.n_iter.max()), float(best)))
        if checkpoint and time.monotonic() - saved >= CHECKPOINT_SECONDS:
            if outcome := _unfinished(pool, "not_converged", "this was saved while the fit was still running"):
                checkpoint(outcome)
            saved = time.monotonic()

    return tick


def _conclude(pool: StartPool, starter: Starter, relabel: Relabel | None) -> Outcome:
    best = pool.winner()
    if best is None:
        raise FitError(no_fit(pool))
    engine, options, records = pool.engine, pool.options, _start_records(pool)
    sums = state_sums(engine, pool.climb.theta[best])
    chose_starts = not options.init and not all(fixed.all() for fixed in engine.layout.fixed.values())
    if chose_starts and pool.climb.status[best] == Status.CONVERGED and has_twin_states(sums):
        # Equal components are a stationary point, and seldom the maximum. A fresh start that beats it takes its place.
        rerun = StartPool(engine, options, starter.draw(4))
        rerun.run(lambda: None)
        other = rerun.winner()
        if other is not None and rerun.climb.value[other] > pool.climb.value[best] + 1e-5:
            records[best] = _start_records(rerun)[other]
            pool, best, sums = rerun, other, state_sums(engine, rerun.climb.theta[other])
    moved, notes = _relabel(pool, best, relabel) if relabel else (False, [])
    sums = state_sums(engine, pool.climb.theta[best]) if moved else sums
    found = [*stopping_warnings(pool, best), *estimate_warnings(pool, best, sums, records), *notes]
    return _outcome(pool, best, records, found)


def _relabel(pool: StartPool, best: int, relabel: Relabel) -> tuple[bool, list[tuple[str, str]]]:
    """Relabel the winner and its start in place. Gives whether that changed it, and any warnings."""
    climb = pool.climb
    before = np.stack([climb.theta[best], climb.origin[best]])
    theta, notes = relabel(climb.layout.unflatten(before))
    after = climb.layout.flatten(theta)
    if moved := not np.array_equal(after[0], before[0]):
        climb.theta[best], climb.origin[best] = after
    return moved, notes


def _unfinished(pool: StartPool, code: str, message: str) -> Outcome | None:
    best = pool.winner()
    return (
        None
        if best is None
        else replace(_outcome(pool, best, _start_records(pool), [(code, message)]), converged=False)
    )


def _outcome(pool: StartPool, best: int, records: list[dict[str, Any]], warnings: list[tuple[str, str]]) -> Outcome:
    climb = pool.climb
    theta = climb.layout.unflatten(climb.theta[best, None].copy())
    objective, loglik = pool.engine.evaluate(theta)
    trace = climb.trace(best)
    if not np.isclose(trace[-1], objective[0], rtol=1e-9, atol=1e-9):  # an interrupt fell inside an iteration
        trace = np.append(trace, objective[0])
    return Outcome(
        params={name: value[0, ...] for name, value in theta.items()},
        loglik=float(loglik[0]),
        trace=trace,
        converged=bool(climb.status[best] == Status.CONVERGED),
        starts=records,
        warnings=[{"code": code, "message": message} for code, message in warnings],
    )


def _start_records(pool: StartPool) -> list[dict[str, Any]]:
    climb, records = pool.climb, []
    for start, status in enumerate(map(Status, climb.status)):
        objective = None if status == Status.DISCARDED else float(climb.value[start])
        record = {"status": status.name.lower(), "objective": objective, "n_iter": int(climb.n_iter[start])}
        if status == Status.DISCARDED:
            record["reason"] = pool.reasons[start]
        elif status == Status.FELL:
            record["reason"] = f"the next step lowered the objective by {climb.fall[start]:.3g}"
        records.append(record | {"trace": _thinned(climb.trace(start), _SAVED_POINTS // len(climb.status))})
    return records


def _thinned(trace: Array, share: int) -> list[list[float]]:
    """[iteration, objective] for some of a start's sound iterations, with its first and last, and closest early on."""
    steps, most = np.flatnonzero(is_sound(trace)), min(max(share, 4), 50)
    if len(steps) > most:
        steps = steps[np.unique(np.geomspace(1, len(steps), most).round().astype(int)) - 1]
    return [[int(step), float(trace[step])] for step in steps]
