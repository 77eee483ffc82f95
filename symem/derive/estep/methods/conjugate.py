"""A latent that enters the log joint only through the sufficient statistics of a known exponential family."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from sympy import Expr, S, nan

from ....algebra.calculus import gradient
from ....algebra.functions import LogGamma, log
from ....algebra.nodes import Index, Less, Ref, Select, Var, fresh, parts_of, replace_entries, total, variables
from ....algebra.products import Product, monomials, summed
from ....algebra.separation import separate
from ...derivation import Definition
from ...plates import Place
from ..buckets import Bucket, Integral

Sum = Callable[[Expr], Expr]  # over the last axis


@dataclass(frozen=True)
class _Family:
    """A density ∝ exp Σ coefficient × statistic, where parameter = sign × coefficient + offset."""

    name: str
    domains: tuple[str, ...]
    statistics: Callable[[Expr], tuple[Expr, ...]]
    signs_and_offsets: tuple[tuple[int, int], ...]
    log_normaliser: Callable[..., Expr]
    mean_and_variance: Callable[..., tuple[Expr, Expr]]


def _share(part: Expr, whole: Expr) -> tuple[Expr, Expr]:
    return part / whole, part * (whole - part) / (whole**2 * (whole + 1))


_FAMILIES = (
    _Family(
        "Gamma",
        ("positive", "nonnegative"),
        lambda u: (log(u), u),
        ((1, 1), (-1, 0)),
        lambda _, a, b: LogGamma(a) - a * log(b),
        lambda _, a, b: (a / b, a / b**2),
    ),
    _Family(
        "InverseGamma",
        ("positive", "nonnegative"),
        lambda u: (log(u), 1 / u),
        ((-1, -1), (-1, 0)),
        lambda _, a, b: LogGamma(a) - a * log(b),
        lambda _, a, b: (Select(Less(1, a), b / (a - 1), nan), Select(Less(2, a), (b / (a - 1)) ** 2 / (a - 2), nan)),
    ),
    _Family(
        "Beta",
        ("probability",),
        lambda u: (log(u), log(1 - u)),
        ((1, 1), (1, 1)),
        lambda _, a, b: LogGamma(a) + LogGamma(b) - LogGamma(a + b),
        lambda _, a, b: _share(a, a + b),
    ),
    _Family(
        "Dirichlet",
        ("simplex",),
        lambda u: (log(u),),
        ((1, 1),),
        lambda over, a: over(LogGamma(a)) - LogGamma(over(a)),
        lambda over, a: _share(a, over(a)),
    ),
)


def integrate_conjugate(bucket: Bucket) -> Integral | None:
    """The posterior of a bucket's one latent, if its statistics are those of a known family."""
    unknown = bucket.latents[0].unknown()
    for family in _FAMILIES:
        if unknown.domain in family.domains:
            atoms = [Var(f"#statistic{n}", "unknown", unknown.dims) for n in range(len(family.signs_and_offsets))]
            linear = {id(p): _linearised(p.expr, unknown, family, atoms) for p in bucket.potentials}
            if None not in linear.values():
                return _posterior(bucket, family, atoms, linear)
    return None


def _linearised(expr: Expr, unknown: Var, family: _Family, atoms: Sequence[Var]) -> Expr | None:
    """An expression with each statistic replaced by its atom, or None if anything else holds the latent."""
    terms = []
    for function, rest in separate(monomials(expr), [unknown]):
        if function != 1:
            entry = next(part for part in parts_of(function) if isinstance(part, Ref) and part.var == unknown)
            statistics = family.statistics(entry)
            if function not in statistics:
                return None
            rest = rest * Product(factors=(atoms[statistics.index(function)].at(*entry.positions),))
        terms.append(rest)
    return summed(terms)


def _posterior(bucket: Bucket, family: _Family, atoms: list[Var], linear: dict[int, Expr]) -> Integral:
    latent = bucket.latents[0]
    axes, unknown = latent.axes, latent.unknown()
    parameters = [bucket.array(name, *axes, domain="positive") for name in ("alpha", "beta")[: len(atoms)]]
    moments = [bucket.array(f"moment{n + 1}", *axes) for n in range(len(atoms))]
    message = bucket.array("message")

    def over_last(body: Expr) -> Expr:
        other = fresh(axes[-1].dim)
        return total(body.xreplace({axes[-1]: other}), other)

    each: tuple[Index, ...] = axes[:-1] if unknown.domain == "simplex" else axes
    log_normaliser = total(family.log_normaliser(over_last, *parameters), *each)
    constant = bucket.gathered(lambda p: replace_entries(linear[id(p)], dict.fromkeys(atoms, lambda *_: S.Zero)))
    definitions = [Definition(message, log_normaliser + constant)]
    for atom, parameter, moment, (sign, offset) in zip(
        atoms, parameters, moments, family.signs_and_offsets, strict=True
    ):
        entry = atom.at(*axes)
        coefficient = bucket.gathered(lambda p, entry=entry: gradient(linear[id(p)], entry))  # type: ignore[misc]
        # The expectation of a statistic is the derivative of the log-normaliser by its coefficient.
        definitions += [
            Definition(parameter, sign * coefficient + offset),
            Definition(moment, sign * gradient(log_normaliser, parameter)),
        ]

    def expectation(expr: Expr, place: Place) -> Expr:
        if unknown not in variables(expr):
            return expr

        def moment_at(moment: Ref, *positions: Expr) -> Expr:
            return bucket.plates.seen_from(moment, bucket.place, place).xreplace(
                dict(zip(axes, positions, strict=True))
            )

        entries = {atom: lambda *at, m=moment: moment_at(m, *at) for atom, moment in zip(atoms, moments, strict=True)}
        return replace_entries(_linearised(expr, unknown, family, atoms), entries)

    stage = bucket.stage(
        "conjugate",
        {"parameters": parameters, "moments": moments, "message": [message]},
        family=family.name,
        statistics=family.statistics(latent.var.at(latent.place[-1], *latent.entry)),
    )
    seeds = dict(zip((moment.var for moment in moments), family.statistics(latent.seed()), strict=True))
    return Integral(
        stage, tuple(definitions), expectation, {latent.var: family.mean_and_variance(over_last, *parameters)}, seeds
    )
