"""Gaussian posteriors from their precision: of independent units, and along a chain.

Leading axes broadcast. A matrix that is not positive definite gives NaN in its own slice, and nothing raises.
"""

import math
from contextlib import suppress

import numpy as np

from ..schema import Array

Moments = tuple[Array, Array, Array, Array]

HALF_LOG_TWO_PI = math.log(2 * math.pi) / 2


@np.errstate(all="ignore")
def invert_covariance(matrix: Array) -> tuple[Array, Array]:
    """The inverse [..., D, D] and the log-determinant [...] of symmetric matrices [..., D, D]."""
    root, log_root = _inverse_root(np.asarray(matrix, float)[..., None])
    return root[..., 0].mT @ root[..., 0], -2 * log_root[..., 0]


@np.errstate(all="ignore")
def gaussian_posterior(precision: Array, shift: Array) -> tuple[Array, Array, Array]:
    """The moments of each unit's density ∝ exp(shift·u - u'Pu/2).

    From precision [..., Q, Q, n or 1] and shift [..., Q, n]: the mean [..., Q, n], the covariance, shaped as the
    precision, and log_volume [..., n or 1] = Q/2 log 2π - logdet(P)/2.
    """
    root, log_root = _inverse_root(precision)
    covariance = _block_product(_flipped(root), root)
    return _block_apply(covariance, shift), covariance, shift.shape[-2] * HALF_LOG_TWO_PI + log_root


@np.errstate(all="ignore")
def gaussian_chain(precision: Array, coupling: Array, shift: Array) -> Moments:
    """The moments of the density ∝ exp(Σ shift[t]·u[t] - u[t]'P[t]u[t]/2 - u[t-1]'C[t]u[t]): a Kalman smoother.

    From precision and coupling [..., Q, Q, T], with the coupling 0 on each sequence's first row, and shift [..., Q, T]:
    the mean [..., Q, T], the covariance [..., Q, Q, T], cross[..., a, b, t] = Cov(u[t-1, a], u[t, b]), and log_volume
    [..., T]. Only the sum of log_volume over a sequence has a meaning: QT/2 log 2π - logdet(its whole precision)/2.
    """
    return _cyclic_reduction(*align_chain_blocks(precision, coupling, shift))


def align_chain_blocks(precision: Array, coupling: Array, shift: Array) -> tuple[Array, Array, Array]:
    """Float views of the three arrays, with the same leading axes and rows."""
    *lead, size, rows = np.broadcast_shapes(precision[..., 0, :].shape, coupling[..., 0, :].shape, shift.shape)
    return (
        np.broadcast_to(np.asarray(precision, float), (*lead, size, size, rows)),
        np.broadcast_to(np.asarray(coupling, float), (*lead, size, size, rows)),
        np.broadcast_to(np.asarray(shift, float), (*lead, size, rows)),
    )


def _cyclic_reduction(precision: Array, coupling: Array, shift: Array) -> Moments:
    """Integrate out all odd rows at once, solve the chain of even rows that is left, and fill the odd ones in."""
    size, rows = shift.shape[-2:]
    if rows <= 1:
        mean, covariance, log_volume = gaussian_posterior(precision, shift)
        return mean, covariance, np.zeros_like(covariance), log_volume
    n_odd, n_inner = rows // 2, (rows - 1) // 2  # an inner odd row has a neighbour on its right too
    root, log_root = _inverse_root(precision[..., 1::2])
    left = _block_product(root, _flipped(coupling[..., 1::2]))
    right = _block_product(root[..., :n_inner], coupling[..., 2::2])
    pull = _block_apply(root, shift[..., 1::2])

    even_precision, even_shift = precision[..., ::2].copy(), shift[..., ::2].copy()
    even_precision[..., :n_odd] -= _block_product(_flipped(left), left)
    even_precision[..., 1:] -= _block_product(_flipped(right), right)
    even_shift[..., :n_odd] -= _block_apply(_flipped(left), pull)
    even_shift[..., 1:] -= _block_apply(_flipped(right), pull[..., :n_inner])
    even_coupling = np.zeros_like(even_precision)
    even_coupling[..., 1:] -= _block_product(_flipped(left[..., :n_inner]), right)

    even = _cyclic_reduction(even_precision, even_coupling, even_shift)
    odd_mean, odd_covariance, with_left, with_right = _odd_moments(root, left, right, pull, even)
    cross = np.zeros(precision.shape)
    cross[..., 1::2], cross[..., 2::2] = _flipped(with_left), with_right
    log_volume = _interleave(even[3], size * HALF_LOG_TWO_PI + log_root)
    return _interleave(even[0], odd_mean), _interleave(even[1], odd_covariance), cross, log_volume


def _odd_moments(root: Array, left: Array, right: Array, pull: Array, even: Moments) -> Moments:
    """The odd rows' mean and covariance, and their covariance with the row before and with the row after.

    Given its neighbours, an odd row is root'(pull - left·before - right·after + standard normal noise).
    """
    n_odd, n_inner = left.shape[-1], right.shape[-1]
    even_mean, even_covariance, across = even[0], even[1], even[2][..., 1:]
    spread = _flipped(root)
    left, right = -_block_product(spread, left), -_block_product(spread[..., :n_inner], right)

    mean = _block_apply(spread, pull) + _block_apply(left, even_mean[..., :n_odd])
    mean[..., :n_inner] += _block_apply(right, even_mean[..., 1:])
    with_left = _block_product(left, even_covariance[..., :n_odd])
    with_left[..., :n_inner] += _block_product(right, _flipped(across))
    with_right = _block_product(left[..., :n_inner], across) + _block_product(right, even_covariance[..., 1:])
    covariance = _block_product(spread, root) + _block_product(with_left, _flipped(left))
    covariance[..., :n_inner] += _block_product(with_right, _flipped(right))
    return mean, (covariance + _flipped(covariance)) / 2, with_left, with_right


def _interleave(even: Array, odd: Array) -> Array:
    both = np.empty((*even.shape[:-1], even.shape[-1] + odd.shape[-1]))
    both[..., ::2], both[..., 1::2] = even, odd
    return both


def _inverse_root(matrix: Array) -> tuple[Array, Array]:
    """R [..., Q, Q, n], the inverse of the lower Cholesky factor, so that R'R inverts the matrix; and log det R."""
    size = matrix.shape[-2]
    # LAPACK is called once a matrix, and numpy's loops once a column.
    if size > 2 and matrix.size < 16 * size**3:
        with suppress(np.linalg.LinAlgError):
            factor = np.linalg.cholesky(np.moveaxis(matrix, -1, -3))
            diagonal = np.diagonal(factor, axis1=-2, axis2=-1)[..., None]
            # With a unit diagonal, pivoting does not depend on the variables' units.
            root = np.linalg.inv(factor / diagonal) / diagonal.mT
            return np.moveaxis(root, -3, -1), -np.log(diagonal[..., 0]).sum(-1)
    return _inverse_root_by_columns(matrix)


def _inverse_root_by_columns(matrix: Array) -> tuple[Array, Array]:
    factor, root = np.empty(matrix.shape), np.zeros(matrix.shape)
    log_root = np.zeros(matrix[..., 0, 0, :].shape)
    for j in range(matrix.shape[-2]):
        column, known = matrix[..., j:, j, :], factor[..., j, :j, :]
        if j:
            column = column - _block_apply(factor[..., j:, :j, :], known)
        scale = 1 / np.sqrt(np.where(column[..., :1, :] > 0, column[..., :1, :], np.nan))
        factor[..., j + 1 :, j, :] = column[..., 1:, :] * scale
        root[..., j, j : j + 1, :] = scale
        if j:
            root[..., j, :j, :] = _block_apply(_flipped(root[..., :j, :j, :]), known) * -scale
        log_root += np.log(scale[..., 0, :])
    return root, log_root


def _flipped(blocks: Array) -> Array:
    return blocks.swapaxes(-3, -2)


def _block_product(left: Array, right: Array) -> Array:
    if left.shape[-2] == 1:
        return left * right
    return np.einsum("...abt,...bct->...act", left, right)


def _block_apply(blocks: Array, vectors: Array) -> Array:
    if blocks.shape[-2] == 1:
        return blocks[..., 0, :] * vectors
    if blocks.shape[-1] == 1:
        return blocks[..., 0] @ vectors
    return np.einsum("...abt,...bt->...at", blocks, vectors)
