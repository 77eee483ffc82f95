"""The directions in which the parameters can move, and the entries that cannot move because they lie on a boundary."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..runtime.engine import Engine
from ..runtime.parameters.domains import is_positive_definite
from ..runtime.parameters.layout import Layout
from ..runtime.schema import Array, is_sound
from ..runtime.solvers.gaussian import invert_covariance

_ON_A_WALL = 1e-7  # the barrier of a prior's bound leaves an estimate nearer than this
_NEAR_EDGE = 0.01  # of a probability
_MOST_COST = 1e-6  # of going nearer to a boundary, for an entry that counts as on it
_MOST_GAIN = 0.05  # a larger one means that the entry is simply not at its maximum
_BATCH = 256


def own_entries(layout: Layout) -> Array:
    """[size]: the entries that are estimated, without the upper triangles of covariances."""
    masks = {name: ~fixed for name, fixed in layout.fixed.items()}
    masks = {name: np.tril(mask) if layout.domains[name] == "covariance" else mask for name, mask in masks.items()}
    return layout.flatten({name: mask[None] for name, mask in masks.items()})[0].astype(bool)


def entry_names(layout: Layout, mask: Array) -> list[str]:
    """Such as `mu[0]`, for each flat entry where the mask holds."""
    masks = layout.unflatten(mask[None])
    return [layout.entry_name(name, tuple(at)) for name in masks for at in np.argwhere(masks[name][0]).tolist()]


def blocks(layout: Layout, *domains: str) -> Iterator[Array]:
    """The flat positions of each simplex, covariance matrix or single number of these domains."""
    for name, positions in layout.unflatten(np.arange(layout.size)[None]).items():
        if layout.domains[name] in domains:
            rank = {"simplex": 1, "covariance": 2}.get(layout.domains[name], 0)
            yield from positions.reshape(-1, *positions.shape[positions.ndim - rank :])


def free_directions(layout: Layout, flat: Array, held: Array) -> tuple[Array, Array, Array]:
    """Directions [size, P] that keep the constraints and leave `held` alone; the size of what each moves; its room.

    A simplex's entries trade with its largest one, and the two halves of a covariance move together.
    """
    moving = layout.mask_of(*layout.domains.values()) & ~held
    found: list[tuple[dict[int, float], float]] = []
    for name, span in layout.slices.items():
        value = flat[span]
        room = {"real": np.full(value.shape, np.inf), "positive": value, "probability": np.minimum(value, 1 - value)}
        if layout.domains[name] in room:
            rooms = enumerate(room[layout.domains[name]], span.start)
            found += [({at: 1.0}, distance) for at, distance in rooms if moving[at]]
    for row in (row[moving[row]] for row in blocks(layout, "simplex") if moving[row].any()):
        largest = row[np.argmax(flat[row])]
        found += [({at: 1.0, largest: -1.0}, flat[at]) for at in row if at != largest]
    for block in (block for block in blocks(layout, "covariance") if moving[block].any()):
        spread = np.sqrt(np.abs(np.diag(invert_covariance(flat[block])[0])))
        for d, e in np.argwhere(np.tril(moving[block])):
            found.append(({block[d, e]: 1.0, block[e, d]: 1.0}, 0.5 / (spread[d] * spread[e])))
    directions = np.zeros((layout.size, len(found)))
    for column, (changes, _) in enumerate(found):
        directions[list(changes), column] = list(changes.values())
    sizes = np.array([max(abs(flat[at]) for at in changes) for changes, _ in found])
    return directions, sizes, np.array([distance for _, distance in found])


def outside_domains(layout: Layout, flat: Array) -> Array:
    """[size]: the estimated entries that are not strictly inside their domains. A covariance counts as a whole."""
    outside = layout.mask_of("positive", "probability", "simplex") & (flat <= 0)
    outside |= layout.mask_of("probability") & (flat >= 1)
    for block in blocks(layout, "covariance"):
        outside[block] = not is_positive_definite(flat[block])
    return np.asarray(outside & layout.mask_of(*layout.domains.values()))


def with_forced_entries(layout: Layout, boundary: Array) -> Array:
    """With the last entry of each simplex whose others are all at 0."""
    boundary, free = boundary.copy(), layout.mask_of("simplex")
    for row in (row[free[row]] for row in blocks(layout, "simplex")):
        if len(row) > 1 and np.count_nonzero(~boundary[row]) == 1:
            boundary[row] = True
    return boundary


def boundary_entries(engine: Engine, flat: Array, worth: float) -> Array:
    """[size]: the entries that are on a boundary, or can go ten times nearer to one at no cost.

    EM only approaches a boundary, so the value alone does not tell. `worth` is the weight of one observation.
    """
    layout = engine.layout
    boundary = outside_domains(layout, flat)
    for name, low, high in engine.walls:
        value = flat[layout.slices[name]]
        room = np.minimum(value - low.ravel(), high.ravel() - value)
        boundary[layout.slices[name]] |= room < _ON_A_WALL * (1 + np.abs(value))
    probes = [probe for probe in _probes(layout, flat) if not boundary[probe[0]].any()]
    (value,), _ = engine.evaluate(layout.unflatten(flat[None]))
    for batch in (probes[start : start + _BATCH] for start in range(0, len(probes), _BATCH)):
        trials = np.repeat(flat[None], len(batch), axis=0)
        for trial, (_, at, values) in zip(trials, batch, strict=True):
            trial[at] = values
        heights = engine.evaluate(layout.unflatten(trials))[0]
        gains, slack = (heights - value) / worth, _MOST_COST + 1e-13 * abs(value) / worth
        for (entries, _, _), costless in zip(
            batch, is_sound(heights) & (gains > -slack) & (gains < _MOST_GAIN), strict=True
        ):
            boundary[entries] |= costless
    return np.asarray(boundary & layout.mask_of(*layout.domains.values()))


def _probes(layout: Layout, flat: Array) -> Iterator[tuple[Any, Any, Any]]:
    """The entries in question, those to change so as to bring them nearer to a boundary, and their new values."""
    for at in np.flatnonzero(layout.mask_of("positive")):
        yield from ((at, at, flat[at] * factor) for factor in (0.1, 10))
    for at in np.flatnonzero(layout.mask_of("probability") & (np.minimum(flat, 1 - flat) < _NEAR_EDGE)):
        yield at, at, 0.1 * flat[at] + 0.9 * np.round(flat[at])
    free = layout.mask_of("simplex", "covariance")
    for row in (row[free[row]] for row in blocks(layout, "simplex") if free[row].any()):
        largest = row[np.argmax(flat[row])]
        for at in row[(flat[row] < _NEAR_EDGE) & (row != largest)]:
            yield at, np.array([at, largest]), np.array([0.1 * flat[at], flat[largest] + 0.9 * flat[at]])
    for block in blocks(layout, "covariance"):
        matrix = flat[block]
        if free[block].all() and is_positive_definite(matrix):
            sd = np.sqrt(np.diag(matrix))
            roots, vectors = np.linalg.eigh(matrix / np.outer(sd, sd))
            yield block, block, matrix - 0.9 * roots[0] * np.outer(sd * vectors[:, 0], sd * vectors[:, 0])
            for stretch in 1 - (1 - 0.1**0.5) * np.eye(len(matrix)):
                yield block, block, matrix * np.outer(stretch, stretch)
