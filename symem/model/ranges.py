"""The values that each latent and observed variable can take.

A chain's statement reads the variable that it declares. So the statements are first read loosely, with `PENDING`
variables, just far enough to see what they draw.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod

from sympy import Add, Expr, Mul

from ..algebra.logs import is_nonnegative, is_probability
from ..algebra.nodes import Choose, Less, Level, Not, Ref, Select, Var, conjuncts, variables
from ..runtime.schema import Dim
from ..syntax import tree
from .arithmetic import substitute
from .clauses import is_interval_censored
from .distributions import Site
from .domains import DISCRETE, is_count, narrowest
from .draws import Case, site_of
from .ordinal import ORDINAL
from .scope import Scope
from .values import PENDING, UNPLACED, dim_of, domain_of, is_made_up, options_of, shape_in_words


@dataclass(frozen=True)
class Range:
    """What one distribution can draw."""

    domain: str
    case: Case
    of: str | None = None  # the dim of a level
    top: int | str | None = None  # the largest count, or the const or input that holds it
    endless: bool = False  # it is a count with no largest value


def settle(scope: Scope, statement: tree.Statement, cases: list[Case], insist: bool) -> Var | None:
    """A statement's variable; or None, unless `insist`, while its Deltas copy others that are pending."""
    site, var = site_of(scope, statement, cases), scope.variables[statement.name]
    drawn = [_drawn(site, case) for case in cases if case.signature.name != "Delta"]
    if site.axes:
        return _variable(scope, statement, drawn, drawn)
    copied = [(option, case) for case in cases if case.signature.name == "Delta" for option in _options(site, case)]
    awaited = {other for option, _ in copied for other in variables(option) if other.domain == PENDING} - {var}
    if awaited and not insist and any(dim_of(option) is None for option, _ in copied):
        return None
    certain = [_certain(scope, option, case) for option, case in copied if domain_of(option) != PENDING]
    return _variable(scope, statement, drawn, drawn + certain)


def _options(site: Site, case: Case) -> Iterator[Expr]:
    with site.scope.blaming(case.call):
        return options_of(site.argument(case.call.arguments[0], 0, "the value of Delta").expr)


def _drawn(site: Site, case: Case) -> Range:
    domain = case.signature.domain
    with site.scope.blaming(case.call):
        if domain == "level":
            return Range(domain, case, of=_categories(site, case.call.arguments[0]))
        if domain == "count" and site.target.var.role == "latent":
            top = _largest_count(site, case)
            return Range(domain, case, top=top, endless=top is None)
    return Range(domain, case, top=1 if domain == "binary" else None)


def _categories(site: Site, node: tree.Node) -> str:
    scope, p = site.scope, site.argument(node, 1, "p of Categorical")
    if not p.axes:
        message = f"p of Categorical must be a vector, but '{scope.text_of(node)}' is {shape_in_words(p.dims)}"
        raise scope.error(message, node, hint="leave its last axis without an index")
    scope.refuse_sum_over_rows(p.dims, node)
    return p.dims[0]


def _largest_count(site: Site, case: Case) -> int | str | None:
    """The bound in a support such as x <= n."""
    family = case.signature.family
    if family is None and case.signature.name in ORDINAL:
        dims = site.argument(case.call.arguments[1], 1, f"the cuts of {case.signature.name}").dims
        return site.scope.size_of(dims[0]) if dims and is_made_up(dims[0]) else dims[0] if dims else 1
    if family is None:
        message = f"a latent cannot be {case.signature.name}, as only data can give the total"
        raise site.scope.error(message, case.call.function)
    values = [site.argument(node, 0, f"an argument of {family.name}").expr for node in case.call.arguments]
    actual = dict(zip(family.formals, values, strict=True))
    for part in conjuncts(family.support):
        if isinstance(part, Not) and isinstance(part.args[0], Less) and part.args[0].args[1] == family.x:
            bound = substitute(part.args[0].args[0], actual)
        elif isinstance(part, Less) and part.args[0] == family.x:
            bound = substitute(part.args[1], actual) - 1
        else:
            continue
        if (top := _largest(site.scope, bound)) is not None:
            return top
        if _reads_count(bound):
            return None
        message = f"the largest value of the latent '{site.target.var.name}' must be known before the fit"
        raise site.scope.error(message, case.call, hint="give it as a whole number, a const or an input")
    return None


def _reads_count(expr: Expr) -> bool:
    """Whether a value depends on a count that is drawn, and that has no largest value or has none as yet."""
    drawn = (var for var in variables(expr) if var.role in ("latent", "observed"))
    return any(var.domain in ("count", PENDING) and var.of is None for var in drawn)


def _largest(scope: Scope, count: Expr) -> int | str | None:
    """The largest value of a count, or the const or input that holds it."""
    if isinstance(count, Ref) and count.var.role in ("const", "input") and count.var.of is None:
        return str(count.var.name)
    dim = dim_of(count)
    return (scope.dims[dim].top if dim else None) or _top(scope, count)


def _top(scope: Scope, count: Expr) -> int | None:
    """The largest value of a count, where the text alone tells."""
    if count.is_Integer:
        return int(count) if count >= 0 else None
    if is_count(count) and is_probability(count):
        return 1
    if isinstance(count, Add | Mul | Select | Choose):
        parts = count.args if isinstance(count, Add | Mul) else count.args[1:]
        tops = [top for top in (_top(scope, part) for part in parts) if top is not None]
        if len(tops) < len(parts):
            return None
        return sum(tops) if count.is_Add else prod(tops) if count.is_Mul else max(tops)
    dim = dim_of(count)
    size = scope.size_of(dim) if dim and is_made_up(dim) else None
    return None if size is None else size - 1


def _certain(scope: Scope, option: Expr, case: Case) -> Range:
    dim = dim_of(option)
    if isinstance(option, Level) and dim == UNPLACED:
        holders = [name for name, held in scope.dims.items() if option.label in (held.levels or ())]
        return Range("level", case, of=holders[0] if len(holders) == 1 else None)
    if dim is not None and not is_made_up(dim):
        return Range("level", case, of=dim)
    if is_count(option):
        top = _largest(scope, option)
        return Range(
            "binary" if top in (0, 1) else "count", case, top=top, endless=top is None and _reads_count(option)
        )
    if option.is_number and option > 1:
        return Range("positive", case)
    return Range("probability" if is_probability(option) else "nonnegative" if is_nonnegative(option) else "real", case)


def _variable(scope: Scope, statement: tree.Statement, drawn: list[Range], ranges: list[Range]) -> Var:
    var, own = scope.variables[statement.name], f"#{statement.name}"
    if any(held.domain == "level" for held in drawn or ranges) or not ranges:
        dims = [held.of for held in drawn or ranges if held.of is not None]
        if not dims or scope.rows in dims:
            hint = "take them from a table, such as 'const kind[K] : Type = [...]'"
            raise scope.error(f"nothing says which dim holds the values of '{var.name}'", statement.target, hint=hint)
        dim = min(dims, key=is_made_up)
        if is_made_up(dim):
            scope.dims[own], dim = Dim(own, scope.size_of(dim)), own
        return Var(var.name, var.role, var.dims, "level", dim)
    domain = narrowest([held.domain for held in ranges])
    if is_interval_censored(statement):  # its bounds are held against each support
        domain = "real"
    elif domain == "positive" and any(clause.keyword == "censored" for clause in statement.clauses):
        domain = "nonnegative"  # a time may be censored at 0
    if var.role == "observed" or (drawn and all(held.domain not in DISCRETE for held in drawn)):
        return Var(var.name, var.role, var.dims, domain)
    if domain == "count" and any(held.endless for held in ranges):
        return Var(var.name, var.role, var.dims, domain)
    scope.dims[own] = _states(scope, statement, ranges)
    return Var(var.name, var.role, var.dims, domain, own)


def _states(scope: Scope, statement: tree.Statement, ranges: list[Range]) -> Dim:
    """The dim of a latent whose values are 0, 1, ..., up to some largest."""
    name = statement.name
    for held in ranges:
        family, call = held.case.signature.name, held.case.call
        if held.top is None and not held.endless and family == "Delta":
            message = f"the latent '{name}' must have finitely many whole values, or be continuous"
            raise scope.error(message, call, hint="a 'let' statement names any expression")
        if held.domain not in DISCRETE:
            raise scope.error(f"the latent '{name}' cannot be both discrete and continuous", call.function)
    tops = {held.top for held in ranges} - {0}
    named = [top for top in tops if isinstance(top, str)]
    if named and len(tops) > 1:
        message = f"the branches of the latent '{name}' have different largest values"
        raise scope.error(message, statement.target, hint="give each the same const or input, or give numbers")
    if named:
        return Dim(f"#{name}", top=named[0])
    return Dim(f"#{name}", 1 + max((top for top in tops if isinstance(top, int)), default=1))
