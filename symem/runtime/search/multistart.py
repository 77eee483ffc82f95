"""Multi-start EM: make starts, run and prune them, and return the best with its warnings."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..engine import Engine
from ..errors import FitError
from ..schema import Array, Arrays, is_carried
from .cautions import estimate_warnings, no_fit, not_replicated, stopping_warnings
from .degeneracy import empty_states, has_twin_states, state_sums
from .em_runs import Status
from .options import SearchOptions
from .outcome import Outcome
from .pools import Pools
from .records import start_records
from .refinement import with_refinement
from .start_pruning import StartPool
from .subsamples import SubsampleSearch, can_subsample

CHECKPOINT_SECONDS = 30.0

# From the estimate and its start, and the expected count of each state where that is known, to equal ones and warnings.
Relabel = Callable[[list[Arrays], Arrays], tuple[list[Arrays], list[tuple[str, str]]]]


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
    A KeyboardInterrupt, once EM has begun, returns the best so far with the warning `interrupted`.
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
        state = _Search(engine.merged().carrying(), options, progress, checkpoint)
        try:
            outcome: Outcome | None = state.run(relabel)
        except KeyboardInterrupt:
            outcome = state.unfinished("interrupted", "the fit was interrupted, and this is the best point so far")
            if outcome is None:
                raise
        finally:
            vars(state).clear()  # its pools refer back to it, and would keep their arrays until the collector ran
    assert outcome is not None
    engine.q = outcome.q
    return outcome


class _Search:
    """Pools of starts on the whole table, after any search on subsamples."""

    def __init__(
        self,
        engine: Engine,
        options: SearchOptions,
        progress: Callable[[Progress], None] | None,
        checkpoint: Callable[[Outcome], object] | None,
    ) -> None:
        self.engine, self.options, self.whole = engine, options, Pools(engine, options, self._tick)
        self._subsamples = SubsampleSearch(self.whole, self._tick) if can_subsample(engine, options) else None
        self._progress, self._checkpoint, self._saved = progress, checkpoint, time.monotonic()

    def run(self, relabel: Relabel | None) -> Outcome:
        engine, options, whole = self.engine, self.options, self.whole
        if self._subsamples is None:
            whole.explore()
        subsamples = self._subsamples if self._subsamples and self._subsamples.run() else None
        if (found := whole.best()) is None:
            raise FitError(no_fit(whole.pools[0]))
        pool, best = found
        if subsamples:
            records = subsamples.records()
            lone = len(records) > 1 and subsamples.times_reached < 2
        else:
            records, lone = whole.records(), whole.is_comparable(pool, best) and whole.times_reached(pool, best) < 2
        sums = pool.state_sums(best)
        chose_starts = not (options.init or subsamples) and bool(pool.finisher.width)
        if chose_starts and pool.runs.status[best] == Status.CONVERGED and has_twin_states(sums):
            # Equal components are a stationary point, and seldom the maximum. A better fresh start takes its place.
            rerun = StartPool(engine, options, whole.draw(4), pool.runs.value[best])
            rerun.run(lambda: None)
            other = rerun.winner()
            if other is not None and rerun.runs.value[other] > pool.runs.value[best] + 1e-5 * pool.runs.unit:
                records[whole.entries().index(found)] = start_records(rerun, len(records))[other]
                pool, best, sums = rerun, other, rerun.state_sums(other)
        counts = {name: one.mass for name, one in sums.items() if pool.checking_engine is engine}
        # The last sweep has these, and new labels do not change them. A bound may still rise with its q.
        heights = (
            None if engine.outline.carried else engine.evaluate(engine.layout.unflatten(pool.runs.theta[best, None]))
        )
        moved, notes = _relabel(pool, best, relabel, counts) if relabel else (False, [])
        if moved and empty_states(engine, sums):  # their labels have changed
            sums = state_sums(pool.checking_engine, pool.runs.theta[best])
        warnings = [*stopping_warnings(pool, best), *estimate_warnings(pool, best, sums, records), *notes]
        return _outcome(pool, best, records, warnings + [not_replicated(len(records))] * lone, heights)

    def unfinished(self, code: str, message: str) -> Outcome | None:
        """The best so far, with this warning. Before any start has reached the whole table, it is a sample's."""
        pools = self.whole
        if pools.best() is None and self._subsamples:
            pools = self._subsamples.standing()
        found = pools.best()
        return found and replace(_outcome(*found, pools.records(), [(code, message)]), converged=False)

    def _tick(self, pools: Pools, share: float = 1.0) -> None:
        """The pools have this share of the table."""
        if self._progress:
            every_run = [pool.runs for pool in pools.pools]
            values, status = np.concatenate([c.value for c in every_run]), np.concatenate([c.status for c in every_run])
            best = float(np.max(values, where=status < Status.UNSOUND, initial=-np.inf)) / share
            self._progress(Progress(len(values), int(np.count_nonzero(status)), int(every_run[-1].n_iter.max()), best))
        if self._checkpoint and time.monotonic() - self._saved >= CHECKPOINT_SECONDS:
            if outcome := self.unfinished("not_converged", "this was saved while the fit was still running"):
                self._checkpoint(outcome)
            self._saved = time.monotonic()


def _relabel(pool: StartPool, best: int, relabel: Relabel, counts: Arrays) -> tuple[bool, list[tuple[str, str]]]:
    """Relabel the winner and its start in place. Gives whether that changed it, and any warnings."""
    runs = pool.runs
    before = [runs.layout.unflatten(flat[best, None]) for flat in (runs.theta, runs.origin)]
    after, notes = relabel(before, counts)
    if moved := not all(np.array_equal(after[0][name], value) for name, value in before[0].items()):
        runs.theta[best], runs.origin[best] = (runs.layout.flatten(theta)[0] for theta in after)
    return moved, notes


def _outcome(
    pool: StartPool,
    best: int,
    records: list[dict[str, Any]],
    warnings: list[tuple[str, str]],
    heights: tuple[Array, Array] | None = None,
) -> Outcome:
    """`heights` are the start's objective and log-likelihood, if they are known."""
    runs = pool.runs
    theta = runs.layout.unflatten(runs.theta[best, None].copy())
    objective, loglik = heights or pool.engine.evaluate(theta)
    theta = pool.engine.settled(theta)
    trace = runs.trace(best)
    if not np.isclose(trace[-1], objective[0], rtol=1e-9, atol=1e-9):  # after an interrupt, or more sweeps of q
        records = [
            one | {"objective": float(objective[0])} if one["objective"] == trace[-1] else one for one in records
        ]
        trace = np.append(trace, objective[0])
    return Outcome(
        params={name: value[0, ...] for name, value in theta.items() if not is_carried(name)},
        q={name: value for name, value in theta.items() if is_carried(name)},
        loglik=float(loglik[0]),
        trace=trace,
        converged=bool(runs.status[best] == Status.CONVERGED),
        starts=records,
        warnings=[{"code": code, "message": message} for code, message in warnings],
        regular=pool.finisher.is_regular(best),
    )
