"""log p(y, z | θ) for each unit, straight from the model's statements, at many values of the unknowns z."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
from sympy import Expr

from ...algebra.nodes import Both
from ...derive.joint.censoring import at_recorded, is_unread
from ...model.checked import Branch, CheckedModel, Draw
from ...model.cuts import cut_draws
from ...model.intervals import intersection, outside
from ...model.states import with_states_listed
from ...runtime.data.dataset import Dataset
from ...runtime.schema import LOG_ZERO, Array, Arrays, is_sound
from ...simulation.evaluator import COPY, At, Evaluator, as_declared, log_sum_exp
from .intervals import between, jensen_bound, log_mass

_NUMBERS_AT_ONCE = 1 << 16


@dataclass(frozen=True)
class _Block:
    """Some unknowns of one variable, as places in its flattened array: [unit, slot]. Not every unit uses every slot."""

    draw: Draw
    places: Array
    used: Array


class Joint:
    """The unknowns are the latents and a vector's empty cells. A continuous one is given on a scale with no bounds.

    Each unit must have the same shape. The censored values of the `completed` variables count as complete data,
    and so do the draws that truncation took from the `restored`. A latent that is cut at data ranges over its interval.
    """

    def __init__(
        self, model: CheckedModel, data: Dataset, completed: Collection[str] = (), restored: Collection[str] = ()
    ) -> None:
        model = with_states_listed(model, data.seen)
        self.model, self.data, self.units, self._completed = model, data, data.n_units, completed
        self._base, self._restored, self._draws = (
            Evaluator.of(data, {}, padded=True),
            restored,
            cut_draws(model, data.seen),
        )
        self._seen = {name: as_declared(data, name, seen) > 0 for name, seen in data.seen.items()}
        self._discrete = [self._block(d, True) for d in self._draws if d.var.role == "latent" and d.var.of]
        unknown = [(draw, self._unknown_cells(draw)) for draw in self._draws if not draw.var.of]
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
            if block.draw.is_cut:
                value = 0 * value
            elif domain == "simplex":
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
            evaluator = replace(self._base, arrays=arrays, copied=frozenset(values))
            old = (
                replace(evaluator, arrays=arrays | {name: value[0] for name, value in given.items()}) if given else None
            )
            for draw in self._draws:
                total = total + self._log_density(draw, evaluator, old, len(total))
            parts.append(total)
        total = np.concatenate(parts)
        return np.where(is_sound(total), total, -np.inf)

    def values(self, theta: Arrays, states: Array, free: Array) -> Arrays:
        """Each array that holds an unknown, as the log joint at theta reads it."""
        return self.unknowns(states, free)[0]

    def unknowns(self, states: Array, free: Array) -> tuple[Arrays, Array]:
        """Each array that holds an unknown, [point, *declared axes], and the log of the change of scale."""
        count, values, log_slope = len(states), {}, np.zeros(free.shape[:2])
        for block in self._discrete:
            own, states = np.split(states, [block.places.shape[1]], axis=1)
            values[block.draw.var.name] = np.tile(own, self.units).reshape(count, *self._shape(block.draw))
        for block in self._continuous:
            name, (own, free) = block.draw.var.name, np.split(free, [self._width(block)], axis=2)
            value, slope = self._constrained(block, own, values)
            # A slot that a unit does not use holds a standard normal, which nothing reads.
            spare = -(own**2 + np.log(2 * np.pi)) / 2
            log_slope += np.where(block.used[:, : own.shape[2]], slope, spare).sum(axis=2)
            array = np.tile(self._base.arrays.get(name, np.zeros(self._shape(block.draw))).ravel(), (count, 1))
            array[:, block.places[block.used]] = value[:, block.used]
            values[name] = array.reshape(count, *self._shape(block.draw))
        return values, log_slope

    def log_prior(self, theta: Arrays) -> float:
        evaluator, total = Evaluator.of(self.data, theta), 0.0
        for prior in self.model.priors:
            at = At().spanning(prior.plates, evaluator.sizes)
            for branch in prior.branches:
                value = _branch_density(branch, evaluator, at) - sum(
                    log_mass(branch, kept, evaluator, at) for kept in prior.truncation
                )
                value = np.where(evaluator.value(branch.guard, at), value, 0.0)
                total += np.broadcast_to(value, at.shape).sum()
        return total if is_sound(np.array(total)) else -np.inf

    def _shape(self, draw: Draw) -> tuple[int, ...]:
        return tuple(self.data.sizes[dim] for dim in draw.var.dims)

    def _width(self, block: _Block) -> int:
        slots = block.places.shape[1]
        return slots - (slots // self._shape(block.draw)[-1] if block.draw.var.domain == "simplex" else 0)

    def _unknown_cells(self, draw: Draw) -> Array | bool:
        if draw.var.role == "latent":
            return not is_unread(draw, self._draws)
        return ~self._seen[draw.var.name] if draw.var.name in self._seen and is_filled_in(draw) else False

    def _block(self, draw: Draw, cells: Array | bool) -> _Block:
        unknown = np.broadcast_to(cells, self._shape(draw)).reshape(self.units, -1)
        order = np.argsort(~unknown, axis=1, kind="stable")[:, : unknown.sum(axis=1).max()]
        places = order + unknown.shape[1] * np.arange(self.units)[:, None]
        return _Block(draw, places, unknown.ravel()[places])

    def _constrained(self, block: _Block, free: Array, states: Arrays) -> tuple[Array, Array]:
        draw, domain = block.draw, block.draw.var.domain
        low, high = -np.inf if domain == "real" else 0.0, 1.0 if domain == "probability" else np.inf
        if draw.is_cut:
            evaluator = replace(self._base, arrays=self._base.arrays | states, copied=frozenset(states))
            at = At().spanning([COPY, *draw.target.positions], evaluator.sizes | {COPY.dim: len(free)})
            held = [np.broadcast_to(evaluator.value(one.condition, at) > 0, at.shape) for one in draw.intervals]
            lows, highs = (
                [evaluator.value(getattr(one, end), at) for one in draw.intervals] for end in ("low", "high")
            )
            ends = np.maximum(np.select(held, lows), low), np.minimum(np.select(held, highs), high)
            return between(free, *(end.reshape(free.shape) for end in ends))
        if domain != "simplex":
            return between(free, low, high)
        size = self._shape(draw)[-1]
        logs = np.insert(free.reshape(*free.shape[:2], -1, size - 1), 0, 0.0, axis=-1)
        logs -= log_sum_exp(logs, -1)[..., None]
        slope = logs[..., 1:] + logs[..., :1] / (size - 1)
        return np.exp(logs).reshape(*free.shape[:2], -1), slope.reshape(free.shape)

    def _log_density(self, draw: Draw, evaluator: Evaluator, old: Evaluator | None, count: int) -> Array:
        at, name = At().spanning([COPY, *draw.plates], evaluator.sizes | {COPY.dim: count}), draw.var.name
        total = np.zeros(at.shape)
        for branch in draw.branches:
            value = self._branch_value(draw, branch, evaluator, old, at)
            total += np.where(evaluator.value(branch.guard, at), value, 0.0)
        if name in self._seen and draw.var.role == "latent":
            total[self._seen[name] & (evaluator.arrays[name] != self._base.arrays[name])] = LOG_ZERO
        elif name in self._seen and not is_filled_in(draw):
            total = np.where(self._seen[name].reshape(*at.shape[1:], -1)[..., 0], total, 0.0)
        return total.reshape(count, self.units, -1).sum(axis=2)

    def _branch_value(self, draw: Draw, branch: Branch, evaluator: Evaluator, old: Evaluator | None, at: At) -> Array:
        """The log-density, or the log of an interval's mass, less that of the range of truncation.

        Where Q takes hidden values in place of such a log, it is Jensen's bound on that log, tight at `old`.
        """
        name, truncation = draw.var.name, draw.truncation if branch.family else ()
        unread = is_unread(draw, self._draws)
        value = LOG_ZERO if draw.is_cut and unread else _branch_density(at_recorded(draw, branch), evaluator, at)
        known = draw.intervals if unread or draw.var.role != "latent" else ()
        for one in [intersection(*pair) for pair in itertools.product(known, truncation)] or known:
            if old is not None and name in self._completed and branch.family:
                inside = sum(jensen_bound(branch, one, evaluator, old, at))
            else:
                inside = log_mass(branch, one, evaluator, at)
            value = np.where(evaluator.value(one.condition, at), inside, value)
        for kept in truncation:
            if old is not None and name in self._restored:
                whole = log_mass(branch, kept, old, at)
                lost = (jensen_bound(branch, part, evaluator, old, at) for part in outside(kept, branch))
                change = sum(np.exp(mass - whole) * rise for mass, rise in lost) - whole
            else:
                change = -log_mass(branch, kept, evaluator, at)
            value = value + np.where(evaluator.value(kept.condition, at), change, 0.0)
        return np.asarray(value)


def is_filled_in(draw: Draw) -> bool:
    """Whether a draw's empty cells are unknowns. Any other is left out whole."""
    return all(branch.name == "MultivariateNormal" for branch in draw.branches)


def _branch_density(branch: Branch, evaluator: Evaluator, at: At) -> Array:
    valid: Expr = Both(branch.support, *(need for need, _ in branch.needs))
    return np.where(evaluator.value(valid, at), evaluator.value(branch.log_density, at), LOG_ZERO)
