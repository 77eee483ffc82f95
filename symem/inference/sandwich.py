"""Standard errors that hold where the model is wrong: H⁻¹ (Σ g gᵀ) H⁻¹, over independent units or clusters of them.

With H⁻¹ = R Rᵀ, only the scores along the columns of R are needed. Each is a central difference of a unit's
log-likelihood, over a small part of a standard error, so it suits every kind of E-step.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ..runtime.data.dataset import Dataset
from ..runtime.data.tiles import can_be_cut
from ..runtime.engine import Engine, over_parts
from ..runtime.errors import DataError, OptionError
from ..runtime.schema import Array, Arrays, Dim, Schema, Variable
from .coordinates import outside_domains
from .information import Information, unit_worth
from .resampling import member_units, unit_weights

CLUSTER = "--cluster"  # the name of the input that holds the clusters
_CLUSTERS = "#clusters"
FEW_CLUSTERS = 30
_NUMBERS_AT_ONCE = 1 << 22


def with_clusters(schema: Schema) -> Schema:
    """With an input for the clusters, which no statement reads."""
    variable = Variable(CLUSTER, "input", (schema.rows,), "level", _CLUSTERS)
    return replace(
        schema, dims=schema.dims | {_CLUSTERS: Dim(_CLUSTERS)}, variables=schema.variables | {CLUSTER: variable}
    )


def without_clusters(data: Dataset, schema: Schema) -> Dataset:
    """As if it had been read for the model's own schema."""
    parts = {key: getattr(data, key) for key in ("sizes", "levels", "arrays", "columns")}
    kept = {key: {k: v for k, v in part.items() if k not in (CLUSTER, _CLUSTERS)} for key, part in parts.items()}
    return replace(data, schema=schema, **kept)  # type: ignore[arg-type]


@dataclass(frozen=True)
class Sandwich:
    """The independent parts of one table. With a `column`, they are the clusters that the engine's data hold."""

    engine: Engine
    column: str | None
    count: float

    @staticmethod
    def of(engine: Engine, column: str | None) -> Sandwich:
        """Refuses a table that has no such parts."""
        if engine.data.schema.is_one_unit:
            raise OptionError(
                "robust and clustered standard errors need independent units, but this model's groups are crossed or "
                "its rows share a latent, so the whole table is one. Use --stderr or --bootstrap"
            )
        if column is None:
            count = sum(over_parts(engine, _weight))
        else:
            count = len(np.unique(np.concatenate(over_parts(engine, partial(_distinct_clusters, column)))))
        if (count if column else sum(over_parts(engine, _units))) < 2:
            what = f"the column {column!r} has one cluster" if column else "the table is one sequence or group"
            raise OptionError(f"{what}, whose score is 0 at the estimate, so it gives no robust standard errors")
        return Sandwich(engine, column, count)

    def notes(self) -> Iterator[tuple[str, str]]:
        if (
            count := self.count if self.column else max(self.count, sum(over_parts(self.engine, _units)))
        ) < FEW_CLUSTERS:
            parts = "clusters" if self.column else "independent units"
            yield "few_clusters", f"there are only {count:g} {parts}, so these standard errors are likely too small"

    @np.errstate(all="ignore")
    def applied(self, fitted: Engine, flat: Array, found: Information) -> Information:
        """With the sandwich as its covariance. `fitted` is the engine that the search used."""
        layout, moves = fitted.layout, found.root.T
        steps = np.full((len(moves), 1), found.step * np.sqrt(unit_worth(fitted)))
        for move, step in zip(moves, steps, strict=True):
            while any((outside_domains(layout, flat + side * move) & (move != 0)).any() for side in (step, -step)):
                step /= 10
        if not len(moves):
            return found
        engine = fitted if self.column is None or CLUSTER in fitted.data.arrays else fitted.on(self.engine.data)
        ahead, behind = (layout.unflatten(flat + side * steps * moves) for side in (1, -1))
        parts = over_parts(engine, partial(_sums, ahead, behind, 2 * steps))
        if self.column is None:
            middle = sum(total for _, total in parts)
        else:
            totals = _by_cluster(*(np.concatenate(each) for each in zip(*parts, strict=True)))[1]
            middle = totals.T @ totals
        return replace(found, covariance=found.root @ middle @ found.root.T)


def _weight(engine: Engine) -> float:
    return float(unit_weights(engine.data).sum())


def _units(engine: Engine) -> int:
    return int(np.count_nonzero(unit_weights(engine.data)))


def _unit_clusters(data: Dataset) -> Array:
    """Each unit's cluster, by name."""
    codes = np.zeros(data.n_units, np.intp)
    codes[member_units(data)[data.schema.rows]] = data.arrays[CLUSTER]
    return np.asarray(np.array(data.levels[_CLUSTERS])[codes])


def _distinct_clusters(column: str, engine: Engine) -> Array:
    data = engine.data
    units, codes = member_units(data)[data.schema.rows], data.arrays[CLUSTER]
    if (changes := np.flatnonzero((np.diff(units) == 0) & (np.diff(codes) != 0))).size:
        unit = data.schema.nesting[-1] if data.schema.nesting else data.schema.by or "sequence"
        cells = " and ".join(data.describe_cell(CLUSTER, (changes[0] + n,)) for n in (0, 1))
        raise DataError(f"--cluster {column}: a cluster must hold each whole {unit}, but one has both {cells}")
    return np.unique(_unit_clusters(data)[np.unique(units)])


def _by_cluster(names: Array, scores: Array) -> tuple[Array, Array]:
    distinct, places = np.unique(names, return_inverse=True)
    totals = np.zeros((len(distinct), scores.shape[1]))
    np.add.at(totals, places, scores)
    return distinct, totals


def _sums(ahead: Arrays, behind: Arrays, lengths: Array, engine: Engine) -> tuple[Array, Array]:
    """For one part of the table: its clusters and their Σ w s; or else nothing, and Σ w s sᵀ."""
    data, step = engine.data, max(1, _NUMBERS_AT_ONCE // len(lengths))
    is_long = step < data.n_units and can_be_cut(data.schema)
    pieces = (engine.on(data.take(at, at + step)) for at in range(0, data.n_units, step)) if is_long else [engine]
    clusters, middle = [], np.zeros((len(lengths), len(lengths)))
    for piece in pieces:
        weights = unit_weights(piece.data)
        scores = np.where(weights > 0, piece.unit_logliks(ahead) - piece.unit_logliks(behind), 0.0) / lengths
        if CLUSTER in data.arrays:
            clusters.append(_by_cluster(_unit_clusters(piece.data), (scores * weights).T))
        else:
            middle += (scores * weights) @ scores.T
    if not clusters:
        return np.empty(0), middle
    return _by_cluster(*(np.concatenate(each) for each in zip(*clusters, strict=True)))
