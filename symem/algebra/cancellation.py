"""Terms of a log-density that cancel as an argument grows, joined into functions that keep their digits."""

from collections.abc import Collection
from itertools import permutations

from sympy import Add, Expr, Mul, expand_mul

from .functions import LogGamma, LogGrowth, LogRising, log
from .logs import is_nonnegative, is_positive
from .nodes import Ref, addends, variables


def without_cancellation(log_density: Expr, data: Collection[Ref]) -> Expr:
    """Join log Γ(a + d) - log Γ(a) where d holds only `data`, and c·log(a + d) - c·log(a) where c grows with a."""
    known = {ref.var for ref in data}
    terms = [part for term in addends(log_density) for part in _spread(term)]
    joined = []
    for high, low in permutations(list(terms), 2):
        if high in terms and low in terms and (pair := _joined(high, low, known)) is not None:
            terms = [term for term in terms if term not in (high, low)]
            joined.append(pair)
    return Add(*terms, *joined) if joined else log_density


def _spread(term: Expr) -> list[Expr]:
    """c·(log u - log v) as two terms."""
    inner = next((factor for factor in Mul.make_args(term) if factor.is_Add and factor.has(log)), None)
    return [term] if inner is None else [term / inner * part for part in inner.args]


def _joined(high: Expr, low: Expr, known: Collection[Expr]) -> Expr | None:
    for kind in (LogGamma, log):
        upper, lower = ([f for f in Mul.make_args(term) if isinstance(f, kind)] for term in (high, low))
        if len(upper) != 1 or len(lower) != 1 or high / upper[0] != -low / lower[0]:
            continue
        scale, a = high / upper[0], lower[0].args[0]
        d, growing = expand_mul(upper[0].args[0] - a), variables(a).difference(known)
        if not growing or not is_nonnegative(d):
            continue
        if kind is LogGamma and variables(d).issubset(known):
            return scale * LogRising(0, a, d)
        if kind is log and is_positive(a) and not growing.isdisjoint(variables(scale)):
            return scale * LogGrowth(a, d)
    return None
