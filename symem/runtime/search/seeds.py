"""Guessed posteriors, from which one M-step makes a start for any model."""

import math
from collections.abc import Iterable, Iterator
from functools import cache, cached_property, partial
from itertools import cycle
from typing import Any

import numpy as np

from ..data.dataset import Dataset
from ..schema import TABLE, Array, Arrays, Variable
from .degeneracy import class_latents
from .features import CONTINUOUS_DOMAINS, Points, cell_points, plate_factors, plate_points, scored_points
from .list_seeds import list_seeds
from .partitions import partition, partition_by_labels
from .profiles import profile_scores, routes_to, ward_classes
from .regrouping import exchanges, reassignments, regroupings

_FEW_CLASSES, _MANY_MEMBERS = 5, 1000


class Seeder:
    """Draws the `seeds` of `Engine.from_seeds`. A start's turn decides in which way."""

    def __init__(self, data: Dataset, rng: np.random.Generator) -> None:
        self.data, self.rng = data, rng
        self.latents = data.schema.having("latent")
        self._listed = [latent for latent in self.latents if data.schema.list_of(latent)]
        self._unlisted = [latent for latent in self.latents if latent not in self._listed]
        self._points = cache(partial(plate_points, data, rng=rng))
        self._cells = cache(lambda name: cell_points(data, data.schema.variables[name], rng))
        self._profiles = cache(partial(profile_scores, data, rng=rng))
        self._smooth = any(variable.domain in CONTINUOUS_DOMAINS for variable in data.schema.having("observed"))

    @property
    def size(self) -> int:
        """How many numbers the seeds of one start hold."""
        items = sum(self.data.arrays[str(self.data.schema.list_of(latent))].sum() for latent in self._listed)
        return sum(math.prod(self._shape(latent)) for latent in self._unlisted) + int(items)

    def draw(self, turns: Array, even: bool = False) -> Arrays:
        """With `even`, every state is as likely as the next, so that the M-step pools the components."""
        seeds: dict[str, Any] = {v.name: np.empty((len(turns), *self._shape(v))) for v in self._unlisted}
        for latent in self._listed:
            classes = partial(self._classes, latent, self.data.sizes[str(latent.of)])
            seeds[latent.name] = list_seeds(self.data, latent, turns * (not even), classes, self.rng)
        for start, turn in enumerate(turns):
            used = 0  # principal components that earlier latents took
            guessed = {} if even or turn % 4 == 3 else self._by_profile(int(turn))
            for latent in self._unlisted:
                seed = seeds[latent.name][start]
                if latent.name in guessed:
                    np.take(*guessed[latent.name], axis=1, out=seed, mode="clip")
                elif self.data.schema.plate_of(latent) == TABLE:
                    seed[...] = self._shared(latent, int(turn))
                elif latent.of is None:
                    seed[...] = self._values(latent, int(turn), used)
                    used += seed.size // seed.shape[-1]
                elif even:
                    seed[...] = 1 / len(seed)
                else:
                    self._fill_probabilities(seed, latent, int(turn))
        return seeds

    def soft(self, count: int) -> Arrays:
        """Seeds in which each discrete latent's probabilities are drawn at random, and none is near 0 or 1."""
        seeds = self.draw(np.arange(count))
        for latent in (latent for latent in self._unlisted if latent.of):
            odds = self.rng.uniform(0.2, 1.0, seeds[latent.name].shape)
            seeds[latent.name] = odds / odds.sum(axis=1, keepdims=True)
        return seeds

    @property
    def clusters(self) -> list[Variable]:
        """The discrete latents with three or more classes, and one value for each member of their plate."""
        return [v for v in self._one_class_each if self._shape(v)[0] >= 3]

    @property
    def _one_class_each(self) -> list[Variable]:
        names = class_latents(self.data)
        return [v for v in self._unlisted if v.name in names and len(self._shape(v)) == 2 and v.dims]

    def regrouped(self, marginals: dict[str, Arrays]) -> Iterator[Arrays]:
        """Endless seeds for one start each: a fit's own `marginals`, but with some classes split and merged."""
        own = self._own(marginals)
        ways = [(v.name, regroupings(own[v.name][0], self._points(v.dims[0]), self.rng)) for v in self.clusters]
        for name, way in cycle(ways):
            yield self._smoothed(own | {name: next(way)[None]})

    def exchanged(self, marginals: dict[str, Arrays]) -> Iterator[Arrays]:
        """The same, with two classes exchanged, of each latent that has few."""
        own, few = self._own(marginals), (v.name for v in self._one_class_each if self._shape(v)[0] <= _FEW_CLASSES)
        return (self._smoothed(own | {name: seed[None]}) for name in few for seed in exchanges(own[name][0]))

    @cached_property
    def factors(self) -> list[Array]:
        """Those of the units, if these have classes."""
        plate = self.data.schema.plates[-1]
        return plate_factors(self.data, plate) if any(v.dims[0] == plate for v in self._one_class_each) else []

    def exchanged_among(self, marginals: dict[str, Arrays], subsets: Iterable[Array]) -> Iterator[Arrays]:
        """The same, with two classes exchanged only among some units, for each of these masks in turn."""
        own, names = self._own(marginals), [v.name for v in self._one_class_each]
        for among, name in ((among, name) for among in subsets for name in names if own[name].shape[-1] == len(among)):
            yield from (self._smoothed(own | {name: seed[None]}, 1e-3) for seed in exchanges(own[name][0], among))

    def shifted(self, marginals: dict[str, Arrays]) -> Iterator[Arrays]:
        """The same, with a count one lower or one higher in every row. An intercept can make up for either."""
        own = self._own(marginals)
        for name in (latent.name for latent in self.latents if latent.domain == "count" and not latent.of):
            yield from (self._smoothed(own | {name: np.maximum(own[name] + shift, 0)}) for shift in (-1, 1))

    def reassigned(self, marginals: dict[str, Arrays], logliks: Array) -> Iterator[Arrays]:
        """The same, with a class given to some members of low `logliks`, for each latent of which they are members."""
        own = self._own(marginals)
        for latent in (v for v in self._one_class_each if self._shape(v)[1] == len(logliks) >= _MANY_MEMBERS):
            for seed in reassignments(own[latent.name][0], logliks, self._points(latent.dims[0]), self.rng):
                yield self._smoothed(own | {latent.name: seed[None]}, 1e-3)

    def _own(self, marginals: dict[str, Arrays]) -> Arrays:
        return {v.name: marginals[v.name]["probability" if v.of else "mean"] for v in self.latents}

    def _smoothed(self, seeds: Arrays, scale: float = 1.0) -> Arrays:
        """EM could not leave a probability of 0."""
        for key in (v.name for v in self._unlisted if v.of):
            smoothing = scale * (1e-3 / seeds[key].shape[-1] if self._smooth else 0.02)
            seeds[key] = seeds[key] * (1 - smoothing) + smoothing / seeds[key].shape[1]
        return seeds

    def _shape(self, latent: Variable) -> tuple[int, ...]:
        plate = self.data.schema.plate_of(latent)
        dims = (*([latent.of] if latent.of else []), *latent.dims[plate != TABLE :], plate)
        return tuple(self.data.sizes[dim] for dim in dims)

    def _by_profile(self, turn: int) -> dict[str, tuple[Array, Array]]:
        """Seeds from clusters of groups, each as a table [state, class] and a class for each member.

        They are for a group's class or its shares of the classes, and for its rows' classes among the same.
        """
        data, schema, guessed = self.data, self.data.schema, {}
        unlabelled = [v for v in self._unlisted if v.name not in data.seen and len(self._shape(v)) == 2]
        for latent in unlabelled if schema.repeats_rows else ():
            plate, dim = schema.plate_of(latent), latent.of or latent.dims[-1]
            if plate not in schema.groups or not (latent.of or latent.domain == "simplex"):
                continue
            if (scores := self._profiles(plate, count := data.sizes[dim])) is None:
                continue
            if turn:
                classes = partition(scored_points(scores, data.weights[plate], self.rng), count, turn // 4, self.rng)
            else:
                classes = ward_classes(scores, count, self.rng)
            smoothing, routes = self.rng.uniform(0.05, 0.2), routes_to(data, plate)
            table = (1 - smoothing) * np.eye(count) + smoothing / count
            guessed[latent.name] = table, classes
            # The schema does not say which row's class goes with which route, so starts differ in that.
            for n, own in enumerate(v for v in unlabelled if v.of == dim and v.dims == (schema.rows,)):
                guessed[own.name] = table, classes[routes[(n + turn) % len(routes)]]
        return guessed

    def _shared(self, latent: Variable, turn: int) -> Array:
        """A random guess at a latent that all rows share. It has no rows of its own to cluster or project."""
        shape, points = self._shape(latent), self._points(self.data.schema.rows)
        noise, spread = self.rng.standard_normal(shape), points.spread[points.observed][0]
        if latent.domain == "real" and not latent.of:
            return noise * (spread, 1.0, spread / 10)[turn % 3]
        if latent.of and turn % 2:  # an even blend of a tight and a loose state acts as the tight one
            noise = 16 * (noise + 2 * self.rng.standard_normal((len(noise), *[1] * (noise.ndim - 1))))
        odds = np.exp(noise / 2)
        if latent.of or latent.domain == "simplex":
            return np.asarray(odds / odds.sum(axis=0 if latent.of else -2, keepdims=True))
        return np.asarray(odds / (1 + odds) if latent.domain == "probability" else odds)

    def _fill_probabilities(self, seed: Array, latent: Variable, turn: int) -> None:
        count = len(seed)
        classes = self._classes(latent, count, turn).reshape(seed.shape[1:])
        # Hard classes of discrete data give probabilities near 0, which EM is slow to leave.
        smoothing = min(1 / seed.shape[-1], 0.1) if self._smooth and turn % 3 != 2 else self.rng.uniform(0.05, 0.4)
        if latent.name in self.data.seen:
            known = self.data.seen[latent.name] > 0
            classes, smoothing = (
                np.where(known, self.data.arrays[latent.name], classes),
                np.where(known, 0.0, smoothing),
            )
        for state in range(count):
            seed[state] = (classes == state) * (1 - smoothing) + smoothing / count

    def _classes(self, latent: Variable, count: int, turn: int) -> Array:
        entries = math.prod(self.data.sizes[dim] for dim in latent.dims[1:])
        twins = [variable.name for variable in self.data.schema.having("observed") if variable.dims == latent.dims]
        if entries > 1 and twins:  # a latent for each cell: its states should mean the same in every column
            points, entries = self._cells(twins[0]), 1
        else:
            points = self._points(latent.dims[0])
        if latent.name in self.data.seen and turn % 2 == 0:
            labels = self.data.arrays[latent.name].reshape(entries, -1)
            known = self.data.seen[latent.name].reshape(entries, -1) > 0
            pairs = zip(labels, known, strict=True)
            return np.array([partition_by_labels(points, count, *pair, self.rng) for pair in pairs])
        # Latents that all took the same way would all find the same partition.
        place = [other for other in self.latents if other.of].index(latent)
        turns = [turn + (place + entry) * (1 + turn // 8) for entry in range(entries)]
        return np.array([partition(points, count, own, self.rng) for own in turns])

    def _values(self, latent: Variable, turn: int, used: int) -> Array:
        """Principal-component scores, moved into the latent's domain. Turns vary their scale, which is unknown."""
        shape, points = self._shape(latent), self._points(latent.dims[0])
        scores = _principal_scores(points, used, math.prod(shape[:-1]))
        # Without noise the latent could explain the data exactly, and a variance would start at zero.
        noise = 0.4 if turn < 3 else self.rng.uniform(0.3, 0.9)
        scores = math.sqrt(1 - noise**2) * scores + noise * self.rng.standard_normal(scores.shape)
        if turn % 2 and not latent.normal:  # the data may fall as it rises, which is no mirror image of their rising
            scores = -scores
        centre, spread = points.centre[points.observed, None], points.spread[points.observed, None]
        if len(scores) != len(centre):
            centre, spread = centre[0] * (np.arange(len(scores)) == 0)[:, None], spread[:1]
        if latent.domain == "real":
            return (scores, spread * scores, centre + spread * scores)[turn % 3].reshape(shape)
        odds = np.exp(0.5 * np.clip(scores, -4, 4))
        if latent.domain == "probability":
            return (odds / (1 + odds)).reshape(shape)
        if latent.domain == "simplex":
            return odds.reshape(shape) / odds.reshape(shape).sum(axis=-2, keepdims=True)
        return (odds * (1.0, np.hypot(centre, spread), spread**2)[turn % 3]).reshape(shape)


def _principal_scores(points: Points, skipped: int, count: int) -> Array:
    """[count, member], each of variance 1 and rising with the data; zeros where the components run out."""
    sample = points.sample[points.observed] * np.sqrt(points.share)
    vectors, roots, _ = np.linalg.svd(sample, full_matrices=False)
    chosen = np.flatnonzero(roots > 1e-6)[skipped : skipped + count]
    axes = np.zeros((count, len(sample)))
    axes[: len(chosen)] = (vectors[:, chosen] / roots[chosen]).T
    axes *= np.where(axes @ np.linspace(1.1, 1, len(sample)) < 0, -1, 1)[:, None]
    return np.concatenate([axes @ block[points.observed] for block in points.blocks()], axis=1)
