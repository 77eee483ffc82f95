"""Scalar distributions: a `density` statement, the user's or built in, becomes a log-density and a support."""

from dataclasses import replace
from functools import cache
from pathlib import Path

from sympy import Expr, Mul, S

from ..algebra.cancellation import without_cancellation
from ..algebra.logs import log_of
from ..algebra.nodes import Both, Index, Indicator, Not, Ref, Select, Var, either
from ..syntax import tree
from ..syntax.mistakes import did_you_mean, joined
from ..syntax.parser import parse
from ..syntax.source import Source
from .checked import Family
from .domains import membership
from .expressions import Evaluator
from .scope import Scope

_FORMAL_DOMAINS = ("real", "positive", "nonnegative", "probability", "count")


def family_of(source: Source, density: tree.Density, domains: tuple[str, ...] = _FORMAL_DOMAINS) -> Family:
    """The distribution that a `density` statement defines."""
    scope = Scope(source, unknown_hint="a density sees only its own arguments")
    formals: dict[str, Ref] = {}
    for formal in density.formals:
        name = formal.target.name
        if name.text in formals:
            raise scope.error(f"{density.name.text} has two arguments named '{name.text}'", name)
        if formal.target.slots:
            raise scope.error("a density's arguments are scalars", formal.target)
        formals[name.text] = Var(name.text, "formal", (), declared_domain(scope, formal, domains)).at()
    x, *arguments = formals.values()
    reader = Evaluator(scope, dict(formals))
    narrowing, body = _narrowed(reader.single(reader.number(density.body), density.body, "a density"))
    if body.has(Index):
        raise scope.error("a density's body is a formula in scalars, with no sum over a list", density.body)
    if narrowing == 0 or (body.is_number and not body.is_positive):
        raise scope.error(f"the density {density.name.text} is nowhere above 0", density.body)
    log_density = without_cancellation(log_of(body), [x, *(ref for ref in arguments if ref.var.domain == "count")])
    return Family(density.name.text, x, tuple(arguments), log_density, Both(membership(x, x.var.domain), narrowing))


def declared_domain(scope: Scope, item: tree.Typed | tree.Statement, choices: tuple[str, ...]) -> str:
    """The domain after a name's colon."""
    options = joined(choice for choice in choices if not choice.startswith("#"))
    if item.domain is None:
        message = f"'{item.target.name.text}' needs a domain"
        raise scope.error(message, item.target, hint=f"add a colon and {options}")
    if item.domain.text not in choices:
        message = f"'{item.domain.text}' is not a domain that '{item.target.name.text}' can have"
        raise scope.error(message, item.domain, hint=did_you_mean(item.domain.text, choices, f"choose {options}"))
    return item.domain.text


def _narrowed(body: Expr) -> tuple[Expr, Expr]:
    """Where a formula is not written to be 0, and what it is there."""
    if body == 0 or isinstance(body, Indicator):
        return body, S.One
    if isinstance(body, Mul):
        supports, factors = zip(*map(_narrowed, body.args), strict=True)
        return Both(*supports), body if factors == body.args else Mul(*factors)
    if not isinstance(body, Select):
        return S.One, body
    condition = body.args[0]
    (then_support, then), (else_support, otherwise) = map(_narrowed, body.args[1:])
    if else_support == 0:
        return Both(condition, then_support), then
    if then_support == 0:
        return Both(Not(condition), else_support), otherwise
    support = either(Both(condition, then_support), Both(Not(condition), else_support))
    return then_support if then_support == else_support else support, Select(condition, then, otherwise)


@cache
def _library() -> tuple[Source, dict[str, tree.Density], dict[str, tree.Node | None]]:
    source = Source(Path(__file__).with_name("builtin.em").read_text(encoding="utf-8"), "<built-in>")
    statements = parse(source)
    densities = {node.name.text: node for node in statements if isinstance(node, tree.Density)}
    return source, densities, {node.name: node.value for node in statements if isinstance(node, tree.Statement)}


def builtin_names() -> list[str]:
    """The names of the built-in scalar distributions."""
    return list(_library()[1])


@cache
def builtin_family(name: str) -> Family:
    """A built-in scalar distribution, with its tails where they have closed forms."""
    source, densities, tails = _library()
    family = replace(family_of(source, densities[name], (*_FORMAL_DOMAINS, "binary")), built_in=True)
    reader = Evaluator(Scope(source), {ref.var.name: ref for ref in (family.x, *family.formals)})
    survival, cdf = (tails.get(f"{name}_{tail}") for tail in ("survival", "cdf"))
    if survival is None or cdf is None:
        return family
    return replace(family, log_survival=log_of(reader.value(survival).expr), log_cdf=log_of(reader.value(cdf).expr))
