"""The data as points to cluster or project: standardised, so that starts do not depend on units or origin."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from ..data.dataset import Dataset
from ..schema import Array, Variable

Members = slice | Array
PointReader = Callable[[Members], Array]  # [feature, member], NaN where a cell is missing

CONTINUOUS_DOMAINS = ("real", "positive", "nonnegative", "probability", "simplex")
_MOST_INDICATORS = 32  # further levels of a factor share indicators
_POINT_CELLS = 500_000  # how many are held at once


@dataclass(frozen=True)
class _Columns:
    """Some features before they are standardised."""

    read: PointReader
    observed: bool
    indicators: bool = False  # these keep their scale, or a rare level would look like an outlier


class Points:
    """A point for each member of a plate. Statistics come from `sample`, so their cost does not grow with the data."""

    def __init__(self, columns: list[_Columns], weights: Array, rng: np.random.Generator) -> None:
        self.count = len(weights)
        self._columns = columns
        widths = [len(column.read(slice(0, 1))) for column in columns]
        self.observed = np.repeat([column.observed for column in columns], widths)
        self._tile = max(500, min(_POINT_CELLS // sum(widths), 20_000))
        sampled = min(self._tile, 4000)
        if self.count <= 1.25 * sampled:
            members, self.share = np.arange(self.count), weights / weights.sum()
        else:
            members = np.sort(rng.choice(self.count, sampled, p=weights / weights.sum()))
            self.share = np.full(sampled, 1 / sampled)
        self.members = members  # those in the sample
        self.centre, self.spread = _mean_and_sd(self._raw(members), self.share)
        self.spread[np.repeat([column.indicators for column in columns], widths)] = 0.5
        self.sample = self.at(members)

    def at(self, members: Members, missing: float = 0.0) -> Array:
        """[feature, member], standardised."""
        block = (self._raw(members) - self.centre[:, None]) / self.spread[:, None]
        block[np.isnan(block)] = missing
        return block

    def tiles(self) -> Iterator[slice]:
        return (slice(start, start + self._tile) for start in range(0, self.count, self._tile))

    def blocks(self) -> Iterable[Array]:
        """Every point, a tile at a time."""
        return [self.sample] if len(self.share) == self.count else map(self.at, self.tiles())

    def _raw(self, members: Members) -> Array:
        return np.concatenate([column.read(members) for column in self._columns])


def plate_points(data: Dataset, plate: str, rng: np.random.Generator) -> Points:
    """Rows as their observations and inputs; groups as the means of their members', beside their own."""
    schema = data.schema
    own = [
        _variable_columns(data, variable)
        for variable in schema.having("observed", "input")
        if variable.dims[:1] == (plate,) and variable.name not in (*schema.factors, schema.by)
        if not schema.is_list(variable)
    ]
    for factor in [schema.variables[name] for name in schema.factors if schema.variables[name].of == plate][:1]:
        own += _group_means(plate_points(data, factor.dims[0], rng), data.arrays[factor.name], data.sizes[plate])
    nothing = _Columns(_reader(np.broadcast_to(0.0, (1, data.sizes[plate]))), observed=True)
    return Points(own if any(columns.observed for columns in own) else [*own, nothing], data.weights[plate], rng)


def plate_factors(data: Dataset, plate: str) -> list[Array]:
    """The codes [member] of each input that is a level, or has just two values."""
    schema, factors = data.schema, []
    for variable in (v for v in schema.having("input") if v.dims[:1] == (plate,) and not schema.is_list(v)):
        for column in data.arrays[variable.name].reshape(-1, data.sizes[plate]):
            if variable.domain == "level":
                factors.append(column.astype(np.intp))
            elif len(np.unique(column[:100])) <= 2 and len(np.unique(column[other := column != column[0]])) == 1:
                factors.append(other.astype(np.intp))
    return factors


def scored_points(scores: Array, weights: Array, rng: np.random.Generator) -> Points:
    """Members as the columns of `scores`, whose rows keep their relative scales."""
    return Points([_Columns(_reader(scores), observed=True, indicators=True)], weights, rng)


def cell_points(data: Dataset, variable: Variable, rng: np.random.Generator) -> Points:
    """Each cell of one observed variable as a point of its own, in the order of the variable's array."""
    values, seen = data.arrays[variable.name].reshape(1, -1), data.seen.get(variable.name)
    weights = np.broadcast_to(data.weights[variable.dims[0]], data.arrays[variable.name].shape).ravel()
    return Points([_coded(data, variable, values, None if seen is None else seen.reshape(1, -1))], weights, rng)


def _variable_columns(data: Dataset, variable: Variable) -> _Columns:
    values, seen = data.arrays[variable.name], data.seen.get(variable.name)
    count = values.shape[-1]
    return _coded(data, variable, values.reshape(-1, count), None if seen is None else seen.reshape(-1, count))


def _coded(data: Dataset, variable: Variable, values: Array, seen: Array | None) -> _Columns:
    levels = min(data.sizes[str(variable.of)], _MOST_INDICATORS) if variable.domain == "level" else 0

    def read(members: Members) -> Array:
        block = values[:, None, members]
        if levels:
            block = block % levels == np.arange(levels)[:, None]
        elif variable.joint and variable.domain == "count":  # the total of a multinomial draw is not modelled
            block = block / np.maximum(block.sum(axis=0), 1)
        if seen is not None:
            block = np.where(seen[:, None, members] > 0, block, np.nan)
        return block.reshape(-1, block.shape[-1]).astype(float, copy=False)

    return _Columns(read, variable.role == "observed" or variable.bound, variable.domain in ("level", "binary"))


def _group_means(points: Points, group: Array, count: int) -> list[_Columns]:
    totals, filled = np.zeros((2, len(points.observed), count))
    for tile in points.tiles():
        block = points.at(tile, missing=np.nan)
        np.add.at(totals.T, group[tile], np.nan_to_num(block).T)
        np.add.at(filled.T, group[tile], np.isfinite(block).T.astype(float))
    means = points.centre[:, None] + points.spread[:, None] * totals / np.where(filled > 0, filled, np.nan)
    kinds = [kind for kind in (True, False) if (points.observed == kind).any()]
    return [_Columns(_reader(means[points.observed == kind]), kind) for kind in kinds]


def _reader(matrix: Array) -> PointReader:
    return lambda members: matrix[:, members]


def _mean_and_sd(raw: Array, share: Array) -> tuple[Array, Array]:
    """Of each feature, over its filled cells. One that varies only by rounding is given an sd that flattens it."""
    weight = np.where(np.isnan(raw), 0.0, share)
    weight /= np.maximum(weight.sum(axis=1, keepdims=True), 1e-300)
    mean = (np.nan_to_num(raw) * weight).sum(axis=1)
    sd = np.sqrt((np.nan_to_num(raw - mean[:, None]) ** 2 * weight).sum(axis=1))
    return mean, np.where(sd > 1e-14 * np.abs(mean), sd, np.where(mean == 0, 1.0, np.abs(mean)))
