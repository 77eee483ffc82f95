"""Combining like terms, and naming what a long formula repeats."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from functools import cache, reduce
from itertools import permutations
from operator import and_

from sympy import Add, Expr, Function, Mul, S

from ...algebra.nodes import (
    Binder,
    Index,
    Node,
    Ref,
    Same,
    Total,
    free_indices,
    fresh,
    has_role,
    map_arguments,
    parts_of,
    variables,
)
from ...algebra.products import Kronecker, Product, contracted

_MOST_NAMES = 4
_LEAST_SAVING = 3  # entries of arrays that a name must save the reader


class Named(Node):
    """`Named(name, *arguments)`: a special function. The name is a symbol."""


def factored(expr: Expr, is_vector_axis: Callable[[Index], bool]) -> Expr:
    """A sum with the factors that all its terms share in front, unless that would split a matrix product."""

    def axes(part: Expr) -> set[Index]:
        return set(filter(is_vector_axis, free_indices(part)))

    def powers(term: Expr) -> Counter[Expr]:
        factors = (factor for factor in Mul.make_args(term) if not factor.is_Rational)
        return Counter(dict(f.args if f.is_Pow and f.exp.is_Integer and f.exp > 0 else (f, 1) for f in factors))

    def product(factors: Counter[Expr]) -> Expr:
        return Mul(*(base**power for base, power in factors.items()))

    terms = [powers(term) for term in Add.make_args(expr)]
    shared = reduce(and_, terms)
    if any(axes(product(shared)) & axes(product(term - shared)) for term in terms):
        shared = Counter({base: power for base, power in shared.items() if not axes(base)})
    if not expr.is_Add or not shared:
        return expr
    rest = (
        whole.as_coeff_Mul(rational=True)[0] * product(term - shared)
        for whole, term in zip(expr.args, terms, strict=True)
    )
    return Mul(product(shared), *without_content(Add(*rest)))


def like_terms(terms: list[Product], mirror: Callable[[Expr], Expr] | None = None) -> dict[frozenset[Expr], Product]:
    """Like terms added, each under a key that does not depend on the names or the order of its summed indices.

    `mirror` gives an equal form of a term, such as that with its symmetric matrices transposed.
    """
    found: dict[frozenset[Expr], Product] = {}
    sums: dict[frozenset[Expr], Expr] = defaultdict(int)
    for term in map(contracted, terms):
        body = Mul(*term.factors).replace(Kronecker, Same)
        orders = permutations(term.over) if len(term.over) <= 4 else [term.over]
        forms = (body, mirror(body)) if mirror else (body,)
        key = frozenset(Total.over(form, *order) for order in orders for form in forms)
        found.setdefault(key, term)
        sums[key] += term.coefficient
    return {key: Product(sums[key], term.factors, term.over) for key, term in found.items() if sums[key] != 0}


def without_content(expr: Expr) -> tuple[Expr, Expr]:
    """A number that every term of a sum has, up to its sign, and the sum without it."""
    sizes = {abs(term.as_coeff_Mul()[0]) for term in expr.args} if expr.is_Add else {S.One}
    size = sizes.pop() if len(sizes) == 1 else S.One
    return (size, Add(*(term / size for term in expr.args))) if size != 1 and size.is_Rational else (S.One, expr)


def rescaled(factor: Expr) -> list[Expr]:
    """A power of a sum as a number and a power in which the observation, or the only variable, has coefficient ±1.

    The algebra clears fractions, and so holds (μ − 4/5)² as (5μ − 4)² / 25.
    """
    base, power = factor.as_base_exp() if factor.is_Pow else (factor, S.One)
    terms = [term.as_coeff_Mul() for term in base.args if not term.is_number] if base.is_Add else []
    leading = terms if len(terms) == 1 else [term for term in terms if _is_observation(term[1])]
    if len(leading) != 1 or not power.is_Integer or not leading[0][0].is_Integer or -1 <= leading[0][0] <= 1:
        return [factor]
    scale = abs(leading[0][0])
    if has_role(leading[0][1], "posterior") and (constant := base.as_coeff_Add()[0]) > 0:
        scale = constant  # a weight, such as 1 − 8r/9
    return (
        [factor]
        if {S.One, -S.One} & {*base.args}
        else [scale**power, Add(*(term / scale for term in base.args)) ** power]
    )


def _is_observation(expr: Expr) -> bool:
    return has_role(expr, "observed", "uncensored") and not has_role(expr, "param", "shown")


def with_repeats_named(expr: Expr, name: Callable[[Expr], Expr]) -> Expr:
    """With a name for each linear predictor or function of the parameters that is worth one.

    `name` defines an array as its argument, and returns that array's entry at the same indices.
    """
    for _ in range(_MOST_NAMES):
        counts = Counter(map(_standard, _candidates(expr)))
        savings = {part: (count - 1) * (_entries(part) - 1) for part, count in counts.items()}
        best = max(savings, key=savings.__getitem__, default=None)
        if best is None or savings[best] < _LEAST_SAVING:
            break
        expr = _replaced(expr, best, name(best))
    return expr


def _parts(expr: Expr) -> tuple[Expr, ...]:
    return expr.opened()[:1] if isinstance(expr, Binder) else () if isinstance(expr, Ref) else expr.args


def _entries(expr: Expr) -> int:
    return 1 if isinstance(expr, Ref) else sum(map(_entries, _parts(expr)))


def _candidates(expr: Expr, is_argument: bool = False) -> Iterator[Expr]:
    """Functions and powers, and the sums that are their arguments, from the outermost inwards."""
    applies = isinstance(expr, Function) or expr.is_Pow
    if (applies and not (expr.is_Pow and expr.exp.is_Number) or expr.is_Add and is_argument) and _entries(expr) > 2:
        yield from [expr] * has_role(expr, "param", "shown")
    if isinstance(expr, Named):  # a function that has a short name needs one only for its arguments
        yield from (part for part in expr.args if part.is_Mul and _entries(part) > 2)
    for part in _parts(expr):
        yield from _candidates(part, applies or isinstance(expr, Named) or is_argument and expr.is_Mul)


@cache
def _slot(dim: str, _number: int) -> Index:
    return fresh(dim)


def _standard(expr: Expr) -> Expr:
    """The same for two expressions that differ only in their indices, in a whole power, or for sums in their sign."""
    seen: Counter[str] = Counter()
    names = {}
    for index in dict.fromkeys(part for part in parts_of(expr) if part in free_indices(expr)):
        seen[index.dim] += 1
        names[index] = _slot(index.dim, seen[index.dim])
    expr = _as_power(expr.xreplace(names))[0]
    if not expr.is_Add:
        return expr

    def standing(term: Expr) -> tuple[object, ...]:
        return _is_observation(term), isinstance(term, Named), sorted(var.name for var in variables(term))

    lead = max(expr.args, key=standing)
    return -expr if lead.could_extract_minus_sign() else expr


def _as_power(expr: Expr) -> tuple[Expr, Expr]:
    """exp(2x) as exp(x) and 2, and likewise any power whose exponent is not a number."""
    base, exponent = expr.as_base_exp()
    times, rest = exponent.as_content_primitive()
    return (base**rest, times) if times.is_Integer and not exponent.is_Number else (expr, S.One)


def _replaced(expr: Expr, pattern: Expr, entry: Expr) -> Expr:
    """With the entry wherever the pattern stands at any indices, also as some of the terms of a longer sum."""
    own = list(free_indices(pattern))
    if type(expr) is type(pattern):
        for indices in permutations(free_indices(expr), len(own)):
            if [index.dim for index in indices] != [index.dim for index in own]:
                continue
            value, named = (part.xreplace(dict(zip(own, indices, strict=True))) for part in (pattern, entry))
            if _as_power(expr)[0] == value:
                return named ** _as_power(expr)[1]
            for sign in (1, -1) * expr.is_Add:
                if set(Add.make_args(sign * value)) <= set(Add.make_args(expr)):
                    return _replaced(expr - sign * value + sign * named, pattern, entry)
    return expr if isinstance(expr, Ref) else map_arguments(expr, lambda part: _replaced(part, pattern, entry))
