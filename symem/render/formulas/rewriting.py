"""Equal forms of an expression that are easier to read than the one that is run."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable

from sympy import Add, Dummy, Expr, Function, Mul, S, Symbol, exp, pi, sqrt

from ...algebra.functions import (
    IMPOSSIBLE,
    FallingRoot,
    LogBesselI,
    LogGamma,
    Logistic,
    LogNormalBetween,
    LogNormalCdf,
    Softplus,
    log,
    written_out,
)
from ...algebra.nodes import (
    Binder,
    Both,
    Choose,
    First,
    Index,
    Indicator,
    LogDet,
    LogSumExp,
    Node,
    Not,
    Ref,
    Same,
    Size,
    Total,
    Within,
    free_indices,
    fresh,
    has_role,
    map_arguments,
    parts_of,
    total,
)
from ...algebra.products import Product, contracted, monomials, summed
from ...algebra.tails import LogMass
from ...algebra.tidy import marginalised
from .collecting import Named, factored, like_terms, rescaled, without_content
from .symbols import Symbols


class Mass(Node):
    """`Mass(log_mass)`: the probability of an interval, as a factor that can stand below a line."""


class Density(Node):
    """`Density(name, value, *arguments)`: a distribution's density, by name."""


class Vector(Binder):
    """A vector or matrix as an argument: its entry at the bound indices."""


class Each(Binder):
    """The product of the body over its indices. Conditions among its factors restrict the range."""


def plain(expr: Expr, symbols: Symbols) -> Expr:
    """Without weights, guards against overflow, or sums that a delta pins down."""

    def visit(part: Expr) -> Expr:
        if isinstance(part, Within) or (isinstance(part, Ref) and part.var.role == "weight"):
            return S.One
        part = map_arguments(part, visit)
        if isinstance(part, Total):
            return _plain_sum(part, symbols)
        if not (part.is_Mul or part.is_Pow):
            return part
        return Mul(*(piece for f in Mul.make_args(part) for one in rescaled(f) for piece in without_content(one)))

    return visit(written_out(S(expr)))


def _plain_sum(expr: Total, symbols: Symbols) -> Expr:
    body, indices = expr.opened()
    if body == 0:
        return body
    constant = (factor for factor in Mul.make_args(body) if free_indices(factor).isdisjoint(indices))
    sizes = [factor for factor in constant if isinstance(factor, Size) or factor.is_number or _is_divisor(factor)]
    coefficient, body = without_content(body / Mul(*sizes))
    *scale, body = rescaled(body) if has_role(body, "posterior") else [body]
    coefficient *= Mul(*sizes, *scale)
    term = Product(coefficient, Mul.make_args(body), indices)
    if any(_is_between_axes(factor) for factor in term.factors):
        term = contracted(term)
    term = marginalised(term, symbols.normalised)
    for index in (index for index in term.over if index.dim in symbols.schema.plates and len(term.over) > 1):
        own = [factor for factor in term.factors if index in free_indices(factor)]
        if all(isinstance(factor, Indicator) and free_indices(factor) == {index} for factor in own):  # a count of rows
            rest = Mul(*(factor for factor in term.factors if factor not in own))
            return term.coefficient * total(Mul(*own), index) * total(rest, *(i for i in term.over if i != index))
    if len(term.over) == 1 and symbols.schema.by is None:
        first, rows = First(term.over[0]), Size(term.over[0].dim)
        if term.factors in ((first,), (Not(first),)):
            return term.coefficient * (S.One if first in term.factors else rows - 1)
    for factor in term.factors:
        if isinstance(factor, Ref) and symbols.array(factor.var).binary and factor.positions[0] in term.over:
            state = factor.positions[0]
            both = (Mul(*term.factors).xreplace({state: S(n)}) for n in (1, 0))
            return term.coefficient * Add(*(total(one, *(i for i in term.over if i != state)) for one in both))
    return term.coefficient * total(Mul(*term.factors), *term.over)


def _is_between_axes(delta: Expr) -> bool:
    return isinstance(delta, Same) and all(isinstance(side, Index) for side in delta.args)


def readable(expr: Expr, symbols: Symbols) -> Expr:
    """`plain`, with like sums joined, and with what is kept in logarithms for safety written as in a book."""

    def visit(part: Expr) -> Expr:
        if isinstance(part, Ref):
            return log(part) if symbols.array(part.var).logged else part
        if isinstance(part, Total) and (apart := _by_condition(part, symbols)) != part:
            return Add(*(map_arguments(term, visit) for term in Add.make_args(apart)))
        if part.is_Add:
            part = _factored(_cases_joined(part), symbols)
        if part.is_Add:
            part = _collected(_circle_joined(_one_sided(_like_sums_joined(part, symbols), symbols)), symbols)
        if part.is_Mul and IMPOSSIBLE in part.args:
            conditions = [factor for factor in part.args if isinstance(factor, Indicator)]
            if (rest := Mul(*(factor for factor in part.args if factor not in (IMPOSSIBLE, *conditions)))) == 1:
                return log(Not(Both(*conditions)))
            if not has_role(rest, "posterior", "carried", "param"):
                return Mul(*conditions, log(Same(visit(rest), 0)))
        return _written_out(map_arguments(part, visit))

    def prepared(part: Expr) -> Expr:
        if isinstance(part, Ref):
            return part
        part = map_arguments(part, prepared)
        if part.is_Add:
            sums = [term for term in part.args if isinstance(term.as_coeff_Mul()[1], Total)]
            if sums[1:] and len(like := like_terms(monomials(Add(*sums)))) < len(sums):
                part = part - Add(*sums) + summed(like.values())
        if isinstance(part, Choose) and _is_negative_list(part):
            return -Choose(part.args[0], *(-option for option in part.args[1:]))
        return _factored(part, symbols)

    return visit(plain(prepared(with_normal_densities(S(expr))), symbols))


def _is_negative_list(choice: Expr) -> bool:
    signs = [option.as_coeff_Mul()[0] for option in choice.args[1:] if option != 0]
    return bool(signs) and all(sign < 0 for sign in signs)


def _factored(expr: Expr, symbols: Symbols) -> Expr:
    """Sums over the data and their measures are left to `gathered`."""
    if not expr.is_Add or is_over_data(expr, symbols, anywhere=True) or any(map(is_measure, parts_of(expr))):
        return expr
    return factored(expr, symbols.is_vector_axis)


def with_normal_densities(expr: Expr) -> Expr:
    """exp(−x²/2 − log P) as √(2π) φ(x) / P, where P is Φ(x), or a difference of Φ that has x as one end."""
    if not expr.has(LogNormalCdf, LogNormalBetween):
        return expr
    for n, mass in (term.as_coeff_Mul() for term in Add.make_args(expr.args[0]) if isinstance(expr, exp)):
        if isinstance(mass, LogNormalCdf | LogNormalBetween) and n.is_Integer and n < 0:
            mass_at = mass.func(*(Product.of(x).expr for x in mass.args))  # so that equal ends look alike
            for ends in itertools.combinations_with_replacement(mass_at.args, -n):
                if (expr.args[0] - n * mass + Add(*(x**2 for x in ends)) / 2).expand() == 0:
                    densities = (sqrt(2 * pi) * Named(Symbol("normal_pdf"), x) for x in ends)
                    return Mul(*densities) * _written_out(mass_at).args[0] ** n
    return map_arguments(expr, with_normal_densities)


def _written_out(part: Expr) -> Expr:
    if isinstance(part, exp) and isinstance(mass := -part.args[0], LogMass) and not mass.args[1]:
        return 1 / Mass(mass)
    powers = [f for f in Mul.make_args(part) if isinstance(f, exp) and not f.args[0].atoms(Function)]
    if powers[1:]:
        return Mul(*(f for f in part.args if f not in powers), exp(Add(*(power.args[0] for power in powers))))
    if isinstance(part, LogSumExp):
        body, indices = part.opened()
        return log(total(exp(body), *indices))
    if isinstance(part, LogGamma):
        count = part.args[0] - 1
        terms = [term.as_coeff_Mul() for term in Add.make_args(count)]
        whole = all(n.is_Integer and (x == 1 or isinstance(x, Ref) and x.var.domain == "count") for n, x in terms)
        return log(Named(Symbol("factorial"), count) if whole else Named(Symbol("gamma"), *part.args))
    if isinstance(part, LogNormalCdf | LogBesselI):
        return log(Named(Symbol("normal_cdf" if isinstance(part, LogNormalCdf) else "besseli"), *part.args))
    if isinstance(part, LogNormalBetween):
        low, high = (Named(Symbol("normal_cdf"), end) for end in part.args)
        return log(high - low)
    if isinstance(part, LogDet):
        return log(Named(Symbol("determinant"), *part.args))
    if isinstance(part, Softplus):
        return log(1 + exp(part.args[0]))
    if isinstance(part, FallingRoot):
        a, b, c = (-x for x in part.args) if part.args[0].could_extract_minus_sign() else part.args
        root = (b**2 - 4 * a * c) ** S.Half
        return (-b + (root if a != part.args[0] else -root)) / (2 * a)
    return part


def _cases_joined(expr: Expr) -> Expr:
    """A term that is there both where a condition holds and where it does not, without the condition."""
    for term in Add.make_args(expr):
        for denial in (factor for factor in Mul.make_args(term) if isinstance(factor, Not)):
            rest = Mul(*(factor for factor in Mul.make_args(term) if factor != denial))
            if rest * denial.args[0] in Add.make_args(expr):
                return _cases_joined(expr - term - rest * denial.args[0] + rest)
    return expr


def _by_condition(series: Total, symbols: Symbols) -> Expr:
    """A sum over the data whose terms have conditions of their own, as one sum for each condition."""
    body, indices = series.opened()
    for factor in Mul.make_args(body) if is_over_data(series, symbols) else ():
        conditions = [f for term in factor.args for f in Mul.make_args(term) if isinstance(f, Indicator)]
        if factor.is_Add and any(is_measure(f) and not free_indices(f).isdisjoint(indices) for f in conditions):
            rest = Mul(*(other for other in Mul.make_args(body) if other != factor))
            terms = (total(rest * term, *indices) for term in Add.make_args(_cases_joined(factor)))
            return plain(gathered(Add(*terms), symbols), symbols)
    return series


def _is_divisor(factor: Expr) -> bool:
    return bool(factor.is_Pow and factor.exp.is_negative)


def _collected(expr: Expr, symbols: Symbols) -> Expr:
    """Like terms as one: those with the same logarithm or logistic as a factor, and those over the same denominator."""
    groups: dict[Expr, list[Expr]] = {}
    for term in Add.make_args(expr):
        factors = () if is_over_data(term, symbols) else Mul.make_args(term)
        calls = [factor for factor in factors if isinstance(factor, log | Softplus | Logistic)]
        common = calls[0] if len(calls) == 1 else Mul(*filter(_is_divisor, factors))
        groups.setdefault(S.One if any(map(symbols.is_vector_axis, free_indices(term))) else common, []).append(term)
    result = groups.pop(S.One, [])
    for common, terms in groups.items():
        scale = min((term.as_coeff_Mul()[0] for term in terms), key=lambda number: (abs(number), number))
        scale = scale if scale.is_Rational and abs(scale.p) == 1 else S.One
        rest = factored(Add(*(term / common / scale for term in terms)), symbols.is_vector_axis)
        result.append(Mul(scale, common, rest) if terms[1:] else terms[0])
    return Add(*result)


def _circle_joined(expr: Expr) -> Expr:
    """log 2 + log π as log 2π."""
    holding = [term for term in Add.make_args(expr) if log(pi) in Mul.make_args(term)]
    joined = Add(expr, *(term / log(pi) * change for term in holding for change in (log(2 * pi), -log(2), -log(pi))))
    return joined if len(Add.make_args(joined)) < len(Add.make_args(expr)) else expr


def _one_sided(expr: Expr, symbols: Symbols) -> Expr:
    """A sum that has both f(x) and f(-x), for the logistic function or its integral, in terms of f(x) alone."""
    calls = [f for term in Add.make_args(expr) for f in Mul.make_args(term) if isinstance(f, Logistic | Softplus)]
    for one in calls:
        other = one.func(-one.args[0])
        if other in calls and not one.args[0].could_extract_minus_sign():
            x, f = Dummy(), Dummy()
            mirror = 1 - f if isinstance(one, Logistic) else f - x
            holding = [term for term in expr.args if term.has(one, other)]
            changes = {one: f, other: mirror} | _complements(holding, symbols)
            opened = Add(*(_multiplied_out(term.xreplace(changes)) for term in holding))
            return _one_sided(expr - Add(*holding) + opened.xreplace({f: one, x: one.args[0]}), symbols)
    return expr


def _complements(terms: list[Expr], symbols: Symbols) -> dict[Expr, Expr]:
    """The posterior of 0 as one less that of 1, for each Bernoulli latent's that is a factor."""
    refs = [f for term in terms for f in Mul.make_args(term) if isinstance(f, Ref) and symbols.array(f.var).binary]
    return {ref: 1 - ref.var.at(1, *ref.positions[1:]) for ref in refs if ref.positions[0] == 0}


def _multiplied_out(term: Expr) -> Expr:
    return Add(*itertools.starmap(Mul, itertools.product(*map(Add.make_args, Mul.make_args(term)))))


def is_over_data(term: Expr, symbols: Symbols, anywhere: bool = False) -> bool:
    """Whether a sum over rows or groups is a factor of a term, or lies `anywhere` in it."""
    sums = [part for part in (parts_of(term) if anywhere else Mul.make_args(term)) if isinstance(part, Total)]
    return any(index.dim in symbols.schema.plates for series in sums for index in series.args[1:])


def _like_sums_joined(expr: Expr, symbols: Symbols) -> Expr:
    sums = [term for term in expr.args if isinstance(term.as_coeff_Mul()[1], Total) and is_over_data(term, symbols)]
    if len(sums) < 2:
        return expr
    joined = gathered(Add(*sums), symbols)
    return expr - Add(*sums) + joined if len(Add.make_args(joined)) < len(sums) else expr


def is_measure(factor: Expr) -> bool:
    """Whether a factor says how much a term counts: a posterior probability, a condition or a mask."""
    if isinstance(factor, Ref):
        probability = factor.var.role == "posterior" and factor.var.domain == "probability"
        return probability or factor.var.role == "seen"
    return isinstance(factor, Indicator) and not isinstance(factor, Within) and not _is_between_axes(factor)


def gathered(expr: Expr, symbols: Symbols) -> Expr:
    """Terms with one measure under one sum, as in Σᵢ Σₖ rᵢₖ (a + b)."""
    shared: dict[tuple[str, int], Index] = {}
    groups: dict[tuple[tuple[Index, ...], Expr], dict[tuple[Index, ...], list[Expr]]] = {}
    for term in monomials(expr):
        measure, rest = term.split(is_measure)
        uses = [part for factor in measure for part in parts_of(factor) if part in term.over]
        outer = list(dict.fromkeys([*uses, *(index for index in term.over if index.dim in symbols.schema.plates)]))
        inner = [index for index in term.over if index not in outer and index.dim not in symbols.vector_dims]
        names = _shared_names([*outer, *inner], shared)
        body = total(Mul(*rest), *(index for index in term.over if index not in names)).xreplace(names)
        key = tuple(sorted((names[index] for index in outer), key=str)), Mul(*measure).xreplace(names)
        groups.setdefault(key, {}).setdefault(tuple(names[index] for index in inner), []).append(
            term.coefficient * body
        )
    return Add(
        *(
            total(measure * Add(*(total(Add(*bodies), *inner) for inner, bodies in group.items())), *outer)
            for (outer, measure), group in groups.items()
        )
    )


def _shared_names(indices: Iterable[Index], shared: dict[tuple[str, int], Index]) -> dict[Index, Index]:
    seen: Counter[str] = Counter()
    names = {}
    for index in indices:
        names[index] = shared.setdefault((index.dim, seen[index.dim]), fresh(index.dim))
        seen[index.dim] += 1
    return names
