"""The mean and the variance of one cell of an observation, given everything that it depends on, as expressions."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from sympy import Expr, S, cos, exp, nan, oo, sin, sqrt

from ..algebra.functions import LogBesselI, LogGamma, log
from ..algebra.nodes import Index, Less, Select, fresh, total
from ..derive.joint.censoring import Intervals
from ..derive.joint.masses import mass_of, moments_of
from ..model.checked import Argument, Branch, Draw, Family
from ..model.families import builtin_family
from ..model.ordinal import ORDINAL


def _weibull(shape: Expr, scale: Expr) -> tuple[Expr, Expr]:
    first, second = (scale**n * exp(LogGamma(1 + n / shape)) for n in (1, 2))
    return first, second - first**2


# Closed forms only save time and digits: any other density is integrated or summed.
_CLOSED_FORMS: dict[str, Callable[..., tuple[Expr, Expr]]] = {
    "Normal": lambda mean, sd: (mean, sd**2),
    "LogNormal": lambda mean, sd: (exp(mean + sd**2 / 2), (exp(sd**2) - 1) * exp(2 * mean + sd**2)),
    "Exponential": lambda rate: (1 / rate, 1 / rate**2),
    "Weibull": _weibull,
    "Uniform": lambda low, high: ((low + high) / 2, (high - low) ** 2 / 12),
    "Gamma": lambda shape, rate: (shape / rate, shape / rate**2),
    "InverseGamma": lambda shape, scale: (
        Select(Less(1, shape), scale / (shape - 1), nan),
        Select(Less(2, shape), scale**2 / ((shape - 1) ** 2 * (shape - 2)), nan),
    ),
    "Beta": lambda a, b: (a / (a + b), a * b / ((a + b) ** 2 * (a + b + 1))),
    # Its centre serves where there is no mean.
    "StudentT": lambda df, location, scale: (location, Select(Less(2, df), scale**2 * df / (df - 2), nan)),
    "VonMises": lambda mean, concentration: (mean, nan),
    "Bernoulli": lambda p: (p, p * (1 - p)),
    "Binomial": lambda n, p: (n * p, n * p * (1 - p)),
    "Poisson": lambda rate: (rate, rate),
    "Geometric": lambda p: (1 / p - 1, (1 - p) / p**2),
    "NegativeBinomial": lambda mean, size: (mean, mean + mean**2 / size),
}


@dataclass(frozen=True)
class Normal:
    """`value`, which is the draw or its log, is normal. `covariance` is that of two of its entries."""

    value: Expr
    mean: Expr
    covariance: Expr
    logged: bool = False


def _entry(argument: Argument, *at: Index) -> Expr:
    return S(argument.value).xreplace(dict(zip(argument.axes, at, strict=False)))


def as_normal(draw: Draw, branch: Branch, others: tuple[Index, ...]) -> Normal | None:
    """At the draw's own indices, and for the covariance at `others` too. A `Delta` or `Flat` has no noise."""
    if branch.name == "Flat":
        return Normal(draw.target, S.Zero, S.Zero)
    if branch.family is None:
        if branch.name not in ("Delta", "MultivariateNormal") or draw.var.domain != "real":
            return None
        spread = S.Zero if branch.name == "Delta" else _entry(branch.arguments[1], *draw.axes, *others)
        return Normal(draw.target, _entry(branch.arguments[0], *draw.axes), spread)
    if branch.family.built_in and branch.name in ("Normal", "LogNormal"):
        (mean, sd), logged = branch.arguments, branch.name == "LogNormal"
        return Normal(log(draw.target) if logged else draw.target, S(mean.value), S(sd.value) ** 2, logged)
    mass = mass_of(branch, -oo, oo)
    return None if mass.variance is None else Normal(draw.target, S(mass.mean), mass.variance)


def _built_in(branch: Branch, name: str, *values: Expr) -> Branch:
    family = builtin_family(name)
    return replace(branch, name=name, family=family, arguments=tuple(map(Argument, values)))


def normal_branch(branch: Branch, mean: Expr, sd: Expr, logged: bool) -> Branch:
    """A branch under the same condition, in which the value or its log is normal."""
    return replace(_built_in(branch, "LogNormal" if logged else "Normal", mean, sd), continuous=True)


def scalar_branch(draw: Draw, branch: Branch) -> Branch:
    """The marginal distribution of one entry of a vector draw."""
    if not draw.axes or branch.family is not None:
        return branch
    first, other = branch.arguments[0], fresh(draw.axes[0].dim)
    own = _entry(first, *draw.axes)
    if branch.name == "MultivariateNormal":
        return _built_in(branch, "Normal", own, sqrt(_entry(branch.arguments[1], *draw.axes, *draw.axes)))
    if branch.name == "Multinomial":
        return _built_in(branch, "Binomial", total(draw.target.xreplace({draw.axes[0]: other}), other), own)
    if branch.name == "Dirichlet":
        return _built_in(branch, "Beta", own, total(_entry(first, other), other) - own)
    return replace(branch, arguments=(Argument(own),))


def moments_given(draw: Draw, branch: Branch, families: dict[str, Family]) -> tuple[Expr, Expr]:
    """At the draw's own indices. What must be integrated or summed numerically is added to `families`."""
    branch = scalar_branch(draw, branch)
    if branch.name in ORDINAL:
        (eta, cuts), ordinal = branch.arguments, ORDINAL[branch.name]
        mean = ordinal.mean(S(eta.value), S(cuts.value), *cuts.axes)
        return mean, total((2 * cuts.axes[0] + 1) * ordinal.cdf(eta.value - cuts.value), *cuts.axes) - mean**2
    if branch.family is None:
        return S(branch.arguments[0].value), S.Zero
    if branch.family.built_in and branch.name in _CLOSED_FORMS:
        mean, variance = map(S, _CLOSED_FORMS[branch.name](*(S(argument.value) for argument in branch.arguments)))
    else:
        mean, variance = moments_of(branch, -oo, oo, families)
    for interval, _ in Intervals(draw, branch).kept:
        if (interval.low, interval.high) != (-oo, oo):
            inside = moments_of(branch, interval.low, interval.high, families)
            mean, variance = (Select(interval.condition, *pair) for pair in zip(inside, (mean, variance), strict=True))
    return mean, variance


def mean_of(draw: Draw, branch: Branch, families: dict[str, Family]) -> Expr:
    """The first of `moments_given`."""
    return moments_given(draw, branch, families)[0]


def probability_of(draw: Draw, branch: Branch, value: Expr) -> Expr:
    """Of one value of a discrete observation."""
    at = {draw.target: value}
    return Select(S(branch.support).xreplace(at), exp(S(branch.log_density).xreplace(at)), 0)


def is_angle(branch: Branch) -> bool:
    return branch.name == "VonMises" and branch.family is not None and branch.family.built_in


def are_angles(draw: Draw) -> bool:
    """Whether its mean is a direction."""
    return not draw.truncation and any(map(is_angle, draw.branches))


def lacks_total(draw: Draw) -> bool:
    """Whether a missing row of it has no mean, as its total is missing too."""
    return any(branch.name == "Multinomial" for branch in draw.branches)


def resultant_of(branch: Branch) -> tuple[Expr, Expr]:
    """The means of sin x and cos x. A branch that is no angle, such as a uniform background, points nowhere."""
    if not is_angle(branch):
        return S.Zero, S.Zero
    mean, concentration = (S(argument.value) for argument in branch.arguments)
    length = exp(LogBesselI(1, concentration) - LogBesselI(0, concentration))
    return length * sin(mean), length * cos(mean)
