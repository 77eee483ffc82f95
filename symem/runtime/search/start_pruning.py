"""Which starts go on: all of them for a little, and then those that can still win."""

from collections.abc import Callable

import numpy as np

from ..engine import Engine
from ..schema import Array
from .climb import Climb, Status
from .degeneracy import SHRINK, runaways
from .options import SearchOptions
from .starts import pass_work

FIRST_ROUND = 20  # after fewer iterations, the order of the starts says little about where they will end


class Race:
    """Runs a climb in rounds. Between them it discards collapsed starts, and sets hopeless ones aside."""

    def __init__(self, engine: Engine, options: SearchOptions, starts: Array) -> None:
        self.engine, self.options = engine, options
        self.climb = Climb(engine, options, starts)
        self.reasons: dict[int, str] = {}  # why each discarded start was
        self._vetted_at = np.full(len(starts), -1)  # the iteration at which each was last found not to have collapsed
        affordable = 500_000 // pass_work(engine)
        self._finalists = max(affordable, len(starts) // 4, 2) if options.gain_tol else len(starts)

    def run(self, tick: Callable[[], None]) -> None:
        climb = self.climb
        climb.advance(np.arange(len(climb.value)), FIRST_ROUND, tick)
        while len(running := self._contenders()):
            reached = int(climb.n_iter[running].min())
            climb.advance(running, reached + max(FIRST_ROUND, reached // 8 * 2), tick)
            self._stop_creeping(running)
        climb.status[climb.status == Status.RUNNING] = Status.SET_ASIDE

    def ranked(self) -> Array:
        """The starts that are not discarded, best first."""
        alive = np.flatnonzero(self.climb.status < Status.UNSOUND)
        return alive[np.argsort(-self.climb.value[alive], kind="stable")]

    def winner(self) -> int | None:
        """The best start that has not collapsed. Of equals it is the first to have converged, whatever the rounding."""
        climb = self.climb
        self._discard_unsound()
        while len(ranked := self.ranked()):
            equals = ranked[climb.value[ranked] >= climb.value[ranked[0]] - min(10 * self.options.gain_tol, 1e-6)]
            best = min(equals, key=lambda start: (climb.status[start] != Status.CONVERGED, start))
            if self._vet(np.array([best])):
                return int(best)
        return None

    def runaways(self, start: int, factor: float) -> dict[str, float]:
        """What is heading for zero, or for infinity, at one start's present point."""
        climb = self.climb
        return runaways(self.engine, climb.theta[start], climb.origin[start], climb.value[start], factor)

    def _contenders(self) -> Array:
        """The running starts among the best few. As the leaders collapse, others take their places."""
        climb = self.climb
        self._discard_unsound()
        while True:
            leaders = self.ranked()[: self._finalists]
            stopped = climb.status[leaders] != Status.RUNNING
            if self._vet(leaders[stopped]):
                break
        running = leaders[~stopped]
        if not (stopped.any() and self.options.gain_tol):
            return running
        # Keep those that would catch the best finished start at their late pace: in 1000 iterations, or as many again.
        behind = climb.value[leaders[stopped][0]] - climb.value[running]
        count = climb.n_iter[running]
        return running[
            (count < 3 * FIRST_ROUND) | (2 * self._late_gain(running) * np.maximum(1000 / count, 1) > behind)
        ]

    def _late_gain(self, ids: Array) -> Array:
        """What each gained in the second half of its iterations."""
        return self.climb.value[ids] - self.climb.history[ids, self.climb.n_iter[ids] // 2]

    def _stop_creeping(self, ids: Array) -> None:
        """End the starts that crawl towards a variance of zero, unless the user chose when to stop.

        There the shortfall goes as 1 / iterations, so the late gain is also the gain that remains.
        """
        climb = self.climb
        if self.options.tol is not None or self.options.param_tol is not None:
            return
        long_running = (climb.status[ids] == Status.RUNNING) & (climb.n_iter[ids] >= 300)
        for start in ids[long_running & (self._late_gain(ids) < 1e-6 * climb.n_iter[ids])]:
            if self.runaways(start, SHRINK):
                climb.status[start] = Status.BOUNDARY

    def _vet(self, ids: Array) -> bool:
        """Discard those that have collapsed, and say whether none had. With no iterations, nothing can have."""
        climb = self.climb
        ids = ids[self._vetted_at[ids] != climb.n_iter[ids]]
        if not len(ids) or not self.options.iteration_limit:
            return True
        clauses = self.engine.collapsed(climb.layout.unflatten(climb.theta[ids]))
        self._vetted_at[ids] = climb.n_iter[ids]
        for start, clause in zip(ids, clauses, strict=True):
            if clause and not self._is_bounded(start):
                self._discard(start, clause)
        return bool((climb.status[ids] != Status.DISCARDED).all())

    def _is_bounded(self, start: int) -> bool:
        """Whether a tiny variance is harmless, as when a continuous latent takes over all of a column's spread.

        In a true collapse the likelihood has no bound, so shrinking the variance further would gain a great deal.
        """
        if all(latent.of for latent in self.engine.data.schema.having("latent")):
            return False
        gains = self.runaways(start, SHRINK)
        return bool(gains) and max(gains.values()) < 0.01

    def _discard_unsound(self) -> None:
        climb, unflatten = self.climb, self.climb.layout.unflatten
        ids = np.flatnonzero(climb.status == Status.UNSOUND)
        clauses = self.engine.collapsed(unflatten(climb.theta[ids])) if len(ids) else []
        for start, clause in zip(ids, clauses, strict=True):
            at_outset = np.array_equal(climb.mapped[start], climb.origin[start], equal_nan=True)
            known = None if at_outset else clause
            self._discard(int(start), known or self.engine.explain_unsound(unflatten(climb.mapped[start, None])))

    def _discard(self, start: int, reason: str) -> None:
        self.reasons[int(start)] = reason
        self.climb.status[start] = Status.DISCARDED
