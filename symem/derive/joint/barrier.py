"""A function that falls to minus infinity at the edge of what a distribution's arguments allow."""

from sympy import Abs, Add, Expr, S

from ...algebra.functions import log
from ...algebra.nodes import Less, Not, Same, Total, conjuncts, has_role, total


def log_slack(need: Expr) -> Expr:
    """The log barrier Σ log(b − a), over the inequalities a < b of a condition that hold a parameter."""
    return Add(*(_of_one(condition) for condition in conjuncts(need) if has_role(condition, "param")))


def _of_one(condition: Expr) -> Expr:
    if isinstance(condition, Same) and isinstance(condition.args[0], Total):  # no entry fails
        failing, entries = condition.args[0].opened()
        return total(log_slack(Not(failing)), *entries)
    strict = condition.args[0] if isinstance(condition, Not) else condition
    if not isinstance(strict, Less) or strict.has(Abs):  # an equality, within a tolerance, has no inside
        return S.Zero
    smaller, larger = strict.args[::-1] if isinstance(condition, Not) else strict.args
    return log(larger - smaller)
