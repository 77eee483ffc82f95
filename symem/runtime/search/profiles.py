"""Groups as points, by what their rows meet: a document by its words, and a node by its neighbours.

Means over a group's rows cannot tell such groups apart. The leading singular vectors of their table can.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import scipy

from ..data.dataset import Dataset
from ..schema import Array, Variable

_POWER_STEPS, _SPARE_VECTORS = 6, 6
_MOST_CLUSTERED = 2000


def routes_to(data: Dataset, plate: str) -> list[Array]:
    """For each factor that leads from the rows to a plate, each row's member."""
    factors = (v for v in _of_rows(data, "input") if v.domain == "level" and v.of == plate)
    return [data.arrays[factor.name].astype(np.intp) for factor in factors]


def profile_scores(data: Dataset, plate: str, count: int, rng: np.random.Generator) -> Array | None:
    """[component, member]: about `count` principal scores, or None if the rows meet nothing but their groups."""
    if not (tables := list(_profile_tables(data, plate))):
        return None
    table = scipy.sparse.hstack(tables, format="csr")
    basis = rng.standard_normal((table.shape[0], count + _SPARE_VECTORS))
    for _ in range(_POWER_STEPS):
        basis = np.linalg.qr(table @ (table.T @ basis))[0]
    vectors, roots, _ = np.linalg.svd((table.T @ basis).T, full_matrices=False)
    return np.asarray((basis @ (vectors * roots)[:, :count]).T)


def ward_classes(scores: Array, count: int, rng: np.random.Generator) -> Array:
    """A class for each member: that of the nearest centre, after Ward's merging of a sample."""
    from scipy.cluster.hierarchy import fcluster, ward

    sample = rng.permutation(scores.T)[:_MOST_CLUSTERED]
    merged = fcluster(ward(sample), count, "maxclust") if len(sample) > 1 else np.ones(1)
    centres = np.array([sample[merged == label].mean(axis=0) for label in np.unique(merged)])
    return np.asarray(np.argmax(centres @ scores - (centres**2).sum(axis=1, keepdims=True) / 2, axis=0))


def _of_rows(data: Dataset, role: str) -> list[Variable]:
    return [variable for variable in data.schema.having(role) if variable.dims == (data.schema.rows,)]


def _profile_tables(data: Dataset, plate: str) -> Iterator[scipy.sparse.csr_array]:
    """[member, level] for each factor: the roots of an observed one's frequencies, or the deviations across another."""
    routes, weights = routes_to(data, plate), data.weights[data.schema.rows]

    def table(values: Array, pairs: list[tuple[Array, Array]], dim: str) -> scipy.sparse.csr_array:
        near, far = (np.concatenate(ends) for ends in zip(*pairs, strict=True))
        return scipy.sparse.csr_array((np.tile(values, len(pairs)), (near, far)), (data.sizes[plate], data.sizes[dim]))

    for variable in _of_rows(data, "observed") if routes else ():
        values, seen = data.arrays[variable.name], weights * data.seen.get(variable.name, 1)
        if variable.domain == "level":
            counts = table(seen, [(route, values.astype(np.intp)) for route in routes], str(variable.of))
            yield (scipy.sparse.diags_array(1 / np.maximum(counts.sum(axis=1), 1e-300)) @ counts).sqrt()
        values = np.sqrt(np.abs(values)) if variable.domain == "count" else values
        deviations = seen * (values - seen @ values / max(seen.sum(), 1e-300))
        for dim in data.schema.groups:
            others = routes_to(data, dim)
            pairs = [(a, b) for m, a in enumerate(routes) for n, b in enumerate(others) if dim != plate or m != n]
            if pairs and deviations.any():
                yield table(deviations / deviations.std(), pairs, dim)
