"""Mean-field updates of discrete latents that are tied in pairs, as the nodes of a block model are by its edges."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from ..schema import Array


@dataclass(frozen=True)
class Turn:
    """Members of which no two share an edge, so that to update them together is to update them one by one."""

    members: Array
    span: slice  # their edges, among `Turns.edges`
    starts: Array  # where each member's begin, within the span
    far: Array  # the member at the other end of each


@dataclass(frozen=True)
class Turns:
    """`edges` lists each edge from both ends, by turn and member: n from its first end, and N + n from its second."""

    turns: list[Turn]
    edges: Array
    linked: Array  # the members that have any
    loops: Array  # the edges that join a member to itself
    looped: Array  # those members


def turns_of_members(arrays: Sequence[Array]) -> tuple[Turns]:
    """A greedy colouring of the graph whose edges have these two arrays of ends."""
    a, b = (np.asarray(end).astype(np.intp) for end in arrays)
    near, far = np.concatenate([a, b]), np.concatenate([b, a])
    edges = np.flatnonzero(near != far)
    edges = edges[np.argsort(near[edges], kind="stable")]
    members, firsts = np.unique(near[edges], return_index=True)
    colours = np.full(near.max(initial=0) + 1, -1)
    for member, own in zip(members, np.split(far[edges], firsts[1:]), strict=False):
        taken = np.zeros(len(own) + 2, dtype=bool)
        taken[np.minimum(colours[own], len(own) + 1)] = True
        colours[member] = np.argmin(taken)
    edges = edges[np.argsort(colours[near[edges]], kind="stable")]
    turns = []
    for start, stop in pairwise(np.searchsorted(colours[near[edges]], np.arange(colours.max() + 2))):
        members, starts = np.unique(near[edges[start:stop]], return_index=True)
        turns.append(Turn(members, slice(start, stop), starts, far[edges[start:stop]]))
    return (Turns(turns, edges, np.flatnonzero(colours >= 0), np.flatnonzero(a == b), a[a == b]),)


def states_in_turn(arrays: Sequence[Any]) -> tuple[Array]:
    """One sweep of r[k, v] ∝ exp(own[k, v] + Σ link[k, l, n] r[l, the far end of n]), over the edges n of each v.

    `arrays` are own, link, the `Turns`, and r as it was.
    """
    own, link, turns, old = arrays
    lead = np.broadcast_shapes(own.shape[:-2], link.shape[:-3], old.shape[:-2])
    own = np.array(np.broadcast_to(own, (*lead, *old.shape[-2:])))
    loops = np.einsum("...kkn->...kn", link[..., turns.loops])
    np.add.at(own.T, turns.looped, np.broadcast_to(loops, (*own.shape[:-1], len(turns.loops))).T)
    both = np.take(np.concatenate([link, link.swapaxes(-3, -2)], axis=-1), turns.edges, axis=-1)
    r = _normalised(own)  # which is right for a member with no edges
    r[..., turns.linked] = old[..., turns.linked]
    for turn in turns.turns:
        pulls = np.einsum("...kln,...ln->...kn", both[..., turn.span], r.take(turn.far, axis=-1))
        r[..., turn.members] = _normalised(own.take(turn.members, axis=-1) + np.add.reduceat(pulls, turn.starts, -1))
    return (r,)


def _normalised(logs: Array) -> Array:
    odds = np.exp(logs - logs.max(axis=-2, keepdims=True))
    return np.asarray(odds / odds.sum(axis=-2, keepdims=True))
