"""Two moves of a coupled normal posterior that make EM much faster. Each raises the bound, so neither can go downhill.

The first finds the coefficients β together with the latents' means, by generalised least squares, and moves the means
there. The second is parameter expansion (Liu, Rubin and Wu, 1998): each latent u whose prior is closed under scaling
becomes A u, where A maximises the expected log joint less that prior. The plain M-step then does the rest.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...schema import Array
from .blocks import Coupling, Part, Posteriors, Precision, PrecisionBlock, stacks
from .schur import times

# Added to unit diagonals, so that a step is not made of rounding along a direction that the data leave open.
_COEFFICIENT_DAMPING, _SCALE_DAMPING = 1e-11, 1e-9
_NEGLIGIBLE = 1e-13  # a latent's mean square, in units of its sampling variance, below which it is not shrunk further
_SMALLEST_SCALE = 0.03


@np.errstate(all="ignore")
def coupled_expansion(arrays: Sequence[Any], coefficients: int, *scalings: str) -> tuple[Array, ...]:
    """The moved means, and then the moved covariances.

    `scalings` says of each latent whether A is `none`, `one` number, a number for `each` entry, or a `matrix`.
    `arrays` has the posteriors; for each latent that is scaled, its own block of Λ without its prior; and for each of
    the `coefficients`, where it is free, the gradient at u = 0, its block of Λ with each latent and with each of them.
    """
    found: Posteriors = arrays[0]
    coupling, lead, given = found.coupling, found.lead, iter(arrays[1:])
    rests = {n: stacks(next(given), lead, a, a) for n, a in enumerate(coupling.parts) if scalings[n] != "none"}
    rows = [[next(given) for _ in range(2 + len(coupling.parts) + coefficients)] for _ in range(coefficients)]
    regression = _Coefficients(coupling, lead, rows) if rows else None
    means, covariances = [], []
    for at, (precision, shifts, mean) in enumerate(zip(found.precisions, found.shifts, found.means, strict=True)):
        if regression:
            shifts, mean = regression.moved(at, precision, shifts, mean)
        blocks = [
            rests[block.a][at] if block.link is None and block.a == block.b and block.a in rests else values
            for block, values in zip(coupling.blocks, precision.blocks, strict=True)
        ]
        scales = _Scales(coupling, scalings).best(blocks, shifts, mean, precision.covariances)
        means.append([_scaled(scale, values) for scale, values in zip(scales, mean, strict=True)])
        pairs = zip(coupling.blocks, precision.covariances, strict=True)
        covariances.append([_scaled(scales[b.a], _scaled(scales[b.b], values.mT).mT) for b, values in pairs])
    return *found.laid_out(means, found.latents), *found.laid_out(covariances, found.pairs)


def _step(matrix: Array, gradient: Array, diagonal: Array, moving: Array, damping: float) -> Array:
    """Towards the maximum of a concave quadratic, along the `moving` entries; 0 if it cannot be found."""
    from scipy.linalg.lapack import dposv

    step, at = np.zeros(len(gradient)), np.flatnonzero(moving & (diagonal > 0))
    if len(at):
        scale = diagonal[at] ** -0.5
        scaled = matrix[np.ix_(at, at)] * scale * scale[:, None] + damping * np.eye(len(at))
        _, solved, failed = dposv(scaled, gradient[at] * scale)
        step[at] = solved * scale if not failed and np.isfinite(solved).all() else 0
    return step


def _counted(coupling: Coupling, latent: int, values: Array, members: Array | slice = slice(None)) -> Array:
    """Some members' blocks, times their copies."""
    copies = coupling.pattern.families[coupling.parts[latent].family].copies
    return values if copies is None else values * copies[members, None, None]


class _Coefficients:
    """With K = Λ⁻¹ Λ_uβ, the step is δ = (Λ_ββ − Λ_βu K)⁻¹ (g − Λ_βu m), and the means move by −K δ."""

    def __init__(self, coupling: Coupling, lead: tuple[int, ...], rows: list[list[Array]]) -> None:
        own, count = [Part(0, np.shape(row[0]), slice(0), shared=True) for row in rows], len(coupling.parts)
        pairs = list(zip(own, rows, strict=True))
        self._coupling, self._free = coupling, np.concatenate([np.ravel(row[0]) > 0 for row in rows])
        self._gradient = np.concatenate([stacks(row[1], lead, c) for c, row in pairs], axis=2)[:, 0, :, 0]
        self._links = [
            np.concatenate([stacks(row[2 + n], lead, part, c) for c, row in pairs], axis=3)
            for n, part in enumerate(coupling.parts)
        ]
        lines = [[stacks(row[2 + count + n], lead, c, d)[:, 0] for n, d in enumerate(own)] for c, row in pairs]
        self._precision: Array = np.block(lines)

    def moved(
        self, at: int, precision: Precision, shifts: list[Array], means: list[Array]
    ) -> tuple[list[Array], list[Array]]:
        """The shifts and the means at the best coefficients."""
        coupling, links = self._coupling, [link[at] for link in self._links]
        solved = precision.factor.solve(coupling.joined(links))
        gains = [solved[part.family][:, part.span] for part in coupling.parts]
        matrix, gradient = self._precision[at], self._gradient[at]
        for n, (link, gain, mean) in enumerate(zip(links, gains, means, strict=True)):
            flat = _counted(coupling, n, link).reshape(-1, len(gradient)).T
            matrix, gradient = matrix - flat @ gain.reshape(-1, len(gradient)), gradient - flat @ mean.ravel()
        step = _step(matrix, gradient, np.diag(self._precision[at]), self._free, _COEFFICIENT_DAMPING)[:, None]
        return (
            [shift - link @ step for shift, link in zip(shifts, links, strict=True)],
            [mean - gain @ step for mean, gain in zip(means, gains, strict=True)],
        )


class _Scales:
    """With R the precision less the scaled priors, A maximises hᵀA m − ½ tr(R A E[uuᵀ] Aᵀ), which is quadratic in it.

    The unknowns are the entries of each A, those on its diagonal, or one number for the whole diagonal.
    """

    def __init__(self, coupling: Coupling, scalings: Sequence[str]) -> None:
        self._coupling, self._scalings = coupling, scalings
        self._sizes = [math.prod(part.shape) for part in coupling.parts]
        counts = [
            {"none": 0, "one": 1, "each": q, "matrix": q * q}[k] for k, q in zip(scalings, self._sizes, strict=True)
        ]
        self._spans = [slice(end - count, end) for end, count in zip(np.cumsum(counts), counts, strict=True)]

    def best(self, blocks: list[Array], shifts: list[Array], means: list[Array], spreads: list[Array]) -> list[Array]:
        """Each latent's A: a matrix, or its diagonal as a vector."""
        coupling, spans, count = self._coupling, self._spans, self._spans[-1].stop
        matrix, gradient = np.zeros((count, count)), np.zeros(count)
        for n, (shift, mean) in enumerate(zip(shifts, means, strict=True)):
            gradient[spans[n]] += self._slope(n, _counted(coupling, n, shift), mean)
        for block, rest, spread in zip(coupling.blocks, blocks, spreads, strict=True):
            a, b = block.a, block.b
            if self._scalings[a] == self._scalings[b] == "none":
                continue
            rest = _counted(coupling, a, rest, block.rows)
            second = spread + means[a][block.rows] * means[b][block.columns].mT
            curvature = self._curvature(block, rest, second)
            gradient[spans[a]] -= self._slope(a, rest, second)
            matrix[spans[a], spans[b]] += curvature
            if block.link is not None or a != b:
                gradient[spans[b]] -= self._slope(b, rest.mT, second.mT)
                matrix[spans[b], spans[a]] += curvature.T
        diagonal = np.diag(matrix)
        step = _step(matrix, gradient, diagonal, (diagonal > _NEGLIGIBLE) | (gradient > 0), _SCALE_DAMPING)
        # Any part of the step is uphill too. A scale of exactly 0 would end the fit, as the next E-step divides by it.
        scales = self._after(step)
        smallest = min(np.abs(np.linalg.eigvals(scale) if scale.ndim == 2 else scale).min() for scale in scales)
        return scales if smallest > _SMALLEST_SCALE else self._after((1 - 2 * _SMALLEST_SCALE) * step)

    def _after(self, step: Array) -> list[Array]:
        return [
            np.eye(size) + step[span].reshape(size, size)
            if kind == "matrix"
            else np.ones(size) + (0 if kind == "none" else step[span])
            for kind, size, span in zip(self._scalings, self._sizes, self._spans, strict=True)
        ]

    def _slope(self, latent: int, left: Array, right: Array) -> Array:
        """Σ left × rightᵀ over the members, at a latent's unknowns."""
        if self._scalings[latent] == "matrix":
            return np.tensordot(left, right, axes=([0, 2], [0, 2])).ravel()
        return self._tied(latent, np.einsum("erk,erk->r", left, right))

    def _curvature(self, block: PrecisionBlock, rest: Array, second: Array) -> Array:
        """Σ R[r, r′] E[uuᵀ][c, c′] over the members, at the unknowns (r, c) of one latent and (r′, c′) of the other."""
        (c, left), (d, right) = (
            (other, own + other) if self._scalings[n] == "matrix" else (own, own)
            for n, (own, other) in ((block.a, "rc"), (block.b, "sd"))
        )
        whole = np.einsum(f"ers,e{c}{d}->{left}{right}", rest, second)
        flat = whole.reshape(math.prod(whole.shape[: len(left)]), -1)
        return self._tied(block.b, self._tied(block.a, flat).T).T

    def _tied(self, latent: int, values: Array) -> Array:
        kind = self._scalings[latent]
        return values[:0] if kind == "none" else values.sum(axis=0, keepdims=True) if kind == "one" else values


def _scaled(scale: Array, blocks: Array) -> Array:
    return times(scale, blocks) if scale.ndim == 2 else scale[:, None] * blocks
