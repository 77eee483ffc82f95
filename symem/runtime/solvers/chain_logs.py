"""Chain recursions wholly in logs: slower than scaling, and safe at any range. Arrays have one leading axis, S."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from ..arrays.special import quick_exp
from ..schema import LOG_ZERO, Array
from .chain_blocks import in_blocks, write_from_blocks

# How paths combine along an axis: by `_log_total` for sums, and by the maximum for the best one.
_Combine = Callable[[Array, int], Array]

_DEAREST_LOG_PRODUCT = 4096  # beyond this S·K³, a block's product costs more than a Python step for every row
_PIECE_ENTRIES = 1 << 19


@dataclass(frozen=True)
class LogPairs:
    """The posterior of pairs of states, which is ∝ exp(before[j, t] + pair[j, k, t or 1] + after[k, t])."""

    before: Array
    pair: Array
    after: Array
    first: Array

    def pieces(self, masked: bool = True) -> Iterator[tuple[slice, Array]]:
        """A few rows at a time, with their pairs [S, K, K, row]. On first rows those are 0 if `masked`."""
        width = max(_PIECE_ENTRIES // self.pair[..., 0].size, 1)
        for start in range(0, len(self.first), width):
            span = slice(start, start + width)
            pairs = self.before[:, :, None, span] + (self.pair if self.pair.shape[-1] == 1 else self.pair[..., span])
            pairs[..., self.first[span]] = 0
            pairs += self.after[:, None, :, span]
            pairs -= pairs.max(axis=(1, 2), keepdims=True)
            pairs = quick_exp(pairs)
            pairs /= pairs.sum(axis=(1, 2), keepdims=True)
            pairs[..., self.first[span] & masked] = 0
            yield span, pairs


def smooth_in_logs(node: Array, pair: Array, first: Array) -> tuple[Array, Array, LogPairs]:
    """The evidence [S, T], and the posteriors of states [S, K, T] and of pairs."""
    node, pair, top = _levelled(node, pair)
    forward, evidence = _filter_in_logs(node, pair, first, _log_total)
    mirrored = np.roll(pair, -1, axis=-1)[..., ::-1].swapaxes(1, 2)
    backward = _filter_in_logs(node[..., ::-1], mirrored, np.roll(first, -1)[::-1], _log_total)[0][..., ::-1]

    pairs = LogPairs(np.roll(forward, 1, axis=-1), pair, backward, first)
    states = np.concatenate([piece.sum(axis=1) for _, piece in pairs.pieces(masked=False)], axis=-1)
    return evidence + top, states, pairs


def best_path(node: Array, pair: Array, first: Array) -> Array:
    """The most likely states [S, T]."""
    node, pair, _ = _levelled(node, pair)
    score = _filter_in_logs(node, pair, first, np.maximum.reduce)[0]
    # choice[k, t] is the best state at t, given k at t + 1.
    onward, last = np.roll(pair, -1, axis=-1), np.roll(first, -1)
    choice = np.zeros(node.shape, np.min_scalar_type(node.shape[1]))
    best = np.full(node.shape, -np.inf)
    for state in range(node.shape[1]):
        candidate = score[:, state, None] + onward[:, state]
        np.maximum(choice, (candidate > best) * choice.dtype.type(state), out=choice)
        np.maximum(best, candidate, out=best)
    choice[..., last] = score[..., last].argmax(axis=1)[:, None]
    return _follow_choices(choice)


def _follow_choices(choice: Array) -> Array:
    """Trace back through choice [S, K, T], which is constant at the last row, by composing adjacent rows."""
    n_slices, _, rows = choice.shape
    if rows == 1:
        return choice[:, 0].astype(np.intp)
    paired = rows // 2
    joined = choice[..., ::2].copy()
    joined[..., :paired] = np.take_along_axis(joined[..., :paired], choice[..., 1::2], axis=1)
    path = np.zeros((n_slices, rows + 1), np.intp)
    path[:, :rows:2] = _follow_choices(joined)
    path[:, 1:rows:2] = np.take_along_axis(choice[..., 1::2], path[:, None, 2::2], axis=1)[:, 0]
    return path[:, :rows]


def _levelled(node: Array, pair: Array) -> tuple[Array, Array, Array]:
    """node [S, K, T] less its maximum over K, pair, and that maximum [S, T]. −∞ becomes `LOG_ZERO`."""
    node = np.maximum(node, LOG_ZERO)
    top = node.max(axis=1)
    return node - top[:, None], np.maximum(pair, LOG_ZERO), top


def _log_total(values: Array, axis: int) -> Array:
    top = np.maximum.reduce(values, axis, keepdims=True)
    # A term this far below the largest is lost to rounding anyway.
    terms = np.exp(np.maximum(values - top, -50.0))
    return np.log(np.add.reduce(terms, axis)) + top.squeeze(axis)


def _filter_in_logs(node: Array, pair: Array, first: Array, combine: _Combine) -> tuple[Array, Array]:
    """The normalised forward messages [S, K, T], and each row's normaliser [S, T]."""
    n_slices, n_states, rows = node.shape
    length = math.isqrt(rows) + 1
    longest = int(np.diff(np.flatnonzero(first), append=rows).max())
    # If a sequence begins in every block, no block's last message depends on what entered it.
    forgetful = longest <= length or n_slices * n_states**3 > _DEAREST_LOG_PRODUCT
    if forgetful:
        length = max(length, longest)
    nodes, firsts = in_blocks(node, length, 0.0), in_blocks(first, length, True)
    pairs = in_blocks(pair, length, 0.0) if pair.shape[-1] > 1 else np.broadcast_to(pair, (length, *pair.shape))
    n_blocks = firsts.shape[1]

    def advance(messages: Array, row: int) -> Array:
        carried = combine(messages[:, :, :, None] + pairs[row, :, None], 2)
        return np.where(firsts[row], 0.0, carried) + nodes[row, :, None]

    messages = np.zeros((n_slices, 1, n_states, n_blocks))
    if n_blocks > 1:
        products = messages if forgetful else messages + LOG_ZERO * (1 - np.eye(n_states)[..., None])
        for row in range(length):
            products = advance(products, row)
            products -= products.max(axis=(1, 2), keepdims=True)
        for block in range(n_blocks - 1):
            product, restarts = products[..., block], firsts[:, block].any()
            leaving = product[:, 0] if restarts else combine(messages[:, 0, :, block, None] + product, 1)
            leaving = leaving - leaving.max(axis=1, keepdims=True)
            messages[:, 0, :, block + 1] = leaving
        messages -= combine(messages, 2)[:, :, None]

    scales = np.empty((length, n_slices, n_blocks))
    for row in range(length):
        messages = advance(messages, row)
        scales[row] = combine(messages[:, 0], 1)
        messages -= scales[row, :, None, None]
        nodes[row] = messages[:, 0]
    forward, evidence = np.empty(node.shape), np.empty((n_slices, rows))
    write_from_blocks(forward, nodes)
    write_from_blocks(evidence, scales)
    return forward, evidence
