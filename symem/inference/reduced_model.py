"""The same model and rows with fewer levels in its long dims, so that it has few parameters.

An axis keeps some of its columns. A factor's levels are merged, which keeps every row, and a column that was constant
within its levels is made so again.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from ..runtime.data.dataset import Dataset
from ..runtime.parameters.layout import Layout
from ..runtime.schema import Array, Arrays, Schema
from .coordinates import HeldLayout

_COLLINEAR = 1e-9  # an eigenvalue of the inputs' correlations


@dataclass(frozen=True)
class ReducedModel:
    """`kept` has, for each dim that was cut, the places that its levels had. The last of them is an ordinary one."""

    data: Dataset
    layout: Layout
    theta: Arrays
    kept: Arrays
    is_whole: bool  # it has every special level


def data_dims(schema: Schema) -> set[str]:
    """The dims that are axes or levels of the data. The others are inner ones: states, factors and the like."""
    return {dim for v in schema.having("input", "observed") for dim in (*v.dims, v.of) if dim}


def cuttable_dims(data: Dataset, layout: Layout, longer_than: int) -> list[str]:
    """The dims of parameters whose levels the model treats alike, longest first."""
    schema = data.schema
    tied = {dim for const in schema.having("const") for dim in (*const.dims, const.of)}
    tied |= {dim for rule in schema.size_rules if rule.relation == "==" for dim in (rule.dim, str(rule.other))}
    dims = {dim for dims in layout.dims.values() for dim in dims if dim[0] != "#" and data.sizes[dim] > longer_than}
    dims -= {*tied, *schema.plates}
    return sorted((dim for dim in dims if not _has_collinear_columns(data, dim)), key=lambda d: (-data.sizes[d], d))


def special_levels(data: Dataset, layout: Layout, dim: str) -> Array:
    """[level]: whether the model names it, or it has an unusual number of fixed entries."""
    counts = np.zeros(data.sizes[dim], dtype=int)
    for name, fixed in layout.fixed.items():
        for axis in (axis for axis, each in enumerate(layout.dims[name]) if each == dim):
            counts += np.moveaxis(fixed, axis, 0).reshape(len(counts), -1).sum(axis=1)
    special = counts != np.bincount(counts).argmax()
    special[: _highest_position(data.schema, dim) + 1] = True
    for level in (level for of, level in data.schema.quoted if of == dim):
        special[data.levels[dim].index(level) if dim in data.levels else int(level)] = True
    return special


def _highest_position(schema: Schema, dim: str) -> int:
    """That an expression names, or -1. A fix can follow its level to a new place, and an expression cannot."""
    fixes = (zip(schema.variables[fix.param].dims, fix.at, strict=False) for fix in schema.fixes)
    fixed = {at for pairs in fixes for each, at in pairs if each == dim}
    named = {rule.other for rule in schema.size_rules if rule.dim == dim and isinstance(rule.other, int)}
    return max(named - fixed, default=-1)


def row_factors(schema: Schema, dims: Collection[str]) -> dict[str, str]:
    """The inputs that give each row one level of one of these dims, with that dim."""
    return {v.name: v.of for v in schema.having("input") if v.of and v.of in dims and v.dims == (schema.rows,)}


def components(data: Dataset, dims: Collection[str]) -> Arrays:
    """For each level of these dims, a number for the set of levels that rows join it to; -1 if it has no row."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    factors = row_factors(data.schema, dims)
    if len(factors) < 2:
        return {}
    joined = list(dict.fromkeys(factors.values()))
    *starts, count = np.cumsum([0, *(data.sizes[dim] for dim in joined)]).tolist()
    first, *others = (data.arrays[name] + starts[joined.index(dim)] for name, dim in factors.items())
    ends = np.tile(first, len(others)), np.concatenate(others)
    _, labels = connected_components(coo_array((np.ones(len(ends[0])), ends), (count, count)), directed=False)
    labels[np.bincount(np.concatenate(ends), minlength=count) == 0] = -1
    return dict(zip(joined, np.split(labels, starts[1:]), strict=True))


def reduced_model(
    data: Dataset, layout: Layout, theta: Arrays, sizes: Mapping[str, int], split: bool = False
) -> ReducedModel:
    """With about this many ordinary levels in each dim. With `split`, rows join them in two separate sets."""
    schema, rng = data.schema, np.random.default_rng(0)
    arrays, kept = dict(data.arrays), {}
    factors = row_factors(schema, sizes)
    unit = np.arange(data.n_units)
    apart = (unit if data.unit_starts is None else np.repeat(unit, np.diff(data.unit_starts))) % 3 == 1
    every = {dim: np.flatnonzero(special_levels(data, layout, dim)) for dim in sizes}
    special = {dim: every[dim][: max(2 * size, _highest_position(schema, dim) + 1)] for dim, size in sizes.items()}
    followers: set[str] = set()  # the factors whose levels a longer one decides
    for dim, size in sizes.items():
        own = [name for name, of in factors.items() if of == dim]
        if own and followers.issuperset(own):
            kept[dim] = np.concatenate([special[dim], np.setdiff1d([arrays[name] for name in own], special[dim])])
            continue
        decided = {name: list(_decided_columns(data, name)) for name in own}
        needed = np.union1d(special[dim], [*_covering_levels(data, decided, special), *_aliased(data, layout, dim)])
        used = np.bincount(np.concatenate([data.arrays[name] for name in own]), minlength=1) > 0 if own else None
        ordinary = np.flatnonzero(~special_levels(data, layout, dim))
        ordinary = np.setdiff1d(ordinary if used is None else np.intersect1d(ordinary, np.flatnonzero(used)), needed)
        count = size + sum(map(len, decided.values()))
        ordinary = (rng.permutation(ordinary) if own else ordinary)[: count + size * bool(own and split)]
        kept[dim] = np.concatenate([needed, ordinary]).astype(np.intp)
        for name in own:
            main, second = np.split(kept[dim], [len(needed) + count])
            shuffled = rng.permutation(data.sizes[dim])[data.arrays[name]]
            arrays[name] = main[shuffled % len(main)]
            if len(second):
                arrays[name] = np.where(apart, second[shuffled % len(second)], arrays[name])
            sources = _a_row_of_each(data, name)[arrays[name]]
            for other, column in decided[name]:
                if factors.get(other) not in kept:
                    arrays[other] = arrays[other].copy() if arrays[other] is data.arrays[other] else arrays[other]
                    arrays[other][column] = data.arrays[other][column][sources]
                    followers.add(other)
    small = _with_levels(replace(data, arrays=arrays), kept)
    fixed, values = (
        {name: _taken(value, layout.dims[name], kept) for name, value in each.items()}
        for each in (layout.fixed, {name: value[0] for name, value in theta.items()})
    )
    for name, domain in layout.domains.items():
        if domain.rank and layout.dims[name][-1] in kept:  # so that what is left of a simplex sums to 1
            values[name] = domain.project(values[name] + 1e-12 * domain.is_share * ~fixed[name])
    held, is_whole = HeldLayout(Layout(small), fixed, values), all(len(every[d]) == len(special[d]) for d in sizes)
    return ReducedModel(small, held, {name: value[None] for name, value in values.items()}, kept, is_whole)


def _with_levels(data: Dataset, kept: Arrays) -> Dataset:
    """Only these levels, numbered afresh. Any other becomes one of them."""
    arrays, seen = dict(data.arrays), dict(data.seen)
    for name, cells in data.arrays.items():
        variable = data.schema.variables[name]
        dims = variable.dims
        if variable.role != "const" and dims[0] in data.schema.plates:
            dims = (*dims[1:], dims[0])
        arrays[name] = _taken(cells, dims, kept)
        if name in seen:
            seen[name] = _taken(seen[name], dims, kept)
        if variable.family == "Multinomial" and dims[-2] in kept:  # its totals are part of the design
            arrays[name][..., 0, :] += cells.sum(axis=-2) - arrays[name].sum(axis=-2)
        if variable.of in kept:
            places = np.arange(data.sizes[variable.of]) % len(kept[variable.of])
            places[kept[variable.of]] = np.arange(len(kept[variable.of]))
            arrays[name] = places[arrays[name]]
    quoted = {dim for dim, _ in data.schema.quoted}
    levels = {
        dim: [data.levels[dim][n] if dim in data.levels else str(n) for n in places.tolist()]
        for dim, places in kept.items()
        if dim in data.levels or dim in quoted
    }
    sizes = data.sizes | {dim: len(places) for dim, places in kept.items()}
    rules = (
        r for r in data.schema.size_rules if r.relation == "==" or r.other == _highest_position(data.schema, r.dim)
    )
    schema = replace(data.schema, fixes=(), size_rules=tuple(rules))
    return replace(data, schema=schema, sizes=sizes, levels=data.levels | levels, arrays=arrays, seen=seen)


def _taken(value: Array, dims: tuple[str, ...], kept: Arrays) -> Array:
    for axis, dim in enumerate(dims):
        value = np.take(value, kept[dim], axis=axis) if dim in kept else value
    return value


def _a_row_of_each(data: Dataset, factor: str) -> Array:
    codes = data.arrays[factor]
    rows = np.zeros(data.sizes[str(data.schema.variables[factor].of)], np.intp)
    rows[codes] = np.arange(len(codes))
    return rows


def _decided_columns(data: Dataset, factor: str) -> Iterator[tuple[str, tuple[int, ...]]]:
    """The columns of other inputs that are constant within each of a factor's levels."""
    schema, like = data.schema, _a_row_of_each(data, factor)[data.arrays[factor]]
    for variable in schema.having("input"):
        if variable.dims[0] == schema.rows and variable.name != factor and variable.of not in schema.plates:
            cells = data.arrays[variable.name]
            for column in np.ndindex(cells.shape[:-1]):
                if all((cells[column][rows] == cells[column][like[rows]]).all() for rows in (slice(99), slice(None))):
                    yield variable.name, column


def _covering_levels(
    data: Dataset, decided: Mapping[str, list[tuple[str, tuple[int, ...]]]], cut: Arrays
) -> Iterator[int]:
    """Levels that between them show each level of a decided factor, and the extremes of a decided number."""
    for factor, columns in decided.items():
        for name, column in columns:
            cells, of = data.arrays[name][column], data.schema.variables[name].of
            rows = _a_row_of_each(data, name) if of and not column else np.array([cells.argmin(), cells.argmax()])
            yield from data.arrays[factor][rows[cut[of]] if of in cut and not column else rows].tolist()


def _aliased(data: Dataset, layout: Layout, dim: str) -> Iterator[int]:
    """The columns along a dim that a factor decides, and whose coefficients its parameters could take up."""
    for factor in row_factors(data.schema, {each for dims in layout.dims.values() for each in dims}):
        for name, column in _decided_columns(data, factor) if _inputs_along(data, dim) else ():
            if name in _inputs_along(data, dim):
                yield column[0]


def _inputs_along(data: Dataset, dim: str) -> list[str]:
    return [v.name for v in data.schema.having("input") if v.dims[1:] == (dim,) and v.of is None]


def _has_collinear_columns(data: Dataset, dim: str) -> bool:
    """Whether the inputs along a dim, with the other numbers of a row and a constant, are linearly dependent."""
    names, rows = _inputs_along(data, dim), data.schema.rows
    if not names:
        return False
    if data.sizes[dim] >= data.sizes[rows] or any(data.schema.variables[name].dims[0] != rows for name in names):
        return True
    names += [v.name for v in data.schema.having("input") if v.dims == (rows,) and v.of is None]
    columns = np.vstack([data.arrays[name] for name in names])
    columns -= columns.mean(axis=1, keepdims=True)
    gram = columns @ columns.T
    lengths = np.sqrt(np.diag(gram))
    return not lengths.all() or bool(np.linalg.eigvalsh(gram / lengths / lengths[:, None])[0] < _COLLINEAR)
