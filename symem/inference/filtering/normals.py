"""Carrying jointly normal latents from row to row, by a Kalman filter on their means and covariances.

The state holds each latent of the row and of its groups, and the values of the row before where those are read. It is
m + e + A d, where e has the covariance P and d is flat, so a `Flat` start is exact. Unlike the information form, this
keeps its digits where a variance is near 0.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from sympy import Expr, S, sqrt

from ...algebra.calculus import gradient
from ...algebra.nodes import Ref, Select, Var, fresh, replace_entries
from ...derive.estep.buckets import Bucket
from ...derive.joint.log_joint import Joint
from ...derive.plates import array
from ...model.checked import Branch, Draw
from ...runtime.errors import ModelError
from ...runtime.schema import Array, Arrays
from ..means import Normal, as_normal
from .outputs import Output, Outputs, State, Values, scanned, switch_of
from .states import Belief

MOST_ENTRIES = 200
_ROUNDING = 1e-10


@dataclass(frozen=True)
class _Statement:
    """value = offset + Σ slope × unknown + noise. Its entries have two axes: independent draws, and a draw's own."""

    draw: Draw
    offset: Output
    slopes: dict[Var, Output]
    covariance: Output
    value: Output  # of an observation, on the scale where it is normal
    flag: Output  # whether an observation's cell counts, or whether a latent is flat

    @property
    def needs(self) -> list[Output]:
        return [self.offset, *self.slopes.values(), self.covariance, self.value, self.flag]


class Normals:
    """The parts of a `Belief` are m, P and A."""

    states = ()

    def __init__(self, bucket: Bucket, outputs: Outputs, joint: Joint, sizes: Mapping[str, int]) -> None:
        self.bucket, self._outputs, self._joint, self._sizes = bucket, outputs, joint, sizes
        self.latents = [latent for latent in bucket.latents if latent.var.role == "latent"]
        unknowns = [one.unknown() for one in self.latents] + [one.unknown(True) for one in self.latents if one.lagged]
        ends = np.cumsum([0, *(math.prod(sizes[dim] for dim in var.dims) for var in unknowns)]).tolist()
        self.slots = {var: slice(*ends[n : n + 2]) for n, var in enumerate(unknowns)}
        self.size = ends[-1]
        if self.size > MOST_ENTRIES:
            raise ModelError(
                f"{bucket.names} would be a state of {self.size:,} numbers, but the limit is {MOST_ENTRIES}"
            )
        if bucket.densities().messages:
            raise ModelError(f"the rows bear on {bucket.names} through other latents, which are not jointly normal")
        held = {id(draw) for draw in bucket.densities().draws} | {id(latent.draw) for latent in self.latents}
        self.draws = [draw for draw in joint.draws if id(draw) in held]
        statements = [self._statement(draw) for draw in self.draws]
        self._own = {one.var: one for one in self.latents}
        self._drawn = [one for one in statements if one.draw.var in self._own]
        self._observed = [one for one in statements if one.draw.var not in self._own]
        self.needs = [output for one in statements for output in one.needs]
        self._has_flat = any(branch.name == "Flat" for draw in self.draws for branch in draw.branches)

    def _statement(self, draw: Draw) -> _Statement:
        others = tuple(fresh(axis.dim) for axis in draw.axes)
        laws = [as_normal(draw, branch, others) for branch in draw.branches]
        if None in laws or len({law.logged for law in laws if law}) > 1:
            raise ModelError(f"'{draw.var.name}' reads the normal {self.bucket.names}, but is not normal in every row")

        def chosen(part: Callable[[Branch, Normal], Expr]) -> Expr:
            value: Expr = S.Zero
            for branch, law in zip(draw.branches, laws, strict=True):
                assert law is not None
                value = Select(branch.guard, part(branch, law), value)
            return self._joint.local(value.xreplace({switch_of(draw.var.name): S.One}))

        place = (*self.bucket.place[:-1], draw.plates[-1])
        entries = (tuple(index for index in draw.plates if index not in place), draw.axes)
        mean, new = chosen(lambda _, law: law.mean), self._outputs.new
        slopes = {}
        for var in self.slots:
            at = tuple(map(fresh, var.dims))
            if (slope := gradient(mean, var.at(*at))) != 0:
                slopes[var] = new(slope, place, trailing=(*entries, at))
        if is_latent := any(latent.draw is draw for latent in self.latents):
            flag = chosen(lambda branch, _: S(int(branch.name == "Flat")))
        else:
            seen = Var(draw.var.name, "seen", draw.var.dims, "binary").at(*draw.target.positions)
            flag = chosen(lambda *_: seen if draw.var.name in self._joint.gaps.missing else S.One) * switch_of(
                draw.var.name
            )
        offset = replace_entries(mean, dict.fromkeys(self.slots, lambda *_: S.Zero))
        return _Statement(
            draw,
            new(offset, place, self.bucket.given, entries),
            slopes,
            new(chosen(lambda _, law: law.covariance), place, trailing=(*entries, others)),
            new(S.Zero if is_latent else chosen(lambda _, law: law.value), place, trailing=entries),
            new(flag, place, trailing=entries),
        )

    def _slopes(self, one: _Statement, values: Values) -> Array:
        slopes = np.zeros((*values[one.offset].shape, self.size))
        for var, output in one.slopes.items():
            slopes[..., self.slots[var]] = values[output]
        return slopes

    def terms(self, values: Values, opens: Arrays, beliefs: Mapping[Expr, Belief]) -> State:
        """Each row's move (c, T, Q, N), and its observations as independent numbers (r, Z, v).

        The state becomes c + T state + noise of covariance Q + N d. Then r = Z state + noise of variance v.
        """
        return (*self._move(values, opens), *self._observations(values))

    def _move(self, values: Values, opens: Arrays) -> State:
        lead, n = values[self._drawn[0].offset].shape[:-2], self.size
        shift = np.eye(n)
        for latent in (latent for latent in self.latents if latent.lagged):
            shift[self.slots[latent.unknown(True)]] = shift[self.slots[latent.unknown()]]
        c, T, Q, N = np.zeros((*lead, n, 1)), shift, np.zeros((*lead, n, n)), np.zeros((*lead, n, n))
        for one in self._drawn:
            at, plate = self.slots[self._own[one.draw.var].unknown()], one.draw.plates[-1].dim
            drawn = np.ones(lead[0], bool) if plate == self.bucket.plates.row.dim else opens[plate]
            drawn, step = drawn.reshape(-1, *[1] * (len(lead) + 1)), np.tile(np.eye(n), (*lead, 1, 1))
            step[..., at, :] = np.where(drawn, self._slopes(one, values).reshape(*lead, -1, n), step[..., at, :])
            c, T, Q, N = step @ c, step @ T, step @ Q @ step.mT, step @ N
            noise, flat, count = values[one.covariance], values[one.flag], at.stop - at.start
            blocks = np.einsum("...aij,ab->...aibj", noise, np.eye(noise.shape[-3]))
            c[..., at, :] += drawn * values[one.offset].reshape(*lead, -1, 1)
            Q[..., at, at] += drawn * blocks.reshape(*noise.shape[:-3], count, count)
            N[..., at, at] += drawn * flat.reshape(*flat.shape[:-2], -1, 1) * np.eye(count)
        return c, T, Q, N

    def _observations(self, values: Values) -> State:
        """A vector is turned to the axes of its covariance. A cell that does not count has r = 0, Z = 0 and v = 1."""
        lead = values[self._drawn[0].offset].shape[:-2]
        parts = [np.zeros((*lead, 0, self.size + 2))]
        for one in self._observed:
            counts = values[one.flag][..., None] > 0
            rest = (values[one.value] - values[one.offset])[..., None]
            both = np.where(counts, np.concatenate([rest, self._slopes(one, values)], axis=-1), 0.0)
            noise = np.where(counts & counts.mT, values[one.covariance], np.eye(both.shape[-2]))
            variances = noise
            if noise.shape[-1] > 1:  # as correlations, so that the columns' units cost no digits
                scales = np.sqrt(np.diagonal(noise, axis1=-2, axis2=-1))[..., None]
                scales = np.where(scales > 0, scales, 1.0)
                roots, vectors = np.linalg.eigh(np.nan_to_num(noise / scales / scales.mT))
                volume = np.exp(np.log(scales).mean(axis=-2, keepdims=True))
                both, variances = vectors.mT @ (both * volume / scales), roots[..., None] * volume**2
            joined = np.concatenate([both, np.broadcast_to(variances, (*both.shape[:-1], 1))], axis=-1)
            parts.append(joined.reshape(*lead, -1, self.size + 2))
        whole = np.concatenate(parts, axis=-2)
        return whole[..., :1], whole[..., 1:-1], whole[..., -1:]

    def remembered(self, terms: State, opens: Array, last: State | None) -> tuple[State, State]:
        """As `scanned` gives them: the state after the row before."""
        fresh_state = tuple(np.zeros((1, *part.shape[1:])) for part in (terms[0], terms[2], terms[3]))

        def step(before: State, rows: Array) -> State:
            return self.belief(before, [part[rows] for part in terms]).parts

        return scanned(step, fresh_state, last, opens)

    def belief(self, before: State, terms: Sequence[Array]) -> Belief:
        (m, P, A), (c, T, Q, N, r, Z, v) = before, terms
        m, P, A = c + T @ m, Q + T @ P @ T.mT, N + T @ A if self._has_flat else A
        evidence = np.zeros((*m.shape[:-2], 1, 1))
        for at in (np.s_[..., n : n + 1, :] for n in range(Z.shape[-2])):
            z = Z[at]
            pull, error = P @ z.mT, r[at] - z @ m
            variance = z @ pull + v[at]
            safe = np.where(variance > 0, variance, 1.0)
            gain, cost = pull / safe, np.log(safe) + error**2 / safe
            if self._has_flat:
                reach, is_flat = flat_part(z, A)
                length = np.where(is_flat, reach @ reach.mT, 1.0)
                gain, cost = np.where(is_flat, A @ reach.mT / length, gain), np.where(is_flat, np.log(length), cost)
                A = A - is_flat * gain * reach
            change = gain * (pull - gain * variance / 2).mT
            m, P, evidence = m + gain * error, P - change - change.mT, evidence - cost / 2
        return Belief(evidence[..., 0, 0], (m, P, A))

    def given_later(self, state: State, later: State, plate: str) -> State:
        """Later rows tell only of the latents of a plate and of those above it. The rest follow by their regression."""
        plates, (m, P, A) = self._joint.model.schema.plates, state
        outer = (one for one in self.latents if plates.index(one.place[-1].dim) >= plates.index(plate))
        H = np.vstack([np.eye(self.size)[self.slots[latent.unknown()]] for latent in outer])
        spread = np.sqrt(np.abs(np.diagonal(H @ P @ H.T, axis1=-2, axis2=-1)))[..., None]
        H = H / np.where(spread > 0, spread, 1.0)
        # The regression G is the best one that passes the flat part on exactly: G H A = A.
        flat = np.where(flat_part(np.eye(self.size), A)[1], A, 0.0)
        system = np.block([[H @ P @ H.mT, H @ flat], [(H @ flat).mT, np.zeros_like(A)]])
        solved = np.linalg.pinv(system, rcond=1e-13, hermitian=True) @ np.concatenate([H @ P, flat.mT], axis=-2)
        moved = solved[..., : H.shape[-2], :].mT @ H
        kept = np.eye(self.size) - moved
        return m + moved @ (later[0] - m), kept @ P @ kept.mT + moved @ later[1] @ moved.mT, moved @ later[2]

    def predictive(self, draw: Draw) -> tuple[Ref, Ref, Expr] | None:
        """If it holds an observation: the arrays for its mean and variance, and its sd."""
        for one in (one for one in self._observed if one.draw.var == draw.var):
            indices = one.offset.ref.positions
            mean, variance = (array(f"#{key} {draw.var.name}", *indices) for key in ("mean", "variance"))
            return mean, variance, sqrt(variance)
        return None

    def predicted(self, name: str, values: Values, belief: Belief) -> dict[Ref, Array]:
        """The values of those arrays, with the rows last. They are NaN while a flat start still bears on them."""
        found = {}
        for one in (one for one in self._observed if one.draw.var.name == name):
            m, P, A = (part[..., None, :, :] for part in belief.parts)
            Z, noise = self._slopes(one, values), np.diagonal(values[one.covariance], axis1=-2, axis2=-1)
            mean = np.where(flat_part(Z, A)[1], np.nan, Z @ m)[..., 0] + values[one.offset]
            refs, last = self.predictive(one.draw) or (), [i for group in one.offset.trailing for i in group]
            for ref, value in zip(refs, (mean, ((Z @ P) * Z).sum(axis=-1) + noise), strict=False):
                value = self._outputs.only(one.offset.leading, value)
                found[ref] = np.moveaxis(value.reshape(*value.shape[:-2], *(self._sizes[i.dim] for i in last)), 0, -1)
        return found

    def moments(self, var: Var, belief: Belief) -> tuple[Array, Array]:
        """A latent's mean and variance, with its own axes as one last axis."""
        (m, P, A), at = belief.parts, self.slots[self._own[var].unknown()]
        is_flat = flat_part(np.eye(self.size)[at], A)[1][..., 0]
        return np.where(is_flat, np.nan, m[..., at, 0]), np.maximum(np.diagonal(P, axis1=-2, axis2=-1)[..., at], 0)


def flat_part(slopes: Array, flat: Array) -> tuple[Array, Array]:
    """How some linear forms of the state depend on d, and whether each does."""
    reach = slopes @ flat
    return reach, np.abs(reach).sum(axis=-1, keepdims=True) > _ROUNDING * abs(slopes).sum(axis=-1)[..., None]
