"""A latent that enters the log joint only through the sufficient statistics of a known exponential family."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from sympy import Expr, Mul, S, nan

from ....algebra.calculus import degree, gradient
from ....algebra.functions import LogGamma, log
from ....algebra.nodes import Index, Less, Ref, Select, Var, fresh, parts_of, replace_entries, total
from ....algebra.products import Kronecker, Product, monomials, summed
from ....algebra.separation import separate
from ...plates import Place
from ...stage import Definition, Notation, Sentence, Step
from ..buckets import Bucket, Declined, Elimination
from .quadratic import normal_expectation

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


def conjugate(bucket: Bucket) -> Elimination | Declined:
    """The posterior of a bucket's one latent, if its statistics are those of a known family."""
    if len(bucket.latents) > 1 or bucket.sequential or bucket.latents[0].enumerated:
        return Declined()
    unknown = bucket.latents[0].unknown()
    for family in _FAMILIES:
        if unknown.domain in family.domains:
            atoms = [Var(f"#statistic{n}", "unknown", unknown.dims) for n in range(len(family.signs_and_offsets))]
            linear = {id(p): _linearised(p.expr, unknown, family, atoms) for p in bucket.potentials}
            if None not in linear.values():
                return _posterior(bucket, family, atoms, linear)
    return Declined(f"{bucket.names} has no conjugate posterior")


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


def _posterior(bucket: Bucket, family: _Family, atoms: list[Var], linear: dict[int, Expr]) -> Elimination:
    latent = bucket.latents[0]
    axes, unknown = latent.axes, latent.unknown()
    parameters = [bucket.array(name, *axes, domain="positive") for name in ("alpha", "beta")[: len(atoms)]]
    moments = [bucket.array(f"moment{n + 1}", *axes) for n in range(len(atoms))]

    def over_last(body: Expr) -> Expr:
        other = fresh(axes[-1].dim)
        return total(body.xreplace({axes[-1]: other}), other)

    each: tuple[Index, ...] = axes[:-1] if unknown.domain == "simplex" else axes
    log_normaliser = total(family.log_normaliser(over_last, *parameters), *each)
    constant = bucket.gathered(lambda p: replace_entries(linear[id(p)], dict.fromkeys(atoms, lambda *_: S.Zero)))
    updated, expected = [], []
    for atom, parameter, moment, (sign, offset) in zip(
        atoms, parameters, moments, family.signs_and_offsets, strict=True
    ):
        entry = atom.at(*axes)
        coefficient = bucket.gathered(lambda p, entry=entry: gradient(linear[id(p)], entry))  # type: ignore[misc]
        updated.append(Definition(parameter, sign * coefficient + offset))
        # The expectation of a statistic is the derivative of the log-normaliser by its coefficient.
        expected.append(Definition(moment, sign * gradient(log_normaliser, parameter)))
    mean, variance = family.mean_and_variance(over_last, *parameters)

    def expectation(expr: Expr, place: Place) -> Expr | None:
        def entries(value: Expr) -> Callable[..., Expr]:
            value = bucket.plates.seen_from(value, bucket.place, place)
            return lambda *at: value.xreplace(dict(zip(axes, at, strict=True)))

        if (in_atoms := _linearised(expr, unknown, family, atoms)) is not None:
            return replace_entries(in_atoms, dict(zip(atoms, map(entries, moments), strict=True)))
        if (power := degree(expr, [unknown])) != 2:
            return replace_entries(expr, {unknown: entries(mean)}) if power == 1 else None

        def covariance(_a: Var, _b: Var, both: tuple[Index, ...]) -> Expr:
            first, second = both[: len(axes)], both[len(axes) :]
            same, own = [*map(Kronecker, first, second)], entries(variance)(*first)
            if unknown.domain != "simplex":
                return Mul(*same, own)
            scale = entries(1 / (over_last(parameters[0]) + 1))(*first)
            return Mul(*same[:-1], scale, entries(mean)(*first), same[-1] - entries(mean)(*second))

        return normal_expectation(expr, {unknown: entries(mean)}, covariance)  # a quadratic's needs no more

    statistics = family.statistics(latent.own)
    words = "The log joint is linear in {0}, so the posterior of {latents} is {1:" + family.name + "}, with"
    steps = [
        *bucket.bayes_rule(),
        Step(Sentence(words, (statistics, tuple(parameters))), tuple(updated)),
        Step(Sentence("Of the means under it, {Q} needs"), tuple(expected[::-1]), optional=True),
        bucket.left_over(Definition(bucket.message, log_normaliser + constant)),
    ]
    notation = dict(zip(parameters, map(Notation, ("αaA", "βbB")), strict=False))
    notation |= {moment: Notation(mean_of=statistic) for moment, statistic in zip(moments, statistics, strict=True)}
    seeds = dict(zip(moments, family.statistics(latent.seed()), strict=True))
    stage = bucket.stage("conjugate", steps, notation, family=family.name)
    return Elimination(stage, seeds, expectation, {latent.var: (mean, variance)})
