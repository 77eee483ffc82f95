"""Latents in which the log joint is quadratic.

Their precision is minus its Hessian, and E f = f(mean) + ½ Σ covariance × f″. That one rule covers factors, random
effects, missing cells and state spaces: along a chain only the solver differs.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import product as pairs_of

from sympy import Expr, Mul, S

from ....algebra.calculus import gradient, gradient_terms
from ....algebra.nodes import Index, Previous, Ref, Same, Var, free_indices, fresh, replace_entries, variables
from ....algebra.products import Product, contracted, summed
from ...derivation import Definition, Solution
from ...joint.latents import Latent
from ...plates import Place
from ..buckets import Bucket, Integral


@dataclass(frozen=True, eq=False)
class _Slot:
    """A latent in this row or the one before, with two sets of indices for its axes."""

    latent: Latent
    previous: bool
    twins: tuple[Index, ...]

    @property
    def name(self) -> str:
        return self.latent.var.name + "_before" * self.previous

    @property
    def unknown(self) -> Var:
        return self.latent.unknown(self.previous)


def integrate_gaussian(bucket: Bucket) -> Integral:
    """The posterior of a bucket's latents, from the gradient and Hessian of its potentials."""
    chain = any(latent.lagged for latent in bucket.latents)
    now = [_Slot(latent, False, tuple(fresh(axis.dim) for axis in latent.axes)) for latent in bucket.latents]
    before = [_Slot(slot.latent, True, slot.twins) for slot in now] if chain else []
    slots = before + now
    shifts, precisions = _information(bucket, slots)
    each = chain or any(bucket.place[-1] in free_indices(value) for value in precisions.values())

    def name(meaning: str, *of: _Slot) -> str:
        return "_".join([meaning, *(slot.name for slot in of)]) if len(slots) > 1 else meaning

    def matrix(meaning: str, a: _Slot, b: _Slot) -> Ref:
        domain = "symmetric" if meaning == "covariance" and a is b and len(a.twins) == 1 else "real"
        return bucket.array(name(meaning, a, b), *a.latent.axes, *b.twins, domain=domain, each=each)

    shift = {slot: bucket.array(name("shift", slot), *slot.latent.axes) for slot in slots}
    precision = {(a, b): matrix("precision", a, b) for a, b in precisions}
    mean = {slot.latent: bucket.array(name("mean", slot), *slot.latent.axes) for slot in now}
    covariance = {(a.latent, b.latent): matrix("covariance", a, b) for a, b in pairs_of(now, now)}
    cross = {(a.latent, b.latent): matrix("cross", a, b) for a, b in pairs_of(before, now)}
    volume, message = bucket.array("log_volume", each=each), bucket.array("message")
    posterior = _Posterior(bucket, slots, mean, covariance, cross)

    definitions: tuple[Definition | Solution, ...] = (
        *(Definition(shift[slot], shifts[slot]) for slot in slots),
        *(Definition(precision[pair], precisions[pair]) for pair in precisions),
        Solution(
            (volume, *mean.values(), *covariance.values(), *cross.values()),
            "gaussian_chain_blocks" if chain else "gaussian_blocks",
            (*shift.values(), *precision.values()),
            (int(each), *(len(slot.twins) for slot in now)),
        ),
        # At the mean the integrand is at its peak, so nothing large cancels.
        Definition(message, bucket.gathered(lambda p: posterior.at_mean(p.expr, p.place)) + volume),
    )
    arrays = {"shift": [*shift.values()], "precision": [*precision.values()], "mean": [*mean.values()]}
    arrays |= {"covariance": [*covariance.values()], "cross": [*cross.values()], "message": [message]}
    moments = {}
    seeds: dict[Var, Expr] = dict.fromkeys([ref.var for ref in (*covariance.values(), *cross.values())], S.Zero)
    for slot in now:
        latent, own = slot.latent, covariance[slot.latent, slot.latent]
        moments[latent.var] = (mean[latent], own.xreplace(dict(zip(slot.twins, latent.axes, strict=True))))
        seeds[mean[latent].var] = latent.seed() if latent.var.role == "latent" else S.Zero
        if latent.var.role == "latent":
            seeds[own.var] = Var(latent.var.name, "spread", ()).at() * Mul(*map(Same, latent.axes, slot.twins))
    stage = bucket.stage("gaussian_chain" if chain else "gaussian", arrays)
    return Integral(stage, definitions, posterior.expectation, moments, seeds)


def _information(bucket: Bucket, slots: list[_Slot]) -> tuple[dict[_Slot, Expr], dict[tuple[_Slot, _Slot], Expr]]:
    zeros = {slot.unknown: lambda *_: S.Zero for slot in slots}
    shifts, precisions = {}, {}
    for a in slots:
        slopes = {id(p): gradient(p.expr, a.unknown.at(*a.latent.axes)) for p in bucket.potentials}
        shifts[a] = bucket.gathered(lambda p, slopes=slopes: replace_entries(slopes[id(p)], zeros))  # type: ignore[misc]
        for b in slots:
            entry = b.unknown.at(*b.twins)
            precisions[a, b] = bucket.gathered(lambda p, s=slopes, e=entry: -gradient(s[id(p)], e))  # type: ignore[misc]
    return shifts, precisions


@dataclass(frozen=True)
class _Posterior:
    bucket: Bucket
    slots: list[_Slot]
    mean: dict[Latent, Ref]
    covariance: dict[tuple[Latent, Latent], Ref]
    cross: dict[tuple[Latent, Latent], Ref]

    def _seen_from(self, ref: Ref, place: Place, previous: bool) -> Expr:
        plate = self.bucket.place[-1]
        if previous:
            return ref.xreplace({plate: Previous(plate)})
        return self.bucket.plates.seen_from(ref, self.bucket.place, place)

    def at_mean(self, expr: Expr, place: Place) -> Expr:
        def mean_of(slot: _Slot, *positions: Expr) -> Expr:
            mean = self._seen_from(self.mean[slot.latent], place, slot.previous)
            return mean.xreplace(dict(zip(slot.latent.axes, positions, strict=True)))

        return replace_entries(expr, {slot.unknown: lambda *at, slot=slot: mean_of(slot, *at) for slot in self.slots})

    def expectation(self, expr: Expr, place: Place) -> Expr:
        slots = [slot for slot in self.slots if slot.unknown in variables(expr)]
        spread = []
        for n, a in enumerate(slots):
            rows = tuple(fresh(axis.dim) for axis in a.twins)
            slope = gradient(expr, a.unknown.at(*rows))
            for b in slots[n:]:
                columns = tuple(fresh(axis.dim) for axis in b.twins)
                table = self.covariance if a.previous == b.previous else self.cross
                entry = self._seen_from(table[a.latent, b.latent], place, b.previous)
                entry = entry.xreplace(dict(zip((*a.latent.axes, *b.twins), rows + columns, strict=True)))
                outer = Product(S.Half if a is b else S.One, (entry,), rows + columns)
                spread += [contracted(outer * term) for term in gradient_terms(slope, b.unknown.at(*columns))]
        return self.at_mean(expr, place) + summed(spread)
