"""Forecasts where statements read continuous observations, so that the future is no E-step.

The filter's posterior at each sequence's last row is carried forwards as weighted paths. Random paths give any summary.
Where each mean is linear in the continuous values, and each variance at most quadratic, the first two moments within
each discrete state follow from those of the row before. A few paths that have those moments then give them exactly.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
from sympy import Expr, S

from ..algebra.calculus import degree
from ..algebra.nodes import Same, Select, fresh
from ..algebra.tails import LogMass
from ..model.checked import CheckedModel, Draw
from ..runtime.data.dataset import Dataset
from ..runtime.data.tiles import can_be_renumbered
from ..runtime.engine import Engine
from ..runtime.errors import ModelError
from ..runtime.schema import Array, Arrays
from ..simulation.ancestral import draw_rows
from ..simulation.evaluator import At, Evaluator
from ..simulation.units import copied
from .filtering.filter import Block, Filter, by_sd
from .filtering.normals import Normals
from .filtering.plan import outcomes_of, rows_read
from .future import Future
from .imputation import circular_sd
from .means import are_angles, as_normal, moments_given, probability_of
from .weighted_paths import Mixture, Paths, covariance_root

LEVEL = 0.95
_PATHS_AT_ONCE, _FEWEST_PATHS = 200_000, 10_000
_MOST_NUMBERS = 1 << 24  # in the paths of one sequence that give exact moments


def forecast_by_paths(
    model: CheckedModel, engine: Engine, theta: Arrays, future: Future, warn: Callable[[str], None]
) -> Arrays:
    """`engine` is on the past. The keys are "MEANING:NAME", and the future rows come first."""
    if model.events or model.schema.is_one_unit or not can_be_renumbered(model.schema):
        raise ModelError(
            "it reads earlier observations, and also has a `known`, a shared latent or parameters on a dim of groups"
        )
    walk = _Walk(model, theta, future)
    start = walk.start(Filter(model, engine, theta, {}, warn, whole_units=True))
    edges = np.searchsorted(start.paths.sequence, np.arange(len(walk.ends) + 1))
    count = max(_FEWEST_PATHS, _PATHS_AT_ONCE // len(walk.ends))
    is_exact = walk.is_linear and np.diff(edges).max() * walk.growth(start) <= _MOST_NUMBERS
    if not is_exact:
        warn(f"this forecast has no closed form, so it is from {count:,} simulated paths for each sequence")
    rng, parts, step = np.random.default_rng(0), [], _PATHS_AT_ONCE // count
    for first in range(0, len(walk.ends), step):
        own = edges[first : first + step + 1]
        found = walk.simulated(start.sample(own, count, rng), rng)
        if is_exact:
            exact = [walk.exact(start.sigma_points(np.arange(*span))) for span in zip(own, own[1:], strict=False)]
            found |= {key: np.concatenate([one[key] for one in exact]) for key in exact[0]}
        parts.append(found)
    return {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}


class _Walk:
    """The steps of one forecast."""

    def __init__(self, model: CheckedModel, theta: Arrays, future: Future) -> None:
        self._schema, self._theta, self._future = model.schema, theta, future
        self._data: Dataset = future.data
        # It is the true value that is forecast, so nothing is censored.
        draws = (draw for draw in model.draws if draw.var.dims[:1] == (model.schema.rows,))
        self._model = replace(model, draws=tuple(replace(draw, intervals=(), exact=None) for draw in draws))
        self._outcomes, self._window = outcomes_of(model), rows_read(model) + 1
        self._every, self._reported = model.draws, list(self._outcomes)
        assert self._data.first is not None
        self.ends, self._starts = np.flatnonzero(future.steps == 1) - 1, np.flatnonzero(self._data.first)
        self._listed = {draw.var.name for draw in model.draws if draw.var.of or draw.var.domain == "binary"}
        self._listed &= {draw.var.name for draw in model.draws if len(draw.var.dims) == 1}

    def _rows(self, sequence: Array, step: int) -> Array:
        """[path, row]: those that a step reads, and last its own. A short sequence repeats its first."""
        rows = self.ends[sequence, None] + step + np.arange(1 - self._window, 1)
        return np.asarray(np.maximum(rows, self._starts[sequence, None]))

    def start(self, source: Filter) -> Mixture:
        """The posterior at each sequence's last row, with a component for each joint state of the carried latents."""
        plan, sizes = source.plan, self._data.sizes
        if any(len(stage.bucket.place) > 1 for stage in plan.carried) or plan.labelled:
            raise ModelError(
                "it reads earlier observations, and has separate latents for its columns or a parent with gaps"
            )
        normals = [stage for stage in plan.carried if isinstance(stage, Normals)]
        self._reported += [
            one.var.name
            for stage in plan.carried
            for one in stage.bucket.latents
            if one.var.role == "latent" and one.var.name in self._schema.variables
        ]
        self._listed |= {stage.bucket.latents[0].var.name for stage in source.numeric}
        is_last = (np.roll(self._future.steps, -1) == 1)[self._future.steps == 0]
        if source.numeric:  # this finds a rule of quadrature that is fine enough
            source.read(lambda block: block.given(plan.outcomes).marginals(), is_last, by_sd)
        parts = [
            {key: value[is_last[block.rows]] for key, value in self._components(block, normals).items()}
            for block in source.blocks(source.level)
        ]
        found = {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}
        kept = np.nonzero(found["#weight"] > 1e-16)
        found = {key: value[kept] for key, value in found.items()}
        rows, evaluator, values = self._rows(kept[0], 0), Evaluator.of(self._data, {}), {}
        for var in (draw.var for draw in self._every):
            shape = (
                len(rows),
                self._window if var.dims[0] == self._schema.rows else 1,
                *map(sizes.__getitem__, var.dims[1:]),
            )
            values[var.name] = evaluator.arrays[var.name][rows] if var.role == "observed" else np.zeros(shape)
        for key, value in ((key, value) for key, value in found.items() if key[0] != "#"):
            name, lag = key.split(":")
            values[name][:, -1 - int(lag)] = value.reshape(values[name][:, -1].shape)
        spread, root = {}, np.zeros((len(rows), 0, 0))
        for n, stage in enumerate(normals):
            own, size = covariance_root(found[f"#covariance {n}"]), root.shape[-1]
            for latent in stage.latents:
                place = stage.slots[latent.unknown()]
                spread[latent.var.name] = slice(size + place.start, size + place.stop)
            root = np.pad(root, [(0, 0), *[(0, own.shape[-1])] * 2])
            root[:, size:, size:] = own
        if not np.isfinite(sum(value.sum() for value in values.values())):
            raise ModelError("a sequence is too short to determine its flat start")
        return Mixture(Paths(kept[0], found["#weight"], values), spread, root)

    def _components(self, block: Block, normals: list[Normals]) -> Arrays:
        """[row, joint state, ...]: the weights, each latent's value by "NAME:LAG", and the normals' covariances."""
        plan, view = block.plan, block.given(block.plan.outcomes)
        weights = np.exp(view.log_weights(plan.joint.states))
        weights = np.broadcast_to(weights, (len(block.rows), *weights.shape[1:]))
        found = {"#weight": weights}
        for (latent, lag), value in view.latent_values().items():
            if latent.name in self._schema.variables:
                found[f"{latent.name}:{lag}"] = value
        for n, stage in enumerate(normals):
            belief, size = view.beliefs[stage.bucket.message], stage.slots[stage.latents[-1].unknown()].stop
            found |= {f"{one.var.name}:0": stage.moments(one.var, belief)[0] for one in stage.latents}
            found[f"#covariance {n}"] = belief.parts[1][..., :size, :size]
        own = {key: value.shape[weights.ndim :] for key, value in found.items()}
        return {
            key: np.broadcast_to(value, weights.shape + own[key]).reshape(len(weights), -1, *own[key])
            for key, value in found.items()
        }

    def _advanced(self, paths: Paths) -> None:
        paths.values = {name: np.roll(value, -1, axis=1) for name, value in paths.values.items()}

    def _evaluator(self, paths: Paths, step: int) -> tuple[Dataset, Evaluator, Array]:
        """A table with a unit for each path, and the row of each that is to be drawn."""
        rows = self._rows(paths.sequence, step).ravel()
        like = copied(self._data, rows, np.arange(len(rows)) // self._window)
        evaluator = Evaluator.of(like, self._theta, padded=True)
        for name, value in paths.values.items():
            value = value.reshape(-1, *value.shape[2:])
            evaluator.arrays[name] = value.astype(np.intp) if self._schema.variables[name].of else value
        return like, evaluator, np.arange(self._window - 1, len(rows), self._window)

    def _summaries(self, paths: Paths) -> Iterator[tuple[str, Array]]:
        for name in self._reported:
            value, dim = paths.values[name][:, -1], self._schema.variables[name].of
            if dim:
                levels = np.arange(self._data.sizes[dim]).reshape(-1, *[1] * (value.ndim - 1))
                yield f"probability:{name}", paths.mean(value[:, None] == levels)
            elif name in self._outcomes and are_angles(self._outcomes[name]):
                sine, cosine = paths.mean(np.sin(value)), paths.mean(np.cos(value))
                yield from {f"mean:{name}": np.arctan2(sine, cosine), f"sd:{name}": circular_sd(sine, cosine)}.items()
            else:
                yield f"mean:{name}", (mean := paths.mean(value))
                yield f"sd:{name}", np.sqrt(paths.mean((value - mean[paths.sequence - paths.sequence[0]]) ** 2))

    def simulated(self, paths: Paths, rng: np.random.Generator) -> Arrays:
        """Every summary, from random paths."""
        steps, count = [], paths.sequence[-1] - paths.sequence[0] + 1
        for step in range(1, self._future.ahead + 1):
            self._advanced(paths)
            like, evaluator, rows = self._evaluator(paths, step)
            draw_rows(self._model, like, evaluator, rows, rng)
            paths.values = {name: evaluator.arrays[name].reshape(value.shape) for name, value in paths.values.items()}
            steps.append(dict(self._summaries(paths)))
            for name in (name for name, draw in self._outcomes.items() if not (draw.var.of or are_angles(draw))):
                value = paths.values[name][:, -1]
                shares = [(1 - LEVEL) / 2, (1 + LEVEL) / 2]
                ends = np.quantile(value.reshape(count, -1, *value.shape[1:]), shares, axis=1, method="inverted_cdf")
                steps[-1] |= {f"lower:{name}": ends[0], f"upper:{name}": ends[1]}
        return _by_row(steps)

    @property
    def is_linear(self) -> bool:
        """Whether the first two moments within each discrete state are all that the next row's depend on."""
        moving = [draw.var for draw in self._every if draw.var.name not in self._listed]
        for draw in self._model.draws:
            if draw.var.name in self._listed:
                parts, degrees = [self._chance(draw, fresh("#value"))], [0]
            elif (
                draw.var.of
                or are_angles(draw)
                or (draw.axes and not all(as_normal(draw, b, draw.axes) for b in draw.branches))
            ):
                return False
            else:
                parts, degrees = list(self._moments(draw)[:2]), [1, 2]
            if any(
                part.has(LogMass, S.NaN) or degree(part, moving) > most
                for part, most in zip(parts, degrees, strict=True)
            ):
                return False
            if (
                draw.var.name not in self._listed
                and len(draw.branches) > 1
                and any(degree(S(b.guard), moving) for b in draw.branches)
            ):
                return False
        return True

    def growth(self, start: Mixture) -> int:
        """At most how many numbers the exact paths of a step hold, for each component at the start."""
        sizes = self._data.sizes
        numbers = sum(value[0].size for value in start.paths.values.values())
        each = (
            sizes.get(draw.var.of or "", 2)
            if draw.var.name in self._listed
            else 2 * start.paths.values[draw.var.name][0, 0].size
            for draw in self._model.draws
        )
        return 2 * numbers**2 * math.prod(each)

    @staticmethod
    def _chance(draw: Draw, value: Expr) -> Expr:
        chance: Expr = S.Zero
        for one in draw.branches:
            own = Same(value, one.arguments[0].value) if one.name == "Delta" else probability_of(draw, one, value)
            chance = Select(one.guard, own, chance)
        return chance

    @staticmethod
    def _moments(draw: Draw) -> tuple[Expr, Expr, tuple[Expr, ...]]:
        """The mean, and the covariance of its own entry with that at some other indices."""
        mean, covariance, others = S.Zero, S.Zero, tuple(fresh(axis.dim) for axis in draw.axes)
        for branch in draw.branches:
            law = as_normal(draw, branch, others) if draw.axes else None
            own = (law.mean, law.covariance) if law else moments_given(draw, branch, {})
            mean, covariance = Select(branch.guard, own[0], mean), Select(branch.guard, own[1], covariance)
        return mean, covariance, others

    def exact(self, paths: Paths) -> Arrays:
        """The means, sds and probabilities of one sequence."""
        steps = []
        for step in range(1, self._future.ahead + 1):
            self._advanced(paths)
            for draw in self._model.draws:
                paths = self._branched(paths, draw, step)
            steps.append(dict(self._summaries(paths)))
            paths = self._merged(paths)
        return _by_row(steps)

    def _branched(self, paths: Paths, draw: Draw, step: int) -> Paths:
        """Each path goes on with each value of a discrete draw, or with values that have a draw's first two moments."""
        (_, evaluator, rows), name = self._evaluator(paths, step), draw.var.name
        at, count = At({draw.plates[0]: rows}, 1), len(rows)
        if name in self._listed:
            values = np.arange(evaluator.sizes.get(draw.var.of or "", 2))
            chances = (evaluator.value(self._chance(draw, S(value)), at) for value in values.tolist())
            shares = np.stack([np.broadcast_to(chance, count) for chance in chances], axis=1)
            kept = np.nonzero(shares > 0)
            paths = paths.taken(kept[0], shares[kept])
            paths.values[name][:, -1] = values[kept[1]]
            return paths
        (mean, covariance, others), own = self._moments(draw), draw.target.positions[1:]
        shape, further = paths.values[name].shape[2:], tuple(fresh(index.dim) for index in draw.plates[1:])
        covariance *= math.prod(map(Same, draw.plates[1:], further))
        paths.values[name][:, -1] = evaluator.entries(mean, own, at)
        covariance = np.broadcast_to(
            evaluator.entries(covariance, (*own, *further, *others), at), (count, *shape, *shape)
        )
        root = covariance_root(covariance.reshape(count, math.prod(shape), -1))
        return Mixture(paths, {name: slice(0, math.prod(shape))}, root).sigma_points(np.arange(count))

    def _merged(self, paths: Paths) -> Paths:
        """Few paths with the same moments, for each joint value of the discrete variables that later rows can read."""
        count = len(paths.weight)
        read = {name: value[:, value.shape[1] > 1 :].reshape(count, -1) for name, value in paths.values.items()}
        keys = np.hstack([np.zeros((count, 1)), *(read[name] for name in self._listed)])
        _, firsts, state = np.unique(keys, axis=0, return_index=True, return_inverse=True)
        order = np.argsort(state.ravel(), kind="stable")
        state, names = state.ravel()[order], [name for name in read if name not in self._listed]
        masses = np.bincount(state, paths.weight[order])
        within, joined = (
            Paths(state, paths.weight[order] / masses[state], {}),
            np.hstack([read[n] for n in names])[order],
        )
        means = within.mean(joined)
        distances = joined - means[state]
        merged, spread, end = replace(paths.taken(firsts), weight=masses), {}, 0
        for name in names:
            spread[name] = slice(end, end := end + read[name].shape[1])
            held = merged.values[name][:, merged.values[name].shape[1] > 1 :]
            held[...] = means[:, spread[name]].reshape(held.shape)
        root = covariance_root(within.mean(distances[:, :, None] * distances[:, None]))
        return Mixture(merged, spread, root).sigma_points(np.arange(len(masses)))


def _by_row(steps: list[Arrays]) -> Arrays:
    """From [sequence, ...] for each step, to [each sequence's steps in turn, ...]."""
    stacked = {key: np.stack([step[key] for step in steps], axis=1) for key in steps[0]}
    return {key: value.reshape(-1, *value.shape[2:]) for key, value in stacked.items()}
