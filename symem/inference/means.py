"""The mean of an observation given everything that it depends on, as an expression."""

from collections.abc import Callable
from dataclasses import replace

from sympy import Expr, S, Symbol, Tuple, cos, exp, nan, sin

from ..algebra.functions import LogBesselI, LogGamma, log
from ..algebra.nodes import Index, Less, Select, fresh, total
from ..algebra.tails import LogTail
from ..derive.joint.censoring import applied, support_of
from ..model.checked import Branch, CheckedModel, Draw, Family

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


def is_built_in(model: CheckedModel, branch: Branch) -> bool:
    return all(density.name != branch.name for density in model.densities)


def needs_summing(model: CheckedModel, branch: Branch) -> bool:
    """Whether it is a distribution of counts with no closed form for its mean."""
    return branch.family is not None and not branch.continuous and not is_built_in(model, branch)


def mean_of(model: CheckedModel, draw: Draw, branch: Branch, families: dict[str, Family]) -> Expr:
    """At the draw's own indices. What must be integrated numerically is added to `families`."""
    if branch.family is not None:
        if is_built_in(model, branch) and branch.name in _CLOSED_FORMS:
            return S(_CLOSED_FORMS[branch.name](*(S(argument.value) for argument in branch.arguments)))
        return applied(_integral(branch.family, families), branch, draw.target)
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


def resultant_of(model: CheckedModel, branch: Branch) -> tuple[Expr, Expr] | None:
    """The means of sin x and cos x, if x is an angle."""
    if branch.name != "VonMises" or not is_built_in(model, branch):
        return None
    mean, concentration = (S(argument.value) for argument in branch.arguments)
    length = exp(LogBesselI(1, concentration) - LogBesselI(0, concentration))
    return length * sin(mean), length * cos(mean)


def _integral(family: Family, families: dict[str, Family]) -> Expr:
    """∫ x f(x) dx, as the mass of |x| f(x) above 0 less that below."""
    (low, high), mean = support_of(family), S.Zero
    for side in (1, -1) if family.x.var.domain == "real" else (1,):
        name = f"{family.name} {'above' if side > 0 else 'below'} 0"
        families[name] = replace(family, name=name, log_density=family.log_density + log(side * family.x))
        ends = (Select(Less(0, side * end), end, 0) for end in (low, high))
        mean += side * exp(LogTail(Symbol(name), int(side > 0), Tuple(), *ends, 0, *family.formals))
    return mean
