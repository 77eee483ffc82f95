"""Advice on directions that data cannot determine, from their geometry alone."""

from __future__ import annotations

from itertools import combinations

import numpy as np

from ..model.checked import CheckedModel
from ..runtime.parameters.layout import Layout
from ..runtime.schema import Array, Arrays

_MOST_FIXES = 6


def hint_for(model: CheckedModel, layout: Layout, theta: Arrays, null: Array) -> str:
    """Sentences that name `fix` statements, where the null directions shift or rotate a real parameter."""
    shifts, turns = {}, []
    for name, moves in layout.unflatten(null).items():
        if not layout.domains[name].is_unconstrained or layout.fixed[name].any() or not moves.any():
            continue
        span = _span(moves.reshape(len(moves), -1))
        if len(span) == span.shape[1]:  # every move is in it, so it has no shape to recognise
            continue
        shape = layout.shapes[name]
        for axis in reversed(range(len(shape))):
            if name not in shifts and _holds(span, _shifts(shape, axis)):
                shifts[name] = _reference_level(model, layout, name, axis)
        for axis in range(2 if len(shape) == 2 and name not in shifts else 0):
            if 1 < shape[axis] <= shape[1 - axis] and _holds(span, _rotations(theta[name][0], axis)):
                turns.append(_triangle(name, layout.dims[name][axis], shape[axis], axis))
    hints = turns[:1]
    if shifts:
        hints.append(
            f"Adding one number to every level of {' or of '.join(shifts)} can leave the fit as it is, so choose a "
            f"reference level: {_listed(list(shifts.values()))}."
        )
    return " ".join(hints)


def _span(vectors: Array) -> Array:
    largest = np.abs(vectors).max(axis=1, keepdims=True)
    _, values, basis = np.linalg.svd(vectors / np.where(largest > 0, largest, 1), full_matrices=False)
    return basis[values > 1e-6 * values[0]]


def _holds(span: Array, moves: Array) -> bool:
    moves = moves.reshape(len(moves), -1)
    return bool(np.linalg.norm(moves - moves @ span.T @ span) < 1e-3 * np.linalg.norm(moves))


def _shifts(shape: tuple[int, ...], axis: int) -> Array:
    """Each move that adds 1 all along an axis."""
    others = (*shape[:axis], 1, *shape[axis + 1 :])
    units = np.eye(int(np.prod(others))).reshape(-1, *others)
    return np.broadcast_to(units, (len(units), *shape))


def _rotations(matrix: Array, axis: int) -> Array:
    """Each move that turns one level of an axis towards another."""
    rows, moves = np.moveaxis(matrix, axis, 0), []
    for a, b in combinations(range(len(rows)), 2):
        move = np.zeros_like(rows)
        move[a], move[b] = rows[b], -rows[a]
        moves.append(np.moveaxis(move, 0, axis))
    return np.stack(moves)


def _reference_level(model: CheckedModel, layout: Layout, name: str, axis: int) -> str:
    slots, taken = [], {*model.variables, *model.schema.dims}
    for dim in layout.dims[name][:axis]:
        index = model.index_names.get(dim, dim[0].lower())
        while index in taken:
            index += index[-1]
        taken.add(index)
        slots.append(f"{index} in {dim}")
    return f"{name}[{', '.join([*slots, '0'])}]"


def _triangle(name: str, dim: str, size: int, axis: int) -> str:
    pairs = [pair if axis else pair[::-1] for pair in combinations(range(size), 2)]
    fixes = _listed([f"{name}[{row}, {column}]" for row, column in pairs])
    return f"A rotation of {name} along {dim} can leave the fit as it is, so hold a triangle of it at 0: {fixes}."


def _listed(entries: list[str]) -> str:
    more = len(entries) - _MOST_FIXES
    return ", ".join(f"`fix {entry} = 0`" for entry in entries[:_MOST_FIXES]) + f" and {more} more" * (more > 0)
