"""Logarithms taken by structure, so that a density written as in a textbook never overflows."""

from sympy import Abs, Add, Expr, Mul, Pow, Tuple, exp

from ..runtime.domains.registry import entry_bounds
from .functions import Larger, LogGamma, Logistic, LogNormalBetween, LogNormalCdf, Smaller, Softplus, log
from .markov import is_chance
from .nodes import Choose, Index, Indicator, Ref, Select, Size, Total, addends, free_indices, map_arguments


def is_nonnegative(expr: Expr) -> bool:
    """Whether the declared domains alone show that a value is never below 0."""
    if expr.is_number:
        return bool(expr.is_nonnegative)
    if isinstance(expr, Ref):
        on_diagonal = expr.var.domain == "covariance" and expr.positions[-1] == expr.positions[-2]
        return on_diagonal or entry_bounds(expr.var.domain)[0] >= 0
    if isinstance(expr, Pow):
        return is_nonnegative(expr.base) or bool(expr.exp.is_Rational and (expr.exp.q > 1 or expr.exp.p % 2 == 0))
    if isinstance(expr, Larger | Smaller):
        return (any if isinstance(expr, Larger) else all)(map(is_nonnegative, expr.args))
    if isinstance(expr, Select | Choose):
        return all(map(is_nonnegative, expr.args[1:]))
    if isinstance(expr, Total):
        return is_nonnegative(expr.args[0])
    if isinstance(expr, Add | Mul):
        if expr.is_Mul and expr.args[0].is_Number and expr.args[0] < 0:
            return False
        return all(map(is_nonnegative, expr.args)) or (expr.is_Add and _is_complement(expr))
    return isinstance(expr, exp | Abs | Logistic | Softplus | Indicator | Size | Index) or is_chance(expr)


def is_positive(expr: Expr) -> bool:
    """Whether the declared domains alone show that a value is above 0."""
    if isinstance(expr, Ref):
        return expr.var.domain == "positive"
    if isinstance(expr, Larger | Smaller):
        return (any if isinstance(expr, Larger) else all)(map(is_positive, expr.args))
    if isinstance(expr, Add):
        return all(map(is_nonnegative, expr.args)) and any(map(is_positive, expr.args))
    if isinstance(expr, Mul | Pow):
        return all(map(is_positive, expr.args if expr.is_Mul else [expr.base]))
    return isinstance(expr, exp | Size) or bool(expr.is_number and expr.is_positive)


def is_probability(expr: Expr) -> bool:
    """Whether the declared domains alone show that a value lies in [0, 1]."""
    if expr.is_number:
        return bool(expr.is_nonnegative and (1 - expr).is_nonnegative)
    if isinstance(expr, Ref):
        low, high = entry_bounds(expr.var.domain)
        return low >= 0 and high <= 1
    if isinstance(expr, Pow):
        return (is_probability(expr.base) and is_nonnegative(expr.exp)) or rest_of_share(expr) is not None
    if isinstance(expr, Select | Choose):
        return all(map(is_probability, expr.args[1:]))
    if isinstance(expr, Mul):
        return all(map(is_probability, expr.args)) or rest_of_share(expr) is not None
    if isinstance(expr, exp):
        return isinstance(expr.args[0], LogNormalCdf) or is_nonnegative(-expr.args[0])
    if isinstance(expr, Add):
        constant, rest = expr.as_coeff_Add()
        return bool(0 < constant <= 1) and not rest.is_Add and is_probability(-rest / constant)
    if isinstance(expr, Total):  # an average of probabilities, by the weights of a simplex
        body, over = expr.opened()
        weights = (f for f in Mul.make_args(body) if isinstance(f, Ref) and f.var.domain == "simplex")
        return any(
            w.positions[-1:] == over
            and over[0] not in free_indices(Tuple(*w.positions[:-1]))
            and is_probability(body / w)
            for w in weights
        )
    return isinstance(expr, Logistic | Indicator) or is_chance(expr)


def rest_of_share(expr: Expr) -> Expr | None:
    """1 − a / (a + b) as b / (a + b), given a / (a + b) in which neither a nor b is ever negative."""
    for factor in Mul.make_args(expr):
        if factor.is_Pow and factor.exp == -1 and factor.base.is_Add:
            part = Mul(*(other for other in Mul.make_args(expr) if other != factor))
            if is_nonnegative(part) and is_nonnegative(factor.base - part):
                return (factor.base - part) * factor
    return None


def _is_complement(expr: Expr) -> bool:
    constant, rest = expr.as_coeff_Add()
    return bool(constant > 0) and not rest.is_Add and is_probability(-rest / constant)


def log_of(expr: Expr) -> Expr:
    """log(expr), split over products and powers wherever the signs allow."""
    if isinstance(expr, exp):
        return expr.args[0]
    if isinstance(expr, Logistic):
        return -Softplus(-expr.args[0])
    if isinstance(expr, Select | Choose):
        return expr.func(expr.args[0], *map(log_of, expr.args[1:]))
    if isinstance(expr, Pow):
        even = expr.exp.is_Integer and expr.exp % 2 == 0 and not is_nonnegative(expr.base)
        return expr.exp * log_of(Abs(expr.base, evaluate=False) if even else expr.base)
    if isinstance(expr, Mul) and not expr.is_number:
        known = [factor for factor in expr.args if is_nonnegative(factor)]
        unknown = [factor for factor in expr.args if factor not in known]
        # The product is positive, so one factor of unknown sign is too.
        return Add(*map(log_of, known)) + (log_of(unknown[0]) if len(unknown) == 1 else log(Mul(*unknown)))
    if isinstance(expr, Add):
        return _log_of_sum(expr)
    return log(expr)


def _log_of_sum(expr: Expr) -> Expr:
    constant, rest = expr.as_coeff_Add()
    if constant > 0 and constant != 1 and constant == -rest.as_coeff_Mul()[0]:
        return log(constant) + log_of(1 + rest / constant)
    if constant == -1 and isinstance(rest, exp):
        return rest.args[0] + log(1 - exp(-rest.args[0]))
    if ends := interval_of(expr):  # as a difference, its chance is lost in both tails
        a, b = (end.args[0] for end in ends)
        logistic = isinstance(ends[0], Logistic)
        return -Softplus(a) - Softplus(-b) + log(1 - exp(a - b)) if logistic else LogNormalBetween(a, b)
    if constant == 1:
        if (share := rest_of_share(-rest)) is not None:
            return log_of(share)
        if isinstance(rest, exp):
            return Softplus(rest.args[0])
        if isinstance(-rest, Logistic):
            return -Softplus((-rest).args[0])
        if isinstance(-rest, exp) and isinstance((-rest).args[0], LogNormalCdf):
            return LogNormalCdf(-(-rest).args[0].args[0])
    return log(expr)


def interval_of(expr: Expr) -> tuple[Expr, Expr] | None:
    """The calls F(a) and F(b) in F(b) - F(a), where F is the logistic function or, in logs, the normal one."""
    if not expr.is_Add or len(expr.args) != 2:
        return None
    for upper, less in (expr.args, expr.args[::-1]):
        if isinstance(upper, Logistic) and isinstance(-less, Logistic):
            return -less, upper
        if all(isinstance(end, exp) and isinstance(end.args[0], LogNormalCdf) for end in (upper, -less)):
            return (-less).args[0], upper.args[0]
    return None


def expand_logs(expr: Expr) -> Expr:
    """Apply `log_of` to every logarithm in an expression, among them log Γ(x + 1) − log Γ(x), which is log x."""
    if not expr.has(log, LogGamma):
        return expr
    expr = map_arguments(expr, expand_logs)
    for low in (-term for term in addends(expr) if isinstance(-term, LogGamma) and expr.is_Add):
        if (high := LogGamma(low.args[0] + 1)) in expr.args:
            return expand_logs(expr - high + low + log(low.args[0]))
    return log_of(expr.args[0]) if isinstance(expr, log) else expr
