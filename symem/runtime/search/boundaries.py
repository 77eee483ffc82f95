"""Finding estimates on a boundary or at infinity, where the objective is flat outwards and falls inwards."""

from collections.abc import Iterator
from itertools import compress

import numpy as np

from ..domains.domain import Approach
from ..parameters.layout import Layout
from ..schema import Array
from .starts import pass_work
from .surface import Quadratic, Sites, Surface

SHRINK, GROW = 0.1, 10.0
INFINITE = 1e100  # stands in a result for an update of x / 0, as −1e100 does for log 0
_PROBE_WORK = 10_000_000
_LEVEL, _FALL = 1e-3, 0.05  # in the objective, per unit of weight
_WEAK, _RETURN_STEPS = 1e-3, 3
_UNBOUNDED = 1e3  # a squared coefficient of variation


def boundary_gains(surface: Surface, flat: Array, origin: Array, value: float, factor: float) -> dict[str, float]:
    """By label, the gain ℓ(scaled) − `value` of each scale that can be multiplied by `factor` with no loss.

    A scale is a positive entry, or a direction of a covariance. `flat` and `origin` [size] are the estimate and its
    start. Each test is a pass over the data, so on large data only the scales that have moved most that way are tested.
    """
    layout = surface.layout
    affordable, among = _PROBE_WORK // pass_work(surface.engine), np.ones(layout.size, dtype=bool)
    numbers = np.flatnonzero(layout.mask_of(lambda domain: domain.is_scale and not domain.rank) & (flat > 0))
    among[numbers[np.argsort(-np.log(flat / origin)[numbers] / np.log(factor))[max(affordable, 4) + 1 :]]] = False
    paths = list(layout.approaches(flat, lambda domain: domain.is_scale, among))
    if len(paths) > affordable:
        began = {p.label: p.distance for _, p in layout.approaches(origin, lambda domain: domain.is_scale, among)}
        moved = np.array([np.log(p.distance / began.get(p.label, p.distance)) / np.log(factor) for _, p in paths])
        paths = [paths[n] for n in np.argsort(-moved)[: max(affordable, 4)] if moved[n] > 1]

    def gains(paths: list[tuple[Array, Approach]], by: float) -> Array:
        trials = np.repeat(flat[None], len(paths), axis=0)
        for trial, (block, path) in zip(trials, paths, strict=True):
            trial[block] = path.scaled(by)
        return surface.gains(flat, value, layout.flatten(layout.hold(layout.unflatten(trials))))

    unit, first = min(surface.weight, 1.0), gains(paths, factor)
    slack, found = 1e-6 * unit + 1e-12 * abs(value), {p.label: float(g) for (_, p), g in zip(paths, first, strict=True)}
    near = first > -max(_LEVEL * unit, slack)
    paths, first = list(compress(paths, near)), first[near]
    # The shorter ways tell an interior maximum from a higher one further on.
    rises = np.min([first, gains(paths, factor**0.5), gains(paths, factor**0.05)], axis=0) >= -slack
    # Far out, rounding may exceed the slack, but there the objective is all but level both ways.
    rises[~rises] = np.abs(gains(list(compress(paths, ~rises)), 1 / factor)) < _LEVEL * unit
    paths = list(compress(paths, rises))
    # An entry that the objective does not depend on, as in an empty component, is not heading anywhere.
    matters = np.abs(gains(paths, factor**-12)) > slack
    return {path.label: found[path.label] for _, path in compress(paths, matters)}


def ends_of_scales(surface: Surface, flat: Array, origin: Array, value: float) -> tuple[list[str], list[str]]:
    """The positive entries, and directions of covariances, that go to zero; and those that go to infinity."""
    layout = surface.layout
    shrinking, growing = (boundary_gains(surface, flat, origin, value, factor) for factor in (SHRINK, GROW))
    if both := shrinking.keys() & growing.keys():
        # Far out the objective is level both ways, and further out it is only rounding. The way come tells the end.
        began, now = (
            {p.label: p.distance for _, p in layout.approaches(at, lambda d: d.is_scale)} for at in (origin, flat)
        )
        for label in both:
            change = now[label] / began.get(label, 1.0)
            del (growing if (now[label] if 0.01 < change < 100 else change) < 1 else shrinking)[label]
    numbers = layout.mask_of(lambda domain: domain.is_scale and not domain.rank)
    zeros, infinite = (_entry_names(layout, numbers & (flat == end)) for end in (0, INFINITE))
    return [*zeros, *shrinking], list(dict.fromkeys([*infinite, *growing]))


def unbounded(surface: Surface, sites: Sites, model: Quadratic) -> Array:
    """[point, entry]: whether Var θ / θ² of a real entry, or Var log θ of a positive one, exceeds `_UNBOUNDED`."""
    variance = (_directions(surface, sites, model) ** 2 / model.curvatures[..., None]).sum(axis=1)
    real = surface.layout.mask_of(lambda domain: domain.is_place) & (sites.flat != 0)
    positive = surface.layout.mask_of(lambda domain: domain.is_scale and not domain.rank)
    return np.asarray(
        real & ((variance == 0) | (variance > _UNBOUNDED * sites.flat**2)) | positive & (variance > _UNBOUNDED)
    )


def diverging(surface: Surface, flat: Array, value: float, model: tuple[Sites, Quadratic] | None) -> list[str]:
    """The entries that go to infinity, alone or together, as under separation. `model` has the whole Hessian there."""
    layout = surface.layout
    free = layout.to_free(layout.unflatten(flat[None]))
    sites = Sites(flat[None], free, *np.zeros((4, *free.shape), dtype=bool))
    names: dict[str, None] = {}
    cuts = layout.mask_of(lambda domain: domain.is_place and domain.in_logs)  # they move as real entries do
    for moves, reach in _flat_directions(surface, flat, model):
        # Level near at hand and further on, whichever the way, and falling on the opposite side.
        moves = np.concatenate([moves, -moves])
        for stretch in (1.0, 3.0, -reach):
            trials = surface.points(sites, np.zeros(len(moves), dtype=int), moves * stretch * ~cuts)
            trials += moves * stretch * cuts
            gain = surface.gains(flat, value, trials) / surface.weight
            moves = moves[gain > -_LEVEL * min(stretch / reach, 1) ** 2 if stretch > 0 else gain < -_FALL]
        if len(moves):
            share = np.abs(moves / np.where(surface.logs & ~cuts, 1.0, flat))
            names |= dict.fromkeys(_entry_names(layout, (share > 0.1).sum(axis=0) > 0))
        if names:
            break
    return list(names)


def _flat_directions(
    surface: Surface, flat: Array, model: tuple[Sites, Quadratic] | None
) -> Iterator[tuple[Array, float]]:
    """Batches of directions [n, entry] in which the objective may be flat.

    With each comes the multiple of the step at which the objective must have fallen, in the opposite direction.
    """
    layout = surface.layout
    real = layout.mask_of(lambda domain: domain.is_place) & (flat != 0)
    affordable = _PROBE_WORK // pass_work(surface.engine)
    if model is None:
        if real.any():
            typical = layout.by_domain(lambda _, size: np.full(size.shape, np.median(size) + 1e-300), np.abs(flat))
            order = np.flatnonzero(real)[np.argsort(-np.abs(flat / typical)[real])]
            yield flat * (np.arange(len(flat)) == order[: min(max(affordable // 8, 2), 100), None]), 1.0
            yield (flat * real)[None], 1.0
        return
    directions = _directions(surface, *model)[0]
    factor = directions / np.sqrt(model[1].curvatures[0])[:, None]  # of the estimates' covariance
    unmeasured, loose = real & ~factor.any(axis=0), unbounded(surface, *model)[0]
    if (wide := real & loose).any():
        relative = np.clip(factor[:, wide] / np.abs(flat[wide]), -1e6, 1e6)
        roots, vectors = np.linalg.eigh(relative.T @ relative)
        span, together = vectors[:, roots > _UNBOUNDED], flat * unmeasured
        together[wide] += np.abs(flat[wide]) * (span @ (np.sign(flat[wide]) @ span))
        yield np.vstack([flat * (np.arange(len(flat)) == np.flatnonzero(wide)[:, None]), together]), 1.0
    weak = directions[model[1].curvatures[0] < _WEAK]
    if (wide := real & loose | real & _takes_part(weak, directions)).any():
        # Inputs far from 0 spoil the Hessian. From twice as far out, EM undoes only the part that costs something.
        theta = layout.unflatten((flat + flat * wide)[None])
        for _ in range(_RETURN_STEPS):
            theta = surface.engine.step(theta)[1]
        yield np.vstack([flat * real, flat * wide, np.nan_to_num(layout.flatten(theta) - flat) * wide]), 1.0
    if np.count_nonzero(wide := loose & ~real) > 1:
        move, way = np.zeros(len(flat)), np.linalg.svd(factor[:, wide], full_matrices=False)[2][0]
        move[wide] = way / np.abs(way).max()
        yield move[None], 25.0


def _directions(surface: Surface, sites: Sites, model: Quadratic) -> Array:
    """The model's, with the changes in an ordered vector's own entries for those in the logs of its gaps."""
    cuts = surface.layout.mask_of(lambda domain: domain.is_place and domain.in_logs)
    if not cuts.any():
        return model.directions
    points, count, size = model.directions.shape
    at, moves = np.repeat(np.arange(points), count), model.directions.reshape(-1, size)
    ahead, behind = (surface.points(sites, at, moves * side).reshape(points, count, size) for side in (0.1, -0.1))
    return np.where(cuts, (ahead - behind) / 0.2, model.directions)


def _takes_part(some: Array, directions: Array) -> Array:
    """[entry]: whether `some` of the directions [direction, entry] hold a fair share of its movement."""
    return np.asarray((some**2).sum(axis=0) > 0.01 * (directions**2).sum(axis=0))


def _entry_names(layout: Layout, mask: Array) -> list[str]:
    masks = layout.unflatten(mask[None])
    return [layout.entry_name(name, tuple(at)) for name in masks for at in np.argwhere(masks[name][0]).tolist()]
