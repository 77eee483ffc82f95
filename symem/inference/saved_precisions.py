"""Where the whole table is one unit: the joint posterior of its normal latents, saved as a sparse precision.

Their standard deviations are not enough for a prediction, as effects that share rows are strongly correlated.
"""

from __future__ import annotations

import base64
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..runtime.engine import Engine
from ..runtime.schema import Array

_PARTS = {"data": "<f8", "indices": "<i4", "indptr": "<i4"}  # of the upper triangle, by rows


def saved_precisions(engine: Engine, names: Collection[str]) -> list[dict[str, Any]]:
    """A result's `precisions`, as `Engine.marginals` has just factorised them: one for each normal over these latents.

    The entries are those of its `latents` in turn, each flattened with its axes as declared, and then any of the rows'.
    """
    if not engine.outline.coupled:
        return []
    from scipy import sparse

    from ..runtime.solvers.coupled.blocks import Coupling

    data, saved = engine.data, []
    for coupling in (one for one in engine.runner.kept("summaries") if isinstance(one, Coupling)):
        if (found := coupling.joint_precision(names)) is None:
            continue
        matrix, places = found
        plates = {name: data.schema.plate_of(data.schema.variables[name]) for name in places}
        order = np.concatenate([at[np.argsort(data.members[plates[name]])].ravel() for name, at in places.items()])
        order = np.append(order, np.setdiff1d(np.arange(matrix.shape[0]), order))
        upper = sparse.triu(matrix[order][:, order], format="csr")
        parts = {key: base64.b64encode(getattr(upper, key).astype(kind)).decode() for key, kind in _PARTS.items()}
        saved.append({"latents": list(places), **parts})
    return saved


@dataclass(frozen=True)
class Precision:
    """One of those, as a symmetric sparse `matrix`."""

    latents: list[str]
    matrix: Any

    def deviations(self, entries: Array, normals: Array) -> Array:
        """Draws [entry, draw] of some entries about their means.

        If the standard `normals` [entry, draw] have the identity as their covariance, the draws have the posterior's.
        That takes a solve for each entry, so more entries than draws are drawn at random.
        """
        from scipy.sparse.linalg import splu

        # Without pivoting this is a Cholesky factorisation: L diag(U) Lᵀ, after one permutation of both sides.
        factor = splu(self.matrix, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
        size, count = self.matrix.shape[0], normals.shape[1]
        if len(entries) > count:
            noise = np.sqrt(factor.U.diagonal())[:, None] * np.random.default_rng(0).standard_normal((size, count))
            return np.asarray(factor.solve((factor.L @ noise)[factor.perm_r])[entries])
        covariance = factor.solve(1.0 * (np.arange(size)[:, None] == entries))[entries]
        sd = np.sqrt(np.diag(covariance))[:, None]
        values, vectors = np.linalg.eigh(covariance / sd / sd.T)
        return np.asarray(sd * (vectors * np.sqrt(np.maximum(values, 0)))[:, ::-1] @ normals)


def loaded_precisions(result: Mapping[str, Any]) -> list[Precision]:
    """The inverse of `saved_precisions`. Raises `ValueError`, `KeyError` or `TypeError` if they are damaged."""
    found = []
    for saved in result.get("precisions", []):
        from scipy import sparse

        parts = [np.frombuffer(base64.b64decode(saved[key], validate=True), kind) for key, kind in _PARTS.items()]
        upper = sparse.csr_array(tuple(part.copy() for part in parts), shape=(len(parts[2]) - 1,) * 2)
        upper.check_format()
        entries = sum(np.size(result["latents"][name]["mean"]) for name in saved["latents"])
        if entries > upper.shape[0] or not np.isfinite(upper.data).all() or not (upper.diagonal() > 0).all():
            raise ValueError("a precision does not suit its latents")
        found.append(Precision(saved["latents"], (upper + sparse.triu(upper, 1).T).tocsc()))
    return found
