"""`forward_backward` and `gaussian_chain`, with their loops over the rows in machine code."""

import numpy as np

from ...runtime.arrays.sharing import large_empty, side_by_side
from ...runtime.schema import Array
from ...runtime.solvers.chain_blocks import TRANSITION_FLOOR, Sweeps
from ...runtime.solvers.chains import Chain, forward_backward, smooth_chain
from ...runtime.solvers.gaussian import Moments, align_chain_blocks, gaussian_chain
from .elementwise import quick_exp
from .recursions_discrete import sweeps_kernel
from .recursions_gaussian import smoother_kernel

# Beyond these, a row's arithmetic outweighs a Python step, and its matrices are too large for a thread's stack.
_MOST_STATES, _MOST_DIMENSIONS = 128, 64
_PIECE_ROWS, _MARGIN = 1 << 16, 1 << 10
_AGREEMENT = 1e-13  # relative, in every state


def native_forward_backward(node: Array, pair: Array, first: Array) -> Chain:
    """As `runtime.chains.forward_backward`."""
    if max(node.shape[-2], *pair.shape[-3:-1]) > _MOST_STATES:
        return forward_backward(node, pair, first)
    return smooth_chain(node, pair, first, _sweeps, quick_exp)


def native_gaussian_chain(precision: Array, coupling: Array, shift: Array) -> Moments:
    """As `runtime.gaussian.gaussian_chain`. A sequence has the same log_volume, spread otherwise over its rows."""
    precision, coupling, shift = align_chain_blocks(precision, coupling, shift)
    *lead, size, rows = shift.shape
    if size > _MOST_DIMENSIONS or shift.size == 0:
        return gaussian_chain(precision, coupling, shift)
    moments = np.empty(shift.shape), np.empty(precision.shape), np.empty(precision.shape), np.empty((*lead, rows))
    arrays = [
        np.require(array, requirements="A").reshape(-1, *array.shape[len(lead) :])
        for array in (precision, coupling, shift, *moments)
    ]
    strides = np.array([(*array.strides, 0, 0)[:4] for array in arrays], np.int64) // shift.itemsize
    smoother_kernel(size)(len(arrays[0]), rows, *_addresses(strides, *arrays))
    return moments


def _sweeps(node: Array, transition: Array, first: Array) -> Sweeps:
    """A long chain is smoothed in fixed pieces, side by side, if it soon forgets where it began.

    The messages that enter each piece come from a short window about the cut. They are exact if the pieces on either
    side reproduce them, and otherwise the chain is smoothed in one piece.
    """
    chain = [np.ascontiguousarray(array) for array in (first, node, transition)]
    rows, cuts = len(first), np.arange(_PIECE_ROWS, len(first) - _MARGIN, _PIECE_ROWS)
    if len(cuts) and _agree(guessed := _about(cuts, _MARGIN, *chain), _about(cuts, _MARGIN // 2, *chain)):
        links = np.maximum(transition[..., cuts] if transition.shape[-1] > 1 else transition, TRANSITION_FLOOR)
        after = np.where(first[cuts], 1.0, np.einsum("sjkc,skc->sjc", links, guessed[1]))
        result = _in_pieces([0, *cuts.tolist(), rows], guessed[0], after, *chain)
        if _agree(guessed, (result[2][..., cuts - 1], result[3][..., cuts])):
            return result
    return _in_pieces([0, rows], node[..., :0], node[..., :0], *chain)


def _about(cuts: Array, margin: int, first: Array, node: Array, transition: Array) -> tuple[Array, Array]:
    """From the rows within a margin of each cut, the filtered probabilities before it and the ratios after it."""
    rows = (cuts[:, None] + np.arange(-margin, margin)).ravel()
    first, node = first[rows], node.take(rows, axis=-1)
    first[:: 2 * margin] = True
    transition = transition.take(rows, axis=-1) if transition.shape[-1] > 1 else transition
    _, _, filtered, ratio = _in_pieces([0, len(rows)], node[..., :0], node[..., :0], first, node, transition)
    return filtered[..., margin - 1 :: 2 * margin], ratio[..., margin :: 2 * margin]


def _agree(one: tuple[Array, Array], other: tuple[Array, Array]) -> bool:
    return all((np.abs(a - b) <= _AGREEMENT * a).all() for a, b in zip(one, other, strict=True))


def _in_pieces(edges: list[int], before: Array, after: Array, first: Array, node: Array, transition: Array) -> Sweeps:
    """`before` and `after` [S, K, cut] are the forward and backward messages at the row before each inner edge."""
    n_slices, n_states, rows = node.shape
    entering = np.ones((len(edges) - 1, n_slices, 2, n_states))
    entering[1:, :, 0], entering[:-1, :, 1] = np.moveaxis(before, -1, 0), np.moveaxis(after, -1, 0)
    result = large_empty((n_slices, rows)), large_empty(node.shape), large_empty(node.shape), large_empty(node.shape)
    kernel = sweeps_kernel(n_states, transition.shape[-1] > 1)

    def smooth(n: int) -> None:
        kernel(n_slices, rows, edges[n], edges[n + 1], *_addresses(first, entering[n], node, transition, *result))

    side_by_side(smooth, range(len(entering)))
    return result


def _addresses(*arrays: Array) -> list[int]:
    return [array.ctypes.data for array in arrays]
