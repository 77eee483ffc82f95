"""Which directions in the parameters data can determine: those along which some possible unit's score is not 0.

Units like the data's are simulated, and the rank of their scores is found. The scores are exact, by Fisher's identity.
They are taken twice, with different rounding and nodes, and a direction counts only if it stands clear of the change.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from ..backends import build_engine
from ..model.checked import CheckedModel
from ..runtime.data.dataset import Dataset
from ..runtime.data.tiles import can_be_cut
from ..runtime.engine import Engine
from ..runtime.errors import DataError, FitError
from ..runtime.passes.extents import width_of
from ..runtime.schema import Array, Arrays, is_sound
from ..simulation.ancestral import draw_variables, with_values
from .coordinates import interior_directions, jittered
from .designs import LONGEST_UNIT, covering_design, plain_design
from .hints import hint_for

_SPARE_BATCHES = 8
_USUAL_UNITS = 1000
_USUAL_NUMBERS = 100_000  # in the largest array of a pass; fewer units are used where each has many
_ABOVE_NOISE = 30.0
_SHARE_OF_COARSE_ERROR = 0.15  # the finer quadrature is much nearer to the truth than to the coarser
_SMALLEST_SINGULAR_VALUE = 1e-10
_SMALLEST_WITH_NUMERIC_TAILS = 1e-6
_SMALLEST_LOADING = 1e-5
_WEIGHT = 2.0**40  # so that nothing is lost when a prior's gradient is taken away
_STEP_LENGTHS = 0.3 * 3.0 ** -np.arange(14)


@dataclass(frozen=True)
class Identifiability:
    """What data like these can determine."""

    n_params: int
    null: Array  # [direction, layout.size], on the declared scale: they span the moves that change no probability
    entries: Arrays  # for each parameter, which of its entries take part in those
    hint: str = ""

    @property
    def params(self) -> list[str]:
        """The parameters that are not wholly determined."""
        return [name for name, involved in self.entries.items() if involved.any()]


def identify(model: CheckedModel, engine: Engine, theta: Arrays, generic: bool = True) -> Identifiability:
    """At a random point near theta (S = 1); or with `generic=False` at theta, whose entries on a boundary are held.

    The result is the same on every call. Raises `FitError` if the model cannot be simulated there.
    """
    with np.errstate(all="ignore"):
        probe = _Probe(model, engine, theta)
        design, complete = probe.first_design()
        point = probe.generic_point(design) if generic else theta
        found = probe.rank(design, point)
        # Full rank on some of the data is full rank on all of it, so only a shortfall needs a look at every row.
        if len(found.null) and not complete:
            found = probe.rank(covering_design(engine.data, design.n_units, probe.rng), point)
        return found


class _Probe:
    def __init__(self, model: CheckedModel, engine: Engine, theta: Arrays) -> None:
        self.model, self.engine, self.theta, self.layout = model, engine, theta, engine.layout
        self.rng = np.random.default_rng(0)
        self.divisible = can_be_cut(engine.data.schema)
        finer = 2 * max(engine.nodes, 11)
        self.nodes = [finer, finer * 3 // 4] if engine.outline.nodes else [None]
        families = (b.family for draw in model.draws if draw.censored is not None for b in draw.branches)
        numeric_tails = any(family is not None and family.log_survival is None for family in families)
        self.floor = _SMALLEST_WITH_NUMERIC_TAILS if numeric_tails else _SMALLEST_SINGULAR_VALUE

    def first_design(self) -> tuple[Dataset, bool]:
        """Units to simulate on, and whether the data hold no other kind."""
        data = self.engine.data
        if not self.divisible:
            return data, True
        rows = min(-(-data.sizes[data.schema.rows] // data.n_units), LONGEST_UNIT)
        usual = min(_USUAL_UNITS, _USUAL_NUMBERS // (rows * width_of(self.engine.outline, self.engine.runner.sizes)))
        design, whole = plain_design(data, max(usual, 6 * (self.layout.size + _SPARE_BATCHES)), self.rng)
        return design, whole or has_one_kind_of_unit(data)

    def generic_point(self, design: Dataset) -> Arrays:
        """A point near theta with nothing special about it, such as equal components or a probability of 0."""
        for strength in (1.0, 0.3, 0.1, 1e-2, 1e-3, 1e-5):
            point = jittered(self.layout, self.theta, self.rng, strength)
            try:
                return self._with_reals_moved(self._simulated(design, point), point)
            except FitError:
                continue
        return self.theta

    def rank(self, design: Dataset, point: Arrays) -> Identifiability:
        basis, flat = interior_directions(self.layout, point), self.layout.flatten(point)
        nudge = 1 + self.rng.uniform(1, 2, len(basis)) @ basis * 1e-15
        pair = self.layout.unflatten(np.concatenate([flat, flat * nudge]))
        count = len(basis) + _SPARE_BATCHES
        batches = list(self._batches(design, point, count))
        scores = np.stack([self._scores(batches, pair, nodes) for nodes in self.nodes])
        scores = np.where(basis.any(axis=0), scores, 0.0) @ basis.T
        if not np.isfinite(scores).all():
            raise FitError("the scores of simulated data are not finite near the estimate")
        best = scores[0, :, 0]
        noise = (scores[0, :, 1] - best) + _SHARE_OF_COARSE_ERROR * (scores[-1, :, 0] - best)
        exact, scale = _null_space(best, noise, self.floor)
        null = (exact / scale) @ basis
        entries = self.layout.unflatten((exact.any(axis=0) @ (basis != 0))[None])
        entries = {name: involved[0] for name, involved in entries.items()}
        hint = hint_for(self.model, self.layout, point, null) if len(null) else ""
        return Identifiability(len(basis) - len(null), null, entries, hint)

    def _engine_on(self, data: Dataset, nodes: int | None = None) -> Engine:
        return build_engine(self.model, data, self.engine.fixes, "numpy", threads=1, nodes=nodes)

    def _simulated(self, design: Dataset, point: Arrays) -> Dataset:
        try:
            return with_values(design, draw_variables(self.model, design, point, self.rng, exploring=True))
        except DataError as error:
            raise FitError(str(error)) from None

    def _batches(self, design: Dataset, point: Arrays, count: int) -> Iterator[Dataset]:
        """Sets of simulated units, with random weights. The sums of their scores span what the scores do."""
        if not self.divisible:
            yield from (self._weighted(self._simulated(design, point)) for _ in range(count))
            return
        data = self._weighted(self._simulated(design, point))
        for start, stop in pairwise(np.linspace(0, data.n_units, count + 1).astype(int).tolist()):
            yield data.take(start, stop)

    def _weighted(self, data: Dataset, lowest: float = 0.2) -> Dataset:
        schema, of_units = data.schema, _WEIGHT * self.rng.uniform(lowest, 1, data.n_units)
        if not schema.nesting:
            lengths = 1 if data.unit_starts is None else np.diff(data.unit_starts)
            return replace(data, weights={schema.rows: np.repeat(of_units, lengths)})
        weights = {schema.plates[-1]: of_units}
        for factor, inner, outer in reversed(list(zip(schema.nesting, schema.plates, schema.plates[1:], strict=False))):
            weights[inner] = weights[outer][data.arrays[factor]]
        return replace(data, weights=weights)

    def _scores(self, batches: list[Dataset], theta: Arrays, nodes: int | None = None) -> Array:
        """[batch, S, size], of the likelihood alone."""

        def score(data: Dataset) -> Array:
            return self.layout.flatten(self._engine_on(data, nodes).score(theta))

        scores = np.stack([score(batch) for batch in batches])
        if self.model.priors:
            scores -= score(replace(batches[0], weights={p: 0 * w for p, w in batches[0].weights.items()}))
        return scores / _WEIGHT

    def _with_reals_moved(self, data: Dataset, point: Arrays) -> Arrays:
        """A real has no scale of its own, so each entry is moved by about what one unit could detect."""
        sample = data.take(0, max(64, self.layout.size)) if self.divisible else data
        engine = self._engine_on(sample)
        here = engine.unit_logliks(point)
        if not is_sound(here).all():
            raise FitError("simulated data have no probability near the estimate")
        reals = [name for name, domain in self.layout.domains.items() if domain.is_unconstrained]
        if not reals:
            return point
        signed = [self._weighted(sample, lowest=-1) for _ in range(5)]
        spread = np.sqrt((self._scores(signed, point)[:, 0] ** 2).mean(axis=0) / sample.n_units)
        scale = np.where(spread > 0, 1 / spread, np.maximum(np.abs(self.layout.flatten(point)[0]), 1))
        sides = self.rng.choice([-1, 1], len(scale)) * self.rng.uniform(0.3, 1, len(scale))
        steps = self.layout.unflatten((scale * sides * self.layout.mask_of(lambda d: d.is_unconstrained))[None])
        for name in reals:
            trials = {other: np.repeat(value, len(_STEP_LENGTHS), axis=0) for other, value in point.items()}
            trials[name] = point[name] + np.multiply.outer(_STEP_LENGTHS, steps[name][0])
            logliks = engine.unit_logliks(trials)
            change = np.abs(logliks - here)
            # Simulating is the test of whether the arguments are still valid for every unit.
            for n in np.flatnonzero((change.mean(axis=1) < 0.3) & (change.max(axis=1) < 5)):
                trial = point | {name: trials[name][n : n + 1]}
                if self._is_valid(data, trial):
                    point, here = trial, logliks[n : n + 1]
                    break
        return point

    def _is_valid(self, data: Dataset, point: Arrays) -> bool:
        if not any(branch.needs for draw in self.model.draws for branch in draw.branches):
            return True
        try:
            self._simulated(data, point)
        except FitError:
            return False
        return True


def has_one_kind_of_unit(data: Dataset) -> bool:
    """Whether the sizes of the dims are all that the data add to the model."""
    schema = data.schema
    counted = any(variable.joint and variable.domain == "count" for variable in schema.having("observed"))
    return not (schema.having("input") or data.seen or counted or data.unit_starts is not None)


def _null_space(scores: Array, noise: Array, floor: float) -> tuple[Array, Array]:
    """Orthonormal null directions [direction, column], in units in which each column has length 1; and those units."""
    lengths = _lengths(scores)
    alive = lengths > _ABOVE_NOISE * _lengths(noise)
    scale = np.where(alive, lengths, 1.0)
    scores, noise = scores[:, alive] / scale[alive], noise[:, alive] / scale[alive]
    # One batch with a huge score should not hide the others.
    sizes = np.maximum(_lengths(scores.T), 1e-3)[:, None]
    _, values, vectors = np.linalg.svd(scores / sizes, full_matrices=False)
    lost = values < np.maximum(_ABOVE_NOISE * _lengths(noise / sizes @ vectors.T), floor)
    null = np.zeros((lost.sum(), len(alive)))
    null[:, alive] = vectors[lost]
    doubt = 10 * values[lost].max(initial=0) / values[~lost].min(initial=1)
    null[:, _lengths(null) < np.clip(doubt, _SMALLEST_LOADING, 1e-2)] = 0
    return np.concatenate([null, np.eye(len(alive))[~alive]]), scale


def _lengths(columns: Array) -> Array:
    """Safe from overflow and underflow, at any scale of the data."""
    return np.asarray(np.hypot.reduce(columns, axis=0, initial=0.0))
