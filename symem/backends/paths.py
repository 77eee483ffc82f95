"""Many plain EM steps at once, by the native loop."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from ..runtime.arrays.sharing import mapped_over
from ..runtime.engine import Engine, Path
from ..runtime.mstep.blocks import as_params, has_cancelled
from ..runtime.schema import Array, Arrays

if TYPE_CHECKING:
    from .native.loop import Loop

_MOST_WORK = 1 << 20  # numbers in a step of all the starts. With more, Python's share is small
_SHARED_WORK = 1 << 19  # in all the steps, that repay another thread
_MOST_ENTRIES, _MOST_STEPS = 1 << 18, 256
_PARTS = 2


def plain_path(
    loop_for: Callable[[dict[str, int]], Loop | None], engine: Engine, flat: Array, most: int
) -> Path | None:
    """Up to `most` steps from each of some points [S, entry]. None where the loop would not do."""
    layout, runner, blocks = engine.layout, engine.runner, engine.outline.blocks
    work = len(flat) * runner.width * engine.data.sizes[engine.data.schema.rows]
    steps, tile = min(most, _MOST_STEPS, _MOST_ENTRIES // max(flat.size, 1)), runner.lone_tile()
    names = [block.unknowns[0].name for block in blocks]
    if tile is None or work > _MOST_WORK or steps < 1 or any(np.any(layout.fixed.get(name)) for name in names):
        return None
    if (loop := loop_for(tile.sizes)) is None:
        return None
    keys = ["objective", *as_params(dict.fromkeys(names, flat)), *(block.name for block in blocks if block.shifted)]

    def of_part(points: Array) -> list[Array]:
        arrays = runner.shared_by_tiles("sweep", as_params(layout.unflatten(points)))
        return loop.run(tile.sizes, tile.arrays | arrays, keys, steps)

    parts = np.array_split(flat, min(len(flat), _PARTS if steps * work > _SHARED_WORK else 1))
    results = [np.concatenate(each, axis=1) for each in zip(*mapped_over(runner.mapper, of_part, parts), strict=True)]
    objectives, *values = (result.reshape(steps * len(flat), *result.shape[2:]) for result in results)
    theta: Arrays = layout.unflatten(np.tile(flat, (steps, 1))) | dict(zip(names, values, strict=False))
    arrays = objectives, layout.flatten(theta), _is_usual(engine, theta, iter(values[len(names) :]))
    return Path(*(array.reshape(steps, len(flat), *array.shape[1:]) for array in arrays))


def _is_usual(engine: Engine, theta: Arrays, unshifted: Iterator[Array]) -> Array:
    """For each step's end, whether the M-step would have done no more than its formulas."""
    tests = []
    for block in engine.outline.blocks:
        domain, value = engine.layout.domains[block.unknowns[0].name], theta[block.unknowns[0].name]
        rounding = 1e-14 * np.abs(value) * domain.rank  # in a sum, or between two triangles
        tests.append(np.abs(domain.project(value) - value) <= rounding)
        if block.shifted:
            tests.append(~has_cancelled(domain, next(unshifted), value) | domain.is_unconstrained)
    return np.asarray(np.all([test.reshape(len(test), -1).all(axis=1) for test in tests], axis=0))
