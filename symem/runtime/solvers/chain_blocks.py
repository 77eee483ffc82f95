"""The scaled forward and backward recursions, vectorised over blocks of rows.

Each block's rows are multiplied into one K × K matrix. A tree over those gives the messages that enter every block,
and then all blocks are swept side by side. A blocked array is [row in the block, S, ..., block].
"""

from dataclasses import dataclass

import numpy as np

from ..arrays.sharing import side_by_side
from ..arrays.special import quick_exp
from ..schema import Array

# With no transition below this, underflow changes no posterior by more than exp(EXP_CUTOFF) / TRANSITION_FLOOR³.
TRANSITION_FLOOR = 1e-90

# Evidence [S, T], and three arrays [S, K, T]: the smoothed and filtered probabilities, and smoothed over predicted.
Sweeps = tuple[Array, Array, Array, Array]

# The entries that one step handles: enough to pay for a call, and not a power of two, whose strides clash in the cache.
_STEP_CELLS = 50_000
_LONGEST_BLOCK = 24
_DEAREST_PRODUCT = 60_000  # beyond this S·K³, a block's product costs more than a Python step for every row


@dataclass
class _BlockRun:
    """Adjacent blocks that are handled together."""

    rows: slice
    blocks: slice
    top: Array  # [L, S, B]: the log scale that was taken out of the emissions
    emission: Array  # [L, S, K, B]
    link: Array  # the transitions: [S, K, K], or [L, S, K, K, B]
    first: list[Array | None]  # for each of the L, a mask [B], or None where it is all false

    def ahead(self, row: int, messages: Array) -> Array:
        """Carry messages [S, I, K, B] over the transition into a row."""
        if self.link.ndim > 3:
            return np.einsum("sijb,sjkb->sikb", messages, self.link[row])
        carried = self.link.mT[:, None] @ messages
        if (first := self.first[row]) is not None:
            np.copyto(carried, messages.sum(axis=2, keepdims=True), where=first)
        return carried

    def behind(self, row: int, ratio: Array) -> Array:
        """Carry a row's ratio [S, K, B] back to the row before it."""
        if self.link.ndim > 3:
            return np.einsum("sjkb,skb->sjb", self.link[row], ratio)
        carried = self.link @ ratio
        if (first := self.first[row]) is not None:
            np.copyto(carried, 1.0, where=first)
        return carried


def blocked_sweeps(node: Array, transition: Array, first: Array) -> Sweeps:
    """Smooth a chain whose transitions, at most 1, are raised to the floor here.

    Where they vary by row they are already 1 on first rows.
    """
    n_slices, n_states, rows = node.shape
    cells = n_slices * n_states**2
    link = np.maximum(transition, TRANSITION_FLOOR)
    length = min(max(cells * rows // _STEP_CELLS, 4), _LONGEST_BLOCK, rows)
    if cells * n_states > _DEAREST_PRODUCT:
        length = rows
    width = length * max(_STEP_CELLS // cells, 64)
    # Fresh memory is dear, so each run's emissions wait where its ratios will go.
    store = np.empty((n_slices, n_states, rows + -rows % length))
    # A step shrinks a product by no more than the least transition.
    period = max(int(np.log(TRANSITION_FLOOR) / np.log(np.fmin.reduce(link, axis=None, initial=1e-3))), 1)

    def prepare(at: int) -> tuple[_BlockRun, Array]:
        run = _block_run(node, link, first, slice(at, at + width), length, store)
        return run, _run_products(run, period) if length < rows else np.empty((n_slices, n_states, n_states, 1))

    runs, products = zip(*side_by_side(prepare, range(0, rows, width)), strict=True)
    before, after = _entering_messages(np.concatenate(products, axis=-1))
    result = np.empty((n_slices, rows)), np.empty(node.shape), np.empty(node.shape), store[..., :rows]

    def sweep(run: _BlockRun) -> None:
        parts = _sweep_run(run, before[..., run.blocks], after[..., run.blocks])
        for whole, part in zip(result, parts, strict=True):
            write_from_blocks(whole[..., run.rows], part)

    side_by_side(sweep, runs)
    return result


def in_blocks(array: Array, length: int, padding: float) -> Array:
    """[..., T] as a contiguous [length, ..., block]."""
    whole, rest = divmod(array.shape[-1], length)
    blocked = np.empty((length, *array.shape[:-1], whole + (rest > 0)), array.dtype)
    by_block = blocked.transpose(*range(1, blocked.ndim), 0)
    by_block[..., :whole, :] = array[..., : whole * length].reshape(*array.shape[:-1], whole, length)
    if rest:
        by_block[..., whole, :rest], by_block[..., whole, rest:] = array[..., -rest:], padding
    return blocked


def write_from_blocks(array: Array, blocked: Array) -> None:
    """Undo `in_blocks`, into an array whose last axis is contiguous."""
    length = len(blocked)
    whole, rest = divmod(array.shape[-1], length)
    by_block = blocked.transpose(*range(1, blocked.ndim), 0)
    array[..., : whole * length].reshape(*array.shape[:-1], whole, length)[...] = by_block[..., :whole, :]
    if rest:
        array[..., -rest:] = by_block[..., whole, :rest]


def _block_run(node: Array, link: Array, first: Array, rows: slice, length: int, store: Array) -> _BlockRun:
    nodes = in_blocks(node[..., rows], length, 0.0)
    blocks = slice(rows.start // length, rows.stop // length)
    top, emission = nodes.max(axis=2), store[..., rows].reshape(*node.shape[:2], length, -1).transpose(2, 0, 1, 3)
    quick_exp(np.subtract(nodes, top[:, :, None], out=emission), reuse=True)
    link = link[..., 0] if link.shape[-1] == 1 else in_blocks(link[..., rows], length, 1.0)
    masks = [mask if np.count_nonzero(mask) else None for mask in in_blocks(first[rows], length, True)]
    return _BlockRun(rows, blocks, top, emission, link, masks)


def _run_products(run: _BlockRun, period: int) -> Array:
    """The matrix [S, K, K, B] from the state before each block to its last state, rescaled every `period` rows."""
    length, n_slices, n_states, n_blocks = run.emission.shape
    products = np.broadcast_to(np.eye(n_states)[..., None], (n_slices, n_states, n_states, n_blocks)).copy()
    for row in range(length):
        products = run.ahead(row, products)
        products *= run.emission[row, :, None]
        if (length - 1 - row) % period == 0:
            products *= 1 / products.sum(axis=(1, 2), keepdims=True)
    return products


def _entering_messages(products: Array) -> tuple[Array, Array]:
    """For each block, the filtered probabilities just before it, and the backward message at its last row."""
    n_slices, n_states, _, n_blocks = products.shape
    before, after = np.ones((2, n_slices, n_states, n_blocks)) / n_states
    if n_blocks == 1:
        return before, after
    paired = n_blocks // 2
    left, right = products[..., : 2 * paired : 2], products[..., 1::2]
    joined = products[..., ::2].copy()
    joined[..., :paired] = np.einsum("sijb,sjkb->sikb", left, right)
    joined *= 1 / joined.sum(axis=(1, 2), keepdims=True)
    before[..., ::2], outer_after = _entering_messages(joined)
    before[..., 1::2] = np.einsum("sjb,sjkb->skb", before[..., : 2 * paired : 2], left)
    after[..., 1::2], after[..., -1] = outer_after[..., :paired], outer_after[..., -1]
    after[..., : 2 * paired : 2] = np.einsum("sjkb,skb->sjb", right, outer_after[..., :paired])
    return before / before.sum(axis=1, keepdims=True), after / after.sum(axis=1, keepdims=True)


def _sweep_run(run: _BlockRun, before: Array, after: Array) -> Sweeps:
    """Both recursions within every block."""
    filtered, states, ratio = np.empty((3, *run.emission.shape))
    scale = np.empty(run.top.shape)
    for row in range(len(ratio)):
        before = np.multiply(run.ahead(row, before[:, None])[:, 0], run.emission[row], out=filtered[row])
        inverse = 1 / np.add.reduce(before, axis=1, out=scale[row])[:, None]
        before *= inverse
        np.multiply(run.emission[row], inverse, out=ratio[row])
    after = after / (before * after).sum(axis=1, keepdims=True)
    for row in reversed(range(len(ratio))):
        np.multiply(filtered[row], after, out=states[row])
        ratio[row] *= after
        after = run.behind(row, ratio[row])
    return np.log(scale) + run.top, states, filtered, ratio
