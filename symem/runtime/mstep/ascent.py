"""Solving A·step = g for a stack of symmetric systems that may be badly scaled, indefinite or singular."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ..arrays.cholesky import cholesky_or_nan
from ..schema import Array

Along = Callable[[Array], Array]  # A times some directions, formed from the rows and not from A

_DOUBTFUL = 1e-8  # an eigenvalue of the scaled system below this has lost half its digits
_NULL = 1e-13
_NULL_WHEN_WHITENED = 1e-10
_LARGE = 48  # unknowns, from which it pays to try a Cholesky factor first


class Ascent:
    """Steps that raise a quadratic model. Along a direction that the data do not determine, the step is 0.

    A covariate far from 0 makes A singular to working precision although the data determine every direction. Such a
    system is formed again in the basis of A's eigenvectors, scaled to whiten it, and its rank is judged there.
    """

    def __init__(self) -> None:
        self.whitened = False  # whether that has ever recovered a direction
        self.undetermined: Array = np.zeros(0, dtype=bool)  # the unknowns in a null direction, at the last solve
        self._known_null = 0

    def step(self, matrix: Array, gradient: Array, along: Along | None = None) -> Array:
        """`matrix` is [..., P, P] and `gradient` [..., P]. An unknown with no curvature stays where it is."""
        size = gradient.shape[-1]
        sound = np.asarray(np.isfinite(matrix).all(axis=(-2, -1)) & np.isfinite(gradient).all(axis=-1))
        diagonal = np.abs(np.diagonal(matrix, axis1=-2, axis2=-1))
        live = sound[..., None] & (diagonal > 1e-290)
        scale = np.where(live, diagonal, np.inf) ** -0.5
        scaled = (
            np.where(sound[..., None, None], matrix, 0) * scale[..., None] * scale[..., None, :]
            + np.eye(size) * ~live[..., None]
        )
        gradient = np.where(live, gradient, 0)
        self.undetermined = np.zeros_like(live)
        if size == 1:
            return gradient * scale**2
        if size >= _LARGE and (np.diagonal(cholesky_or_nan(scaled), axis1=-2, axis2=-1) ** 2 > 100 * _DOUBTFUL).all():
            return scale * np.linalg.solve(scaled, (scale * gradient)[..., None])[..., 0]

        values, vectors = np.linalg.eigh(scaled)
        values, basis = np.abs(values), vectors * scale[..., None]
        doubtful = int((values < _DOUBTFUL).sum(axis=-1).max())
        null = values < _NULL * size
        if along is not None and doubtful and (self.whitened or doubtful > self._known_null):
            white = self._whiten(basis / np.sqrt(np.maximum(values, 1e-16))[..., None, :], live, along)
            if (white[2].sum(axis=-1) < (values < _DOUBTFUL).sum(axis=-1)).any():
                self.whitened, (values, basis, null) = True, white
            else:
                self._known_null = doubtful
        shares = np.abs(basis) * np.sqrt(np.where(live, diagonal, 0))[..., None]
        self.undetermined = (null[..., None, :] & (shares > 1e-4 * shares.max(axis=-2, keepdims=True))).any(axis=-1)
        return (basis @ np.where(null, 0, (gradient[..., None, :] @ basis)[..., 0, :] / values)[..., None])[..., 0]

    @staticmethod
    def _whiten(basis: Array, live: Array, along: Along) -> tuple[Array, Array, Array]:
        """The eigenvalues and eigenvectors of the system in a basis, and which eigenvalues are only rounding."""
        dead = ~(basis != 0).any(axis=-2) & ~live.all(axis=-1, keepdims=True)
        # The same product at another scale differs only by rounding, which measures it.
        one, other = (
            np.nan_to_num(basis.mT @ along(basis * factor), posinf=0, neginf=0) / factor for factor in (1.0, 1.37)
        )
        values, vectors = np.linalg.eigh((one + one.mT) / 2 + np.eye(live.shape[-1]) * dead[..., None])
        noise = (np.abs(vectors) * (np.abs(one - other) @ np.abs(vectors))).sum(axis=-2)
        return np.abs(values), basis @ vectors, np.abs(values) < np.maximum(_NULL_WHEN_WHITENED, 1000 * noise)


def bounded_step(ascent: Ascent, matrix: Array, gradient: Array, below: Array, above: Array) -> Array:
    """The maximum of a concave quadratic with below <= step <= above, by walking to one bound after another."""
    step = np.zeros_like(gradient)
    for _ in range(2 * gradient.shape[-1] + 1):
        slope = gradient - (matrix @ step[..., None])[..., 0]
        free = ~(((step <= below) & (slope <= 0)) | ((step >= above) & (slope >= 0)))
        while True:
            move = ascent.step(matrix * free[..., None] * free[..., None, :], slope)
            stuck = free & (((step <= below) & (move < 0)) | ((step >= above) & (move > 0)))
            if not stuck.any():
                break
            free &= ~stuck
        room = np.where(move < 0, below - step, above - step) / np.where(move == 0, np.nan, move)
        length = np.fmin(np.fmin.reduce(room, axis=-1, keepdims=True), 1)
        step = np.where(room <= length, np.where(move < 0, below, above), step + length * move)
        if (length == 1).all() and (move * slope).sum() <= 1e-14 * (step * gradient).sum():
            break
    return step
