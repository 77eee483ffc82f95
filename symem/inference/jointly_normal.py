"""Residuals and forecasts of a linear normal model that has no filter, as where groups are crossed.

The state is every latent entry: m + e + A d, where e has the covariance P and d is flat. It is updated by a block of
rows at a time. That costs rows × entries², and the memory of a few matrices.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import splu
from sympy import Expr, S

from ..algebra.calculus import degree
from ..algebra.nodes import Index, Select, fresh
from ..model.checked import CheckedModel, Draw
from ..runtime.data.dataset import Dataset
from ..runtime.errors import ModelError
from ..runtime.schema import Array, Arrays
from ..simulation.evaluator import At, Evaluator
from .filtering.normals import flat_part
from .filtering.plan import outcomes_of, read_in_row, require_unrepeated
from .means import Normal, as_normal

MOST_ENTRIES = 5_000
_BLOCK_CELLS = 256
_PROBE = 2.0**200  # beside which an offset costs a slope no digits


class JointlyNormal:
    """Takes the rows in the order of the input, or of the sequences. `cause` says why there is no filter.

    Raises `ModelError` where the model is not linear and normal, or is too large.
    """

    def __init__(self, model: CheckedModel, data: Dataset, theta: Arrays, cause: str) -> None:
        require_unrepeated(data)
        self._data, self._outcomes = data, outcomes_of(model)
        try:
            with np.errstate(all="ignore"):
                self._condition(model, theta)
        except ModelError as error:
            raise ModelError(f"{cause}, and {error}") from None

    def _condition(self, model: CheckedModel, theta: Arrays) -> None:
        data, outcomes, rows = self._data, self._outcomes, model.schema.rows
        draws = {draw.var.name: draw for draw in model.draws}
        latents = [draw for draw in model.draws if draw.var.role == "latent"]
        self._statements = _Statements(latents, list(outcomes.values()), Evaluator.of(data, theta))
        if model.events or any(draw.var.name in data.seen for draw in latents):
            raise ModelError("something is known of its latents")
        if any(read_in_row(draws, name) & outcomes.keys() for name in outcomes):
            raise ModelError("one observation reads another of its row")
        prior = self._statements.prior()
        offsets, slopes, noises, values = zip(*map(self._statements.observation, outcomes.values()), strict=True)
        ends = np.cumsum([0, *map(len, offsets)])
        self._cells = {
            name: np.arange(*ends[n : n + 2]).reshape(data.sizes[rows], -1) for n, name in enumerate(outcomes)
        }
        self._offsets, self._slopes = np.concatenate(offsets), sparse.vstack(slopes, format="csr")
        self._noise, errors = sparse.block_diag(noises, format="csr"), np.concatenate(values) - self._offsets
        order = np.hstack([*self._cells.values()])[np.argsort(data.members[rows]) if data.first is None else np.s_[:]]
        row, place = np.nonzero(~np.isnan(errors[order]))
        seen, self._scores = order[row, place], np.full(len(errors), np.nan)
        self._scores[seen], self._state = _updated(
            *prior, self._slopes[seen], self._noise[seen][:, seen], errors[seen], row
        )

    def residuals(self) -> Arrays:
        """For each observation, its errors over their sds [row, *axes], given the earlier rows."""
        return {name: self._shaped(name, self._scores[cells]) for name, cells in self._cells.items()}

    def forecast(self, wanted: Array, score: float) -> Arrays:
        """Given all the data, arrays "MEANING:NAME" [wanted row, *axes]. The limits are `score` sds from the middle."""
        (m, P, A), found = self._state, dict[str, Array]()
        for name, cells in self._cells.items():
            at = cells[wanted].ravel()
            Z = self._slopes[at]
            middle = np.where(flat_part(Z, A)[1][:, 0], np.nan, self._offsets[at] + Z @ m)
            variance = np.maximum((Z * (Z @ P)).sum(axis=1), 0) + self._noise.diagonal()[at]
            mean, sd = middle, np.sqrt(variance)
            limits = middle - score * sd, middle + score * sd
            if self._outcomes[name].branches[0].name == "LogNormal":
                mean, limits = np.exp(middle + variance / 2), (np.exp(limits[0]), np.exp(limits[1]))
                sd = mean * np.sqrt(np.expm1(variance))
            parts = zip(("mean", "sd", "lower", "upper"), (mean, sd + 0 * mean, *limits), strict=True)
            found |= {f"{key}:{name}": self._shaped(name, part) for key, part in parts}
        for var, entries in self._statements.entries.items():
            if var.dims[:1] == (self._data.schema.rows,):
                at = entries[wanted]
                found |= {f"mean:{var.name}": m[at], f"sd:{var.name}": np.sqrt(np.maximum(P[at, at], 0))}
        return found

    def _shaped(self, name: str, values: Array) -> Array:
        return values.reshape(-1, *(self._data.sizes[dim] for dim in self._outcomes[name].var.dims[1:]))


class _Statements:
    """Each statement as value = offset + slopes × state + noise, over its entries in their declared order."""

    def __init__(self, latents: Sequence[Draw], outcomes: Sequence[Draw], evaluator: Evaluator) -> None:
        self._latents, self._vars = latents, [draw.var for draw in latents]
        shapes = [[evaluator.sizes[dim] for dim in var.dims] for var in self._vars]
        ends = np.cumsum([0, *map(math.prod, shapes)])
        self._laws = {draw.var: self._law(draw) for draw in (*outcomes, *latents)}
        if ends[-1] > MOST_ENTRIES:
            raise ModelError(f"its latents have {ends[-1]:,} entries, but the limit is {MOST_ENTRIES:,}")
        self._state = np.zeros(ends[-1])
        self.entries = {var: np.arange(*ends[n : n + 2]).reshape(shapes[n]) for n, var in enumerate(self._vars)}
        views = {var.name: self._state[slice(*ends[n : n + 2])].reshape(shapes[n]) for n, var in enumerate(self._vars)}
        self._evaluator = replace(evaluator, arrays=evaluator.arrays | views)

    def prior(self) -> tuple[Array, Array, Array]:
        """m, P and A."""
        offsets, slopes, noises = zip(*(self._linear(d, *self._laws[d.var]) for d in self._latents), strict=True)
        flat = [self._cells(d, _chosen(d, [S(int(b.name == "Flat")) for b in d.branches])) for d in self._latents]
        identity = sparse.eye_array(len(self._state), format="csc")
        solve = splu(identity - sparse.vstack(slopes, format="csc")).solve
        flats = identity[:, np.flatnonzero(np.concatenate(flat))].toarray()
        return solve(np.concatenate(offsets)), solve(solve(sparse.block_diag(noises).toarray()).T).T, solve(flats)

    def observation(self, draw: Draw) -> tuple[Array, sparse.sparray, sparse.sparray, Array]:
        """The offsets, slopes, covariance of the noise, and values, which are NaN where they are missing."""
        law, others = self._laws[draw.var]
        seen = np.ravel(self._evaluator.arrays.get(f"seen:{draw.var.name}", 1))
        return *self._linear(draw, law, others), np.where(seen > 0, self._cells(draw, law.value), np.nan)

    def _cells(self, draw: Draw, expr: Expr) -> Array:
        at = At().spanning(draw.target.positions, self._evaluator.sizes)
        return np.broadcast_to(self._evaluator.value(expr, at), at.shape).astype(float).ravel()

    def _law(self, draw: Draw) -> tuple[Normal, tuple[Index, ...]]:
        """That of whichever branch applies, and the second indices of its covariance."""
        others = tuple(fresh(axis.dim) for axis in draw.axes)
        laws = [law for branch in draw.branches if (law := as_normal(draw, branch, others))]
        if len(laws) == len(draw.branches) and len({law.logged for law in laws}) == 1:
            mean, spread = (_chosen(draw, [getattr(law, key) for law in laws]) for key in ("mean", "covariance"))
            is_cut = draw.intervals or draw.truncation or (laws[0].logged and draw.var in self._vars)
            if not is_cut and degree(mean, self._vars) <= 1 and not degree(spread, self._vars):
                return replace(laws[0], mean=mean, covariance=spread), others
        raise ModelError(f"'{draw.var.name}' is not normal with a linear mean")

    def _linear(
        self, draw: Draw, law: Normal, others: tuple[Index, ...]
    ) -> tuple[Array, sparse.sparray, sparse.sparray]:
        mean, covariance = law.mean, law.covariance
        offset, places, slopes = self._cells(draw, mean), [], []
        for entry in range(len(self._state)):
            self._state[entry] = _PROBE
            change = self._cells(draw, mean) - offset
            self._state[entry] = 0
            places.append(np.flatnonzero(change))
            slopes.append(change[places[-1]] / _PROBE)
        stored = np.concatenate(slopes), np.concatenate(places), np.cumsum([0, *map(len, places)])
        at = At().spanning((*draw.target.positions, *others), self._evaluator.sizes)
        width = math.prod(self._evaluator.sizes[axis.dim] for axis in others)
        blocks = np.broadcast_to(self._evaluator.value(covariance, at), at.shape).reshape(-1, width, width)
        noise = sparse.bsr_array((1.0 * blocks, np.arange(len(blocks)), np.arange(len(blocks) + 1)))
        matrix = sparse.csc_array(stored, shape=(len(offset), len(self._state)))
        return offset, matrix, noise


def _chosen(draw: Draw, values: Sequence[Expr]) -> Expr:
    """The value of whichever branch applies."""
    found: Expr = S.Zero
    for branch, value in zip(draw.branches, values, strict=True):
        found = Select(branch.guard, value, found)
    return found


def _updated(
    m: Array, P: Array, A: Array, Z: sparse.sparray, R: sparse.sparray, r: Array, row: Array
) -> tuple[Array, tuple[Array, Array, Array]]:
    """For cells r = Z state + noise of covariance R, in ascending rows: their standardised errors, and the last state.

    A block's errors e have the covariance S = Z P Zᵀ + R = L Lᵀ. With w = L⁻¹ e, the part of a cell's error that the
    earlier rows do not explain is the sum of L w over its own row. A cell on which d still bears has NaN.
    """
    found, start = np.full(len(r), np.nan), 0
    while start < len(r):
        at = slice(start, np.searchsorted(row, row[min(start + _BLOCK_CELLS, len(r)) - 1], side="right"))
        is_flat = flat_part(Z[at], A)[1][:, 0] if A.size else np.zeros(0, bool)
        if is_flat.any():  # the first such row is a block of its own
            first = row[start + is_flat.argmax()]
            at = slice(start, np.searchsorted(row, first, side="right" if first == row[start] else "left"))
        pull, errors, start = Z[at] @ P, r[at] - Z[at] @ m, at.stop
        S, is_flat = Z[at] @ pull.T + R[at, at].toarray(), is_flat[: len(errors)]
        if is_flat.any():
            found[at] = np.where(is_flat, np.nan, errors / np.sqrt(np.diag(S)))
            # The errors along the range of Z A determine as much of d, and those across it are ordinary.
            reach = np.where(is_flat[:, None], Z[at] @ A, 0.0)
            gain, rest = A @ np.linalg.pinv(reach), linalg.null_space(reach.T).T
            m, A, pull = m + gain @ errors, A @ linalg.null_space(reach), pull - S @ gain.T
            P -= gain @ (pull + S @ gain.T) + pull.T @ gain.T
            pull, errors, S = rest @ pull, rest @ errors, rest @ S @ rest.T
        try:
            L = np.linalg.cholesky(S)
        except np.linalg.LinAlgError:
            raise ModelError("it leaves some observations no variance") from None
        w, pull = (linalg.solve_triangular(L, part, lower=True) for part in (errors, pull))
        if not is_flat.any():
            own = L * (row[at, None] == row[at])
            found[at] = own @ w / np.linalg.norm(own, axis=1)
        m = m + w @ pull
        P -= pull.T @ pull
    return found, (m, P, A)
