"""Writing sums as a textbook would: like terms joined, and probabilities that add up to 1 gone."""

from collections import Counter
from collections.abc import Callable, Collection

from sympy import Add, Expr, Mul, S

from .functions import log
from .logs import is_nonnegative
from .nodes import Choose, Index, Indicator, Ref, Total, Var, free_indices, fresh, has_role, parts_of, total, variables
from .products import Product, contracted, monomials, products

# For each posterior over states, how many of its leading axes, and which, add up to 1.
Normalised = dict[Var, tuple[int, ...]]


def tidy(expr: Expr, normalised: Normalised, is_binary: Callable[[str], bool]) -> Expr:
    """The shortest of a few equal forms of a sum of sums."""
    terms = [marginalised(contracted(term), normalised) for term in monomials(expr)]
    forms = [joined(terms)]
    if len(terms) > 1 or any(
        f.is_Add and not variables(f).isdisjoint(normalised) for term in terms for f in term.factors
    ):
        opened = [marginalised(product, normalised) for term in terms for product in _opened(term)]
        forms.append(joined(opened))
        forms.append(joined([part for term in opened for part in _complemented(term, normalised, is_binary)]))
    return min(forms, key=lambda form: sum(1 for _ in parts_of(form)))


def _is_plain(expr: Expr) -> bool:
    """Whether multiplying out is safe: no residual or vector of covariates, which must stay whole, is in it."""
    if isinstance(expr, Choose) and getattr(expr.args[0], "dim", "").startswith("#stack"):
        return False
    return expr.is_Mul or (not has_role(expr, "param") and not expr.is_Pow and not isinstance(expr, Total))


def _opened(term: Product) -> list[Product]:
    return [Product(term.coefficient, (), term.over) * product for product in products(Mul(*term.factors), _is_plain)]


def _complemented(term: Product, normalised: Normalised, is_binary: Callable[[str], bool]) -> list[Product]:
    """With a posterior at state 0 of two as its sum over both, where that is then 1, less its value at state 1."""
    for factor in (factor for factor in term.factors if isinstance(factor, Ref)):
        for axis in normalised.get(factor.var, ()):
            if factor.positions[axis] != 0 or not is_binary(dim := factor.var.dims[axis]):
                continue
            state, others = fresh(dim), [other for other in term.factors if other is not factor]
            any_state = factor.var.at(*factor.positions[:axis], state, *factor.positions[axis + 1 :])
            both = term.having([*others, any_state], (*term.over, state))
            if (whole := marginalised(both, normalised)) is not both:
                rest = Product(S.NegativeOne) * term.having([*others, any_state.xreplace({state: S.One})])
                return [part for one in (whole, rest) for part in _complemented(one, normalised, is_binary)]
    return [term]


def marginalised(term: Product, normalised: Normalised) -> Product:
    """Without a posterior that is summed over its states, where nothing else reads them."""
    for factor in term.factors:
        if isinstance(factor, Ref) and factor.var in normalised:
            states = {factor.positions[axis] for axis in normalised[factor.var]}
            others = [other for other in term.factors if other is not factor]
            distinct = len(states) == len(normalised[factor.var])
            if distinct and states <= set(term.over) and all(states.isdisjoint(free_indices(f)) for f in others):
                return term.having(others, tuple(index for index in term.over if index not in states))
    return term


def joined(terms: Collection[Product]) -> Expr:
    """Terms that are summed over the same dims under one sign of summation, with their common factors in front."""
    shared: dict[tuple[str, int], Index] = {}
    groups: dict[tuple[Index, ...], list[Expr]] = {}
    for term in terms:
        seen: Counter[str] = Counter()
        names = {}
        for index in sorted(term.over, key=lambda index: index.dim):
            names[index] = shared.setdefault((index.dim, seen[index.dim]), fresh(index.dim))
            seen[index.dim] += 1
        groups.setdefault(tuple(names.values()), []).append(Mul(term.coefficient, *term.factors).xreplace(names))
    return Add(*(_factored(Add(*bodies), over) for over, bodies in groups.items()))


def _factored(body: Expr, over: tuple[Index, ...]) -> Expr:
    if not body.is_Add or not over:
        return Product.of(body, over).expr if body != 0 else body
    common = [f for f in Mul.make_args(body.args[0]) if all(f in Mul.make_args(term) for term in body.args)]
    rest = Add(*(Mul(*(f for f in Mul.make_args(term) if f not in common)) for term in body.args))
    return Product.of(Mul(*common, rest), over).expr if common else total(body, *over)


def without_common_factors(sums: list[list[Product]], may_drop: Callable[[Expr], bool]) -> list[list[Product]]:
    """Divide several sums by the factors of known sign that all their terms share and that `may_drop` allows."""
    terms = [term for terms in sums for term in terms]
    if not terms:
        return sums
    common = [
        factor
        for factor in terms[0].factors
        if may_drop(factor)
        and is_nonnegative(factor)
        and not isinstance(factor, Indicator | log)
        and all(factor in term.factors and term.is_outside(factor) for term in terms)
    ]
    return [[term.having(f for f in term.factors if f not in common) for term in terms] for terms in sums]
