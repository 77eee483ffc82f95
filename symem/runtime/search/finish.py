"""The end of a run: Newton steps on the objective itself, until the score and curvature certify a maximum.

EM's recent gain says little where it is slow. What is left to gain is ½ gᵀH⁻¹g, for the score g and the observed
information H. A step is taken only if the objective rises.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ..engine import Engine
from ..schema import Array
from .boundaries import diverging, unbounded
from .conjugate_gradients import conjugate_quadratic
from .em_runs import EmRuns, Status
from .hessian import dense_quadratic, first_differences
from .starts import has_numeric_update, pass_work
from .surface import Quadratic, Sites, Surface

_MOST_STEPS = 50  # before EM has another turn
_RADIUS = 10.0  # how far a first step may go along each direction of the quadratic model
_LONGEST_LOG_MOVE = 6.0
_LONGEST_REAL_MOVE = 1e3  # times its size. Where the objective is level, a step could go on until scores overflow
_DENSE_WORK = 10_000_000
_SWEEPS_OF_A_SCORE = 10  # about, where q must be converged for it
_MOST_DENSE = 300  # coordinates
_LEAST_ESCAPE = 1e-4  # a smaller gain that the score did not promise may be rounding
_CLEAR_CURVATURE = 0.01  # along a direction that is one standard error long with all else held
_FAR = 1e3  # the ratio of a scale to its starting value
_UNEXPLAINED_GAIN = 1e-3  # promised by the score, but found by no step


class Finisher:
    """Certifies the starts of one `EmRuns`. With `accelerate="none"` it only judges them, and moves none."""

    def __init__(self, runs: EmRuns, sample: Engine | None = None) -> None:
        self.runs, self.surface = runs, Surface(runs.engine, sample)
        engine, self.width = runs.engine, self.surface.width
        sweeps = _SWEEPS_OF_A_SCORE if engine.outline.carried else 1
        affordable = max(_DENSE_WORK // (sweeps * pass_work(engine)), 40 if has_numeric_update(engine) else 3)
        self.is_dense = self.width <= min(affordable, _MOST_DENSE)
        # Conjugate gradients take many scores in a row, and for a bound each must converge q.
        self.is_affordable = self.is_dense or not engine.outline.carried
        self._radius = np.full(len(runs.value), _RADIUS)
        self._differences = np.full(runs.theta.shape if self.is_dense else 0, np.nan)
        self._maybe_flat = np.ones(len(runs.value), dtype=bool)  # false where the last Hessian bounded every entry
        self._clear, self._is_sampled = np.zeros(len(runs.value), dtype=bool), sample is not None

    def is_regular(self, start: int) -> bool:
        """Whether a start has ended where the whole Hessian curves clearly down: on no boundary, and on no ridge."""
        runs, scales = self.runs, self.runs.layout.mask_of(lambda domain: domain.is_scale and not domain.rank)
        now, began = runs.theta[start, scales], runs.origin[start, scales]
        # Far out along a scale the score is only rounding, and its differences can pass for curvature.
        is_far = (np.maximum(now, began) > _FAR * np.minimum(now, began)).any()
        is_measured = self._clear[start] and not (self._maybe_flat[start] or self._is_sampled or is_far)
        return bool(is_measured and runs.certified[start] and runs.status[start] == Status.CONVERGED)

    def quadratic(self, ids: Array) -> tuple[Sites, Quadratic]:
        """The objective about the present point of each start."""
        runs, surface = self.runs, self.surface
        sites, tol = surface.sites(runs.theta[ids]), float(runs.tolerance(ids).min()) / surface.weight
        if not self.is_dense:
            return sites, conjugate_quadratic(surface, sites, runs.mapped[ids], tol)
        steps = self._differences[ids]
        steps = np.where(np.isnan(steps), first_differences(surface, sites, runs.origin[ids]), steps)
        model = dense_quadratic(surface, sites, steps, tol)
        self._differences[ids], self._maybe_flat[ids] = steps, unbounded(surface, sites, model).any(axis=1)
        clear = model.directions.any(axis=2) & ~model.upturned & (model.curvatures > _CLEAR_CURVATURE)
        self._clear[ids] = clear.sum(axis=1) == self.width
        return sites, model

    def diverging(self, start: int) -> list[str]:
        """The entries that go to infinity from where a start has ended."""
        if self._clear[start] and not self._maybe_flat[start]:
            return []
        runs, model = self.runs, self.quadratic(np.array([start])) if self.is_dense else None
        return diverging(self.surface, runs.theta[start], runs.value[start], model)

    def run(self, ids: Array, tick: Callable[[], None]) -> None:
        """Take Newton steps until each start is certified, or has stalled, or is left running for EM to go on with."""
        runs, last = self.runs, None
        pace, earlier = self._pace_of_em(ids), np.full(len(ids), np.inf)
        for _ in range(_MOST_STEPS):
            if not len(ids):
                return
            sites, model = self._reused(ids, last) if last else self.quadratic(ids)
            tol, gains = runs.tolerance(ids), self.surface.weight * model.gains
            promised, best, height = gains.sum(axis=1), sites.flat.copy(), runs.value[ids]
            # Along a ridge the slope is only rounding, and a step would wander.
            newton = np.where(gains > tol[:, None] / (10 * gains.shape[1]), model.slopes / model.curvatures, 0.0)
            self._line_search(ids, sites, model, newton, np.flatnonzero(promised > tol), best, height)
            self._escape(sites, model, np.flatnonzero(height <= runs.value[ids] + tol), best, height)
            gained = height - runs.value[ids]
            rose = gained > tol
            left = np.where(sites.undefined.any(axis=1), np.inf, promised)
            self._conclude(ids[~rose], (left / tol)[~rose], left[~rose])
            going = np.isin(ids, runs.go_on(ids[rose], best[rose], height[rose]))
            as_promised = np.abs(gained / promised - 1) < 0.05
            if not self.is_dense:
                # Among many entries that are bound for 0, a step of many passes may gain less than EM would.
                going &= (gained > promised / 2) & ((gained < earlier / 4) | (gained > pace * model.slopes.shape[1]))
            last = model.of(going) if self.is_dense and as_promised[going].all() else None
            ids, pace, earlier = ids[going], pace[going], gained[going]
            tick()

    def _pace_of_em(self, ids: Array) -> Array:
        """[start]: the mean gain of the last ten iterations, or the tolerance if that is larger."""
        runs = self.runs
        lately = runs.value[ids] - runs.history[ids, np.maximum(runs.n_iter[ids] - 10, 0)]
        return np.maximum(lately / 10, runs.tolerance(ids))

    def _reused(self, ids: Array, last: Quadratic) -> tuple[Sites, Quadratic]:
        """The last step's Hessian with the new score, which costs one pass, if that step left little to gain."""
        sites = self.surface.sites(self.runs.theta[ids])
        model = replace(last, slopes=(last.directions @ sites.gradient[..., None])[..., 0])
        return (sites, model) if (model.gains.sum(axis=1) < last.gains.sum(axis=1) / 100).all() else self.quadratic(ids)

    def _conclude(self, ids: Array, tolerances: Array, promised: Array) -> None:
        """Set the status of the runs whose line search found no gain.

        `promised` [start] is ½ gᵀH⁻¹g, and `tolerances` is that in units of the tolerance. A large value means a kink,
        an edge or error in the score. Such a run has converged only if EM has stopped and its M-step has not stalled.
        """
        runs = self.runs
        for start, excess, gain in zip(ids, tolerances, promised, strict=True):
            if excess > 100 and runs.status[start] != Status.CONVERGED:
                runs.certified[start] = runs.status[start] != Status.RUNNING
                continue
            doubtful = not gain < _UNEXPLAINED_GAIN * self.surface.weight
            stalled = doubtful and runs.engine.stalled(runs.layout.unflatten(runs.theta[start, None]))
            runs.status[start], runs.certified[start] = Status.STALLED if stalled else Status.CONVERGED, True

    def _line_search(
        self, ids: Array, sites: Sites, model: Quadratic, newton: Array, at: Array, best: Array, height: Array
    ) -> None:
        """Search along each Newton step, and write any better point into `best` [start, entry] and `height` [start].

        The step `newton` [start, direction] is clipped to a trust radius in each direction. It is doubled for as long
        as the objective rises, since near a boundary a Newton step gains only a fixed share of what is left.
        """
        surface, base, tol = self.surface, height.copy(), self.runs.tolerance(ids)
        longest = np.abs(newton).max(axis=1)
        limits = np.where(surface.logs, _LONGEST_LOG_MOVE, _LONGEST_REAL_MOVE * surface.widest(sites))
        radius, stretch = np.minimum(self._radius[ids], longest), np.ones(len(ids))
        for _ in range(30):
            if not len(at):
                return
            steps = np.clip(newton[at] * stretch[at, None], -radius[at, None], radius[at, None])
            moves = (steps[:, None] @ model.directions[at])[:, 0]
            trials = surface.points(sites, at, np.clip(moves, -limits[at], limits[at]))
            found, had_risen = surface.objectives(trials), height[at] > base[at]
            linear = surface.weight * (steps * model.slopes[at]).sum(axis=1)
            # Where the objective is concave and all but level, a rise well above its tangent is rounding.
            level = (linear < _LEAST_ESCAPE * self.runs.unit) & ~model.upturned[at].any(axis=1)
            rose = (found > height[at]) & ~(level & (found - base[at] > 3 * linear + tol[at]))
            best[at[rose]], height[at[rose]] = trials[rose], found[rose]
            self._radius[ids[at[rose]]] = np.maximum(2 * radius[at[rose]], _RADIUS / 10)
            cut = radius[at] < longest[at]
            longer = rose & (stretch[at] >= 1) & (had_risen | (found - base[at] > 0.55 * linear))
            shorter = ~rose & ~had_risen & (linear > 2 * tol[at])
            stretch[at] *= np.where(longer & ~cut, 2.0, np.where(shorter, 0.999, 1.0))
            radius[at] *= np.where(longer, np.where(cut, 4.0, 2.0), 0.25)
            at = at[longer | shorter]

    def _escape(self, sites: Sites, model: Quadratic, ended: Array, best: Array, height: Array) -> None:
        """As `_line_search`, where the score is 0 at a saddle point, or at a boundary that is not the maximum."""
        trials = [(at, move) for at in ended for move in _escape_moves(sites, model, at)]
        if not trials:
            return
        owners, moves = map(np.array, zip(*trials, strict=True))
        points = self.surface.points(sites, owners, moves)
        for at, point, found in zip(owners, points, self.surface.objectives(points), strict=True):
            if found > height[at] + _LEAST_ESCAPE * self.runs.unit:
                best[at], height[at] = point, found


def _escape_moves(sites: Sites, model: Quadratic, at: int) -> list[Array]:
    """Trial moves [entry] away from a stationary point that may not be a maximum.

    They follow directions of positive curvature, or enlarge entries near 0 until they affect the objective.
    """
    upturned = np.flatnonzero(model.upturned[at])[:2]
    moves = [length * model.directions[at, n] for n in upturned for length in (0.1, 1, -1, 10)]
    slope, growth = sites.gradient[at], model.growth[at]
    vanishing = (growth > 0) & (np.abs(slope) < 1e-4) & (slope != 0)
    for gain in (1e-2, 4e-4) if vanishing.any() else ():
        back = np.where(vanishing, np.sign(slope) * np.log(gain / np.abs(slope)) / growth, 0.0)
        alone = np.flatnonzero(vanishing)[np.argsort(-np.abs(slope[vanishing]))[:4]]
        moves += [back, *(back * (np.arange(len(back)) == entry) for entry in alone if len(alone) > 1)]
    return moves
