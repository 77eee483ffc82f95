"""Contractions, gathers and scatters for generated code.

A signature names axes as `numpy.einsum` does. Any array of floats may have further leading axes, which broadcast.
"""

import math
import string
from collections.abc import Callable, Iterator
from functools import cache, lru_cache

import numpy as np

from ..schema import Array

_LONG_PRODUCT = 1 << 16
_UNPACKED_PRODUCT = 1 << 19  # multiplications
_MOST_OFFSETS, _CACHED_OFFSETS = 1 << 19, 1 << 16  # more than the first are made in pieces of the second


def arrange(signature: str, array: Array) -> Array:
    """A view with its axes in another order: `arrange("ab->ba", x)`."""
    return np.einsum("..." + signature.replace("->", "->..."), array)


def spread(value: Array | float, *shape: int) -> Array:
    """A view of a value that is repeated along the last axes until they have this shape."""
    value = np.asarray(value, float)
    return np.broadcast_to(value, (*value.shape[: max(value.ndim - len(shape), 0)], *shape))


def in_place(operation: np.ufunc, a: Array, b: Array | float) -> Array:
    """operation(a, b), written over `a` if that has room."""
    try:
        return operation(a, b, out=a)
    except ValueError:  # only b has the axis of starts
        return operation(a, b)


def pick(position: Array | int, *options: Array | float) -> Array:
    """For each entry, the option that its position names."""
    chosen = np.asarray(options[0], dtype=float)
    for n, option in enumerate(options[1:], 1):
        chosen = np.where(position == n, option, chosen)
    return chosen


def contract(signature: str, a: Array, b: Array) -> Array:
    """A sum of products of two arrays, by matrix multiplication where that is quicker than einsum."""
    pieces = _pieces(signature, a.shape, b.shape)
    if pieces == 1:
        return _contraction(signature)(a, b)
    a, b = (array.reshape(*array.shape[:-1], pieces, -1) for array in (a, b))
    piecewise, axis = _in_pieces(signature)
    return _contraction(piecewise)(a, b).sum(axis=axis)


@lru_cache(maxsize=1024)
def _pieces(signature: str, a: tuple[int, ...], b: tuple[int, ...]) -> int:
    """Into how many to cut a long sum with a small result.

    numpy lets other threads run only if a product has over 500 entries, and BLAS repacks the operands of a large one.
    """
    operands, result = signature.split("->")
    left, right = operands.split(",")
    if not left or left[-1] != right[-1:] or left[-1] in result or max(math.prod(a), math.prod(b)) < _LONG_PRODUCT:
        return 1
    sizes = dict(zip(left[::-1], a[::-1], strict=False)) | dict(zip(right[::-1], b[::-1], strict=False))
    entries = math.prod(sizes[axis] for axis in result)
    pieces = 1 << max(500 // entries, entries * a[-1] // _UNPACKED_PRODUCT).bit_length() if entries <= 500 else 1
    return pieces if a[-1] % pieces == 0 and a[-1] >= 128 * pieces else 1


@cache
def _in_pieces(signature: str) -> tuple[str, int]:
    """The signature with an axis of pieces before the summed one, and where that stands in the result."""
    operands, result = signature.split("->")
    piece = next(letter for letter in string.ascii_letters if letter not in signature)
    left, right = (axes[:-1] + piece + axes[-1] for axes in operands.split(","))
    at = len(result) if left == right else 0
    return f"{left},{right}->{result[:at]}{piece}{result[at:]}", at - len(result) - 1


@cache
def _contraction(signature: str) -> Callable[[Array, Array], Array]:
    operands, result = signature.split("->")
    left, right = operands.split(",")
    summed = "".join(axis for axis in left if axis in right and axis not in result)
    shared = "".join(axis for axis in result if axis in left and axis in right)
    rows = "".join(axis for axis in result if axis not in right)
    columns = "".join(axis for axis in result if axis not in left)
    if left == right == result + summed and len(summed) == 1:
        return np.vecdot
    if (
        left[-1:] in shared
        or right[-1:] in shared
        or len(shared + rows + summed) != len(left)
        or len(shared + columns + summed) != len(right)
    ):
        return lambda a, b: np.einsum(f"...{left},...{right}->...{result}", a, b)
    if rows and rows[-1] == result[-1] and columns:
        return lambda a, b: _contraction(f"{right},{left}->{result}")(b, a)

    def multiply(a: Array, b: Array) -> Array:
        a, (row_shape, _) = _as_matrices(a, left, shared, rows, summed)
        b, (_, column_shape) = _as_matrices(b, right, shared, summed, columns)
        product = a @ b
        product = product.reshape((*product.shape[:-2], *row_shape, *column_shape))
        return product if shared + rows + columns == result else arrange(f"{shared}{rows}{columns}->{result}", product)

    return multiply


def _as_matrices(
    array: Array, axes: str, shared: str, rows: str, columns: str
) -> tuple[Array, tuple[tuple[int, ...], ...]]:
    if axes != shared + rows + columns:
        array = arrange(f"{axes}->{shared}{rows}{columns}", array)
    split = array.ndim - len(columns)
    lead, row_shape, column_shape = (
        array.shape[: split - len(rows)],
        array.shape[split - len(rows) : split],
        array.shape[split:],
    )
    return array.reshape(*lead, math.prod(row_shape), math.prod(column_shape)), (row_shape, column_shape)


class _Indexing:
    """An array at positions such as "k,j,[ji]", where brackets hold the axes of an array of positions.

    Its `free` axes are untouched. The others are flattened into one, and addressed by offsets along `along`.
    """

    def __init__(self, positions: str) -> None:
        self.positions = positions.split(",")
        self.along = "".join(
            dict.fromkeys(axis for position in self.positions if position[0] == "[" for axis in position[1:-1])
        )
        self.along += "".join(
            dict.fromkeys(
                p for p in self.positions if self.positions.count(p) > 1 and p[0] != "[" and p not in self.along
            )
        )
        self.free = [
            n for n, position in enumerate(self.positions) if position[0] != "[" and position not in self.along
        ]
        self.flat = [n for n in range(len(self.positions)) if n not in self.free]
        self.free_axes = "".join(self.positions[n] for n in self.free)

    def places(self, shape: tuple[int, ...], arrays: tuple[Array, ...]) -> list[Array]:
        """The positions on each flattened axis. They broadcast along `along`."""
        given, places = iter(arrays), []
        for n in self.flat:
            position = self.positions[n]
            at = np.asarray(next(given)) if position[0] == "[" else np.arange(shape[n])
            places.append(aligned(at, position.strip("[]"), self.along))
        return places

    def offsets(self, shape: tuple[int, ...], places: list[Array]) -> Array:
        offsets = places[0]
        for n, at in zip(self.flat[1:], places[1:], strict=True):
            offsets = offsets * shape[n] + at
        return np.asarray(offsets)

    def pieces(self, shape: tuple[int, ...], places: list[Array]) -> Iterator[tuple[slice, Array]]:
        """The offsets for one span of their last axis at a time, so that they stay in the cache."""
        whole = np.broadcast_arrays(*places)
        length = whole[0].shape[-1]
        step = max(1, _CACHED_OFFSETS * length // whole[0].size)
        for span in (slice(start, start + step) for start in range(0, length, step)):
            yield span, self.offsets(shape, [at[..., span] for at in whole])


_indexing = cache(_Indexing)


def aligned(array: Array, axes: str, wanted: str) -> Array:
    """A view that broadcasts against an array with the `wanted` axes."""
    if axes == wanted:
        return array
    array = arrange(f"{axes}->{''.join(axis for axis in wanted if axis in axes)}", array)
    return array[(..., *(slice(None) if axis in axes else None for axis in wanted))]


def gather(signature: str, source: Array, *positions: Array) -> Array:
    """Entries chosen by arrays of positions: `gather("k,j,[ji]->kji", p, y)` is p[k, j, y[j, i]]."""
    at, result = signature.split("->")
    if at == f"[{result}]":  # the commonest case
        return source.take(positions[0], axis=-1)
    indexing = _indexing(at)
    lead = source.ndim - len(indexing.positions)
    moved = source.transpose(*range(lead), *(lead + n for n in indexing.free + indexing.flat))
    flat = moved.reshape(*moved.shape[: lead + len(indexing.free)], -1)
    shape = source.shape[lead:]
    places = indexing.places(shape, positions)
    if len(places) > 1 and (whole := np.broadcast(*places)).size > _MOST_OFFSETS:
        taken = np.empty((*flat.shape[:-1], *whole.shape), flat.dtype)
        for span, offsets in indexing.pieces(shape, places):
            taken[..., span] = flat.take(offsets, axis=-1)
    else:
        taken = flat.take(indexing.offsets(shape, places), axis=-1)
    return aligned(taken, indexing.free_axes + indexing.along, result)


def scatter(signature: str, values: Array, shape: tuple[int, ...], *positions: Array) -> Array:
    """The transpose of `gather`: `scatter("ki->k,[i]", r, (K, C), y)` adds each r[k, i] to entry [k, y[i]]."""
    axes, at = signature.split("->")
    if at == f"[{axes}]" and len(axes) == 1 and values.size == values.shape[-1] == positions[0].size > 0:
        # The commonest case, without the copies that are made below.
        sums: Array = np.zeros(shape[0])
        np.add.at(sums, positions[0].ravel(), values.ravel().astype(float, copy=False))
        return sums.reshape(*values.shape[:-1], -1)
    indexing = _indexing(at)
    places = indexing.places(shape, positions)
    whole = np.broadcast(*places)
    values = aligned(values, axes, indexing.free_axes + indexing.along)
    lead = values.shape[: values.ndim - whole.ndim]
    size, count = math.prod(shape[n] for n in indexing.flat), math.prod(lead)
    weights = np.broadcast_to(np.asarray(values, float), (*lead, *whole.shape)).reshape(count, *whole.shape)
    if count == 1 or whole.size >= 1024:
        sums, is_long = np.zeros((count, size)), whole.size > _MOST_OFFSETS
        pieces = indexing.pieces(shape, places) if is_long else [(slice(None), indexing.offsets(shape, places))]
        for span, offsets in pieces:
            for total, row in zip(sums, weights, strict=True):
                np.add.at(total, offsets.ravel(), np.atleast_1d(row)[..., span].ravel())
    else:
        offsets = size * np.arange(count)[:, None] + indexing.offsets(shape, places).ravel()
        sums = np.bincount(offsets.ravel(), weights.ravel(), count * size)
    sums = sums.reshape((*lead, *(shape[n] for n in indexing.flat)))
    outer = sums.ndim - len(shape)
    return sums.transpose(*range(outer), *(outer + np.argsort(indexing.free + indexing.flat)))
