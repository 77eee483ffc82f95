"""The count of determined directions in a model with very many parameters, at a cost that is linear in them.

A null direction belongs to one level, as a softmax's shift does; or to a set of levels that rows join, as a league's
shift does; or to the whole model, as a rotation does. Each kind is counted in a reduced model, and multiplied up. Each
level of a factor is then checked on its own rows, which may be too few or too alike.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from ..model.checked import CheckedModel
from ..runtime.data.dataset import Dataset
from ..runtime.engine import Engine
from ..runtime.parameters.layout import Layout
from ..runtime.schema import Array, Arrays
from .coordinates import count_free, interior_directions, jittered
from .designs import level_designs
from .identifiability import Identifiability, Probe, Scores, block_ranks, has_one_kind_of_unit
from .reduced_model import ReducedModel, components, cuttable_dims, data_dims, reduced_model, special_levels

_MOST_WHEN_REDUCED = 500  # beyond which the states or factors are cut too
MOST_AT_ALL = 2000
_FEWEST_LEVELS = 4
_INNER_SIZES = (3, 4, 5, 6)  # three fix a quadratic, and the last tests it
_MOST_OF_A_LEVEL = 200  # entries
_ROWS_FOR_A_LEVEL = (3, 12)  # in each pass: at first, and for the levels that then fall short
_SPARE_PASSES = 3


@dataclass(frozen=True)
class _Nulls:
    """What a reduced model implies of the whole."""

    count: int
    of_a_level: dict[str, int]  # for each dim, of those that one ordinary level has to itself
    found: Identifiability  # in the reduced model
    is_sure: bool = True


def most_direct(data: Dataset) -> int:
    """The free entries that are checked all at once. A reduced model loses nothing where all units are alike."""
    return 40 if has_one_kind_of_unit(data) else 200


def identify_large(model: CheckedModel, engine: Engine, layout: Layout, theta: Arrays) -> Identifiability | None:
    """As `identify`, but without the directions themselves. None if the model cannot be made small enough."""
    data = engine.data
    with np.errstate(all="ignore"):
        nulls = _counted(model, engine, data, layout, theta)
        if nulls is None:
            return None
        count, probe = nulls.count, Probe(model, engine, data, layout, theta)
        entries = {
            name: mask if mask.shape == layout.shapes[name] else mask.any() & ~layout.fixed[name]
            for name, mask in nulls.found.entries.items()
        }
        for dim, usual in nulls.of_a_level.items():
            excess, involved = _thin_levels(probe, dim, usual)
            count += excess
            entries = {name: entries[name] | mask[0] for name, mask in layout.unflatten(involved[None]).items()}
    free = count_free(layout)
    return Identifiability(free - count, count, entries, nulls.found.hint) if 0 <= count < free else None


def _counted(model: CheckedModel, engine: Engine, data: Dataset, layout: Layout, theta: Arrays) -> _Nulls | None:
    """The null directions, counted in a reduced model. None if that gives no sure count.

    Removing levels cannot make a model more identifiable, so a tiny one with no null direction settles the matter.
    Otherwise each dim keeps 2K + 3 levels for K states or factors, which meets the bounds of Kruskal and Ledermann.
    """
    outer, dims = data_dims(data.schema), cuttable_dims(data, layout, _FEWEST_LEVELS)
    inner = {dim for each in layout.dims.values() for dim in each} - outer
    enough = 2 * max((data.sizes[dim] for dim in inner), default=0) + 3
    nulls = None
    for size in dict.fromkeys([_FEWEST_LEVELS, max(_FEWEST_LEVELS, enough)]):
        sizes: dict[str, int] = {}
        for dim in (dim for dim in dims if dim in outer and data.sizes[dim] > 2 * size):
            if _entries(data, layout, sizes) > most_direct(data):
                sizes[dim] = size
        entries = _entries(data, layout, sizes)
        longest = next((dim for dim in dims if dim in inner and data.sizes[dim] > _INNER_SIZES[-1]), None)
        if entries > _MOST_WHEN_REDUCED and longest and _has_room_for(data, layout, longest):
            return _extrapolated(model, engine, data, layout, theta, longest)
        nulls = _multiplied(model, engine, data, layout, theta, sizes) if entries <= MOST_AT_ALL else None
        if nulls is None or not nulls.found.n_null or not sizes:
            break
    return nulls if nulls and nulls.is_sure else None


def _entries(data: Dataset, layout: Layout, sizes: Mapping[str, int]) -> float:
    """About how many are free, at these sizes."""
    return sum(
        np.count_nonzero(~layout.fixed[name])
        * math.prod(sizes.get(dim, data.sizes[dim]) / data.sizes[dim] for dim in dims)
        / (1 + layout.domains[name].is_symmetric)
        for name, dims in layout.dims.items()
    )


def _has_room_for(data: Dataset, layout: Layout, dim: str) -> bool:
    """Whether the data can tell this many states or factors apart, if they can tell a few."""
    schema = data.schema
    shared = {each for dims in layout.dims.values() if dim in dims for each in dims} & data_dims(schema)
    if shared and all(data.sizes[each] > 2 * data.sizes[dim] for each in shared):
        return True
    are_states = any(latent.of == dim for latent in schema.having("latent"))
    finite = all(
        v.of or v.domain == "binary" or v.family in ("Binomial", "Multinomial") for v in schema.having("observed")
    )
    return are_states and (not finite or schema.sequential)


def _extrapolated(
    model: CheckedModel, engine: Engine, data: Dataset, layout: Layout, theta: Arrays, dim: str
) -> _Nulls | None:
    """The null directions of K states or factors are at most quadratic in K, as those of a rotation are."""
    found, sizes = [], []
    for size in _INNER_SIZES:
        small = reduced_model(data, layout, theta, {dim: size})
        if (nulls := _counted(model, engine, small.data, small.layout, small.theta)) is None:
            return None
        found.append(nulls)
        sizes.append(small.data.sizes[dim])
        if len(found) == 2 and not any(each.count for each in found):
            return nulls
    dims = list(found[-1].of_a_level)
    counts = np.array([[each.count, *(each.of_a_level.get(of, 0) for of in dims)] for each in found])
    if len(set(sizes)) < len(sizes):
        return None
    fitted = np.vander([*sizes, data.sizes[dim]], 3) @ np.linalg.solve(np.vander(sizes[:3], 3), counts[:3])
    if not np.allclose(fitted[:-1], counts, rtol=0, atol=0.01):
        return None
    count, *of_a_level = np.rint(fitted[-1]).astype(int).tolist()
    last = found[-1].found  # its hint would name the entries of a smaller model
    return _Nulls(count, dict(zip(dims, of_a_level, strict=True)), Identifiability(0, last.n_null, last.entries))


def _multiplied(
    model: CheckedModel, engine: Engine, data: Dataset, layout: Layout, theta: Arrays, sizes: Mapping[str, int]
) -> _Nulls | None:
    """Count in one reduced model. For a set U of dims, `own[U]` directions belong to each choice of a level in each."""
    sets = components(data, sizes)
    n_sets = len(np.setdiff1d(np.concatenate([[-1], *sets.values()]), [-1]))
    small = reduced_model(data, layout, theta, sizes, split=n_sets > 1)
    if count_free(small.layout) > MOST_AT_ALL:
        return None
    probe = Probe(model, engine, small.data, small.layout, small.theta)
    scores = probe.fullest_scores()
    own: dict[frozenset[str], int] = {}

    def repeats(extents: Mapping[str, int], within: frozenset[str]) -> int:
        """The null directions of one choice of levels in these dims, by the counts that are known so far."""
        return sum(n * math.prod(extents[dim] for dim in dims - within) for dims, n in own.items() if dims >= within)

    for dims in _subsets(sizes):
        last = [_at_levels(small.layout, dim, np.array([len(small.kept[dim]) - 1])) for dim in dims]
        inside = np.logical_and.reduce([np.ones(small.layout.size, dtype=bool), *last])
        own[dims] = scores.n_null(inside) - repeats(small.data.sizes, dims)
    if any(n and any(each.count(dim) > 1 for each in layout.dims.values() for dim in dims) for dims, n in own.items()):
        return None  # along both axes of a matrix, the count is not linear
    count = repeats(data.sizes, frozenset())
    if n_sets > 1:
        of_a_level = {dim: repeats(small.data.sizes, frozenset([dim])) for dim in sizes}
        each, n_small = _of_a_set(small, scores, of_a_level)
        count += each * (len(_ordinary_sets(data, layout, sets)) - n_small)
    return _Nulls(
        count,
        {dim: repeats(data.sizes, frozenset([dim])) for dim in sizes},
        probe.summary(scores),
        small.is_whole or not count,
    )


def _subsets(dims: Mapping[str, int]) -> Iterator[frozenset[str]]:
    """The largest first."""
    return (frozenset(each) for size in reversed(range(len(dims) + 1)) for each in combinations(dims, size))


def _ordinary_sets(data: Dataset, layout: Layout, sets: Arrays) -> Array:
    """The sets of joined levels in which no level is fixed."""
    special = [labels[special_levels(data, layout, dim)] for dim, labels in sets.items()]
    return np.setdiff1d(np.concatenate(list(sets.values())), np.concatenate([[-1], *special]))


def _of_a_set(small: ReducedModel, scores: Scores, of_a_level: Mapping[str, int]) -> tuple[int, int]:
    """The null directions that an ordinary set of joined levels shares, and the number of such sets in `small`."""
    sets = components(small.data, small.kept)
    ordinary = _ordinary_sets(small.data, small.layout, sets)
    if not len(ordinary):
        return 0, 0
    members = {dim: np.flatnonzero(labels == ordinary[-1]) for dim, labels in sets.items()}
    inside = np.logical_or.reduce([_at_levels(small.layout, dim, levels) for dim, levels in members.items()])
    return scores.n_null(inside) - sum(of_a_level[dim] * len(levels) for dim, levels in members.items()), len(ordinary)


def _at_levels(layout: Layout, dim: str, levels: Array) -> Array:
    """[size]: the entries that belong to these levels of a dim."""
    return np.isin(_level_of_entries(layout, dim, within_blocks=True), levels)


def _level_of_entries(layout: Layout, dim: str, within_blocks: bool) -> Array:
    """[size]: each entry's place on its first axis of a dim, or -1. A simplex's own axis counts `within_blocks`."""
    levels = np.full((1, layout.size), -1)
    for name, part in layout.unflatten(levels).items():
        dims = layout.dims[name]
        if dim in dims[: None if within_blocks else len(dims) - layout.domains[name].rank]:
            part[0] = np.indices(layout.shapes[name], sparse=True)[dims.index(dim)]
    return np.asarray(levels[0])


def _thin_levels(probe: Probe, dim: str, usual: int) -> tuple[int, Array]:
    """The null directions beyond the `usual` that a factor's levels have to themselves, and their entries [size]."""
    layout, levels = probe.layout, _level_of_entries(probe.layout, dim, within_blocks=False)
    designs = level_designs(probe.data, dim, probe.rng)
    if designs is None or levels.max() < 0:
        return 0, np.zeros(layout.size, dtype=bool)
    point = jittered(layout, probe.theta, probe.rng, 0.3)
    basis = interior_directions(layout, point)
    owners = levels[basis.indices[basis.indptr[:-1]]]
    counts = np.bincount(owners[owners >= 0], minlength=probe.data.sizes[dim])
    order = np.argsort(owners, kind="stable")[np.count_nonzero(owners < 0) :]
    # Each level's directions, side by side. A level that has fewer repeats its last, which adds no rank.
    places = np.cumsum(counts)[:, None] - counts[:, None] + np.minimum(np.arange(counts.max()), counts[:, None] - 1)
    short = np.where(designs.filled, 0, counts)
    pending = np.flatnonzero(designs.filled & (counts > usual) & (counts.max() <= _MOST_OF_A_LEVEL))
    for again, rows in enumerate(_ROWS_FOR_A_LEVEL):
        if len(pending):
            passes = (designs.of(pending, rows, whole=bool(again)) for _ in range(counts.max() + _SPARE_PASSES))
            scores = probe.scores((probe.drawn(d, point) for d in passes), point, basis[order[places[pending].ravel()]])
            short[pending] = counts[pending] - block_ranks(scores, len(pending))
            pending = pending[short[pending] > usual]
    excess = np.maximum(short - usual, 0)
    return int(excess.sum()), np.isin(levels, np.flatnonzero(excess)) & layout.mask_of()
