"""A Newton step on the objective itself, for parameters that Q cannot move (ECME: Liu and Rubin, 1994)."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ..schema import Array, Arrays, is_sound
from .arrowhead import Arrowhead
from .ascent import Ascent
from .systems import System

_DIFFERENCE = 1e-6
_BACKTRACKS = 15
_RESOLUTION = 1e-14  # of the objective, relative to its size


def likelihood_step(
    system: System, theta: Arrays, height: Callable[[Arrays], Array], score: Callable[[Arrays], list[Array]], limit: int
) -> Arrays:
    """The system's unknowns, at values where the objective `height` is no lower. The Hessian is from differences.

    `score` gives the gradient by each unknown. It is asked for at most `limit` values of the parameters side by side.
    """
    vector = system.packed(theta)
    count, size = len(vector), system.size
    unit = np.abs(system.jacobian(vector).diagonal())
    lengths = _DIFFERENCE * np.where(unit == 1, np.maximum(np.abs(vector), 1e-2), 1.0)
    points = np.concatenate([vector, *(system.moved(vector, lengths * one) for one in np.eye(size))])
    slopes = []
    for at in np.array_split(np.arange(len(points)), -(-len(points) // limit)):
        there = {name: value[at % count] for name, value in theta.items()} | system.unpacked(points[at])
        slopes.append(system.vector(score(there), len(at))[..., None, :] @ system.jacobian(points[at]).blocks[0])
    gradient, *nearby = np.concatenate(slopes).reshape(size + 1, *vector.shape)
    matrix = (gradient[..., None] - np.stack(nearby, axis=-1)) / lengths[..., None, :]
    step = Ascent().step(Arrowhead(((matrix + matrix.mT) / 2,)), gradient)

    start, gain = height(theta), (step * gradient).sum(axis=(1, 2))
    trying = is_sound(start)
    for length in 0.25 ** np.arange(_BACKTRACKS):
        trying = trying & (gain * length > _RESOLUTION * (1 + np.abs(start)))
        if not trying.any():
            break
        trial = system.moved(vector, step * (length * trying)[:, None, None])
        found = height(theta | system.unpacked(trial))
        rose = trying & is_sound(found) & (found >= start)
        vector, trying = np.where(rose[:, None, None], trial, vector), trying & ~rose
    return system.unpacked(vector)
