"""The numerical routines as generated code calls them: on arrays with the axes that the derivation gave them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ..schema import Array
from .chains import Chain, forward_backward, viterbi
from .constrained import constrained_chain
from .factored import Factored, OuterProducts
from .gaps import GapCovariances, GapGroup, gap_posterior, grouped_by_gaps
from .gaussian import gaussian_chain, gaussian_posterior, invert_covariance
from .quadrature import Method, Rule, adaptive_nodes
from .tails import log_tail


@dataclass(frozen=True)
class Closure:
    """A generated function, with all but its first inputs given."""

    code: Callable[..., tuple[Array, ...]]
    sizes: dict[str, int]
    rest: tuple[Array, ...]

    def __call__(self, *placeholders: Array, resized: dict[str, int] | None = None) -> Array:
        return self.code(self.sizes | (resized or {}), *placeholders, *self.rest)[0]

    def every(self, *placeholders: Array) -> tuple[Array, ...]:
        """All its outputs."""
        return self.code(self.sizes, *placeholders, *self.rest)


def inverted(arrays: Sequence[Array], plates: int) -> tuple[Array, Array]:
    """The inverse and log-determinant of a covariance, which has a last axis of rows if `plates` is 1."""
    (matrix,) = arrays
    if not plates:
        return invert_covariance(matrix)
    inverse, log_det = invert_covariance(np.moveaxis(matrix, -1, -3))
    return np.moveaxis(inverse, -3, -1), log_det


def _regrouped(array: Array, rank: int, *shape: int) -> Array:
    """Reshape the `rank` axes before the last."""
    return array.reshape(*array.shape[: array.ndim - rank - 1], *shape, array.shape[-1])


def _own_shape(array: Array, rank: int) -> tuple[int, ...]:
    return array.shape[array.ndim - rank - 1 : -1]


def _joined(arrays: Sequence[Array], axis: int) -> Array:
    if len(arrays) == 1:
        return arrays[0]
    lead = np.broadcast_shapes(*(array.shape[:axis] for array in arrays))
    return np.concatenate([np.broadcast_to(array, (*lead, *array.shape[axis:])) for array in arrays], axis=axis)


class _Members:
    """Several Gaussian latents as one vector. `arrays` are their shifts, then the blocks of their precision."""

    def __init__(self, arrays: Sequence[Array], ranks: Sequence[int], each: bool) -> None:
        count, self.each = len(ranks), each
        self.shapes = [_own_shape(shift, rank) for shift, rank in zip(arrays, ranks, strict=False)]
        self.sizes = [math.prod(shape) for shape in self.shapes]
        self.shift = _joined([_regrouped(arrays[a], ranks[a], self.sizes[a]) for a in range(count)], -2)
        blocks = iter(block if each else block[..., None] for block in arrays[count:])
        rows = [
            _joined(
                [
                    _regrouped(next(blocks), ranks[a] + ranks[b], self.sizes[a], self.sizes[b]).swapaxes(-3, -2)
                    for b in range(count)
                ],
                -3,
            )
            for a in range(count)
        ]
        self.precision = _joined([row.swapaxes(-3, -2) for row in rows], -3)
        ends = np.cumsum(self.sizes)
        self._parts = [
            (slice(end - size, end), shape) for end, size, shape in zip(ends, self.sizes, self.shapes, strict=True)
        ]

    def vectors(self, vector: Array, count: int) -> list[Array]:
        return [_regrouped(vector[..., part, :], 1, *shape) for part, shape in self._parts[:count]]

    def matrices(self, matrix: Array, count: int) -> list[Array]:
        parts = self._parts[:count]
        blocks = [_regrouped(matrix[..., a, b, :], 2, *rows, *columns) for a, rows in parts for b, columns in parts]
        return blocks if self.each else [block[..., 0] for block in blocks]


def gaussian_blocks(arrays: Sequence[Array], each: int, *ranks: int) -> tuple[Array, ...]:
    """The log-volume, means and covariances. Unless they are for `each` unit, the precisions have no plate."""
    members = _Members(arrays, ranks, bool(each))
    mean, covariance, volume = gaussian_posterior(members.precision, members.shift)
    return (
        volume if each else volume[..., 0],
        *members.vectors(mean, len(ranks)),
        *members.matrices(covariance, len(ranks)),
    )


def gap_groups(arrays: Sequence[Array]) -> tuple[list[GapGroup]]:
    """The rows in groups, by which of their cells are filled."""
    return (grouped_by_gaps(*arrays),)


def gaussian_gaps(
    arrays: Sequence[Any], kind: type[GapCovariances] = GapCovariances
) -> tuple[Array, Array, GapCovariances]:
    """The log-volume, means and covariances of missing cells, from their shift, one precision and those groups."""
    shift, precision, groups = arrays
    mean, covariances, volume = gap_posterior(precision, shift, groups, kind)
    return volume, mean, covariances


def no_gap_covariances(arrays: Sequence[Array]) -> tuple[GapCovariances]:
    """Covariances of 0, for vectors with the shape of the one array, under any number of starts."""
    return (GapCovariances((0, *arrays[0].shape), filled_variance=0.0),)


def gaussian_chain_blocks(
    arrays: Sequence[Array], each: int, *ranks: int, smoother: Callable[..., tuple[Array, ...]] = gaussian_chain
) -> tuple[Array, ...]:
    """The same along a chain, and the covariances across a step. `arrays` cover the row before, then this one."""
    members, count = _Members(arrays, ranks * 2, bool(each)), len(ranks)
    size = sum(members.sizes[:count])
    precision, shift = members.precision[..., size:, size:, :].copy(), members.shift[..., size:, :].copy()
    precision[..., :-1] += members.precision[..., :size, :size, 1:]
    shift[..., :-1] += members.shift[..., :size, 1:]
    mean, covariance, cross, volume = smoother(precision, members.precision[..., :size, size:, :], shift)
    return volume, *members.vectors(mean, count), *members.matrices(covariance, count), *members.matrices(cross, count)


def constrained_chain_blocks(
    arrays: Sequence[Array], states: int, in_order: int, each: int, *ranks: int
) -> tuple[Array, ...]:
    """The same, where all but the first `states` latents are Lagrange multipliers. See `constrained_chain`."""
    size = sum(math.prod(_own_shape(shift, rank)) for shift, rank in zip(arrays[:states], ranks, strict=False))
    smoother = partial(constrained_chain, states=size, in_order=bool(in_order))
    return gaussian_chain_blocks(arrays, each, *ranks, smoother=smoother)


def _joint_chain(arrays: Sequence[Array], count: int, varies: int) -> tuple[Array, Array, tuple[int, ...]]:
    shape = _own_shape(arrays[0], count)
    size, pair = math.prod(shape), arrays[1] if varies else arrays[1][..., None]
    return _regrouped(arrays[0], count, size), _regrouped(pair, 2 * count, size, size), shape


@dataclass(frozen=True)
class _JointPairs(Factored):
    """Pairs of states, each of which is that of several latents, of this `shape`."""

    flat: Factored
    shape: tuple[int, ...]

    def whole(self) -> Array:
        return _regrouped(self.flat.whole(), 2, *self.shape, *self.shape)

    def totals(self, weight: Array) -> Array:
        totals = self.flat.totals(weight)
        return totals.reshape(*totals.shape[:-2], *self.shape, *self.shape)

    @property
    def nbytes(self) -> int:
        return self.flat.nbytes


def chain_states(
    arrays: Sequence[Array], count: int, varies: int, recursions: Callable[..., Chain] = forward_backward
) -> tuple[Array, Array, Factored]:
    """Forward-backward over `count` latents together: the evidence, the posterior, and what pairs come from."""
    node, pair, shape = _joint_chain(arrays, count, varies)
    chain = recursions(node, pair, arrays[2])
    return chain.evidence, _regrouped(chain.states, 1, *shape), _JointPairs(chain, shape)


def outer_products(arrays: Sequence[Array], count: int) -> tuple[Factored]:
    """The pairs of two independent joint states of `count` latents."""
    shape = _own_shape(arrays[0], count)
    return (_JointPairs(OuterProducts(*(_regrouped(array, count, math.prod(shape)) for array in arrays)), shape),)


def whole_of(arrays: Sequence[Factored]) -> tuple[Array]:
    """An array, from its factors."""
    return (arrays[0].whole(),)


def diagonal_of(arrays: Sequence[Factored]) -> tuple[Array]:
    """The diagonal of each row's matrix in it."""
    return (arrays[0].diagonal(),)


def totals_of(arrays: Sequence[Any]) -> tuple[Array]:
    """Its weighted sum over the rows."""
    factored, weight = arrays
    return (factored.totals(weight),)


def chain_path(arrays: Sequence[Array], count: int, varies: int) -> tuple[Array, ...]:
    """Terms that add up to the log posterior probability of the best path, and each latent's state on that path."""
    node, pair, shape = _joint_chain(arrays, count, varies)
    first, evidence = arrays[2:]
    path = viterbi(node, pair, first)
    size = node.shape[-2]

    def at(array: Array, states: Array) -> Array:
        array = np.broadcast_to(array, (*path.shape[:-1], array.shape[-2], path.shape[-1]))
        return np.take_along_axis(array, states[..., None, :], axis=-2)[..., 0, :]

    moves = at(_regrouped(pair, 2, size * size), np.roll(path, 1, axis=-1) * size + path)
    return at(node, path) + np.where(first, 0.0, moves) - evidence, *np.unravel_index(path, shape)


def place_nodes(_: Sequence[Array], integrand: Closure, node_dim: str, rank: int, *dims: str) -> tuple[Array, Array]:
    """Quadrature nodes with these `dims`, and their log weights. The latent has `rank` axes, just before the nodes'."""
    shape = [integrand.sizes[dim] for dim in dims]
    given, own = shape[: -2 - rank], shape[-2 - rank : -2]
    dimension = math.prod(own)

    def potential(points: Array) -> Array:
        full = np.broadcast_shapes(points.shape, (*given, 1, 1, shape[-1]))
        points = _regrouped(np.broadcast_to(points, full), 2, *own, full[-2])
        return integrand(points, resized={node_dim: full[-2]})

    rule = Rule(Method(integrand.sizes["#method"]), round(shape[-2] ** (1 / dimension)))
    nodes, log_weights = adaptive_nodes(potential, dimension, rule, survey="#survey" in integrand.sizes)
    return _regrouped(nodes, 2, *own, shape[-2]), log_weights


def tail_log_probability(
    arrays: Sequence[Array], log_density: Closure, upper: int, counts: int, defective: int, *orders: int
) -> tuple[Array]:
    """`arrays` are the ends of the support, the bound, and the distribution's arguments. The rest are `log_tail`'s."""
    arrays = np.broadcast_arrays(*arrays)
    wanted, result = np.isfinite(arrays[2]), np.full(arrays[2].shape, np.nan)
    if wanted.any():
        low, high, bound, *arguments = (array[wanted] for array in arrays)
        kind = {"counts": bool(counts), "defective": bool(defective)}
        result[wanted] = log_tail(log_density, low, high, bool(upper), bound, *arguments, orders=orders, **kind)
    return (result,)
