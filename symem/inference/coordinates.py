"""The directions in which the parameters can move, and the entries that cannot move because they lie on a boundary."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from ..runtime.engine import Engine
from ..runtime.parameters.layout import Layout
from ..runtime.schema import Array, Arrays, Fix
from ..runtime.search.surface import Surface

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_ON_A_BOUND = 1e-7  # the barrier of a prior's bound leaves an estimate nearer than this
_NEAR_EDGE = 0.01  # of a probability
_MOST_COST = 1e-3  # of going nearer to a boundary, for an entry on it. Rounding is large where a variance is all but 0
_MOST_GAIN = 0.05  # a larger one means that the entry is simply not at its maximum
_BATCH = 256


class HeldLayout(Layout):
    """A layout in which the entries under some masks are held at `values` too. The masks broadcast."""

    def __init__(self, layout: Layout, masks: Arrays, values: Arrays) -> None:
        vars(self).update(vars(layout))
        masks = {name: mask for name, mask in masks.items() if mask.any()}
        self.fixed = layout.fixed | {name: np.asarray(layout.fixed[name] | mask) for name, mask in masks.items()}
        held = {name: np.where(mask, values[name], layout.fixed_values[name]) for name, mask in masks.items()}
        self.fixed_values = layout.fixed_values | held
        self._held = self._held | {name: Fix(name, (), None) for name in masks}


def own_entries(layout: Layout) -> Array:
    """[size]: the entries that are estimated, without the upper triangles of covariances."""
    masks = {name: ~fixed for name, fixed in layout.fixed.items()}
    masks = {name: np.tril(mask) if layout.domains[name].is_symmetric else mask for name, mask in masks.items()}
    return layout.flatten({name: mask[None] for name, mask in masks.items()})[0].astype(bool)


def entry_names(layout: Layout, mask: Array) -> list[str]:
    """Such as `mu[0]`, for each flat entry where the mask holds."""
    masks = layout.unflatten(mask[None])
    return [layout.entry_name(name, tuple(at)) for name in masks for at in np.argwhere(masks[name][0]).tolist()]


def _direction_entries(layout: Layout, flat: Array, held: Array) -> tuple[Array, Array]:
    """For each direction that leaves `held` alone, the flat entry that leads it and the one that moves with it."""
    values, moving, positions = (
        layout.unflatten(array[None]) for array in (flat, layout.mask_of() & ~held, np.arange(layout.size))
    )
    pairs = [np.empty((2, 0), dtype=int)]
    for name, domain in sorted(layout.domains.items(), key=lambda item: item[1].rank):
        leads, partners = domain.directions(values[name], moving[name])
        first = positions[name].min(axis=tuple(range(-domain.rank, 0)), keepdims=True)
        pairs.append(np.stack([positions[name][leads], np.broadcast_to(first + partners, leads.shape)[leads]]))
    leaders, followers = np.hstack(pairs)
    return leaders, followers


def _rooms(layout: Layout, flat: Array) -> Array:
    return layout.by_domain(lambda domain, value: domain.room(value), flat)


def free_directions(layout: Layout, flat: Array, held: Array) -> tuple[Array, Array, Array]:
    """A basis [size, P] of the moves that keep the constraints and the `held` entries.

    With it come, for each direction [P], the size of the entries that it moves, and its distance from a boundary.
    """
    leaders, followers = _direction_entries(layout, flat, held)
    directions = _basis(layout, leaders, followers).T.toarray(order="C")
    return directions, np.abs(flat[[leaders, followers]]).max(axis=0), _rooms(layout, flat)[leaders]


def _basis(layout: Layout, leaders: Array, followers: Array) -> csr_array:
    """[direction, size]. The first entry that a row stores is its leader."""
    from scipy.sparse import csr_array

    signs = np.where(layout.mask_of(lambda d: d.has_fixed_sum)[leaders], -1.0, 1.0)
    stored = np.c_[np.ones(len(leaders), dtype=bool), followers != leaders]
    values, starts = np.c_[np.ones(len(leaders)), signs][stored], np.append(0, np.cumsum(stored.sum(axis=1)))
    return csr_array((values, np.c_[leaders, followers][stored], starts), (len(leaders), layout.size))


def _at_edge(layout: Layout, flat: Array, margin: float) -> Array:
    """[size]: the entries with no room to move. A probability needs more than `margin`."""
    return _rooms(layout, flat) <= margin * layout.mask_of(lambda d: d.is_share)


def interior_directions(layout: Layout, theta: Arrays) -> csr_array:
    """[direction, size]: a basis of the moves that keep fixes, sums, symmetry and the entries on a boundary."""
    flat = layout.flatten(theta)[0]
    return _basis(layout, *_direction_entries(layout, flat, _at_edge(layout, flat, 1e-8)))


def count_free(layout: Layout) -> int:
    """The dimension of the parameter space, given the fixes."""
    count = 0
    for name, domain in layout.domains.items():
        fixed, values, copies = layout.fixed[name], layout.fixed_values[name], 1
        if fixed.any():
            value = domain.hold(domain.neutral(fixed, values)[None], fixed, values)
        else:  # its blocks are alike, so one is counted
            block = fixed.shape[fixed.ndim - domain.rank :]
            fixed, copies = np.zeros(block, bool), math.prod(fixed.shape[: fixed.ndim - domain.rank])
            value = domain.neutral(fixed, np.zeros(block))[None]
        at_edge = domain.room(value) <= 1e-12 * domain.is_share
        count += copies * int(domain.directions(value, ~fixed & ~at_edge)[0].sum())
    return count


def jittered(layout: Layout, theta: Arrays, rng: np.random.Generator, strength: float) -> Arrays:
    """Theta with its bounded parameters moved at random, away from any boundary. `strength` is at most 1."""
    return layout.hold(
        {name: layout.domains[name].jittered(theta[name], layout.fixed[name], rng, strength) for name in theta}
    )


def outside_domains(layout: Layout, flat: Array) -> Array:
    """[size]: the estimated entries that are not strictly inside their domains. A covariance counts as a whole."""
    return layout.mask_of() & layout.by_domain(lambda domain, value: domain.is_outside(value), flat).astype(bool)


def with_forced_entries(layout: Layout, flat: Array, boundary: Array) -> Array:
    """With the entries that cannot move while those are held, such as the last of a simplex whose others are 0."""
    before, after = (np.hstack(_direction_entries(layout, flat, held)) for held in (np.zeros_like(boundary), boundary))
    forced = np.setdiff1d(before, after)
    return boundary | np.isin(np.arange(layout.size), forced)


def boundary_entries(engine: Engine, flat: Array, worth: float, sample: Engine | None = None) -> Array:
    """[size]: the entries that are on a boundary, or can go ten times nearer to one at no cost.

    EM only approaches a boundary, so the value alone does not tell. `worth` is the weight of one observation. A cost
    that is plain on a `sample` is not measured on the whole.
    """
    layout = engine.layout
    boundary = outside_domains(layout, flat)
    for name, low, high in engine.prior_bounds:
        value = flat[layout.slices[name]]
        room = np.minimum(value - low.ravel(), high.ravel() - value)
        boundary[layout.slices[name]] |= room < _ON_A_BOUND * (1 + np.abs(value))
    probes = [probe for probe in _probes(layout, flat) if not boundary[probe[0]].any()]
    (value,), _ = engine.evaluate(layout.unflatten(flat[None]))
    surface = Surface(engine, sample)
    for batch in (probes[start : start + _BATCH] for start in range(0, len(probes), _BATCH)):
        trials = np.repeat(flat[None], len(batch), axis=0)
        for trial, (_, at, values) in zip(trials, batch, strict=True):
            trial[at] = values()
        gains, slack = surface.gains(flat, value, trials) / worth, _MOST_COST + 1e-13 * abs(value) / worth
        for (entries, _, _), costless in zip(batch, (gains > -slack) & (gains < _MOST_GAIN), strict=True):
            boundary[entries] |= costless
    return np.asarray(boundary & layout.mask_of())


def _probes(layout: Layout, flat: Array) -> Iterator[tuple[Array, Array, Callable[[], Array]]]:
    """For each test of a boundary: the entries tested, their block, and its values when ten times nearer to it."""
    free, shares = layout.mask_of(), layout.mask_of(lambda d: d.is_share)
    for block, path in layout.approaches(flat, lambda d: not d.is_unconstrained):
        entries = block[path.entries]
        if free[entries].all() and (path.distance < _NEAR_EDGE or not shares[entries].any()):
            # A single number with no upper bound can also have run off to infinity.
            for factor in (0.1,) if block.ndim or shares[block] else (0.1, 10):
                yield entries, block, partial(path.scaled, factor)
