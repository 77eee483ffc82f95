"""Which directions in the parameters data can determine: those along which some possible unit's score is not 0.

Units like the data's are simulated, and the rank of their scores is found. The scores are exact, by Fisher's identity.
They are taken twice, with different rounding and nodes, and a direction counts only if it stands clear of the change.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from itertools import pairwise, product
from typing import TYPE_CHECKING

import numpy as np

from ..backends import build_engine
from ..model.checked import CheckedModel
from ..model.cuts import cut_draws
from ..runtime.counts import covering
from ..runtime.data.dataset import Dataset
from ..runtime.data.tiles import can_be_cut
from ..runtime.engine import Engine
from ..runtime.errors import DataError, FitError
from ..runtime.parameters.layout import Layout
from ..runtime.passes.extents import MOST_NODES, all_sizes, first_rule, quadrature_rules, width_of
from ..runtime.schema import PREDICTOR, Array, Arrays, is_sound
from ..runtime.solvers.quadrature import Method, Rule
from ..simulation.ancestral import draw_variables, with_values
from .coordinates import interior_directions, jittered
from .designs import LONGEST_UNIT, covering_design, plain_design
from .hints import hint_for

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_SPARE_BATCHES = 8
_USUAL_UNITS = 1000
_USUAL_NUMBERS = 100_000  # in the largest array of a pass; fewer units are used where each has many
_ABOVE_NOISE = 30.0
_SHARE_OF_COARSE_ERROR = 0.15  # the finer quadrature is much nearer to the truth than to the coarser
_SMALLEST_SINGULAR_VALUE = 1e-10
_SMALLEST_WHEN_ROUGH = 1e-6  # where tails are integrated numerically, or a normal q is found by iteration
_SMALLEST_WITH_QUADRATURE = 1e-5
_SMALLEST_LOADING = 1e-5
_WEIGHT = 2.0**40  # so that nothing is lost when a prior's gradient is taken away
_MOST_SCALES, _DECADES = 20, 24
_FAINT = 1e-3  # a score in logs, as a share of the largest in its parameter
_STEP_LENGTHS = 0.3 * 3.0 ** -np.arange(14)


@dataclass(frozen=True)
class Identifiability:
    """What data like these can determine."""

    n_params: int
    n_null: int  # the dimension of the moves that change no probability
    entries: Arrays  # for each parameter, which of its entries take part in those
    hint: str = ""

    @property
    def params(self) -> list[str]:
        """The parameters that are not wholly determined."""
        return [name for name, involved in self.entries.items() if involved.any()]


@dataclass(frozen=True)
class Scores:
    """Of batches of simulated units, at one point: `values` and their `noise` are [batch, direction of `basis`]."""

    values: Array
    noise: Array
    basis: csr_array
    point: Arrays
    floor: float

    def n_null(self, entries: Array | None = None) -> int:
        """The null directions, or those that lie among some entries [size]."""
        if entries is None or entries.all():
            return len(self.null[0])
        inside = entries[self.basis.indices[self.basis.indptr[:-1]]]
        return len(_null_space(self.values[:, inside], self.noise[:, inside], self.floor)[0]) if self.n_null() else 0

    @cached_property
    def null(self) -> tuple[Array, Array]:
        """As `_null_space` gives them."""
        return _null_space(self.values, self.noise, self.floor)


def identify(
    model: CheckedModel, engine: Engine, theta: Arrays, layout: Layout | None = None, part: Dataset | None = None
) -> Identifiability:
    """At a random point near theta (S = 1). `layout` may hold more entries than the engine's does.

    With `part`, the data are like that part of the engine's. The result is the same on every call. Raises `FitError`
    if the model cannot be simulated there.
    """
    with np.errstate(all="ignore"):
        probe = Probe(model, engine, part or engine.data, layout or engine.layout, theta)
        return probe.summary(probe.fullest_scores())


class Probe:
    """Simulates and scores the engine's model on `data`, whose dims may be shorter than the engine's."""

    def __init__(self, model: CheckedModel, engine: Engine, data: Dataset, layout: Layout, theta: Arrays) -> None:
        self.model, self.data, self.layout, self.theta = model, data, layout, theta
        self.rng = np.random.default_rng(0)
        self.divisible = can_be_cut(data.schema)
        is_numpy = engine.backend == "numpy"
        self._program = (engine if is_numpy else build_engine(model, engine.data, engine.fixes, "numpy")).program
        self._engines: dict[Rule | None, Engine] = {}
        self._rules = _rules_to_try(engine)
        cut = cut_draws(model, data.seen)
        families = (b.family for draw in cut if draw.intervals or draw.truncation for b in draw.branches)
        numeric_tails = any(family is not None and family.log_survival is None for family in families)
        is_rough = numeric_tails or PREDICTOR in engine.outline.nodes
        self.floor = _SMALLEST_WHEN_ROUGH if is_rough else _SMALLEST_SINGULAR_VALUE
        # Otherwise a weight repeats a part of a unit, and does not scale its score.
        self._can_weigh = not (data.schema.is_one_unit or data.schema.repeats_rows)

    def fullest_scores(self) -> Scores:
        """The scores of simulated units. If a few short ones leave null directions, others are added."""
        data, (design, complete) = self.data, self._first_design()
        point = self._generic_point(design)
        basis = interior_directions(self.layout, point)
        count = basis.shape[0] + _SPARE_BATCHES
        found = self.scores(self._batches(design, point, count), point, basis)
        before = np.inf  # rounding can hide a scale at 0 from one look, so look again while that helps
        while 0 < found.n_null() < before and (inner := self._off_boundaries(design, found)) is not None:
            before, point, found = found.n_null(), inner, self.scores(self._batches(design, inner, count), inner, basis)
        if complete or not found.n_null():
            return self._or_further_in(design, found)
        designs = [partial(covering_design, data, design.n_units, self.rng)]
        if data.unit_starts is not None and (longest := np.diff(data.unit_starts).max()) > LONGEST_UNIT:
            # A chain visits its states, and a group shows its mixture, in about as many rows as there are of them.
            states = (data.sizes[latent.of] for latent in data.schema.having("latent") if latent.of)
            rows = min(2 * longest, 2 * LONGEST_UNIT + 4 * max(states, default=0))
            designs.append(partial(covering_design, data, 2 * count, self.rng, rows))
        for wider in designs:
            more = self.scores(self._batches(design := wider(), point, count), point, basis)
            values, noise = np.vstack([found.values, more.values]), np.vstack([found.noise, more.noise])
            found = replace(found, values=values, noise=noise)
            if not found.n_null():
                break
        return self._or_further_in(design, found)

    def summary(self, scores: Scores) -> Identifiability:
        """The count, the entries that are involved, and advice."""
        exact, scale = scores.null
        entries = self.layout.unflatten((exact.any(axis=0) @ abs(scores.basis) > 0)[None])
        hint = hint_for(self.model, self.layout, scores.point, (exact / scale) @ scores.basis) if len(exact) else ""
        involved = {name: mask[0] for name, mask in entries.items()}
        return Identifiability(len(scale) - len(exact), len(exact), involved, hint)

    def scores(self, batches: Iterable[Dataset], point: Arrays, basis: csr_array) -> Scores:
        """Along each direction, for each batch."""
        flat = self.layout.flatten(point)
        perturbation = 1 + self.rng.uniform(1, 2, basis.shape[0]) @ basis * 1e-15
        pair, batches = self.layout.unflatten(np.concatenate([flat, flat * perturbation])), list(batches)

        @cache
        def under(rule: Rule | None) -> Array:
            return np.stack([(basis @ score.T).T for score in self._scores(batches, pair, rule)])

        while self._rules:
            coarse, fine = map(under, self._rules[0])
            rounding = fine[:, 1] - fine[:, 0]
            noise = rounding + _SHARE_OF_COARSE_ERROR * (coarse[:, 0] - fine[:, 0])
            if not np.isfinite(noise).all():
                raise FitError("the scores of simulated data are not finite near the estimate")
            found = Scores(fine[:, 0], noise, basis, point, self.floor)
            # A direction that is only lost in the error of quadrature needs a finer rule to tell whether it is a ridge.
            surely = replace(found, noise=rounding, floor=_SMALLEST_WITH_QUADRATURE)
            if coarse is fine or not found.n_null() or found.n_null() <= surely.n_null():
                return found
            self._rules.pop(0)
        raise FitError("no rule of quadrature is fine enough to tell a ridge from its own error")

    def drawn(self, design: Dataset, point: Arrays) -> Dataset:
        """Simulated units, with random weights."""
        return self._weighted(self._simulated(design, point))

    def _first_design(self) -> tuple[Dataset, bool]:
        """Units to simulate on, and whether the data hold no other kind."""
        data, outline = self.data, self._program.outline
        if not self.divisible:
            return data, True
        rows = min(-(-data.sizes[data.schema.rows] // data.n_units), LONGEST_UNIT)
        width = width_of(outline, all_sizes(outline, data, first_rule(outline, data, None)))
        usual = min(_USUAL_UNITS, _USUAL_NUMBERS // (rows * width))
        design, whole = plain_design(data, max(usual, 6 * (self.layout.size + _SPARE_BATCHES)), self.rng)
        return design, whole or has_one_kind_of_unit(data)

    def _generic_point(self, design: Dataset) -> Arrays:
        """A point near theta with nothing special about it, such as equal components or a probability of 0."""
        for strength in (1.0, 0.3, 0.1, 1e-2, 1e-3, 1e-5):
            point = jittered(self.layout, self.theta, self.rng, strength)
            try:
                return self._with_reals_moved(self._simulated(design, point), point)
            except FitError:
                continue
        return self.theta

    def _engine_on(self, data: Dataset, theta: Arrays, nodes: Rule | None = None) -> Engine:
        if nodes not in self._engines:
            self._engines[nodes] = Engine(self._program, data, nodes=nodes)
        engine = covering(self._engines[nodes].on(data), theta)
        # Even a slight cut in the sum over a count would pass for information.
        return engine.with_rule(engine.rule._replace(terms=2 * engine.rule.terms)) if engine.outline.counts else engine

    def _simulated(self, design: Dataset, point: Arrays) -> Dataset:
        try:
            return with_values(design, draw_variables(self.model, design, point, self.rng, exploring=True))
        except DataError as error:
            raise FitError(str(error)) from None

    def _batches(self, design: Dataset, point: Arrays, count: int) -> Iterator[Dataset]:
        """Sets of simulated units, with random weights. The sums of their scores span what the scores do."""
        if not self.divisible:
            yield from (self.drawn(design, point) for _ in range(count))
            return
        data = self.drawn(design, point)
        for start, stop in pairwise(np.linspace(0, data.n_units, count + 1).astype(int).tolist()):
            yield data.take(start, stop)

    def _weighted(self, data: Dataset, lowest: float = 0.2) -> Dataset:
        if not self._can_weigh:
            return data
        schema, of_units = data.schema, _WEIGHT * self.rng.uniform(lowest, 1, data.n_units)
        if not schema.nesting:
            lengths = 1 if data.unit_starts is None else np.diff(data.unit_starts)
            return replace(data, weights={schema.rows: np.repeat(of_units, lengths)})
        weights = {schema.plates[-1]: of_units}
        for factor, inner, outer in reversed(list(zip(schema.nesting, schema.plates, schema.plates[1:], strict=False))):
            weights[inner] = weights[outer][data.arrays[factor]]
        return replace(data, weights=weights)

    def _scores(self, batches: list[Dataset], theta: Arrays, nodes: Rule | None = None) -> Iterator[Array]:
        """[S, size] for each batch, of the likelihood alone."""

        def score(data: Dataset) -> Array:
            return self.layout.flatten(self._engine_on(data, theta, nodes).score(theta))

        if not self._can_weigh:  # the scores have mean 0, so their differences span what they do
            first = score(batches[0]) if self.model.priors else 0.0
            return (score(batch) - first for batch in batches)
        weightless = {plate: 0 * weights for plate, weights in batches[0].weights.items()}
        prior = score(replace(batches[0], weights=weightless)) if self.model.priors else 0.0
        return ((score(batch) - prior) / _WEIGHT for batch in batches)

    def _with_reals_moved(self, data: Dataset, point: Arrays) -> Arrays:
        """The point, with each real entry moved at random by about its standard error from one unit."""
        sample = data.take(0, max(64, self.layout.size)) if self.divisible else data
        engine = self._engine_on(sample, point)
        here = engine.unit_logliks(point)
        if not is_sound(here).all():
            raise FitError("simulated data have no probability near the estimate")
        reals = [name for name, domain in self.layout.domains.items() if domain.is_unconstrained]
        if not reals:
            return point
        signed = [self._weighted(sample, lowest=-1) for _ in range(5 if self._can_weigh else 1)]
        spread = np.sqrt((np.vstack([*self._scores(signed, point)]) ** 2).mean(axis=0) / sample.n_units)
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

    def _off_boundaries(self, design: Dataset, scores: Scores) -> Arrays | None:
        """The point, with each undetermined scale that is near 0 or ∞ moved to where it affects a unit's likelihood."""
        layout, flat = self.layout, self.layout.flatten(scores.point)
        lost = (scores.null[0].any(axis=0) @ abs(scores.basis) > 0) & layout.mask_of(lambda d: d.is_scale)
        lost &= ~layout.mask_of(lambda domain: domain.rank > 0)
        if not lost.any():
            return None
        for part in (part for part in layout.slices.values() if lost[part].any()):
            # Beside a lost scale, the score of one as small or as large may be rounding that passes for information.
            decades = np.round(np.log10(flat[0, part]))
            lost[part] |= np.isin(decades, decades[lost[part]]) & layout.mask_of()[part]
        if lost.sum() > _MOST_SCALES:
            return self._like_siblings(scores, lost)
        sample = self._simulated(design.take(0, 64) if self.divisible else design, scores.point)
        engine, moved = self._engine_on(sample, scores.point), flat
        for entry, direction in product(np.flatnonzero(lost), (1, -1)):
            if moved[0, entry] != flat[0, entry]:  # the way back leads only to rounding
                continue
            trials = np.repeat(moved, _DECADES, axis=0)
            trials[:, entry] *= 10.0 ** (direction * np.arange(_DECADES))
            logliks = np.empty((0, sample.n_units))
            for some in np.split(trials, [4, 8, 12]):  # far beyond the first that is detected, an E-step may be slow
                logliks = np.concatenate([logliks, engine.unit_logliks(layout.unflatten(some))])
                if seen := np.argmin(np.abs(logliks - logliks[0]).mean(axis=1) < 0.3):  # 0 if none is detected
                    break
            # Where a variance is all but 0, a smaller one changes the value only by rounding.
            if seen > 2 and _is_steady(engine, layout, trials[seen], logliks[seen]):
                moved = trials[seen - 1 : seen]
        return self._like_siblings(scores, lost) if moved is flat else layout.unflatten(moved)

    def _or_further_in(self, design: Dataset, scores: Scores) -> Scores:
        """These, or else the scores with the undetermined real entries drawn in together, if those determine more.

        Under separation the objective is level far out, but a ridge is there at every point. The entries are drawn
        towards 0, and then towards the median of their parameter's other entries, for locations far from 0.
        """
        layout, flat, basis = self.layout, self.layout.flatten(scores.point)[0], scores.basis
        lost = (scores.null[0].any(axis=0) @ abs(basis) > 0) & layout.mask_of(lambda d: d.is_unconstrained)
        siblings, found = np.zeros(len(flat)), scores
        for part in layout.slices.values():
            if len(determined := flat[part][(layout.mask_of() & ~lost)[part]]):
                siblings[part] = np.median(determined)
        for centre in [0 * siblings, siblings][: int(lost.any()) + int(siblings[lost].any())]:
            away = np.clip(flat - centre, -1e20, 1e20)  # log 0 is −1e100
            trials = np.where(lost, centre + away * 10.0 ** -np.arange(1, _DECADES)[:, None], flat)
            with suppress(FitError):
                sample = self._simulated(design.take(0, _USUAL_UNITS) if self.divisible else design, scores.point)
                logliks = self._engine_on(sample, scores.point).unit_logliks(layout.unflatten(trials))
                point = layout.unflatten(trials[np.argmax(np.abs(logliks - logliks[-1]).max(axis=1) < 0.1), None])
                batches = self._batches(design, point, basis.shape[0] + _SPARE_BATCHES)
                found = min(found, self.scores(batches, point, basis), key=Scores.n_null)
        return found

    def _like_siblings(self, scores: Scores, lost: Array) -> Arrays | None:
        """The point, with each entry of tiny score set near the same parameter's entry of largest score.

        Only parameters with some `lost` [size] entry are changed. None if nothing moves.
        """
        flat = self.layout.flatten(scores.point)[0]
        strength, moved = _lengths(scores.values) @ abs(scores.basis) * flat, flat.copy()
        for part in (part for part in self.layout.slices.values() if lost[part].any()):
            faint = (strength[part] < _FAINT * strength[part].max()) & self.layout.mask_of()[part]
            moved[part][faint] = flat[part][strength[part].argmax()] * self.rng.uniform(0.5, 2, faint.sum())
        return None if np.array_equal(moved, flat) else self.layout.unflatten(moved[None])

    def _is_valid(self, data: Dataset, point: Arrays) -> bool:
        if not any(branch.needs for draw in self.model.draws for branch in draw.branches):
            return True
        try:
            self._simulated(data, point)
        except FitError:
            return False
        return True


def _is_steady(engine: Engine, layout: Layout, flat: Array, logliks: Array) -> bool:
    """Whether the units' log-likelihoods stay as they are when the last digits of the parameters change."""
    nearby = engine.unit_logliks(layout.unflatten(flat[None] * (1 + 1e-13)))
    return not np.abs(nearby - logliks).mean() > 1e-3


def _rules_to_try(engine: Engine) -> list[tuple[Rule | None, Rule | None]]:
    """Pairs of a coarse and a fine rule of quadrature, from about the fit's own upwards."""
    if not engine.outline.nodes:
        return [(None, None)]
    if PREDICTOR in engine.outline.nodes:  # on a ridge no predictor's mean or variance changes, whatever the rule
        return [(engine.rule, engine.rule)]
    finer = [
        rule for rule in quadrature_rules(engine.outline, engine.data, engine.rule) if rule.method != Method.HERMITE
    ]
    pairs: list[tuple[Rule | None, Rule | None]] = [pair for pair in pairwise(finer) if pair[1] > engine.rule]
    if engine.rule.method == Method.HERMITE:
        nodes = min(2 * max(engine.nodes, 11), MOST_NODES)
        return [(Rule(Method.HERMITE, nodes * 3 // 4), Rule(Method.HERMITE, nodes)), *pairs[1:]]
    return pairs or [(finer[-2], finer[-1])]


def has_one_kind_of_unit(data: Dataset) -> bool:
    """Whether the sizes of the dims are all that the data add to the model."""
    schema = data.schema
    counted = any(variable.joint and variable.domain == "count" for variable in schema.having("observed"))
    return not (schema.having("input") or data.seen or counted or data.unit_starts is not None)


def block_ranks(scores: Scores, count: int) -> Array:
    """The rank of each of `count` equal runs of directions, taken alone. It is judged as in `_null_space`."""
    values, noise = (each.reshape(len(each), count, -1) for each in (scores.values, scores.noise))
    lengths = _lengths(values)
    scale = np.where(lengths > _ABOVE_NOISE * _lengths(noise), lengths, np.inf)
    singular = np.linalg.svd(np.moveaxis(values / scale, 0, 1), compute_uv=False)
    least = np.maximum(_ABOVE_NOISE * _lengths(_lengths(noise / scale).T), scores.floor)
    return np.asarray(np.count_nonzero(singular > least[:, None], axis=1))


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
