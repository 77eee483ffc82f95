"""Starting values for EM."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property, partial, singledispatch
from itertools import islice

import numpy as np

from ..data.list_tiles import usual_lengths
from ..data.lists import Lists
from ..engine import Engine
from ..parameters.layout import Layout
from ..passes.extents import dense_entries
from ..schema import LOG_ZERO, PREDICTOR, TABLE, Array, Arrays, Variable, is_carried, is_sound
from .data_scales import DataScales
from .features import CONTINUOUS_DOMAINS
from .partitions import is_random_turn
from .regrouping import ill_fitted_levels
from .scanning import off_plateaus, scanned
from .seeds import Seeder

MOST_STARTS = 32  # in a first pool, by default
_SEED_CELLS = 2_000_000  # how many are held at once, unless one start needs more
_START_ATTEMPTS = 16
_MOST_LEVELS = 4  # at which classes are exchanged in one pool
_ASTRAY = 1e6  # times the usual size of a start's real entries
_DENSE_SPEED = 250  # how much quicker LAPACK's arithmetic is than that of a pass
_SMOOTHING = 1e-3  # the share of a start's probabilities that is kept for what a sample did not see


@singledispatch
def pass_work(engine: Engine) -> int:
    """A rough count of the arithmetic in one pass over the data, for one start."""
    data = engine.data
    cells = sum(data.arrays[variable.name].size for variable in data.schema.having("observed"))
    for name in (name for name, domain in engine.layout.domains.items() if domain.is_rate):
        cells += data.sizes[data.schema.rows] * engine.layout.shapes[name][-1] ** 4  # the slopes of its exponential
    sizes = data.sizes | usual_lengths(data)
    cells += sum(data.sizes[data.schema.rows] for _ in data.schema.lists)

    def width(latent: Variable) -> int:
        if latent.of:
            return sizes[data.schema.list_of(latent) or latent.of]
        if engine.outline.carried and data.schema.plate_of(latent) == TABLE:  # a cell reads one line of a shared table
            return 2 * min((sizes[dim] for dim in latent.dims), default=1)
        return engine.runner.sizes.get(f"#nodes:{latent.name}") or 2 * math.prod(sizes[dim] for dim in latent.dims[1:])

    widths = map(width, data.schema.having("latent"))
    dense = dense_entries(engine.outline, data) ** 3 // _DENSE_SPEED
    return max(1, cells * max(1, sum(widths)) * (4 if data.schema.sequential else 1) + dense)


def has_numeric_update(engine: Engine) -> bool:
    """Whether an EM step takes several passes over the data, as Newton's method in the M-step does."""
    return any(block.rule == "likelihood" or (block.rule == "newton" and block.late) for block in engine.outline.blocks)


def without_zeros(layout: Layout, theta: Arrays, smoothing: float = _SMOOTHING) -> Arrays:
    """Move probabilities and scales off 0. EM cannot leave a 0, and the table may have values that a sample lacks."""
    theta, neutral = dict(theta), layout.default(1)
    for name, domain in layout.domains.items():
        if domain.is_share:
            theta[name] = (1 - smoothing) * theta[name] + smoothing * neutral[name]
        elif domain.is_scale and domain.in_logs:
            usual = np.mean(theta[name], axis=tuple(range(1, theta[name].ndim)), keepdims=True)
            theta[name] = np.where(theta[name] > 0, theta[name], np.where(usual > 0, usual, smoothing))
    return layout.hold(theta)


class Starter:
    """Makes starts, as flat rows. Each takes the next turn, and so is seeded in another way than the last."""

    def __init__(self, engine: Engine, seed: int | None) -> None:
        self.engine, self.layout = engine, engine.layout
        self.rng = np.random.default_rng(seed or 0)
        self._turn = 0

    @cached_property
    def _seeding(self) -> tuple[Engine, bool]:
        return self.engine.for_seeding()

    @cached_property
    def _seeder(self) -> Seeder:
        return Seeder(self._seeding[0].data, self.rng)

    def by_default(self, most: int) -> Array:
        """As many starts as the model needs and the size of the work allows."""
        outline = self.engine.outline
        latents, affordable = self._seeder.latents, 2_000_000 // pass_work(self.engine)
        if any(latent.of for latent in latents) or self.engine.outline.carried:
            return self.draw(min(max(affordable, 4), most))
        if outline.coupled or PREDICTOR in outline.nodes:  # a large mixed model seldom has a second maximum
            # Coupled starts are factorised one by one, and a normal q takes about ten solves.
            cost = (20 if outline.coupled else 1) * (10 if PREDICTOR in outline.nodes else 1)
            return self.draw(min(max(affordable // cost, 1), 6 if cost <= 20 else 2))
        if latents:  # the values of a count are like classes, and give many maxima
            return self.draw(min(max(affordable, 3), 12 if outline.counts else 6))
        pair = self.draw(2)
        if np.allclose(pair[0], pair[1], rtol=1e-7, atol=0) and not self.engine.outline.start_scales:
            return pair[:1]  # the M-step does not depend on where it begins
        return np.concatenate([pair, self.draw(min(max(affordable, 2), 10))])

    def draw(self, count: int) -> Array:
        """Starts whose objective is sound, as far as a few attempts can find them."""
        turns = self._turn + np.arange(count)
        self._turn += count
        if PREDICTOR in self.engine.outline.nodes:
            turns = 3 * turns + self._best_scale
        flat, wanted = np.empty((count, self.layout.size)), np.arange(count)
        for attempt in range(_START_ATTEMPTS):
            flat[wanted] = self._seeded(turns[wanted] + attempt, attempt)
            is_usable = is_sound(self.engine.quick_objective(self.layout.unflatten(flat[wanted])))
            wanted = wanted[~is_usable | self._is_astray(flat)[wanted]]
            if not len(wanted) or (attempt >= 3 and len(wanted) <= count // 2):
                break
        return flat

    def _is_astray(self, flat: Array) -> Array:
        """[start]: whether it has run far beyond the others, as along a ridge, where rounding could pass for a gain."""
        reals = np.abs(flat[:, self._neutral[1]])
        sizes = np.max(reals, axis=1, where=reals < -LOG_ZERO, initial=0.0)
        return np.asarray(sizes > _ASTRAY * max(np.median(sizes), *self._magnitudes))

    @cached_property
    def _best_scale(self) -> int:
        """Which of the three scales that seeds take in turn suits a predictor. On a wrong one, q is slow to settle."""
        if not any(v.domain in CONTINUOUS_DOMAINS for v in self.engine.data.schema.having("observed")):
            return 0
        values = self.engine.quick_objective(self.layout.unflatten(self._seeded(np.arange(3), 0)))
        return int(np.argmax(np.where(is_sound(values), values, -np.inf)))

    @property
    def classes(self) -> int:
        """The most classes that a latent has, if any has enough for `regrouped`; otherwise 0."""
        return max((self.engine.data.sizes[str(latent.of)] for latent in self._seeder.clusters), default=0)

    def regrouped(self, flat: Array) -> Iterator[Array]:
        """Endless starts, each of which is the fit `flat` with two classes merged and a third split."""
        return self._changed(flat, self._seeder.regrouped)

    def exchanged(self, flat: Array) -> Iterator[Array]:
        """The fit with two classes exchanged."""
        return self._changed(flat, self._seeder.exchanged)

    def exchanged_in_levels(self, flat: Array) -> Iterator[Array]:
        """The fit with two classes exchanged at one level of an input, among the levels that it fits badly."""
        if self.engine.data.schema.having("input") and (factors := self._seeder.factors):
            engine = self._seeding[0]
            logliks = engine.evidence(self.layout.unflatten(flat[None]))[0]
            levels = ill_fitted_levels(factors, logliks, engine.data.weights[engine.data.schema.plates[-1]])
            if worst := list(islice(levels, _MOST_LEVELS)):
                yield from self._changed(flat, partial(self._seeder.exchanged_among, subsets=worst))

    def shifted(self, flat: Array) -> Iterator[Array]:
        """The fit with its counts moved by one."""
        return self._changed(flat, self._seeder.shifted) if self.engine.outline.counts else iter(())

    def reassigned(self, flat: Array) -> Iterator[Array]:
        """The fit with a class given to some of the rows or groups that it fits worst."""
        logliks = self._seeding[0].evidence(self.layout.unflatten(flat[None]))[0]
        return self._changed(flat, partial(self._seeder.reassigned, logliks=logliks))

    def _changed(self, flat: Array, change: Callable[[dict[str, Arrays]], Iterator[Arrays]]) -> Iterator[Array]:
        (engine, is_sample), fitted = self._seeding, self.layout.unflatten(flat[None])
        for seeds in change(engine.marginals(fitted)):
            theta = engine.from_seeds(fitted, seeds)
            yield self.layout.flatten(without_zeros(self.layout, theta) if is_sample else theta)[0]

    def around(self, given: Arrays) -> Array:
        """One start with the given values, and with the others chosen to suit them.

        A usual start may number its components otherwise than the user did. So several are tried, each is left to
        settle about the given values for a few steps, and the best is taken.
        """
        layout = self.layout
        if all(name in given or is_carried(name) for name in layout.shapes):
            return layout.flatten(self.engine.started(given))
        usual = self.draw(min(max(500_000 // pass_work(self.engine), 2), 8))
        flat = np.concatenate([self._seeded(np.arange(1), 0, even=True), usual])
        best, height = flat[:1], -np.inf  # a view, so it takes the given values too
        for _ in range(4):
            for name, value in given.items():
                flat[:, layout.slices[name]] = value.reshape(1, -1)
            values, mapped = self.engine.step(layout.unflatten(flat))
            for index in np.argsort(-np.where(is_sound(values), values, -np.inf), kind="stable"):
                if not (is_sound(values[index]) and values[index] > height):
                    break
                if self.engine.collapsed(layout.unflatten(flat[index, None]))[0] is None:
                    best, height = flat[index, None], values[index]
            flat = np.where(is_sound(values)[:, None], layout.flatten(mapped), flat)
        return best

    def _seeded(self, turns: Array, attempt: int, even: bool = False) -> Array:
        step = max(1, _SEED_CELLS // max(1, self._seeder.size))
        batches = [turns[start : start + step] for start in range(0, len(turns), step)]
        return np.concatenate([self._from_seeds(batch, attempt, even) for batch in batches])

    def _from_seeds(self, turns: Array, attempt: int, even: bool) -> Array:
        layout, seeds = self.layout, self._seeder.draw(turns, even)
        engine, is_sample = self._seeding
        for start in np.flatnonzero(turns % 4 != 3) if engine.outline.start_scales else ():
            self._scales.move_seeds(seeds, int(start))
        # With no latent to seed, only the pivots can make the starts differ.
        pivot = np.concatenate([self._pivot_for(int(turn), attempt, attempt if seeds else int(turn)) for turn in turns])
        unseeded = pivot
        slow = {
            name: value for name, value in layout.unflatten(pivot).items() if seeds and layout.domains[name].is_rate
        }
        first = layout.flatten(engine.from_seeds(layout.unflatten(pivot), seeds))
        # About a pivot far from the data the statistics cancel, so repeat from whatever the first step got right.
        spoilt = ~np.isfinite(layout.to_free(layout.unflatten(first)))
        pivot = np.where(spoilt & layout.mask_of(lambda d: not d.is_share), pivot, off_plateaus(engine, first, pivot))
        # Seeds ignore the order of the rows, so they would send a chain's rates to infinity, from which none returns.
        theta = layout.unflatten(pivot) | slow
        if spoilt.any() or not engine.outline.is_direct:
            theta = engine.from_seeds(theta, seeds) | slow
        flat = layout.flatten(without_zeros(self.layout, theta) if is_sample else theta)
        if len(self._observed_numbers):
            flat = scanned(engine, flat, unseeded, self._observed_numbers, self.rng)
        shaken = np.array([is_random_turn(turn) for turn in turns]) & any(v.of for v in self._seeder.latents)
        if shaken.any():  # classes drawn at random are all alike, which is a saddle point
            free = layout.to_free(layout.unflatten(flat[shaken]))
            free += self.rng.standard_normal(free.shape) * layout.mask_of(lambda d: d.is_share)
            flat[shaken] = layout.flatten(layout.from_free(free))
        return flat

    def _pivot_for(self, turn: int, attempt: int, boldness: int) -> Array:
        """[1, size]: the parameters at which a start's first M-step begins.

        In three starts of four, those inside a nonlinear function are put on the scale of the data beside them.
        """
        has_rates = any(domain.is_rate for domain in self.layout.domains.values())
        if not self.engine.outline.start_scales or (turn % 4 == 3 and not has_rates):
            return self._pivot(boldness, {})
        return self._pivot(boldness if attempt > 1 else turn % 2, self._scales.draw())

    @cached_property
    def _scales(self) -> DataScales:
        return DataScales(self.engine, self.rng)

    @cached_property
    def _neutral(self) -> tuple[Array, ...]:
        """The defaults in free coordinates, and masks of the entries that are real, positive, and in logs."""
        tests = (lambda d: d.is_unconstrained, lambda d: d.is_scale and d.in_logs, lambda d: d.in_logs)
        return self.layout.to_free(self.layout.default(1)), *map(self.layout.mask_of, tests)

    def _pivot(self, boldness: int, given: Arrays) -> Array:
        """[1, size]: default values with noise, and the `given` ones.

        A higher `boldness` tries other signs and scales, to find values at which such as Poisson(a + b * x) is valid.
        """
        layout, rng = self.layout, self.rng
        neutral, real, positive, logs = self._neutral
        jitter = 0.1 * rng.standard_normal(neutral.shape)
        free = neutral + jitter * logs
        input_size, output_size = self._magnitudes
        if boldness < 2:
            reals = (np.abs(jitter) if boldness else jitter) / max(input_size, 1.0)
        elif boldness % 6 in (2, 3):  # in order, up or down, as the thresholds of an ordinal response must be
            reals = np.sort(10 * jitter) * (1 if boldness % 2 else -1) / max(input_size, 1.0)
        elif boldness % 6 == 4 and len(cells := self._observed_numbers):  # as locations and scales
            reals = rng.choice(cells, free.shape)
            free += np.log(cells.std() or 1.0) * positive
        else:
            scales = np.array([1.0, 1 / input_size, input_size, output_size, output_size / input_size])
            sizes = rng.choice(scales, free.shape) * np.exp(5 * jitter)
            reals = sizes * rng.choice([1.0, 1.0, -1.0 if boldness % 2 else 1.0], free.shape) / 2
            free += np.log(sizes) * positive
        pivot = layout.from_free(np.where(real, reals, free)) | given
        for name, low, high in self.engine.prior_bounds:
            pivot[name] = layout.domains[name].moved_between(pivot[name], low, high)
        return layout.flatten(layout.hold(pivot))

    @cached_property
    def _observed_numbers(self) -> Array:
        data = self.engine.data
        arrays = [data.arrays[v.name] for v in data.schema.variables.values() if _role(v) == "observed"]
        return np.concatenate([np.empty(0), *(array.flat[:: 1 + array.size // 1000] for array in arrays)])

    @cached_property
    def _magnitudes(self) -> tuple[float, float]:
        return self._largest("input"), self._largest("observed")

    def _largest(self, role: str) -> float:
        """The size of the numbers in the inputs, or in the observations."""
        data = self.engine.data
        arrays = [data.arrays[v.name] for v in data.schema.variables.values() if _role(v) == role]
        arrays = [array.items if isinstance(array, Lists) else array for array in arrays]
        return max((float(max(array.max(), -array.min())) for array in arrays if array.size), default=1.0) or 1.0


def _role(variable: Variable) -> str:
    """The role on whose scale a variable's values are: "" for levels, and "observed" for an input that is a bound."""
    return "" if variable.domain == "level" or variable.implied else "observed" if variable.bound else variable.role
