"""Solving A·step = g for a stack of symmetric systems that may be badly scaled, indefinite or singular."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ..arrays.cholesky import cholesky_or_nan
from ..schema import Array
from .arrowhead import Arrowhead, over_levels

Along = Callable[[Array], Array]  # A times some directions, formed from the rows and not from A
Solver = Callable[[Array], Array]  # the steps for gradients [..., P, M]

_DOUBTFUL = 1e-8  # an eigenvalue of the scaled system below this has lost half its digits
_FLAT = 1e-290
_NULL = 1e-13
_NULL_WHEN_WHITENED = 1e-10
_LARGE = 48**2  # entries in a stack of systems, from which it pays to try a Cholesky factor first


class Ascent:
    """Steps that raise a quadratic model. Along a direction that the data do not determine, the step is 0.

    A covariate far from 0 makes A singular to working precision although the data determine every direction. Such a
    system is formed again in the basis of A's eigenvectors, scaled to whiten it, and its rank is judged there.
    """

    def __init__(self) -> None:
        self.whitened = self._ever_whitened = False  # whether that recovered a direction at the last solve, or at any
        self.undetermined: Array = np.zeros(0, dtype=bool)  # the unknowns in a null direction, at the last solve
        self._known_null: dict[int, int] = {}  # by the rank of the stack, which tells the levels' blocks from the rest

    def step(self, matrix: Arrowhead, gradient: Array, along: Along | None = None) -> Array:
        """`gradient` is [S, batch, P]. An unknown with no curvature stays where it is."""
        self.whitened = False
        sound = np.isfinite(matrix.total() + gradient.sum(axis=-1))
        if not sound.all():
            matrix = matrix.among(np.broadcast_to(sound[..., None], gradient.shape))
        diagonal = np.abs(matrix.diagonal())
        columns = np.where(diagonal > _FLAT, gradient, 0)[..., None]
        if matrix.own is None:
            solve, nulls = self._solver(matrix.blocks[0], diagonal, along)
            self.undetermined = _involved(nulls, diagonal)
            return solve(columns)[..., 0]
        return self._by_level(matrix, diagonal, columns, along)[..., 0]

    def _by_level(self, matrix: Arrowhead, diagonal: Array, gradient: Array, along: Along | None) -> Array:
        """Each level's unknowns are eliminated, which leaves the Schur complement as the system of the shared ones."""
        (corner, local, border), own, shared = matrix.blocks, matrix.own, matrix.shared

        def within_levels(directions: Array) -> Array:
            assert along is not None
            none = np.zeros((*corner.shape[:-1], directions.shape[-1]))
            return along(matrix.joined(none, directions))[:, :, own]

        solve_own, own_nulls = self._solver(local, diagonal[..., own], along and within_levels)
        following = -solve_own(border)  # how a level's unknowns best follow each shared one

        def whole(directions: Array) -> Array:
            return matrix.joined(directions, following @ directions[:, :, None])

        def reduced(slopes: Array) -> Array:
            return slopes[:, :, shared] + over_levels(following, slopes[:, :, own])

        solve, nulls = self._solver(
            corner + over_levels(border, following),
            diagonal[..., shared],
            along and (lambda directions: reduced(along(whole(directions)))),
            summed=diagonal.shape[-1],
        )
        self.undetermined = _involved(whole(nulls), diagonal)
        self.undetermined[..., own] |= _involved(own_nulls, diagonal[..., own])
        step = whole(solve(reduced(gradient)))
        step[:, :, own] += solve_own(gradient[:, :, own])
        return step

    def _solver(self, matrix: Array, diagonal: Array, along: Along | None, summed: int = 0) -> tuple[Solver, Array]:
        """The solver of a dense system, and its null directions [..., P, M]. It is scaled by this `diagonal`.

        A Schur complement has the rounding of the `summed` unknowns that went into it.
        """
        size, live = diagonal.shape[-1], diagonal > _FLAT
        scale = np.where(live, diagonal, np.inf)[..., None] ** -0.5
        if size == 1 and not summed:
            return lambda slopes: slopes * scale**2, scale[..., :0]
        scaled = matrix * scale * scale.mT + np.eye(size) * ~live[..., None]
        pivots = np.diagonal(cholesky_or_nan(scaled), axis1=-2, axis2=-1) if scaled.size >= _LARGE else np.zeros(1)
        if (pivots**2 > 100 * _DOUBTFUL).all():
            return lambda slopes: scale * np.linalg.solve(scaled, scale * slopes), scale[..., :0]

        values, vectors = np.linalg.eigh(scaled)
        values, basis = np.abs(values), vectors * scale
        doubtful = int((values < _DOUBTFUL).sum(axis=-1).max())
        null = values < _NULL * max(size, min(summed, 1000))
        if along is not None and doubtful and (self._ever_whitened or doubtful > self._known_null.get(matrix.ndim, 0)):
            white = self._whiten(basis / np.sqrt(np.maximum(values, 1e-16))[..., None, :], live, along)
            if (white[2].sum(axis=-1) < (values < _DOUBTFUL).sum(axis=-1)).any():
                self.whitened = self._ever_whitened = True
                values, basis, null = white
            else:
                self._known_null[matrix.ndim] = doubtful
        inverse = 1 / np.where(null, np.inf, values)[..., None]
        nulls = basis * null[..., None, :] if null.any() else scale[..., :0]
        return lambda slopes: basis @ (basis.mT @ slopes * inverse), nulls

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


def _involved(nulls: Array, diagonal: Array) -> Array:
    """The unknowns that have a share in any of some directions [..., P, M]."""
    if not nulls.size:
        return np.zeros(diagonal.shape, dtype=bool)
    shares = np.abs(nulls) * np.sqrt(diagonal)[..., None]
    return np.asarray((shares > 1e-4 * shares.max(axis=-2, keepdims=True)).any(axis=-1))


def bounded_step(ascent: Ascent, matrix: Arrowhead, gradient: Array, below: Array, above: Array) -> Array:
    """The step s [..., P] that maximises gᵀs − ½ sᵀAs with below ≤ s ≤ above, by an active-set method."""
    step = np.zeros_like(gradient)
    for _ in range(2 * gradient.shape[-1] + 1):
        slope = gradient - matrix.times(step[..., None])[..., 0]
        free = ~(((step <= below) & (slope <= 0)) | ((step >= above) & (slope >= 0)))
        while True:
            move = ascent.step(matrix.among(free), slope)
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
