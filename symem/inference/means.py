"""The mean of an observation given everything that it depends on, as an expression."""

from collections.abc import Callable

from sympy import Expr, S, cos, exp, nan, oo, sin

from ..algebra.functions import LogBesselI, LogGamma
from ..algebra.nodes import Index, Less, Select, fresh, total
from ..derive.joint.censoring import Intervals
from ..derive.joint.masses import moments_of
from ..model.checked import Branch, Draw, Family
from ..model.ordinal import ORDINAL

# Closed forms only save time and digits: any other density is integrated or summed.
_CLOSED_FORMS: dict[str, Callable[..., Expr]] = {
    "Normal": lambda mean, sd: mean,
    "LogNormal": lambda meanlog, sdlog: exp(meanlog + sdlog**2 / 2),
    "Exponential": lambda rate: 1 / rate,
    "Weibull": lambda shape, scale: scale * exp(LogGamma(1 + 1 / shape)),
    "Uniform": lambda low, high: (low + high) / 2,
    "Gamma": lambda shape, rate: shape / rate,
    "InverseGamma": lambda shape, scale: Select(Less(1, shape), scale / (shape - 1), nan),
    "Beta": lambda a, b: a / (a + b),
    "StudentT": lambda df, location, scale: location,  # its centre, where there is no mean
    "VonMises": lambda mean, concentration: mean,
    "Bernoulli": lambda p: p,
    "Binomial": lambda n, p: n * p,
    "Poisson": lambda rate: rate,
    "Geometric": lambda p: 1 / p - 1,
    "NegativeBinomial": lambda mean, size: mean,
}


def mean_of(draw: Draw, branch: Branch, families: dict[str, Family]) -> Expr:
    """At the draw's own indices. What must be integrated or summed numerically is added to `families`."""
    if branch.family is not None:
        if branch.family.built_in and branch.name in _CLOSED_FORMS:
            mean = S(_CLOSED_FORMS[branch.name](*(S(argument.value) for argument in branch.arguments)))
        else:
            mean = moments_of(branch, -oo, oo, families)[0]
        for interval, _ in Intervals(draw, branch).kept:
            if (interval.low, interval.high) != (-oo, oo):
                mean = Select(interval.condition, moments_of(branch, interval.low, interval.high, families)[0], mean)
        return mean
    if branch.name in ORDINAL:
        eta, cuts = branch.arguments
        return ORDINAL[branch.name].mean(S(eta.value), S(cuts.value), *cuts.axes)
    if branch.name == "Multinomial":
        return nan  # the total is missing with the row
    first = branch.arguments[0]

    def entry(*at: Index) -> Expr:
        return S(first.value).xreplace(dict(zip(first.axes, at, strict=False)))

    if branch.name == "Dirichlet":
        other = fresh(draw.axes[0].dim)
        return entry(*draw.axes) / total(entry(other), other)
    return entry(*draw.axes)


def probability_of(draw: Draw, branch: Branch, value: Expr) -> Expr:
    """Of one value of a discrete observation."""
    at = {draw.target: value}
    return Select(S(branch.support).xreplace(at), exp(S(branch.log_density).xreplace(at)), 0)


def resultant_of(draw: Draw, branch: Branch) -> tuple[Expr, Expr] | None:
    """The means of sin x and cos x, if x is an angle."""
    if branch.name != "VonMises" or draw.truncation or not (branch.family and branch.family.built_in):
        return None
    mean, concentration = (S(argument.value) for argument in branch.arguments)
    length = exp(LogBesselI(1, concentration) - LogBesselI(0, concentration))
    return length * sin(mean), length * cos(mean)
