"""EM from many starts side by side, with the rules that stop each one."""

from collections.abc import Callable
from enum import IntEnum
from functools import cached_property

import numpy as np

from ..engine import Engine
from ..mstep.newton import Effort
from ..schema import Array, is_sound
from .effort import slight_gain
from .options import SearchOptions
from .squarem import Extrapolator
from .surface import mean_weight

_SLOW_AFTER = 60  # iterations
_LOOP_AFTER = 20  # a shorter run of plain EM would not repay compiling its loop
_NOISE, _LAST_DIGIT = 1e-6, 4e-16  # of the objective's scale


class Status(IntEnum):
    """How a start stands. Results give the name, in lower case."""

    RUNNING = 0
    CONVERGED = 1
    MAX_ITER = 2
    SET_ASIDE = 3  # too far behind the best to be worth finishing
    STALLED = 4  # the score promises a gain that no step finds
    FELL = 5  # it rests at the last point before the fall
    UNSOUND = 6  # `mapped` is the point whose objective is not sound
    DISCARDED = 7


class EmRuns:
    """The state of every start, one row each. Methods take `ids`, the rows to act on.

    EM's own rule only proposes that a start has converged: see `finish`.
    With acceleration, iterations alternate between a plain EM step and a jump that ends in one.
    """

    def __init__(self, engine: Engine, options: SearchOptions, starts: Array) -> None:
        self.engine, self.layout, self.options = engine, engine.layout, options
        count = len(starts)
        self.origin, self.theta = starts, starts.copy()
        if options.iteration_limit:
            self.value, self.mapped = self.step(starts)
        else:
            self.value, self.mapped = np.array(engine.evaluate(self.layout.unflatten(starts))[0]), starts.copy()
        self.n_iter = np.zeros(count, dtype=int)
        self.history = self.value[:, None].copy()  # the objective after each iteration
        self.status = np.full(count, Status.RUNNING if options.iteration_limit else Status.MAX_ITER)
        self.fall = np.zeros(count)
        self.certified = np.zeros(count, dtype=bool)  # its stop needs no further test
        self.unit = min(mean_weight(engine), 1.0)  # of gains, so that small weights do not end a run early
        # Each entry adds its share to the gain that remains, so by default many entries are held to no more than few.
        share = min(max(self.layout.size / 100, 1), 1000) if options.tol is None else 1
        self._gain_tol = options.gain_tol * self.unit * share
        self.slack = slight_gain(engine) * self.unit if options.tol is None else 0.0
        unsound = ~is_sound(self.value)
        self.status[unsound], self.mapped[unsound] = Status.UNSOUND, starts[unsound]

        self._jumps = None if options.accelerate == "none" else Extrapolator(self.layout, count)
        self._earlier = starts[: 0 if self._jumps is None else count].copy()  # theta when `advance` last began
        self._last_gain = np.full(count, np.nan)  # of the last plain step
        self._slowness = np.ones(count)  # the longest jump of late, which estimates 1 / (1 - the rate of convergence)
        self._refuted_until = np.zeros(count, dtype=int)  # EM may not claim to have converged before this iteration
        self._total_weight = float(engine.data.weights[engine.data.schema.rows].sum())

    @cached_property
    def _shares(self) -> Array:
        return self.layout.mask_of(lambda d: d.is_share)

    @cached_property
    def _probabilities(self) -> Array:
        return self.layout.mask_of(lambda d: d.is_share and not d.has_fixed_sum)

    def trace(self, start: int) -> Array:
        return self.history[start, : self.n_iter[start] + 1].copy()

    def tolerance(self, ids: Array) -> Array:
        """[start]: the gain below which a run stops: `--tol`, or the objective's rounding error if that is larger."""
        return np.maximum(self._gain_tol, self.rounding(ids))

    def rounding(self, ids: Array) -> Array:
        """How far the objective may be off."""
        return 4e-15 * self._scale(ids)

    def go_on(self, ids: Array, points: Array, objectives: Array) -> Array:
        """Move stopped runs to `points` [start, entry], which have higher objectives. Returns those that moved.

        Without acceleration none moves: EM resumes where it stopped, and has stalled if it stops again too soon.
        """
        count = self.n_iter[ids]
        self.status[ids] = np.where(count < self.options.iteration_limit, Status.RUNNING, Status.MAX_ITER)
        if self._jumps is None:
            self.status[ids[count < self._refuted_until[ids]]] = Status.STALLED
            self._refuted_until[ids] = 2 * count + 10
            return ids[:0]
        room = count < self.options.iteration_limit
        ids, points, objectives = ids[room], points[room], objectives[room]
        if len(ids):
            self._earlier[ids] = points = self.layout.flatten(self.engine.settled(self.layout.unflatten(points)))
            self.move(ids, points, objectives, self.step(points)[1])
        return ids[self.status[ids] == Status.RUNNING]

    def advance(self, ids: Array, until: int, tick: Callable[[], None]) -> None:
        """Iterate until each start has stopped, or has had `until` iterations in all."""
        until = min(until, self.options.iteration_limit)
        if self._jumps is not None:
            if (slow := self._may_move(ids, until) & (self.n_iter[ids] >= _SLOW_AFTER)).any():
                self._follow_drift(ids[slow], self._jumps)
            self._earlier[ids] = self.theta[ids]
        elif self.engine.paths and not self.options.param_tol:
            self._run_ahead(ids[self.n_iter[ids] >= _LOOP_AFTER], until, tick)
        while len(ids := ids[self._may_move(ids, until)]):
            before = self.theta[ids[:0] if self._jumps is None else ids]  # only a jump reads it
            self._plain_step(ids)
            if self._jumps is not None and (going := self._may_move(ids, until)).any():
                self._jump(ids[going], before[going], self._jumps)
            tick()
        self.status[(self.status == Status.RUNNING) & (self.n_iter >= self.options.iteration_limit)] = Status.MAX_ITER

    def _make_room(self, iteration: int) -> None:
        if iteration >= self.history.shape[1]:
            self.history = np.pad(self.history, ((0, 0), (0, iteration + 20)))

    def _may_move(self, ids: Array, until: int) -> Array:
        return (self.status[ids] == Status.RUNNING.value) & (self.n_iter[ids] < until)

    def step(self, flat: Array, effort: Effort = Effort.PARTIAL) -> tuple[Array, Array]:
        """The objective at some points, and where EM takes them."""
        effort = Effort.FULL if self.options.accelerate == "none" else effort
        value, mapped = self.engine.step(self.layout.unflatten(flat), effort)
        if len(mapped) == 1 and (new := next(iter(mapped.values()))).flags.owndata:  # it needs no copy
            return np.array(value), new.reshape(flat.shape)
        return np.array(value), self.layout.flatten(mapped)

    def _plain_step(self, ids: Array) -> None:
        theta = self.mapped if len(self.mapped) == 1 else self.mapped[ids]
        value, mapped = self.step(theta)
        gain = value - self.value[ids]
        if self.options.gain_tol:
            done = self._little_remains(ids, gain) & (self.n_iter[ids] >= self._refuted_until[ids])
            if done.any() and not self.slack:
                done &= ~self._is_leaving_boundary(theta, mapped)
            self.status[ids[done]] = Status.CONVERGED
        self._last_gain[ids] = gain
        self.move(ids, theta, value, mapped)

    def _run_ahead(self, ids: Array, until: int, tick: Callable[[], None]) -> None:
        """Take plain steps many at once, each start up to the first that `_plain_step` would have to judge."""
        assert self.engine.paths is not None
        while len(ids := ids[self._may_move(ids, until)]):
            if (path := self.engine.paths(self.engine, self.mapped[ids], until - self.n_iter[ids].max())) is None:
                return
            heights = np.vstack([self.value[ids], path.objectives])
            gains, scales = np.diff(heights, axis=0), np.abs(heights[:-1]) + self._total_weight
            if self.options.gain_tol:
                remaining = _aitken(gains, np.vstack([self._last_gain[ids], gains[:-1]]))
                goes_on = (remaining >= max(self._gain_tol, self.slack)) & (gains > _LAST_DIGIT * scales)
            else:
                goes_on = gains >= -_NOISE * scales
            is_taken = np.logical_and.accumulate(goes_on & path.is_usual & is_sound(path.objectives))
            steps, at = np.nonzero(is_taken)
            self._make_room(until)
            self.history[ids[at], self.n_iter[ids[at]] + steps + 1] = path.objectives[steps, at]
            count, at = is_taken.sum(axis=0)[is_taken[0]], np.flatnonzero(is_taken[0])
            points, moved = np.concatenate([self.mapped[None, ids], path.ends]), ids[at]
            self.theta[moved], self.mapped[moved] = points[count - 1, at], points[count, at]
            self.value[moved], self._last_gain[moved] = heights[count, at], gains[count - 1, at]
            self.n_iter[moved] += count
            ids = ids[is_taken[-1]]
            tick()

    def _jump(self, ids: Array, before: Array, jumps: Extrapolator) -> None:
        plain = self.mapped[ids]
        jump, length = jumps.propose(ids, np.stack([before, self.theta[ids], plain]))
        theta, tried = plain.copy(), length > 1
        if tried.any():
            height, landing = self.step(jump[tried], Effort.TRIAL)
            theta[tried] = np.where(is_sound(height)[:, None], landing, plain[tried])
        value, mapped = self.step(theta)
        failed = tried & ~(is_sound(value) & (value >= self.value[ids]))
        if failed.any():
            theta[failed] = plain[failed]
            value[failed], mapped[failed] = self.step(plain[failed])
        jumps.learn(ids, length, ~failed & ~(tried & (theta == plain).all(axis=1)))
        self._slowness[ids] = np.maximum(0.9 * self._slowness[ids], length)
        self.move(ids, theta, value, mapped)

    def _follow_drift(self, ids: Array, jumps: Extrapolator) -> None:
        """Extrapolate to θ + s (θ − an earlier θ), doubling s from 1 to 64 for as long as the objective rises.

        A direction that converges far more slowly than the rest, as near a boundary, shows only over many iterations.
        """
        theta, value, mapped = self.theta[ids], self.value[ids], self.mapped[ids]
        rising = np.arange(len(ids))
        for stretch in (1, 2, 4, 8, 16, 32, 64):
            landing = jumps.prolong(self._earlier[ids[rising]], self.theta[ids[rising]], stretch)
            for effort in (Effort.TRIAL, Effort.TRIAL, Effort.PARTIAL):  # the fast directions settle
                trial = landing
                height, landing = self.step(trial, effort)
            rose = is_sound(height) & (height > value[rising])
            rising = rising[rose]
            theta[rising], value[rising], mapped[rising] = trial[rose], height[rose], landing[rose]
            if not len(rising):
                break
        rose = value > self.value[ids]
        self.move(ids[rose], theta[rose], value[rose], mapped[rose])

    def move(self, ids: Array, theta: Array, value: Array, mapped: Array) -> None:
        """Make one iteration of each start, unless it would go down."""
        rose = is_sound(value) & (value >= self.value[ids])
        if not rose.all():
            moves = rose | self._judge_falls(ids, value, ~rose)
            ids, theta, value, mapped = ids[moves], theta[moves], value[moves], mapped[moves]
        if self.options.param_tol:
            still = (np.abs(theta - self.theta[ids]) < self.options.param_tol).all(axis=1)
            self.status[ids[still]], self.certified[ids[still]] = Status.CONVERGED, True
        count = self.n_iter[ids] + 1
        self._make_room(int(count.max(initial=0)))
        self.history[ids, count] = value
        self.value[ids], self.n_iter[ids] = value, count
        if theta is self.mapped:  # a lone start's plain step, for which a large parameter is not copied
            self.theta, self.mapped = theta, mapped
        else:
            self.theta[ids], self.mapped[ids] = theta, mapped

    def _judge_falls(self, ids: Array, value: Array, fell: Array) -> Array:
        """Set the status of the runs whose objective `fell` [start]. Returns a mask of those that are to continue.

        Exact EM cannot fall, so a fall within rounding or quadrature error counts as convergence.
        """
        drop, scale, sound = self.value[ids] - value, self._scale(ids), is_sound(value)
        noise = fell & sound & (drop <= _NOISE * scale)
        real = fell & sound & ~noise
        self.status[ids[fell & ~sound]] = Status.UNSOUND
        self.status[ids[real]], self.fall[ids[real]] = Status.FELL, drop[real]
        if not self.options.gain_tol:
            return noise
        rounding = noise & (drop <= 1e-15 * scale) & self._is_leaving_boundary(self.theta[ids], self.mapped[ids])
        self.status[ids[noise & ~rounding]] = Status.CONVERGED
        return rounding

    def _scale(self, ids: Array) -> Array:
        """[start]: |objective| + the total weight, which sets the size of the objective's rounding error."""
        return np.abs(self.value[ids]) + self._total_weight

    def _little_remains(self, ids: Array, gain: Array) -> Array:
        """[start]: whether Aitken's estimate of the gain that is left, gain / (1 − rate), is below the tolerance."""
        if self._jumps is None:
            remaining = _aitken(gain, self._last_gain[ids])
        else:
            # A step after a jump shows the fast directions only. The jumps themselves tell how slow the slowest is.
            count = self.n_iter[ids]
            lately = np.where(count >= 4, self.value[ids] - self.history[ids, np.maximum(count - 4, 0)], np.inf)
            remaining = np.maximum(gain * self._slowness[ids], lately)
        return (remaining < max(self._gain_tol, self.slack)) | (gain <= _LAST_DIGIT * self._scale(ids))

    def _is_leaving_boundary(self, theta: Array, mapped: Array) -> Array:
        """[start]: whether an EM step moved some probability at least 2% further from 0, or from 1.

        While it is tiny, such growth hardly changes the objective, and would pass for convergence.
        """
        from_zero = self._shares & (theta > 1e-100) & (mapped > 1.02 * theta)
        from_one = self._probabilities & (1 - theta > 1e-13) & (1 - mapped > 1.02 * (1 - theta))
        return (from_zero | from_one).any(axis=1)


def _aitken(gain: Array, before: Array) -> Array:
    return np.where(gain / before < 1, gain / (1 - gain / before), np.inf)
