"""Pruning starts: all run for a few iterations, and then only those that can still become the best."""

from collections.abc import Callable

import numpy as np

from ..engine import Engine
from ..schema import Array
from .boundaries import INFINITE, SHRINK, boundary_gains
from .degeneracy import StateSums, state_sums
from .em_runs import EmRuns, Status
from .finish import Finisher
from .options import SearchOptions
from .starts import has_numeric_update, pass_work

FIRST_ROUND = 20  # after fewer iterations, the order of a mixture's starts says little about where they will end
_FEWEST_ITERATIONS = 4  # before Newton's method
_SAME_VALUE = 1e-3  # starts that end nearer than this have found the same maximum


class StartPool:
    """Runs EM in rounds. Between them it discards collapsed starts, sets hopeless ones aside, and hands the
    leaders to Newton's method once EM has stopped or has cost as much as that would.

    `rival` is the best objective that earlier pools have reached. `sample` is the engine on a part of the data whose
    maxima the starts are. What that shows plainly is not asked of the whole.
    """

    def __init__(
        self,
        engine: Engine,
        options: SearchOptions,
        starts: Array,
        rival: float = -np.inf,
        sample: Engine | None = None,
    ) -> None:
        self.engine, self.options, self.rival = engine, options, rival
        self.runs = EmRuns(engine, options, starts)
        self.finisher = Finisher(self.runs, sample)
        self.checking_engine = sample or engine  # of whether a component has collapsed, or is empty
        self.reasons: dict[int, str] = {}  # why each discarded start was
        self._vetted_at = np.full(len(starts), -1)  # the iteration at which each was last found not to have collapsed
        self._summed: tuple[tuple[int, int], dict[str, StateSums]] | None = None
        work, width = pass_work(engine), self.finisher.width
        self._certifies = bool(options.gain_tol and options.iteration_limit and width) and self.finisher.is_affordable
        self._finalists = max(500_000 // work, len(starts) // 4, 2) if options.gain_tol else len(starts)
        self._finishers = max(2, 3_000_000 // ((work + width**2) * max(width, 1)))
        is_mixture = any(latent.of for latent in engine.data.schema.having("latent"))
        self._round = FIRST_ROUND if is_mixture else FIRST_ROUND // 2
        cost = (width // 2 if has_numeric_update(engine) else 2 * width) if self.finisher.is_dense else 100
        if engine.outline.carried:  # each score converges q, which may take hundreds of sweeps
            cost, self._finishers = 20 * cost, 2
        takes_steps = self._certifies and options.accelerate != "none"
        if takes_steps and len(starts) == 1 and not is_mixture:  # there is no other start to wait for
            self._round = min(self._round, max(cost, _FEWEST_ITERATIONS))
        self._newton_from = np.full(len(starts), max(self._round, cost) if takes_steps else np.inf)

    def run(self, tick: Callable[[], None]) -> None:
        runs = self.runs
        runs.advance(np.arange(len(runs.value)), self._round, tick)
        while len(running := self._contenders(tick)):
            slow = running[: self._finishers]
            if len(slow := slow[runs.n_iter[slow] >= self._newton_from[slow]]):
                self.finisher.run(slow, tick)
                self._newton_from[slow] = (1.5 if self.finisher.is_dense else 2) * runs.n_iter[slow]
            else:
                reached = int(runs.n_iter[running].min())
                runs.advance(running, reached + max(self._round, reached // 8 * 2), tick)
        # EM's word alone does not make a start converged.
        unproven = (runs.status == Status.CONVERGED) & ~self._is_proven(np.arange(len(runs.value)))
        runs.status[(runs.status == Status.RUNNING) | unproven] = Status.SET_ASIDE

    def distrust_sample(self) -> None:
        """From now on, ask everything of the whole data."""
        self.checking_engine, self.finisher, self._vetted_at[:] = self.engine, Finisher(self.runs), -1
        self._summed = None

    def state_sums(self, start: int) -> dict[str, StateSums]:
        """Where a start stands. Several tests ask of the same point, so the last are kept."""
        place = start, int(self.runs.n_iter[start])
        if self._summed is None or self._summed[0] != place:
            self._summed = place, state_sums(self.checking_engine, self.runs.theta[start])
        return self._summed[1]

    def ranked(self) -> Array:
        """The starts that are not discarded, best first."""
        alive = np.flatnonzero(self.runs.status < Status.UNSOUND)
        return alive[np.argsort(-self.runs.value[alive], kind="stable")]

    def winner(self) -> int | None:
        """The best start that has not collapsed. Of equals it is the first to be certified, whatever the rounding."""
        runs = self.runs
        self._discard_unsound()
        while len(ranked := self.ranked()):
            equals = ranked[runs.value[ranked] >= runs.value[ranked[0]] - self._rounding(ranked[:1])]
            converged, certified = runs.status == Status.CONVERGED, self.runs.certified
            best = min(equals, key=lambda start: (not converged[start], not certified[start], start))
            if self._discard_collapsed(np.array([best])):
                runs.theta[best, np.isposinf(runs.theta[best])] = INFINITE
                return int(best)
        return None

    def beats(self, start: int, value: float) -> bool:
        """Whether a start's objective is above this value by more than rounding."""
        return bool(self.runs.value[start] > value + self._rounding(np.array([start]))[0] / 2)

    def margin(self, start: int) -> float:
        """How near another start's objective must be to this one's for the two to count as the same maximum."""
        runs = self.runs
        return max(_SAME_VALUE * runs.unit, 100 * float(runs.tolerance(np.array([start]))[0]), 3 * runs.slack)

    def _rounding(self, ids: Array) -> Array:
        """The difference between two objectives that means nothing."""
        runs = self.runs
        return np.minimum(10 * runs.tolerance(ids), np.maximum(1e-6 * runs.unit, 1e-13 * np.abs(runs.value[ids])))

    def _is_proven(self, ids: Array) -> Array:
        """Whether each start is certified, or has the objective of one that is."""
        if not self._certifies:
            return np.ones(len(ids), dtype=bool)
        runs, certified = self.runs, self.runs.certified
        known = np.sort([*runs.value[certified & (runs.status == Status.CONVERGED)], self.rival, np.inf])
        slack = self._rounding(ids)
        above = known[np.searchsorted(known[:-1], runs.value[ids] - slack / 2)]
        return np.asarray(certified[ids] | (above <= runs.value[ids] + 10 * slack))

    def _contenders(self, tick: Callable[[], None]) -> Array:
        """The running starts among the best few, best first. As the leaders collapse, others take their places."""
        runs = self.runs
        while True:
            self._discard_unsound()
            leaders = self.ranked()[: self._finalists]
            stopped = runs.status[leaders] != Status.RUNNING
            if not self._discard_collapsed(leaders[stopped]):
                continue
            if not len(doubtful := self._to_certify(leaders)):
                break
            self.finisher.run(doubtful, tick)
        running = leaders[~stopped]
        best = max([self.rival, *runs.value[leaders[stopped]]])
        if best == -np.inf or not self.options.gain_tol:
            return running
        # Keep those that would catch the best finished start at their late pace: in 1000 iterations, or as many again.
        count = runs.n_iter[running]
        late_gain = runs.value[running] - runs.history[running, count // 2]
        hopeful = 2 * late_gain * np.maximum(1000 / count, 1) > best - runs.value[running]
        return running[(count < 3 * self._round) | hopeful]

    def _to_certify(self, leaders: Array) -> Array:
        """Of the best few different values at which EM has stopped, one start for each that is not yet proven."""
        runs = self.runs
        ended = (Status.CONVERGED,) if self.options.accelerate == "none" else (Status.CONVERGED, Status.FELL)
        ids = leaders[np.isin(runs.status[leaders], ended)]
        group = np.cumsum(-np.diff(runs.value[ids], prepend=np.inf) > self._rounding(ids))
        wanted = ~self._is_proven(ids) & (group <= self._finishers)
        return np.array([ids[wanted & (group == n)].min() for n in np.unique(group[wanted])], dtype=int)

    def _discard_collapsed(self, ids: Array) -> bool:
        """Discard the starts that have a collapsed component. Returns whether none had one."""
        runs = self.runs
        ids = ids[self._vetted_at[ids] != runs.n_iter[ids]]
        if not len(ids) or not self.options.iteration_limit:
            return True
        clauses = self.checking_engine.collapsed(runs.layout.unflatten(runs.theta[ids]))
        self._vetted_at[ids] = runs.n_iter[ids]
        for start, clause in zip(ids, clauses, strict=True):
            if clause and not self._is_bounded(start):
                self._discard(start, clause)
        return bool((runs.status[ids] != Status.DISCARDED).all())

    def _is_bounded(self, start: int) -> bool:
        """Whether a tiny variance is harmless, as when a continuous latent takes over all of a column's spread.

        In a true collapse the likelihood has no bound, so shrinking the variance further would gain a great deal.
        """
        if all(latent.of for latent in self.engine.data.schema.having("latent")):
            return False
        runs = self.runs
        gains = boundary_gains(self.finisher.surface, runs.theta[start], runs.origin[start], runs.value[start], SHRINK)
        return bool(gains) and max(gains.values()) < 0.01 * self.finisher.surface.weight

    def _discard_unsound(self) -> None:
        runs, unflatten = self.runs, self.runs.layout.unflatten
        ids = np.flatnonzero(runs.status == Status.UNSOUND)
        clauses = self.engine.collapsed(unflatten(runs.theta[ids])) if len(ids) else []
        for start, clause in zip(ids, clauses, strict=True):
            at_outset = np.array_equal(runs.mapped[start], runs.origin[start], equal_nan=True)
            known = None if at_outset else clause
            self._discard(int(start), known or self.engine.explain_unsound(unflatten(runs.mapped[start, None])))

    def _discard(self, start: int, reason: str) -> None:
        self.reasons[int(start)] = reason
        self.runs.status[start] = Status.DISCARDED
