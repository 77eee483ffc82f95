"""The scalar domains, as conditions on a value and as sets that hold one another."""

from sympy import Expr, S

from ..algebra.logs import is_nonnegative
from ..algebra.nodes import Both, Indicator, Less, Not, Ref, Same, Size, Total, Whole, conjuncts
from ..runtime.domains.registry import entry_bounds
from .values import dim_of, domain_of, options_of

DISCRETE = ("binary", "count", "level")


def _within(domain: str) -> list[str]:
    """The domains that hold this one, narrowest first."""
    low, high = entry_bounds(domain)
    holds = {"count": domain in DISCRETE, "probability": low >= 0 and high <= 1, "nonnegative": low >= 0, "real": True}
    return [domain] * (domain != "level") + [wider for wider in holds if holds[wider]]


def narrowest(domains: list[str]) -> str:
    """The narrowest domain that holds all of these."""
    return next(wider for wider in _within(domains[0]) if all(wider in _within(domain) for domain in domains))


def membership(x: Expr, domain: str) -> Expr:
    """The indicator that x lies in a domain."""
    within = _within(domain)
    return Both(
        Whole(x) if "count" in within else S.One,
        Less(0, x) if domain == "positive" else Not(Less(x, 0)) if "nonnegative" in within else S.One,
        Not(Less(1, x)) if "probability" in within else S.One,
    )


def is_rate(entry: Expr) -> bool:
    """Whether an entry of a generator is written so that it must lie off the diagonal."""
    return isinstance(entry, Ref) and Same(*entry.positions[-2:]) == 0


def assured(x: Expr, domain: str, edges_matter: bool) -> set[Expr]:
    """The conditions that hold throughout a domain. Its edges matter only for data, which can lie exactly on them."""
    if domain == "generator" and is_rate(x):
        domain = "positive"
    held = {part for wider in _within(domain) for part in conjuncts(membership(x, wider))}
    if not edges_matter and domain not in DISCRETE:
        held |= {Less(*reversed(part.args[0].args)) for part in held if isinstance(part, Not)}
    return held


def is_whole(expr: Expr) -> bool:
    """Whether the declared domains alone show that a value is an integer."""
    if expr.is_Add or expr.is_Mul:
        return all(map(is_whole, expr.args))
    if isinstance(expr, Total):
        return is_whole(expr.args[0])
    options = list(options_of(expr))
    if options != [expr]:
        return all(map(is_whole, options))
    return expr.is_Integer or isinstance(expr, Indicator | Size) or domain_of(expr) in DISCRETE or bool(dim_of(expr))


def is_count(expr: Expr) -> bool:
    """Whether the declared domains alone show that a value is 0, 1, 2, ..."""
    return is_whole(expr) and is_nonnegative(expr)
