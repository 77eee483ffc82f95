"""log p(y, z | θ) for each unit, straight from the model's statements, at many values of the unknowns z."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
from sympy import Expr

from ...algebra.nodes import Both
from ...model.checked import Branch, CheckedModel, Draw
from ...model.intervals import contains, support_of
from ...runtime.data.dataset import Dataset
from ...runtime.schema import LOG_ZERO, Array, Arrays, is_sound
from ...simulation.evaluator import COPY, At, Scene, as_declared, log_sum_exp

_NUMBERS_AT_ONCE = 1 << 16
_TAIL_STEP = 1 / 12
_TAIL_NODES = np.arange(-4, 4.01, _TAIL_STEP)


@dataclass(frozen=True)
class _Block:
    """Some unknowns of one variable, as places in its flattened array: [unit, slot]. Not every unit uses every slot."""

    draw: Draw
    places: Array
    used: Array


class Joint:
    """The unknowns are the latents and a vector's empty cells. A continuous one is given on a scale with no bounds.

    Each unit must have the same shape. The censored values of the `completed` variables count as complete data.
    """

    def __init__(self, model: CheckedModel, data: Dataset, completed: Collection[str] = ()) -> None:
        self.model, self.data, self.units, self._completed = model, data, data.n_units, completed
        self._base = Scene.of(data, {})
        self._seen = {name: as_declared(data, name, seen) > 0 for name, seen in data.seen.items()}
        self._discrete = [self._block(d, True) for d in model.draws if d.var.role == "latent" and d.var.of]
        unknown = [(draw, self._unknown_cells(draw)) for draw in model.draws if not draw.var.of]
        self._continuous = [self._block(draw, cells) for draw, cells in unknown if np.any(cells)]
        self._counts = [data.sizes[str(b.draw.var.of)] for b in self._discrete for _ in range(b.places.shape[1])]
        self.n_states = math.prod(self._counts)
        self.dimensions = sum(self._width(block) for block in self._continuous)

    def states(self) -> Array:
        """[state, slot]: every joint value of a unit's discrete latents."""
        return np.array(list(itertools.product(*map(range, self._counts))), np.intp).reshape(self.n_states, -1)

    def start(self, truth: Arrays) -> Array:
        """[unit, dimension]: the continuous unknowns at the values that were drawn, or near to them."""
        parts = [np.zeros((self.units, 0))]
        for block in self._continuous:
            value, domain = truth[block.draw.var.name].ravel()[block.places], block.draw.var.domain
            if domain == "simplex":
                logs = np.log(value).reshape(self.units, -1, self.data.sizes[block.draw.axes[0].dim])
                value = (logs[..., 1:] - logs[..., :1]).reshape(self.units, -1)
            elif domain != "real":
                value = np.log(value / (1 - value) if domain == "probability" else value)
            parts.append(value * block.used[:, : value.shape[1]])
        return np.hstack(parts)

    def __call__(self, theta: Arrays, states: Array, free: Array, given: Arrays | None = None) -> Array:
        """[point, unit], from states [point, slot] and free values [point, unit, dimension]. S is 1.

        With `given`, the log-density of a completed value is averaged over its law there, and that law's entropy added.
        """
        cells = sum(math.prod(self.data.sizes[dim] for dim in draw.var.dims) for draw in self.model.draws)
        step, parts = max(1, _NUMBERS_AT_ONCE // cells), []
        for start in range(0, len(states), step):
            values, total = self.unknowns(states[start : start + step], free[start : start + step])
            arrays = self._base.arrays | values | {name: value[0] for name, value in theta.items()}
            scene = replace(self._base, arrays=arrays, copied=frozenset(values))
            old = replace(scene, arrays=arrays | {name: value[0] for name, value in given.items()}) if given else None
            for draw in self.model.draws:
                total = total + self._log_density(draw, scene, old, len(total))
            parts.append(total)
        total = np.concatenate(parts)
        return np.where(is_sound(total), total, -np.inf)

    def unknowns(self, states: Array, free: Array) -> tuple[Arrays, Array]:
        """Each array that holds an unknown, [point, *declared axes], and the log of the change of scale."""
        count, values, log_slope = len(states), {}, np.zeros(free.shape[:2])
        for block in self._discrete:
            own, states = np.split(states, [block.places.shape[1]], axis=1)
            values[block.draw.var.name] = np.tile(own, self.units).reshape(count, *self._shape(block.draw))
        for block in self._continuous:
            name, (own, free) = block.draw.var.name, np.split(free, [self._width(block)], axis=2)
            value, slope = self._constrained(block, own)
            # A slot that a unit does not use holds a standard normal, which nothing reads.
            spare = -(own**2 + np.log(2 * np.pi)) / 2
            log_slope += np.where(block.used[:, : own.shape[2]], slope, spare).sum(axis=2)
            array = np.tile(self._base.arrays.get(name, np.zeros(self._shape(block.draw))).ravel(), (count, 1))
            array[:, block.places[block.used]] = value[:, block.used]
            values[name] = array.reshape(count, *self._shape(block.draw))
        return values, log_slope

    def log_prior(self, theta: Arrays) -> float:
        scene, total = Scene.of(self.data, theta), 0.0
        for prior in self.model.priors:
            at = At().spanning(prior.plates, scene.sizes)
            for branch in prior.branches:
                value = np.where(scene.value(branch.guard, at), _branch_density(branch, scene, at), 0.0)
                total += np.broadcast_to(value, at.shape).sum()
        return total if is_sound(np.array(total)) else -np.inf

    def _shape(self, draw: Draw) -> tuple[int, ...]:
        return tuple(self.data.sizes[dim] for dim in draw.var.dims)

    def _width(self, block: _Block) -> int:
        slots = block.places.shape[1]
        return slots - (slots // self._shape(block.draw)[-1] if block.draw.var.domain == "simplex" else 0)

    def _censored(self, draw: Draw) -> Array:
        at = At().spanning(draw.plates, self._base.sizes)
        return (np.broadcast_to(self._base.value(draw.censored, at), at.shape) > 0) & self._seen.get(
            draw.var.name, True
        )

    def _unknown_cells(self, draw: Draw) -> Array | bool:
        if draw.var.role == "latent":
            return True
        return ~self._seen[draw.var.name] if draw.var.name in self._seen and is_filled_in(draw) else False

    def _block(self, draw: Draw, cells: Array | bool) -> _Block:
        unknown = np.broadcast_to(cells, self._shape(draw)).reshape(self.units, -1)
        order = np.argsort(~unknown, axis=1, kind="stable")[:, : unknown.sum(axis=1).max()]
        places = order + unknown.shape[1] * np.arange(self.units)[:, None]
        return _Block(draw, places, unknown.ravel()[places])

    def _constrained(self, block: _Block, free: Array) -> tuple[Array, Array]:
        draw, domain = block.draw, block.draw.var.domain
        low, high = -np.inf if domain == "real" else 0.0, 1.0 if domain == "probability" else np.inf
        if domain != "simplex":
            return _between(free, low, high)
        size = self._shape(draw)[-1]
        logs = np.insert(free.reshape(*free.shape[:2], -1, size - 1), 0, 0.0, axis=-1)
        logs -= log_sum_exp(logs, -1)[..., None]
        slope = logs[..., 1:] + logs[..., :1] / (size - 1)
        return np.exp(logs).reshape(*free.shape[:2], -1), slope.reshape(free.shape)

    def _log_density(self, draw: Draw, scene: Scene, old: Scene | None, count: int) -> Array:
        at, name = At().spanning([COPY, *draw.plates], scene.sizes | {COPY.dim: count}), draw.var.name
        total = np.zeros(at.shape)
        for branch in draw.branches:
            value = _branch_density(branch, scene, at)
            if draw.censored is not None:
                tail = _log_tail(draw, branch, scene, old if name in self._completed else None, at)
                value = np.where(self._censored(draw), tail, value)
            total += np.where(scene.value(branch.guard, at), value, 0.0)
        if name in self._seen and draw.var.role == "latent":
            total[self._seen[name] & (scene.arrays[name] != self._base.arrays[name])] = LOG_ZERO
        elif name in self._seen and not is_filled_in(draw):
            total = np.where(self._seen[name].reshape(*at.shape[1:], -1)[..., 0], total, 0.0)
        return total.reshape(count, self.units, -1).sum(axis=2)


def is_filled_in(draw: Draw) -> bool:
    """Whether a draw's empty cells are unknowns. Any other is left out whole."""
    return all(branch.name == "MultivariateNormal" for branch in draw.branches)


def _branch_density(branch: Branch, scene: Scene, at: At) -> Array:
    valid: Expr = Both(branch.support, *(need for need, _ in branch.needs))
    return np.where(scene.value(valid, at), scene.value(branch.log_density, at), LOG_ZERO)


def _between(free: Array, low: Array | float, high: Array | float) -> tuple[Array, Array]:
    """Values inside an interval, and the log of their derivative."""
    if np.isinf(low).all() and np.isinf(high).all():
        return free, 0 * free
    if np.isinf(high).all() or np.isinf(low).all():
        return low + np.exp(free) if np.isinf(high).all() else high - np.exp(free), free
    up, down = np.logaddexp(0, free), np.logaddexp(0, -free)
    return low + (high - low) * np.exp(-down), np.log(high - low) - up - down


def _log_tail(draw: Draw, branch: Branch, scene: Scene, old: Scene | None, at: At) -> Array:
    """The log of the mass beyond the recorded value; or Jensen's bound on it that is tight at the `old` parameters."""
    if branch.family is None:
        return np.where(scene.value(contains(draw.intervals[0], branch.arguments[0].value), at), 0.0, LOG_ZERO)
    terms = _tail_terms(draw, branch, scene, at)
    if old is None:
        return log_sum_exp(terms, 0)
    old_terms = _tail_terms(draw, branch, old, at)
    log_shares = old_terms - log_sum_exp(old_terms, 0)
    return np.where(log_shares > -100, np.exp(log_shares) * (terms - log_shares), 0.0).sum(axis=0)


def _tail_terms(draw: Draw, branch: Branch, scene: Scene, at: At) -> Array:
    """The logs of the terms of the double-exponential rule, on a new first axis."""
    family = branch.family
    assert family is not None
    formals = zip(family.formals, branch.arguments, strict=True)
    own = Scene({formal.var.name: scene.value(argument.value, at) for formal, argument in formals})
    low, high = (own.value(end, At()) for end in support_of(family))
    recorded, t = np.clip(scene.value(draw.target, at), low, high), _TAIL_NODES.reshape(-1, *[1] * at.depth)
    x, slope = _between(np.sinh(t), *((recorded, high) if draw.intervals[0].high.is_infinite else (low, recorded)))
    own.arrays[family.x.var.name] = x
    heights = np.where(own.value(family.support, At()), own.value(family.log_density, At()), -np.inf)
    return np.where(np.isnan(heights), -np.inf, heights) + slope + np.log(np.cosh(t) * _TAIL_STEP)
