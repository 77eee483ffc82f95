"""Inference along a chain of discrete states, from log potentials that need not be normalised.

node[..., k, t] scores state k at row t, and pair[..., j, k, t or 1] links state j at t - 1 to k at t. Sequences lie end
to end: first[t] is 1 on the first row of each, where `pair` is ignored. Leading axes broadcast.

Scaling alone can lose a state for good, and nothing local shows that it will matter later. So the scaled recursions
run on a chain whose transitions are raised to `TRANSITION_FLOOR`. That chain loses nothing, and it gives the posterior
chance that a raised transition was used, which bounds the error. Where this leak is not far below rounding error, the
sequence is done again in logs.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from ..arrays.sharing import side_by_side
from ..arrays.special import quick_exp
from ..arrays.tensors import contract
from ..schema import LOG_ZERO, Array
from .chain_blocks import TRANSITION_FLOOR, Sweeps, blocked_sweeps
from .chain_logs import LogPairs, best_path, smooth_in_logs
from .factored import Factored

_LEAK_LIMIT = 1e-20
_PAIR_TILE = 1 << 17


@dataclass(frozen=True)
class Chain(Factored):
    """The posterior of a chain. As an array, it is that of pairs: p(j at t - 1, k at t), with 0 on first rows."""

    evidence: Array  # [..., T]: adds up, over a sequence's rows, to its log normaliser
    states: Array  # [..., K, T]
    # The pairwise posterior is kept in factors: filtered[j, t - 1] * transition[j, k, t] * ratio[k, t].
    filtered: Array
    transition: Array
    ratio: Array
    first: Array
    # The slices and rows that were done in logs, and their pairs. The factors give 0 in place of these.
    in_logs: tuple[Array, Array, LogPairs] | None = None

    @property
    def nbytes(self) -> int:
        return 3 * self.states.nbytes + self.transition.nbytes

    def _pairs_in_logs(self) -> Iterator[tuple[Array, Array]]:
        """A few of those rows at a time, and their pairs [..., K, K, row]."""
        if self.in_logs:
            (slices, rows, pairs), lead = self.in_logs, self.states.shape[:-2]
            for span, piece in pairs.pieces():
                every = np.zeros((math.prod(lead), *piece.shape[1:]))
                every[slices] = piece
                yield rows[span], every.reshape(*lead, *piece.shape[1:])

    @np.errstate(all="ignore")
    def whole(self) -> Array:
        pairs = np.roll(self.filtered, 1, axis=-1)[..., None, :] * self.transition
        pairs *= self.ratio[..., None, :, :]
        pairs[..., self.first] = 0
        for rows, piece in self._pairs_in_logs():
            pairs[..., rows] += piece
        return pairs

    @np.errstate(all="ignore")
    def totals(self, weight: Array) -> Array:
        n_states, rows = self.states.shape[-2:]
        weight = np.broadcast_to(weight, (*np.shape(weight)[:-1], rows))
        totals = np.zeros((*np.broadcast_shapes(weight.shape[:-1], self.states.shape[:-2]), n_states, n_states))
        width = max(_PAIR_TILE * rows // self.states.size, 512)

        def over(start: int) -> Array:
            stop = min(start + width, rows)
            before = self.filtered[..., start - 1 : stop - 1]
            after = self.ratio[..., start:stop] * np.where(self.first[start:stop], 0, weight[..., None, start:stop])
            if self.transition.shape[-1] == 1:
                return contract("jt,kt->jk", before, after) * self.transition[..., 0]
            return np.einsum("...jt,...jkt,...kt->...jk", before, self.transition[..., start:stop], after)

        totals += sum(side_by_side(over, range(1, rows, width)))
        for done, piece in self._pairs_in_logs():
            totals += np.einsum("...jkt,...t->...jk", piece, weight[..., done])
        return totals


def forward_backward(node: Array, pair: Array, first: Array) -> Chain:
    """The posterior of every state and pair. An impossible sequence has unsound evidence, and finite states."""
    return smooth_chain(node, pair, first, blocked_sweeps, quick_exp)


@np.errstate(all="ignore")
def viterbi(node: Array, pair: Array, first: Array) -> Array:
    """The most likely state at every row, jointly: [..., T]."""
    lead, node, pair, first = _flat_chain(node, pair, first)
    return best_path(node, pair, first).reshape(*lead, len(first))


@np.errstate(all="ignore")
def smooth_chain(
    node: Array,
    pair: Array,
    first: Array,
    sweeps: Callable[[Array, Array, Array], Sweeps],
    exp: Callable[[Array], Array],
) -> Chain:
    """`forward_backward`, given equivalents of `blocked_sweeps` and `quick_exp`."""
    lead, node, pair, first = _flat_chain(node, pair, first)
    top = np.maximum(pair.max(axis=(1, 2)), LOG_ZERO)
    transition = exp(pair - top[:, None, None])
    evidence, states, filtered, ratio = sweeps(node, transition, first)
    starts = np.flatnonzero(first)
    at_starts = evidence[:, starts]
    evidence += top
    evidence[:, starts] = at_starts
    chain = Chain(evidence, states, filtered, transition, ratio, first)
    raised = transition.min(axis=(1, 2, 3)) < TRANSITION_FLOOR
    if raised.any():
        chain = _without_leaks(chain, raised, node, pair)

    def unflatten(array: Array) -> Array:
        return array.reshape(*lead, *array.shape[1:])

    return Chain(
        unflatten(evidence),
        unflatten(states),
        unflatten(filtered),
        unflatten(transition),
        unflatten(ratio),
        first,
        chain.in_logs,
    )


def _flat_chain(node: Array, pair: Array, first: Array) -> tuple[tuple[int, ...], Array, Array, Array]:
    """The leading shape; node [S, K, T]; pair [S, K, K, T or 1], finite on first rows; and first, as booleans."""
    node, pair, first = np.asarray(node, float), np.asarray(pair, float), np.asarray(first) != 0
    first[0] = True
    if pair.strides[-1] == 0:
        pair = pair[..., :1]
    if pair.shape[-1] == len(first):
        pair = np.where(first, 0.0, pair)
    *lead, n_states, rows = np.broadcast_shapes(
        node.shape, pair[..., 0, :].shape, pair[..., 0, :, :].shape, first.shape
    )
    links = (n_states, n_states, pair.shape[-1])
    node = np.broadcast_to(node, (*lead, n_states, rows)).reshape(-1, n_states, rows)
    return tuple(lead), node, np.broadcast_to(pair, (*lead, *links)).reshape(-1, *links), first


def _without_leaks(chain: Chain, raised: Array, node: Array, pair: Array) -> Chain:
    """Correct the chain where a transition was raised to `TRANSITION_FLOOR`. Its arrays are overwritten.

    Unreachable states get the probability 0, and sequences whose error bound is too large are smoothed again in logs.
    """
    starts = np.flatnonzero(chain.first)
    lengths = np.diff(starts, append=len(chain.first))
    leak = np.add.reduceat(chain.ratio, starts, axis=-1).sum(axis=1) * (raised[:, None] * TRANSITION_FLOOR)
    # An unreachable state holds nothing but leak, and is given exactly 0.
    unreachable = chain.states < np.repeat(2 * leak, lengths, axis=-1)[:, None]
    if unreachable.any():
        for array in (chain.states, chain.filtered, chain.ratio):
            np.copyto(array, 0, where=unreachable)

    leaky = leak > _LEAK_LIMIT
    if not leaky.any():
        return chain
    slices, rows = np.flatnonzero(leaky.any(axis=1)), np.flatnonzero(np.repeat(leaky.any(axis=0), lengths))
    pair = pair[slices] if pair.shape[-1] == 1 else pair[slices].take(rows, axis=-1)
    evidence, states, pairs = smooth_in_logs(node[slices].take(rows, axis=-1), pair, chain.first[rows])
    for at, index in enumerate(slices):
        chain.evidence[index, rows], chain.states[index][:, rows] = evidence[at], states[at]
        chain.ratio[index][:, rows] = 0
    return replace(chain, in_logs=(slices, rows, pairs))
