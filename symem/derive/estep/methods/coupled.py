"""Gaussian latents that tie rows or groups together: crossed, nested at several levels, or shared by all the rows."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial, reduce
from itertools import accumulate

from sympy import Add, Expr, Mul, S, pi

from ....algebra.nodes import Index, Inverse, LogDet, Matrix, Ref, Same, Size, fresh, total
from ...joint.latents import Latent
from ...plates import array
from ...stage import Definition, Notation, Sentence, Solve, Step
from ..buckets import Bucket, Declined, Elimination
from .coupling import Block, Coupling
from .expansion import expansion
from .quadratic import is_quadratic

_QUADRATIC = (
    "The log joint is quadratic in {names}, so all their entries have one joint Gaussian posterior. Its precision {0} "
    "is minus the Hessian, and {1} is the gradient at 0."
)
_ACROSS = " Each {%d} is added to the entries that join {%d}."
_MOMENTS = "With these parts put together, the posterior's covariance and mean are"
_PATTERN = (
    "{Q} needs only the parts of {0} that stand where those of {1} do, and they are named in the same way. A block "
    "Cholesky factorisation finds just those."
)


def coupled_gaussian(bucket: Bucket) -> Elimination | Declined:
    """V = Λ⁻¹ and m = Vh, over every member of every plate at once."""
    if not bucket.is_coupled or not is_quadratic(bucket):
        return Declined()
    coupling = Coupling(bucket)
    given = [Definition(ref, coupling.shift(latent, lambda p: p.expr)) for latent, ref in coupling.shifts.items()]
    given += [
        Definition(coupling.precisions[key], value) for key, value in coupling.precision(lambda p: p.expr).items()
    ]
    form = Stacked(coupling)
    # At the mean the integrand is at its peak, so nothing large cancels.
    message = Definition(bucket.message, bucket.gathered(lambda p: coupling.at_mean(p.expr, p.place)) + coupling.volume)
    steps: list[Step | Solve] = [*coupling.solves(given, form.steps(given)), Step(None, (message,), optional=True)]
    stage = bucket.stage("coupled_gaussian", steps, form.notation, family="Normal", sizes=form.sizes)
    accelerate = partial(expansion, coupling, (form.mean, form.covariance, form.precision, form.shift))
    return Elimination(stage, coupling.seeds(), coupling.expectation, coupling.marginals(), accelerate)


class Stacked:
    """The equations of a `Coupling`, in which all the entries of all the latents are one vector."""

    def __init__(self, coupling: Coupling) -> None:
        self._coupling, latents, given = coupling, coupling.latents, coupling.bucket.given
        dim = "#joint:" + ",".join(latent.var.name for latent in latents)
        self._a, self._b = a, b = fresh(dim), fresh(dim)
        ends = list(accumulate((Mul(*(Size(i.dim) for i in _indices(u))) for u in latents), initial=S.Zero))
        self._offsets, self.sizes = dict(zip(latents, ends, strict=False)), {dim: ends[-1]}
        self._places = {u: array(f"place_{u.var.name}", a, *_indices(u)) for u in latents}
        name = latents[0].var.name
        self.shift, self.mean = (array(f"whole_{meaning}_{name}", *given, a) for meaning in ("shift", "mean"))
        self.precision, self.covariance = (
            array(f"whole_{meaning}_{name}", *given, a, b) for meaning in ("precision", "covariance")
        )
        self.notation = {
            self.mean: Notation("mνη"),
            self.covariance: Notation("VSU", symmetric=True, spread=True),
            self.precision: Notation("ΛPJ", symmetric=True),
            self.shift: Notation("hηg"),
            coupling.volume: Notation("κZΔ", logged=True),
        }
        self._name_parts()

    def steps(self, given: list[Definition]) -> list[Step]:
        """From the `given` shifts and blocks to the moments and the log-volume."""
        coupling, a, b = self._coupling, self._a, self._b
        text, fillings = _QUADRATIC, list[Ref | tuple[Expr, ...]]([self.precision, self.shift])
        for block in (block for block in coupling.blocks if block.kind == "across"):
            text += _ACROSS % (len(fillings), len(fillings) + 1)
            fillings += [coupling.precisions[block], self._entries(block)]
        moments = (
            Definition(self.covariance, Inverse(Matrix.over(self.precision, a, b), a, b)),
            Definition(self.mean, total(self.covariance * self._at_b(self.shift), b)),
        )
        return [
            Step(
                Sentence(text + " The parts that are not 0 are", tuple(fillings)),
                tuple(one for one in given if one.value != 0),
            ),
            Step(None, (*(one for one in given if one.value == 0), *self._joining()), silent=True),
            Step(Sentence(_MOMENTS), moments),
            Step(None, tuple(self._parting()), silent=True),
            Step(Sentence(_PATTERN, (self.covariance, self.precision))),
            coupling.bucket.left_over(Definition(coupling.volume, self._log_volume())),
        ]

    def _at_b(self, vector: Ref) -> Ref:
        return vector.xreplace({self._a: self._b})

    def _name_parts(self) -> None:
        coupling = self._coupling

        def part(whole: Ref, tag: str, **more: object) -> Notation:
            return replace(self.notation[whole], letters="", like=whole.var, tag=tag, **more)  # type: ignore[arg-type]

        for latent in coupling.latents:
            self.notation[coupling.shifts[latent]] = part(self.shift, latent.var.name)
            mean_of = latent.own if latent.var.role == "latent" else None
            self.notation[coupling.means[latent]] = part(self.mean, latent.var.name, mean_of=mean_of)
        for block in coupling.blocks:
            symmetric = block.kind == "own" and block.a is block.b
            tag = ",".join(coupling.names(block)[symmetric:])
            a, b = (coupling.means[latent] for latent in (block.a, block.b))
            between = self._at(a, block, 0), self._at(b, block, 1)
            self.notation[coupling.precisions[block]] = part(self.precision, tag, symmetric=symmetric)
            self.notation[coupling.covariances[block]] = part(
                self.covariance, tag, symmetric=symmetric, between=between
            )

    def _at(self, entry: Ref, block: Block, side: int) -> Ref:
        """An entry of one of a block's latents, at the block's indices."""
        latent = (block.a, block.b)[side]
        axes = dict(zip(latent.axes, self._coupling.twins[latent], strict=True)) if side else {}
        return entry.xreplace({**axes, latent.place[-1]: block.members[side]})

    def _entries(self, block: Block) -> tuple[Expr, ...]:
        return self._at(block.a.own, block, 0), self._at(block.b.own, block, 1)

    def _column(self, block: Block) -> Ref:
        """1 where an entry of a block's second latent is the entry b of the whole, and 0 elsewhere."""
        return self._at_b(self._at(self._places[block.b], block, 1))

    def _joining(self) -> Iterator[Definition]:
        coupling, a, b = self._coupling, self._a, self._b
        for latent, place in self._places.items():
            position = reduce(lambda at, index: at * Size(index.dim) + index, _indices(latent), S.Zero)
            yield Definition(place, Same(a, self._offsets[latent] + position))
        shifts = (total(self._places[u] * shift, *_indices(u)) for u, shift in coupling.shifts.items())
        yield Definition(self.shift, Add(*shifts))
        parts, given = [], coupling.bucket.given
        for block, ref in coupling.precisions.items():
            rest = ref.positions[len(given) + len(block.a.axes) :]
            rows = array(f"rows_{ref.var.name}", *given, a, *rest)
            yield Definition(rows, total(self._at(self._places[block.a], block, 0) * ref, *block.a.axes))
            part = total(rows * self._column(block), *rest)
            parts += [part] if block.kind == "own" and block.a is block.b else [part, part.xreplace({a: b, b: a})]
        yield Definition(self.precision, Add(*parts))

    def _parting(self) -> Iterator[Definition]:
        coupling, rows = self._coupling, {}
        for latent, mean in coupling.means.items():
            rows[latent] = array(
                f"rows_covariance_{latent.var.name}", *coupling.bucket.given, self._b, *_indices(latent)
            )
            yield Definition(mean, total(self._places[latent] * self.mean, self._a))
            yield Definition(rows[latent], total(self._places[latent] * self.covariance, self._a))
        for block, covariance in coupling.covariances.items():
            yield Definition(covariance, total(self._at(rows[block.a], block, 0) * self._column(block), self._b))

    def _log_volume(self) -> Expr:
        """½ log |2πV|. Where there are several units, each takes its own block of V, or if only the sum is of use, an
        equal share."""
        bucket, a, b = self._coupling.bucket, self._a, self._b
        scaled, unit = 2 * pi * self.covariance, bucket.place[-1]
        if unit not in self._coupling.volume.positions:
            return LogDet(Matrix.over(scaled, a, b)) / 2
        if not bucket.given:
            return LogDet(Matrix.over(scaled, a, b)) / 2 / Size(unit.dim)
        sums = (bucket.plates.summed_up(total(place, *u.axes), u.place, (unit,)) for u, place in self._places.items())
        inside = Add(*sums)
        return LogDet(Matrix.over(inside * scaled + (1 - inside) * Same(a, b), a, b)) / 2


def _indices(latent: Latent) -> tuple[Index, ...]:
    return (*latent.axes, *latent.place[-1:] * (not latent.shared))
