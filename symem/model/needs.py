"""What a distribution needs of its arguments, beyond what their declared domains assure."""

import random
from collections.abc import Callable, Iterator
from functools import cache
from itertools import combinations
from math import prod

from sympy import Add, Expr, Rational, S, exp

from ..algebra.logs import interval_of, is_nonnegative, is_probability
from ..algebra.markov import is_chance
from ..algebra.nodes import (
    Both,
    Choose,
    Index,
    Less,
    LogSumExp,
    Not,
    Ref,
    Same,
    Select,
    Total,
    Whole,
    free_indices,
    parts_of,
)
from ..algebra.nodes import either as any_of
from .arithmetic import absolute, added, substitute, sum_over
from .domains import is_whole

Need = tuple[Expr, str]
TOLERANCE = Rational(1, 10**9)
_PRIME = 2**61 - 1


def alternatives(expr: Expr, *axes: Index) -> Iterator[Expr]:
    """The values among which an `if` chooses, unless it chooses entry by entry along `axes`; or else the whole."""
    if isinstance(expr, Select) and free_indices(expr.args[0]).isdisjoint(axes):
        yield from alternatives(expr.args[1], *axes)
        yield from alternatives(expr.args[2], *axes)
    else:
        yield expr


def for_all(condition: Expr, *axes: Index) -> Expr:
    """The indicator that a condition holds all along some axes."""
    axes = tuple(axis for axis in axes if axis in free_indices(condition))
    return Same(sum_over(Not(condition), *axes), 0) if axes else condition


def scalar_needs(value: Expr, domain: str, subject: str, *axes: Index) -> list[Need]:
    """That every entry lies in a scalar domain."""
    tests: list[tuple[Callable[[Expr], Expr], str]] = []
    if domain == "positive":
        tests = [(_above_zero, "be above 0")]
    elif domain == "probability":
        tests = [
            (lambda x: S.One if is_probability(x) else Both(_not_negative(x), _not_negative(1 - x)), "lie in [0, 1]")
        ]
    elif domain == "nonnegative":
        tests = [(_not_negative, "not be negative")]
    elif domain == "count":
        tests = [(_not_negative, "not be negative"), (_whole, "be a whole number")]
    return [(for_all(_in_each_case(test, value, axes), *axes), f"{subject} must {words}") for test, words in tests]


def _in_each_case(test: Callable[[Expr], Expr], value: Expr, axes: tuple[Index, ...] = ()) -> Expr:
    """A test of a value, less the cases of an `if` or a list that are sure to pass."""
    if isinstance(value, Select):
        condition, a, b = value.args
        return Both(
            any_of(Not(condition), _in_each_case(test, a, axes)), any_of(condition, _in_each_case(test, b, axes))
        )
    if isinstance(value, Choose) and value.args[0] in axes:
        return Both(*(_in_each_case(test, option, axes) for option in value.args[1:]))
    return test(value)


def _above_zero(x: Expr) -> Expr:
    if x.is_number:
        return S.One if x.is_positive else S.Zero
    may_be_zero = isinstance(x, Ref) and x.var.role != "param" and x.var.domain in ("count", "binary", "level")
    return S.One if is_nonnegative(x) and not may_be_zero else Less(0, x)


def _not_negative(x: Expr) -> Expr:
    if ends := interval_of(x):  # far in a tail, rounding could turn the difference itself negative
        x = ends[1].args[0] - ends[0].args[0]
    return S.One if is_nonnegative(x) else S.Zero if x.is_number else Not(Less(x, 0))


def _whole(x: Expr) -> Expr:
    return S.One if is_whole(x) else S.Zero if x.is_number else Whole(x)


def simplex_needs(value: Expr, axis: Index, length: int | None) -> list[Need]:
    """That the entries along an axis are probabilities that sum to 1. `length` is the axis's, if it cannot change."""
    return [
        *scalar_needs(value, "nonnegative", "the probabilities", axis),
        (_sums_to_one(value, axis, length), "the probabilities must sum to 1"),
    ]


def _sums_to_one(value: Expr, axis: Index, length: int | None) -> Expr:
    if isinstance(value, Select) and axis not in free_indices(value.args[0]):
        condition, a, b = value.args
        return Both(
            any_of(Not(condition), _sums_to_one(a, axis, length)), any_of(condition, _sums_to_one(b, axis, length))
        )
    if isinstance(value, Choose) and axis not in free_indices(value.args[0]):
        if all(_sums_to_one(option, axis, length) == 1 for option in value.args[1:]):
            return S.One
    elif _is_simplex_row(value, axis) or _is_softmax(value, axis) or _is_mixture(value, axis):
        return S.One
    length = length or _list_length(value, axis)
    if not length:
        constant, varying = value.as_independent(axis, as_Add=False)
        whole = constant * sum_over(varying, axis)
    elif (
        isinstance(value, Choose) and value.args[0] == axis and not any(axis in free_indices(v) for v in value.args[1:])
    ):
        whole = added(list(value.args[1:]))
    else:
        whole = added([substitute(value, {axis: S(n)}) for n in range(length)])
    if whole.is_number:
        return S.One if abs(whole - 1) < TOLERANCE else S.Zero
    return S.One if _is_identically_one(whole) else Less(absolute(whole - 1), TOLERANCE)


def _list_length(value: Expr, axis: Index) -> int:
    """The length of a list that runs along an axis, or 0 if there is none."""
    return next(
        (len(part.args) - 1 for part in parts_of(value) if isinstance(part, Choose) and part.args[0] == axis), 0
    )


def _is_simplex_row(value: Expr, axis: Index) -> bool:
    if is_chance(value):
        return value.args[-1] == axis and not any(axis in free_indices(other) for other in value.args[:-1])
    if not (isinstance(value, Ref) and value.var.domain == "simplex"):
        return False
    return value.positions[-1] == axis and not any(axis in free_indices(other) for other in value.positions[:-1])


def _is_mixture(value: Expr, axis: Index) -> bool:
    """Whether it is Σₖ wₖ pₖ, for a simplex w and a simplex pₖ along the axis."""
    if not isinstance(value, Total):
        return False
    body, over = value.opened()
    return (body.is_Mul and len(body.args) == 2 and len(over) == 1) and any(
        _is_simplex_row(w, over[0]) and axis not in free_indices(w) and _is_simplex_row(p, axis)
        for w, p in (body.args, body.args[::-1])
    )


def _is_softmax(value: Expr, axis: Index) -> bool:
    if not isinstance(value, exp):
        return False
    for term in Add.make_args(value.args[0]):
        if isinstance(-term, LogSumExp) and axis not in free_indices(term):
            body, (index,) = (-term).opened()
            if body.xreplace({index: axis}) == value.args[0] - term:
                return True
    return False


def _is_identically_one(expr: Expr) -> bool:
    """Tests a rational identity at a random point modulo a large prime, as expanding it could take any time."""
    draws = random.Random(0)

    @cache
    def residue(part: Expr) -> int:
        if part.is_Rational:
            return part.p * pow(part.q, _PRIME - 2, _PRIME) % _PRIME
        if part.is_Add or part.is_Mul:
            return (sum if part.is_Add else prod)(map(residue, part.args)) % _PRIME
        if part.is_Pow and part.exp.is_Integer:
            return pow(residue(part.base), int(part.exp) % (_PRIME - 1), _PRIME)
        return draws.randrange(_PRIME)

    return residue(expr) == 1


def covariance_needs(value: Expr, a: Index, b: Index, subject: str) -> list[Need]:
    """That a matrix is symmetric with a positive diagonal. Whether it is definite shows when it is factored."""
    length = _list_length(value, a) or _list_length(value, b)

    def entry(row: Expr | int, column: Expr | int) -> Expr:
        return _in_order(substitute(value, {a: S(row), b: S(column)}))

    def mirrored(row: Expr | int, column: Expr | int) -> Expr:
        gap = entry(row, column) - entry(column, row)
        if gap.is_number:
            return S.One if gap == 0 else S.Zero
        return Not(Less(TOLERANCE**2 * entry(row, row) * entry(column, column), absolute(gap) ** 2))

    if length:
        symmetric = Both(*(mirrored(*pair) for pair in combinations(range(length), 2)))
        diagonal = Choose(a, *(entry(n, n) for n in range(length)))
    else:
        symmetric, diagonal = for_all(mirrored(a, b), a, b), entry(a, a)
    return [
        *scalar_needs(diagonal, "positive", f"the diagonal of {subject}", a),
        (symmetric, f"{subject} must be symmetric"),
    ]


def _in_order(entry: Expr) -> Expr:
    """One spelling for an entry of a symmetric matrix and its mirror image."""
    swaps = {}
    for ref in entry.atoms(Ref):
        if ref.var.domain == "covariance" and ref.positions[-2].compare(ref.positions[-1]) > 0:
            swaps[ref] = ref.var.at(*ref.positions[:-2], *ref.positions[:-3:-1])
    entry = entry.xreplace(swaps)
    terms = [term for term in Add.make_args(entry) if term.is_Mul]
    for term in terms:
        for delta in (factor for factor in term.args if isinstance(factor, Same)):
            if all(isinstance(side, Index) for side in delta.args):
                entry += delta * (term / delta).xreplace({delta.args[1]: delta.args[0]}) - term
                break
    return entry
