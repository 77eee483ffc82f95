"""Ordered responses: P(y ≤ c) = F(cuts[c] − eta), so that with C cuts the values are 0 to C."""

from collections.abc import Callable
from dataclasses import dataclass

from sympy import Add, Expr, Mul, S, exp

from ..algebra.functions import Logistic, LogNormalCdf
from ..algebra.logs import is_positive, log_of
from ..algebra.nodes import Both, Index, Less, Not, Ref, Same, Select, Size, Within, either, free_indices
from .arithmetic import sum_over
from .needs import Need, for_all
from .values import Value, is_list


@dataclass(frozen=True)
class Ordinal:
    """The distribution whose hidden variable, eta plus noise, has noise with this symmetric F."""

    cdf: Callable[[Expr], Expr]

    def formula(self, y: Expr, eta: Expr, cuts: Value) -> tuple[Expr, Expr]:
        """The log-probability of y, and its support."""
        top = Size(cuts.dims[0])
        support, has_upper, has_lower = Not(Less(top, y)), Less(y, top), Less(0, y)
        upper = cuts.at(Select(Within(has_upper), y, 0)) - eta
        lower = cuts.at(Select(Within(Both(has_lower, support)), y - 1, 0)) - eta
        below, above, between = map(log_of, (self.cdf(upper), self.cdf(-lower), self.cdf(upper) - self.cdf(lower)))
        inner = Both(has_lower, has_upper)
        if self.cdf is Logistic:  # F(b) − F(a) has the factors F(b) and 1 − F(a), which the end categories share
            return has_upper * below + has_lower * above + inner * (between - below - above), support
        return Same(y, 0) * below + inner * between + Same(y, top) * above, support

    def mean(self, eta: Expr, cut: Expr, axis: Index) -> Expr:
        """Σ P(y > c)."""
        return sum_over(self.cdf(eta - cut), axis)


ORDINAL = {"OrderedLogistic": Ordinal(Logistic), "OrderedProbit": Ordinal(lambda x: exp(LogNormalCdf(x)))}


def ordered_needs(cuts: Value) -> list[Need]:
    """That a vector increases strictly."""
    (axis,) = cuts.axes
    if _increases(cuts.expr, axis):
        return []
    if is_list(axis.dim):
        rises = Both(S.One, *(_rises(cuts.at(S(n - 1)), cuts.at(S(n))) for n in range(1, int(axis.dim[1:]))))
    else:
        before = cuts.at(Select(Within(Less(0, axis)), axis - 1, 0))
        rises = for_all(either(Not(Less(0, axis)), Less(before, cuts.expr)), axis)
    return [(rises, "the cuts must increase strictly")]


def _rises(a: Expr, b: Expr) -> Expr:
    return S.One if is_positive(b - a) else Less(a, b)


def _increases(value: Expr, axis: Index) -> bool:
    """Whether the declared domains alone show it."""
    if isinstance(value, Ref):
        *others, last = value.positions or (None,)
        return value.var.domain == "ordered" and last == axis and not any(at.has(axis) for at in others)
    if isinstance(value, Select):
        return axis not in free_indices(value.args[0]) and all(_increases(option, axis) for option in value.args[1:])
    if not isinstance(value, Add | Mul):
        return False
    along = [part for part in value.args if axis in free_indices(part)]
    keeps_order = value.is_Add or (len(along) == 1 and all(map(is_positive, set(value.args) - set(along))))
    return bool(along) and keeps_order and all(_increases(part, axis) for part in along)
