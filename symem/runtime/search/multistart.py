"""The search for the maximum: make starts, race them, and say what is wrong with the winner."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np

from ..engine import Engine
from ..errors import FitError
from ..schema import Array, Arrays, is_carried
from .cautions import estimate_warnings, no_fit, not_replicated, stopping_warnings
from .climb import Status
from .degeneracy import has_twin_states, state_sums
from .effort import affordable_starts, slight_gain
from .options import SearchOptions
from .outcome import Outcome
from .records import start_records
from .refinement import with_refinement
from .start_pruning import StartPool
from .starts import Starter, pass_work

CHECKPOINT_SECONDS = 30.0
_SEARCH_WORK = 8_000_000
_MOST_POOLS = 40
_MOST_REGROUPED = 12  # starts in a pool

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
        state = _Search(engine.carrying(), options, progress, checkpoint)
        try:
            outcome: Outcome | None = state.run(relabel)
        except KeyboardInterrupt:
            outcome = state.unfinished("interrupted", "the fit was interrupted, and this is the best point so far")
            if outcome is None:
                raise
    assert outcome is not None
    engine.q = outcome.q
    return outcome


class _Search:
    """Pools of starts, run one after another."""

    def __init__(
        self,
        engine: Engine,
        options: SearchOptions,
        progress: Callable[[Progress], None] | None,
        checkpoint: Callable[[Outcome], object] | None,
    ) -> None:
        self.engine, self.options, self.starter = engine, options, Starter(engine, options.seed)
        self.pools: list[StartPool] = []
        self._progress, self._checkpoint, self._saved = progress, checkpoint, time.monotonic()

    def run(self, relabel: Relabel | None) -> Outcome:
        engine, options = self.engine, self.options
        self._add(_first_starts(self.starter, options))
        if (found := self._best()) is None:
            raise FitError(no_fit(self.pools[0]))
        chose_starts = not options.init and bool(found[0].finisher.width)
        if chose_starts and not options.starts and not found[0].climb.slack:
            found = self._search_on(*found)
        pool, best = found
        records, lone = self._records(), self._is_comparable(pool, best) and self._times_reached(pool, best) < 2
        sums = state_sums(engine, pool.climb.theta[best])
        if chose_starts and pool.climb.status[best] == Status.CONVERGED and has_twin_states(sums):
            # Equal components are a stationary point, and seldom the maximum. A better fresh start takes its place.
            rerun = StartPool(engine, options, self.starter.draw(4), pool.climb.value[best])
            rerun.run(lambda: None)
            other = rerun.winner()
            if other is not None and rerun.climb.value[other] > pool.climb.value[best] + 1e-5 * pool.climb.unit:
                earlier = sum(len(p.climb.value) for p in self.pools[: self.pools.index(pool)])
                records[earlier + best] = start_records(rerun, len(records))[other]
                pool, best, sums = rerun, other, state_sums(engine, rerun.climb.theta[other])
        moved, notes = _relabel(pool, best, relabel) if relabel else (False, [])
        sums = state_sums(engine, pool.climb.theta[best]) if moved else sums
        warnings = [*stopping_warnings(pool, best), *estimate_warnings(pool, best, sums, records), *notes]
        return _outcome(pool, best, records, warnings + [not_replicated(len(records))] * lone)

    def unfinished(self, code: str, message: str) -> Outcome | None:
        """The best so far, with this warning."""
        found = self._best()
        return found and replace(_outcome(*found, self._records(), [(code, message)]), converged=False)

    def _add(self, starts: Array, rival: float = -np.inf) -> None:
        self.pools.append(StartPool(self.engine, self.options, starts, rival))
        self.pools[-1].run(self._tick)

    def _best(self) -> tuple[StartPool, int] | None:
        """A later pool wins only by more than rounding."""
        found: tuple[StartPool, int] | None = None
        for pool in self.pools:
            best = pool.winner()
            if best is not None and (found is None or pool.beats(best, found[0].climb.value[found[1]])):
                found = pool, best
        return found

    def _is_comparable(self, pool: StartPool, best: int) -> bool:
        """Whether there are several starts, and they were run to their ends."""
        ended = self.options.gain_tol and pool.climb.status[best] != Status.MAX_ITER
        return bool(ended) and len(self.pools[0].climb.value) > 1

    def _times_reached(self, pool: StartPool, best: int) -> int:
        least = pool.climb.value[best] - pool.margin(best)
        return sum(int(np.count_nonzero(other.climb.value[other.ranked()] >= least)) for other in self.pools)

    def _search_on(self, pool: StartPool, best: int) -> tuple[StartPool, int]:
        """Add pools, within a budget, until the best value has been reached twice.

        Split and merge takes turns with fresh starts. Among many classes, it also tests a value that few reached.
        """
        size = len(self.pools[0].climb.value)
        budget = min(max(_SEARCH_WORK // (size * pass_work(self.engine)), 2), 4)  # of pools that find nothing better
        regrouped, failures = None, 0
        while self._is_comparable(pool, best) and budget and len(self.pools) <= _MOST_POOLS:
            reached, classes = self._times_reached(pool, best), self.starter.classes
            doubtful = classes > 3 and not failures and (len(self.pools) > 1 or 4 * reached <= size)
            if reached > 1 and not doubtful:
                break
            if classes and (failures % 2 == 0 or (failures == 1 and classes > 2 * size)):
                regrouped = regrouped or self.starter.regrouped(pool.climb.theta[best])
                starts = np.array(list(islice(regrouped, min(max(size, classes // 2), _MOST_REGROUPED))))
            else:
                starts = self.starter.draw(size)
            before = pool.climb.value[best]
            self._add(starts, before)
            pool, best = self._best() or (pool, best)
            if pool.climb.value[best] > before + pool.margin(best):
                regrouped, failures = None, 0
            else:
                budget, failures = budget - 1, failures + 1
        return pool, best

    def _records(self) -> list[dict[str, Any]]:
        total = sum(len(pool.climb.value) for pool in self.pools)
        return [record for pool in self.pools for record in start_records(pool, total)]

    def _tick(self) -> None:
        if self._progress:
            climbs = [pool.climb for pool in self.pools]
            values, status = np.concatenate([c.value for c in climbs]), np.concatenate([c.status for c in climbs])
            best = float(np.max(values, where=status < Status.UNSOUND, initial=-np.inf))
            self._progress(Progress(len(values), int(np.count_nonzero(status)), int(climbs[-1].n_iter.max()), best))
        if self._checkpoint and time.monotonic() - self._saved >= CHECKPOINT_SECONDS:
            if outcome := self.unfinished("not_converged", "this was saved while the fit was still running"):
                self._checkpoint(outcome)
            self._saved = time.monotonic()


def _first_starts(starter: Starter, options: SearchOptions) -> Array:
    layout = starter.layout
    if all(fixed.all() for fixed in layout.fixed.values()) and not starter.engine.outline.carried:  # nothing can move
        return layout.flatten(layout.default(1) | layout.check_init(options.init or {}))
    if not options.init:
        count = options.starts or (affordable_starts(starter.engine) if slight_gain(starter.engine) else 0)
        return starter.draw(count) if count else starter.by_default()
    own = starter.around(layout.check_init(options.init))
    others = (options.starts or 1) - 1
    return np.concatenate([own, starter.draw(others)]) if others else own


def _relabel(pool: StartPool, best: int, relabel: Relabel) -> tuple[bool, list[tuple[str, str]]]:
    """Relabel the winner and its start in place. Gives whether that changed it, and any warnings."""
    climb = pool.climb
    before = np.stack([climb.theta[best], climb.origin[best]])
    theta, notes = relabel(climb.layout.unflatten(before))
    after = climb.layout.flatten(theta)
    if moved := not np.array_equal(after[0], before[0]):
        climb.theta[best], climb.origin[best] = after
    return moved, notes


def _outcome(pool: StartPool, best: int, records: list[dict[str, Any]], warnings: list[tuple[str, str]]) -> Outcome:
    climb = pool.climb
    theta = climb.layout.unflatten(climb.theta[best, None].copy())
    objective, loglik = pool.engine.evaluate(theta)
    theta = pool.engine.settled(theta)
    trace = climb.trace(best)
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
        converged=bool(climb.status[best] == Status.CONVERGED),
        starts=records,
        warnings=[{"code": code, "message": message} for code, message in warnings],
    )
