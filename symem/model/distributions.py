"""One distribution applied to one target: its log-density, its support and what it needs of its arguments."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from sympy import Dummy, Expr, S, pi

from ..algebra.functions import LogGamma, log
from ..algebra.logs import is_nonnegative, is_probability, log_of
from ..algebra.matrices import Entry, inverse_sum, log_det
from ..algebra.nodes import (
    Both,
    Index,
    Less,
    Not,
    Ref,
    Same,
    Size,
    conjuncts,
    free_indices,
    fresh,
    has_role,
    parts_of,
)
from ..syntax import tree
from .arithmetic import checked, substitute, sum_over
from .checked import Argument, Branch, Family
from .constraints import is_linear_in_latents
from .domains import DISCRETE, assured
from .expressions import Evaluator
from .kinds import as_number, as_position
from .markov import matrix_needs
from .needs import Need, alternatives, covariance_needs, for_all, scalar_needs, simplex_needs
from .ordinal import ORDINAL, Ordinal, ordered_needs
from .scope import Scope
from .values import Value, is_made_up, shape_in_words


@dataclass(frozen=True)
class Signature:
    """What a distribution draws, and its arguments' names, domains and numbers of axes."""

    name: str
    domain: str
    rank: int
    formals: tuple[tuple[str, str, int], ...]
    family: Family | None = None

    @classmethod
    def of(cls, family: Family) -> "Signature":
        formals = tuple((formal.var.name, formal.var.domain, 0) for formal in family.formals)
        return cls(family.name, family.x.var.domain, 0, formals, family)


# The distributions that a `density` statement cannot express. A Delta has the domain and rank of its variable.
STRUCTURED = {
    signature.name: signature
    for signature in (
        Signature("Delta", "any", 0, (("value", "any", 0),)),
        Signature("Flat", "real", 0, ()),
        Signature("Categorical", "level", 0, (("p", "simplex", 1),)),
        *(Signature(name, "count", 0, (("eta", "real", 0), ("cuts", "ordered", 1))) for name in ORDINAL),
        Signature("MultivariateNormal", "real", 1, (("mean", "real", 1), ("covariance", "covariance", 2))),
        Signature("Multinomial", "count", 1, (("p", "simplex", 1),)),
        Signature("Dirichlet", "simplex", 1, (("alpha", "positive", 1),)),
        Signature("InverseWishart", "covariance", 2, (("df", "real", 0), ("scale", "covariance", 2))),
    )
}


@dataclass(frozen=True)
class Site:
    """Where a statement's distributions apply."""

    reader: Evaluator
    target: Ref
    plates: tuple[Index, ...]
    axes: tuple[Index, ...]
    unnamed: tuple[Index, ...]  # the plates with no index of their own, along which an argument may run

    @property
    def scope(self) -> Scope:
        return self.reader.scope

    def entry(self, *positions: Expr) -> Expr:
        """The target, at positions along the draw's own axes."""
        return self.target.xreplace(dict(zip(self.axes, positions, strict=True)))

    def argument(self, node: tree.Node, rank: int, subject: str) -> Value:
        """An argument with `rank` axes, or none. Any that it has before those run along the unnamed plates."""
        value = self.reader.value(node)
        extra = len(value.axes) - rank
        if extra > len(self.unnamed) or (value.axes and extra < 0):
            wanted = ("a single value", "a vector", "a matrix")[rank]
            message = f"{subject} must be {wanted}, but '{self.scope.text_of(node)}' is {shape_in_words(value.dims)}"
            hint = "diag(v) makes a matrix of a vector" if extra < 0 else "is an index missing?"
            raise self.scope.error(message, node, hint=hint)
        if extra <= 0:
            return value
        plates = self.unnamed[-extra:]
        self.scope.meet(tuple(plate.dim for plate in plates), value.dims[:extra], node)
        return value.part(*plates)


def make_branch(site: Site, guard: Expr, signature: Signature, call: tree.Call) -> Branch:
    """The branch for one distribution of a statement."""
    with site.scope.blaming(call):
        arguments, needs = [], []
        for formal, node in zip(signature.formals, call.arguments, strict=True):
            value = _argument(site, signature, formal, node)
            arguments.append(value)
            needs += _possible(site, signature, list(matrix_needs(value.expr, *value.axes)), node)
            needs += _possible(site, signature, _argument_needs(site, signature, formal, value, node), node)
        if signature.family is not None:
            log_density, support, more = _scalar(site, signature.family, arguments)
        else:
            log_density, support, more = _FORMULAS[signature.name](site, *arguments)
        needs += _possible(site, signature, more, call)
        checked(log_density)
    # Whether a linear Delta is a constraint in a chain is judged once all the statements are known.
    if signature.name != "Delta" or not is_linear_in_latents(arguments[0].expr, site.target.var):
        _refuse_moving_support(site, signature, support, call)
    continuous = signature.domain not in (*DISCRETE, "any")
    held = tuple(Argument(value.expr, value.axes) for value in arguments)
    return Branch(guard, signature.name, held, log_density, support, tuple(needs), signature.family, continuous)


def _subject(formal: str) -> str:
    """An argument's name, as a message calls it."""
    return f"the {formal}" if len(formal) > 1 else formal


def _argument(site: Site, signature: Signature, formal: tuple[str, str, int], node: tree.Node) -> Value:
    """An argument along the axes that the distribution gives it."""
    scope, var, (name, domain, rank) = site.scope, site.target.var, formal
    rank = len(site.axes) if domain == "any" else rank
    value = site.argument(node, rank, f"{_subject(name)} of {signature.name}")
    if domain == "any" and var.domain == "level":
        return Value(as_position(scope, value.expr, str(var.of), node))
    as_number(scope, value.expr, node)
    if domain == "ordered":
        if not value.axes:
            hint = "declare 'param cuts[C] : ordered', or give a list"
            raise scope.error(f"the cuts of {signature.name} must be a vector", node, hint=hint)
        scope.refuse_sum_over_rows(value.dims, node)
        return value
    dims = (str(var.of),) if signature.domain == "level" else tuple(axis.dim for axis in site.axes[:1]) * rank
    if value.axes:
        scope.meet(dims, value.dims, node)
    axes = tuple(map(fresh, dims))
    return Value(value.at(*axes), axes)


def _argument_needs(
    site: Site, signature: Signature, formal: tuple[str, str, int], value: Value, node: tree.Node
) -> list[Need]:
    scope, (name, domain, _) = site.scope, formal
    subject = _subject(name)
    for option in alternatives(value.expr, *value.axes * (domain in ("simplex", "covariance"))):
        if domain == "covariance" and free_indices(option).isdisjoint(value.axes):
            hint = f"multiply a variance by identity({value.dims[0]})"
            raise scope.error(f"{subject} of {signature.name} must be a matrix, not a scalar", node, hint=hint)
        if isinstance(option, Ref) and option.var.role == "param" and not _suits(option, domain):
            param, wanted = option.var, "positive" if domain == "nonnegative" else domain
            message = (
                f"'{param.name}' is declared {param.domain}, but {subject} of {signature.name} is {_IN_WORDS[domain]}"
            )
            hint = f"declare it with ': {wanted}'" if domain != "count" else "it must be known: a const or an input"
            raise scope.source.error(message, scope.place_of(param, node.span), hint=hint)
    if domain == "simplex":
        (dim,) = value.dims
        return simplex_needs(value.expr, value.axes[0], scope.size_of(dim) if is_made_up(dim) else None)
    if domain == "ordered":
        return ordered_needs(value)
    if domain == "covariance":
        return covariance_needs(value.expr, value.axes[0], value.axes[1], subject)
    return scalar_needs(value.expr, domain, subject, *value.axes)


_IN_WORDS = {
    "positive": "positive",
    "nonnegative": "never negative",
    "probability": "a probability",
    "count": "a count",
    "simplex": "a simplex",
    "ordered": "an increasing vector",
    "covariance": "positive definite",
}


def _suits(param: Ref, domain: str) -> bool:
    if domain in ("positive", "nonnegative"):
        return is_nonnegative(param)
    return is_probability(param) if domain == "probability" else domain in ("real", "any", param.var.domain)


def _possible(site: Site, signature: Signature, needs: list[Need], node: tree.Node) -> list[Need]:
    """The needs that are still open. One that can never be met is a mistake."""
    for condition, words in needs:
        if condition == 0:
            raise site.scope.error(f"in {signature.name}, {words}", node)
    return [need for need in needs if need[0] != 1]


def _refuse_moving_support(site: Site, signature: Signature, support: Expr, call: tree.Call) -> None:
    """EM cannot move a parameter past the data that it bounds, and a derivative does not see the bound."""
    own = site.target.positions[: len(site.target.positions) - len(site.axes)]
    # In an observed condition, a continuous latent is cut where it is compared.
    hidden = {
        test: Dummy() for test in support.atoms(Less) if signature.name == "Delta" and not has_role(test, "param")
    }
    for ref in parts_of(support.xreplace(hidden)):
        if not isinstance(ref, Ref) or (ref.var == site.target.var and ref.positions[: len(own)] == own):
            continue
        var = ref.var
        if var.role == "param" or (var.role == "latent" and var.domain not in DISCRETE):
            kind = "parameter" if var.role == "param" else "continuous latent"
            message = f"the values that {signature.name} can take depend on the {kind} '{var.name}'"
            hint = "EM needs them to be known: use a number, a const or an input"
            raise site.scope.source.error(message, site.scope.place_of(var, call.span), hint=hint)


Formula = tuple[Expr, Expr, list[Need]]  # the log-density, the support, and needs that join several arguments


def _scalar(site: Site, family: Family, arguments: list[Value]) -> Formula:
    target, var = site.target, site.target.var
    actual = {family.x: target} | {formal: value.expr for formal, value in zip(family.formals, arguments, strict=True)}
    known = assured(target, var.domain, edges_matter=var.role == "observed")
    if var.of is not None and (size := site.scope.size_of(var.of)) is not None:
        known.add(Not(Less(size - 1, target)))
    support, needs = [], []
    for part in conjuncts(family.support):
        condition = substitute(part, actual)
        if not part.has(family.x):
            needs.append((condition, _in_words(part)))
        elif condition not in known:
            support.append(condition)
    if any(condition == 0 for condition, _ in needs):
        return S.Zero, S.One, needs
    return substitute(family.log_density, actual), Both(*support), needs


def _in_words(condition: Expr) -> str:
    if isinstance(condition, Less) and all(isinstance(side, Ref) or side.is_Number for side in condition.args):
        return f"{condition.args[0]} must be below {condition.args[1]}"
    return "the arguments must meet the condition in its density"


def _delta(site: Site, value: Value) -> Formula:
    return S.Zero, for_all(Same(site.target, value.at(*site.axes)), *site.axes), []


def _categorical(site: Site, p: Value) -> Formula:
    return log_of(p.at(site.target)), S.One, []


def _ordinal(ordinal: Ordinal, site: Site, eta: Value, cuts: Value) -> Formula:
    return *ordinal.formula(site.target, eta.expr, cuts), []


def _multivariate_normal(site: Site, mean: Value, covariance: Value) -> Formula:
    dim = site.axes[0].dim
    distance = inverse_sum(covariance.at, dim, lambda d, e: (site.entry(d) - mean.at(d)) * (site.entry(e) - mean.at(e)))
    return -Size(dim) * log(2 * pi) / 2 - log_det(covariance.at, dim) / 2 - distance / 2, S.One, []


def _multinomial(site: Site, p: Value) -> Formula:
    d = fresh(site.axes[0].dim)
    x = site.entry(d)
    orders = LogGamma(sum_over(x, d) + 1) - sum_over(LogGamma(x + 1), d)
    return orders + sum_over(x * log_of(p.at(d)), d), S.One, []


def _dirichlet(site: Site, alpha: Value) -> Formula:
    d = fresh(site.axes[0].dim)
    x, a = site.entry(d), alpha.at(d)
    support = for_all(Less(0, x), d) if site.target.var.role == "observed" else S.One
    return LogGamma(sum_over(a, d)) - sum_over(LogGamma(a), d) + sum_over((a - 1) * log(x), d), support, []


def _inverse_wishart(site: Site, df: Value, scale: Value) -> Formula:
    dim, nu = site.axes[0].dim, df.expr
    size, d = Size(dim), fresh(dim)
    entry: Entry = site.entry
    log_gamma = size * (size - 1) * log(pi) / 4 + sum_over(LogGamma((nu - d) / 2), d)
    constant = nu * log_det(scale.at, dim) / 2 - nu * size * log(2) / 2 - log_gamma
    log_density = constant - (nu + size + 1) * log_det(entry, dim) / 2 - inverse_sum(entry, dim, scale.at) / 2
    return log_density, S.One, [(Less(size - 1, nu), f"the df must be above {dim} - 1")]


_FORMULAS: dict[str, Callable[..., Formula]] = {
    "Delta": _delta,
    "Flat": lambda site: (S.Zero, S.One, []),
    "Categorical": _categorical,
    **{name: partial(_ordinal, ordinal) for name, ordinal in ORDINAL.items()},
    "MultivariateNormal": _multivariate_normal,
    "Multinomial": _multinomial,
    "Dirichlet": _dirichlet,
    "InverseWishart": _inverse_wishart,
}
