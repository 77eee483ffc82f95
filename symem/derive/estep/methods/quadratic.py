"""What the Gaussian methods share: latents in which the log joint is quadratic, and expectations under their posterior.

The log joint is hᵀu − uᵀPu/2 + constant, so the precision P is minus its Hessian and the shift h its gradient at 0.
For a quadratic f, E f = f(mean) + ½ Σ covariance × f″. The methods differ only in how they solve for those moments.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import accumulate
from itertools import product as pairs_of
from typing import Any

from sympy import Add, Expr, Mul, S, exp, pi

from ....algebra.calculus import degree, gradient, gradient_terms
from ....algebra.functions import log
from ....algebra.nodes import (
    Index,
    Inverse,
    LogDet,
    Matrix,
    Previous,
    Ref,
    Same,
    Size,
    Var,
    free_indices,
    fresh,
    replace_entries,
    total,
    variables,
)
from ....algebra.products import Product, contracted, summed
from ...joint.latents import Latent
from ...plates import Place, array
from ...stage import Definition, Factors, Notation, Sentence, Solve, Step
from ..buckets import Bucket, Elimination

Axes = tuple[Index, ...]
Entries = dict[Var, Callable[..., Expr]]  # for each unknown, a value as a function of the positions on its axes


def is_quadratic(bucket: Bucket, latents: Sequence[Latent] = ()) -> bool:
    """Whether a bucket's latents, or some of them, are real, with potentials that are at most quadratic in them."""
    latents = latents or bucket.latents
    if any(latent.enumerated or latent.unknown().domain != "real" for latent in latents):
        return False
    unknowns = [var for latent in latents for var in latent.unknowns]
    return all(degree(potential.expr, unknowns) <= 2 for potential in bucket.potentials)


@dataclass(frozen=True, eq=False)
class Slot:
    """A latent in this row or the one before, with two sets of indices for its axes."""

    latent: Latent
    previous: bool
    twins: Axes

    @property
    def name(self) -> str:
        return self.latent.var.name + "_before" * self.previous

    @property
    def unknown(self) -> Var:
        return self.latent.unknown(self.previous)


Blocks = dict[tuple[Slot, ...], Ref]  # an array for each slot, or for each pair of slots


@dataclass(frozen=True)
class Whole:
    """A vector or matrix over all the latents of a row. Each axis is one index, or none if there is just one number."""

    ref: Ref
    axes: tuple[Axes, ...]

    def __call__(self, *axes: Axes, row: Expr | None = None) -> Ref:
        """An entry, in its own row or another."""
        at: dict[Expr, Expr] = dict(zip(sum(self.axes, ()), sum(axes, ()), strict=True))
        return self.ref.xreplace(at if row is None else at | {self.ref.positions[-1]: row})


class Quadratic:
    """A bucket's log joint and posterior moments, as blocks for each latent and as whole vectors and matrices.

    `a`, `b`, `c` and `d` are axes for equations in the whole arrays. Making one of those adds to `notation`, and to
    `joining` or `parting`, the equations that lead from its blocks or to them.
    """

    def __init__(self, bucket: Bucket) -> None:
        self.bucket, latents = bucket, bucket.latents
        self.now = [Slot(latent, False, tuple(fresh(axis.dim) for axis in latent.axes)) for latent in latents]
        self.before = [Slot(slot.latent, True, slot.twins) for slot in self.now] if bucket.sequential else []
        self._slots = self.before + self.now
        self._missing = [slot for slot in self.now if slot.latent.var.role not in ("latent", "multiplier")]
        self._values = _information(bucket, self._slots)
        # Where no row has a precision of its own, one covariance serves them all.
        self._each = bucket.sequential or any(
            bucket.place[-1] in free_indices(value) for key, value in self._values.items() if len(key) == 2
        )
        self.information = self._blocks("shift", self._slots) | self._blocks("precision", self._slots, self._slots)
        self.means, self.covariances = self._blocks("mean", self.now), self._blocks("covariance", self.now, self.now)
        self.crosses = self._blocks("cross", self.before, self.now)
        self.volume = bucket.array("log_volume", each=self._each)

        self.in_blocks = len(latents) > 1 or len(latents[0].axes) > 1
        dim = "#joint:" + ",".join(latent.var.name for latent in latents)
        ends = list(accumulate((Mul(*(Size(axis.dim) for axis in one.axes)) for one in latents), initial=S.Zero))
        self._offsets, self._sizes = dict(zip(latents, ends, strict=False)), {dim: ends[-1]} if self.in_blocks else {}
        self.a, self.b = ((fresh(dim),), (fresh(dim),)) if self.in_blocks else (latents[0].axes, self.now[0].twins)
        self.c, self.d = (tuple(fresh(axis.dim) for axis in self.a) for _ in range(2))
        self.notation: dict[Ref, Notation] = {}
        self._given: dict[Ref, bool] = {}  # each block of the log joint that is in use, and whether it is printed
        self._joining: list[Definition] = []
        self._parting: list[Definition] = []
        self.mean = self.solved("mean", self.means, Notation("mνη"))
        self.covariance = self.solved("covariance", self.covariances, Notation("VSU", symmetric=True, spread=True))

    def _blocks(self, meaning: str, *sides: list[Slot]) -> Blocks:
        blocks = {}
        for key in pairs_of(*sides):
            name = "_".join([meaning, *(slot.name for slot in key)]) if len(self._slots) > 1 else meaning
            symmetric = meaning == "covariance" and key[0] is key[1] and len(key[0].twins) == 1
            blocks[key] = self.bucket.array(
                name, *sum(_axes(key), ()), domain="symmetric" if symmetric else "real", each=self._each or len(key) < 2
            )
        return blocks

    def array(self, name: str, rank: int, notation: Notation) -> Whole:
        """A whole vector or matrix that has no blocks."""
        axes = (self.a, self.b)[:rank]
        ref = self.bucket.array(name, *sum(axes, ()), each=self._each or rank < 2)
        self.notation[ref] = notation
        return Whole(ref, axes)

    def _whole(self, name: str, blocks: Blocks, notation: Notation) -> Whole:
        key, ref = next(iter(blocks.items()))
        if not self.in_blocks:
            self.notation[ref] = notation
            return Whole(ref, _axes(key))
        whole = self.array(f"whole_{name}", len(key), notation)
        for key, ref in blocks.items():
            tag = ",".join(dict.fromkeys(slot.latent.var.name for slot in key)) if len(self.now) > 1 else ""
            symmetric = notation.symmetric and key[0] is key[-1]
            self.notation[ref] = replace(notation, letters="", like=whole.ref.var, tag=tag, symmetric=symmetric)
        return whole

    def _placed(self, key: tuple[Slot, ...]) -> Expr:
        """1 where an entry of a block is the entry (a) or (a, b) of the whole, and 0 elsewhere."""
        places = (
            self._offsets[slot.latent] + reduce(lambda place, axis: place * Size(axis.dim) + axis, axes, S.Zero)
            for slot, axes in zip(key, _axes(key), strict=True)
        )
        return Mul(*map(Same, self.a + self.b, places))

    def given(self, name: str, notation: Notation, *sides: list[Slot]) -> Whole:
        """The part of the shift or of the precision that belongs to some slots."""
        blocks = {key: self.information[key] for key in pairs_of(*sides)}
        whole = self._whole(name, blocks, notation)
        for key, ref in blocks.items():
            is_upper = self._slots.index(key[0]) <= self._slots.index(key[-1])
            self._given[ref] = is_upper and not (self.in_blocks and self.bucket.sequential and self._values[key] == 0)
        if self.in_blocks:
            parts = (total(self._placed(key) * ref, *sum(_axes(key), ())) for key, ref in blocks.items())
            self._joining.append(Definition(whole.ref, Add(*parts)))
        return whole

    def solved(self, name: str, blocks: Blocks, notation: Notation) -> Whole:
        """A posterior moment, which equations define as a whole."""
        whole = self._whole(name, blocks, notation)
        for key, ref in blocks.items():
            if self.in_blocks:
                self._parting.append(Definition(ref, total(self._placed(key) * whole.ref, *sum(whole.axes, ()))))
            if self._missing or any(slot.latent.is_multiplier for slot in key):
                continue
            if len(key) == 1:
                self.notation[ref] = replace(self.notation[ref], mean_of=key[0].latent.own)
            elif self._slots.index(key[0]) <= self._slots.index(key[1]):
                one, other = (self._entry(self.means, [slot], at) for slot, at in zip(key, _axes(key), strict=True))
                between = self._seen_from(one, self.bucket.place, key[0].previous), other
                self.notation[ref] = replace(self.notation[ref], between=between)
        return whole

    def is_zero(self, *sides: list[Slot]) -> bool:
        """Whether a part of the shift or of the precision is 0."""
        return all(self._values[key] == 0 for key in pairs_of(*sides))

    def inverse(self, matrix: Expr) -> Expr:
        """The entry (a, b) of the inverse, from that of the matrix."""
        return Inverse(Matrix.over(matrix, *self.a, *self.b), *self.a, *self.b) if self.a else 1 / matrix

    def log_volume(self, covariance: Expr, log_det: type[LogDet] = LogDet) -> Expr:
        """½ log |2πV|, from the entry (a, b) of V."""
        scaled = 2 * pi * covariance
        return (log_det(Matrix.over(scaled, *self.a, *self.b)) if self.a else log(scaled)) / 2

    def coefficients(self, sentence: Sentence) -> list[Step]:
        """The steps that define what has been `given`."""
        values = {ref: Definition(ref, self._values[key]) for key, ref in self.information.items()}
        shown, mirrored = ([values[ref] for ref, on in self._given.items() if on == side] for side in (True, False))
        missing = Sentence(
            "In these a missing cell counts as 0, and a filled one has a standard normal that nothing reads."
        )
        return [
            Step(sentence, tuple(shown)),
            Step(None, (*mirrored, *self._joining), silent=True),
            *[Step(missing)] * bool(self._missing),
        ]

    def elimination(
        self, method: str, routine: str, steps: Iterable[Step], volume: Expr, *options: int, **details: Any
    ) -> Elimination:
        """The stage in which some steps find the whole moments, and a routine finds the same faster."""
        bucket, filled = self.bucket, self._filled()
        self.notation[self.volume] = Notation("κZΔ", logged=True)
        parting = Step(None, tuple(self._parting), silent=True)
        moments = (*self.means.values(), *self.covariances.values(), *self.crosses.values())
        solve = Solve(
            routine,
            (self.volume, *moments),
            tuple(self.information.values()),
            (*options, int(self._each), *(len(slot.twins) for slot in self.now)),
            (*steps, parting, bucket.left_over(Definition(self.volume, volume))),
            tuple(Definition(ref, self._values[key]) for key, ref in self.information.items()),
        )
        # At the mean the integrand is at its peak, so nothing large cancels.
        peak = bucket.gathered(lambda p: replace_entries(p.expr, self._means(p.place)))
        message = Definition(bucket.message, peak + self.volume)
        sentence = Sentence("The row with its missing cells filled in has the mean and covariance")
        after = [Step(None, (message,), optional=True), *[Step(sentence, filled)] * bool(filled)]
        stage = bucket.stage(
            method, [*self._by_gaps(solve), *after], self.notation, family="Normal", sizes=self._sizes, **details
        )

        seeds: dict[Ref, Expr] = dict.fromkeys(moments, S.Zero)
        marginals = {}
        for slot in self.now:
            latent, mean = slot.latent, self.means[(slot,)]
            marginals[latent.var] = mean, self._entry(self.covariances, [slot, slot], latent.axes * 2)
            if latent.var.role == "latent":
                spread = Var(latent.var.name, "spread", ()).at() * Mul(*map(Same, latent.axes, slot.twins))
                seeds |= {mean: latent.seed(), self.covariances[slot, slot]: spread}
        return Elimination(stage, seeds, self._expectation, marginals)

    def _by_gaps(self, solve: Solve) -> list[Solve]:
        """Where rows differ in their precision only by which cells are missing, it is factorised on those alone."""
        bucket, slot = self.bucket, self.now[0]
        if self._slots != [slot] or not self._missing or len(bucket.place) > 1 or self.in_blocks:
            return [solve]
        var, (row,), (d,) = slot.latent.var, bucket.place, slot.latent.axes
        seen, (shift, _), (volume, mean, covariance) = (
            Var(var.name, "seen", var.dims, "binary"),
            solve.prepared,
            solve.results,
        )
        value = self._values[slot, slot].xreplace({seen.at(row, axis): S.Zero for axis in (d, *slot.twins)})
        if row in free_indices(value) or slot.latent.own.positions != (row, d):
            return [solve]
        shared = Definition(bucket.array("shared_precision", d, *slot.twins, each=False), value)
        filled = Definition(array(f"filled_cells_{var.name}", d, row), seen.at(row, d))
        groups, kept = (
            Solve.of("gap_groups", f"gaps_{var.name}", [filled]),
            Var(f"blocks_{var.name}", "posterior", (), "object").at(),
        )
        zeros = Definition(bucket.array("guess_spread", d), S.Zero)
        guess = Solve.of("no_gap_covariances", f"guess_blocks_{var.name}", [zeros])
        return [
            groups,
            replace(
                solve,
                routine="gaussian_gaps",
                results=(volume, mean, kept),
                arguments=(shift.target, shared.target, *groups.results),
                options=(),
                prepared=(shift, shared),
            ),
            Solve("whole_of", (covariance,), (kept,), factors=Factors(kept, 1, guess, seen)),
        ]

    def _filled(self) -> tuple[Definition, ...]:
        """The moments of each observed vector, from those of its missing cells."""
        equations = []
        for slot in self._missing:
            var, axes = slot.latent.var, slot.latent.axes
            mean, spread = self.means[(slot,)], self.covariances[slot, slot]
            cell = slot.latent.own
            missing = S.One - Var(var.name, "seen", var.dims, "binary").at(*cell.positions)
            both = missing * missing.xreplace(dict(zip(axes, slot.twins, strict=True)))
            row = self.bucket.array(f"filled_{var.name}", *axes)
            scatter = self.bucket.array(f"filled_covariance_{var.name}", *axes, *slot.twins)
            self.notation[row] = Notation("xXχ", like=var, completes=mean)
            self.notation[scatter] = Notation("CΓΩ", symmetric=True, spread=True, completes=spread)
            equations += [Definition(row, cell + missing * mean), Definition(scatter, both * spread)]
        return tuple(equations)

    def _entry(self, blocks: Blocks, slots: Sequence[Slot], positions: Sequence[Expr]) -> Ref:
        """An entry of the block for the latents of some slots."""
        key = next(key for key in blocks if [one.latent for one in key] == [one.latent for one in slots])
        return blocks[key].xreplace(dict(zip(sum(_axes(key), ()), positions, strict=True)))

    def _seen_from(self, ref: Ref, place: Place, previous: bool) -> Ref:
        plate = self.bucket.place[-1]
        if previous:
            return ref.xreplace({plate: Previous(plate)})
        return self.bucket.plates.seen_from(ref, self.bucket.place, place)

    def _means(self, place: Place) -> Entries:
        def mean_of(slot: Slot, *positions: Expr) -> Expr:
            mean = self._seen_from(self._entry(self.means, [slot], slot.latent.axes), place, slot.previous)
            return mean.xreplace(dict(zip(slot.latent.axes, positions, strict=True)))

        return {slot.unknown: partial(mean_of, slot) for slot in self._slots}

    def _expectation(self, expr: Expr, place: Place) -> Expr | None:
        slots = {slot.unknown: slot for slot in self._slots}

        def covariance(first: Var, second: Var, axes: Axes) -> Expr:
            a, b = slots[first], slots[second]
            table = self.covariances if a.previous == b.previous else self.crosses
            return self._seen_from(self._entry(table, [a, b], axes), place, b.previous)

        return normal_expectation(expr, self._means(place), covariance)


def normal_expectation(expr: Expr, means: Entries, covariance: Callable[[Var, Var, Axes], Expr]) -> Expr | None:
    """Of a quadratic in normal unknowns, or of the exponential of a linear form, which needs its mean and variance.

    `covariance` takes two unknowns in the order of `means`, and the axes of one and then of the other.
    """

    def of_quadratic(body: Expr) -> Expr:
        unknowns, spread = [var for var in means if var in variables(body)], []
        for n, a in enumerate(unknowns):
            rows = tuple(map(fresh, a.dims))
            slope = gradient(body, a.at(*rows))
            for b in unknowns[n:]:
                columns = tuple(map(fresh, b.dims))
                outer = Product(S.Half if a == b else S.One, (covariance(a, b, rows + columns),), rows + columns)
                spread += [contracted(outer * term) for term in gradient_terms(slope, b.at(*columns))]
        return replace_entries(body, means) + summed(spread)

    if degree(expr, means) <= 2:
        return of_quadratic(expr)
    power = Add(*(factor.args[0] for factor in Mul.make_args(expr) if isinstance(factor, exp)))
    rest = Mul(*(factor for factor in Mul.make_args(expr) if not isinstance(factor, exp)))
    if degree(rest, means) > 0 or degree(power, means) > 1:
        return None
    centre = of_quadratic(power)
    return rest * exp(centre + of_quadratic((power - centre) ** 2) / 2)


def _axes(key: tuple[Slot, ...]) -> tuple[Axes, ...]:
    """The indices of a block's rows, and of its columns if it has any."""
    return (key[0].latent.axes, key[-1].twins)[: len(key)]


def _information(bucket: Bucket, slots: list[Slot]) -> dict[tuple[Slot, ...], Expr]:
    """The shift of each slot, and the precision of each pair."""
    zeros = {slot.unknown: lambda *_: S.Zero for slot in slots}
    values: dict[tuple[Slot, ...], Expr] = {}
    for a in slots:
        slopes = {id(p): gradient(p.expr, a.unknown.at(*a.latent.axes)) for p in bucket.potentials}
        values[(a,)] = bucket.gathered(lambda p, s=slopes: replace_entries(s[id(p)], zeros))  # type: ignore[misc]
        for b in slots:
            entry = b.unknown.at(*b.twins)
            values[a, b] = bucket.gathered(lambda p, s=slopes, e=entry: -gradient(s[id(p)], e))  # type: ignore[misc]
    return values
