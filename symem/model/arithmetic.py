"""Exact arithmetic that stays quick, real and finite. sympy would compute 9^9^9 in full, and make log(-1) complex."""

import math
from collections.abc import Callable, Mapping
from fractions import Fraction
from functools import lru_cache

import numpy as np
from sympy import Abs, Add, Expr, Float, Mul, Pow, Rational, S, exp

from ..algebra.functions import IMPOSSIBLE, Special, log
from ..algebra.logs import is_nonnegative
from ..algebra.nodes import Choose, Index, Size, free_indices, total
from ..runtime.arrays import special

MAX_PARTS = 100_000  # of one expression, with its lets written out
MAX_EXPANSION = 1_000_000  # the parts that all the uses of lets bring in
MAX_DEPTH = 64
_MAX_BITS = 4096
_MAX_EXACT_EXPONENT = 100
_MAX_NUMBER_DEPTH = 6
_TOO_LONG = "this number has too many digits"
_OUT_OF_RANGE = "this number is beyond the range of floating point"


class Unusable(Exception):
    """A value cannot be formed. Whoever knows its place in the text reports it."""


def literal(text: str) -> Expr:
    """A decimal numeral, exactly."""
    if not text.lower().partition("e")[0].strip("0."):
        return S.Zero
    if len(text) > 400 or not 0 < float(text) < math.inf:
        raise Unusable(_OUT_OF_RANGE)
    return Rational(*Fraction(text).as_integer_ratio())


def power(base: Expr, exponent: Expr) -> Expr:
    """base^exponent. A numeric factor is raised in floating point where its exact power would be huge."""
    if not exponent.is_number:
        return Pow(base, exponent)
    if base.is_number and base.is_negative and not exponent.is_Integer:
        raise Unusable("a fractional power of a negative number is not real")
    if base == 0 and exponent.is_negative:
        raise Unusable("this divides by 0")
    numeric = Mul(*(factor for factor in Mul.make_args(base) if factor.is_number))
    if not _is_unwieldy(exponent) or numeric in (0, 1, -1):
        return Pow(base, exponent)
    if abs(float(exponent) * float(log(abs(numeric)))) > 708:
        raise Unusable(_OUT_OF_RANGE)
    return literal(repr(float(abs(numeric) ** exponent.evalf(30)))) * Pow(base / abs(numeric), exponent)


def _is_unwieldy(exponent: Expr) -> bool:
    return bool(exponent.is_Rational and max(abs(exponent.p), exponent.q) > _MAX_EXACT_EXPONENT)


def exponential(x: Expr) -> Expr:
    """exp(x). sympy turns exp(c log b) into b^c, so that part goes through `power`."""
    terms = [term.as_coeff_Mul() for term in Add.make_args(x)]
    powers = [(scale, rest) for scale, rest in terms if isinstance(rest, log) and _is_unwieldy(scale)]
    others = x - Add(*(scale * rest for scale, rest in powers))
    return Mul(exp(others), *(power(rest.args[0], scale) for scale, rest in powers))


def logarithm(x: Expr) -> Expr:
    """log(x), of a value that may be above 0."""
    if x.is_number and not x.is_positive:
        raise Unusable("a logarithm needs a number above 0")
    return log(x)


def absolute(x: Expr) -> Expr:
    """|x|, without the real and imaginary parts that sympy would bring in."""
    if x.is_number:
        return Abs(x)
    known = [factor for factor in Mul.make_args(x) if is_nonnegative(factor)]
    rest = Mul(*(factor for factor in Mul.make_args(x) if factor not in known))
    return Mul(*known) * (S.One if rest == 1 else Abs(rest, evaluate=False))


def added(terms: list[Expr]) -> Expr:
    """The sum of the terms."""
    denominator = 1
    for term in terms:
        denominator = math.lcm(denominator, term.as_coeff_Mul(rational=True)[0].q)
        if denominator.bit_length() > _MAX_BITS:
            raise Unusable(_TOO_LONG)
    return Add(*terms)


def multiplied(factors: list[Expr]) -> Expr:
    """The product of the factors."""
    if sum(_bits(factor.as_coeff_Mul(rational=True)[0]) - 1 for factor in factors) > 4 * _MAX_BITS:
        raise Unusable(_TOO_LONG)
    return Mul(*factors)


def _bits(number: Rational) -> int:
    return max(number.p.bit_length(), number.q.bit_length())


def sum_over(body: Expr, *indices: Index) -> Expr:
    """Σ body over the indices. One that the body does not mention just multiplies it."""
    used = [index for index in indices if index in free_indices(body)]
    return Mul(*(Size(index.dim) for index in indices if index not in used)) * total(body, *used)


def substitute(expr: Expr, replacements: Mapping[Expr, Expr]) -> Expr:
    """Like `xreplace`, with the care of this module. A logarithm that comes to be of 0 is `IMPOSSIBLE`."""
    done = dict(replacements)

    def visit(part: Expr) -> Expr:
        if part not in done:
            args = tuple(map(visit, part.args))
            done[part] = part if args == part.args else checked(_rebuild(part, args))
        return done[part]

    return visit(expr)


def _rebuild(part: Expr, args: tuple[Expr, ...]) -> Expr:
    if isinstance(part, log) and args[0] == 0:
        return IMPOSSIBLE
    if isinstance(part, Choose) and args[0].is_Integer and args[0] >= len(args) - 1:
        raise Unusable(f"a list of {len(args) - 1} has no position {args[0]}")
    careful: dict[type, Callable[..., Expr]] = {Pow: power, exp: exponential, log: logarithm, Abs: absolute}
    return careful.get(part.func, part.func)(*args)


def checked(expr: Expr) -> Expr:
    """An expression that is within the limits. A deeply nested number is rounded, as sympy is slow to find its sign."""
    parts, depth = _measure(expr)
    if parts > MAX_PARTS:
        raise Unusable(f"with its lets written out, this expression has more than {MAX_PARTS:,} parts")
    if depth > MAX_DEPTH:
        raise Unusable(f"with its lets written out, this expression is nested more than {MAX_DEPTH} deep")
    return Rational(_finite(expr)) if depth > _MAX_NUMBER_DEPTH and expr.is_number else expr


def count_parts(expr: Expr) -> int:
    """The size of an expression, written out."""
    return _measure(expr)[0]


@lru_cache(maxsize=1 << 16)
def _measure(expr: Expr) -> tuple[int, int]:
    """How many parts an expression has, and how deep they lie. Each numeric part is checked on the way."""
    inner = [_measure(arg) for arg in expr.args]
    if expr.is_Rational and _bits(expr) > _MAX_BITS:
        raise Unusable(_TOO_LONG)
    if expr.is_number:
        _finite(expr)
    return 1 + sum(parts for parts, _ in inner), 1 + max((depth for _, depth in inner), default=0)


def _finite(number: Expr) -> float:
    value = complex(float(number) if number.is_Rational else number)  # `complex` alone would round twice
    if value.imag or math.isnan(value.real):
        raise Unusable("this is not a real number")
    if math.isinf(value.real):
        raise Unusable(_OUT_OF_RANGE)
    return value.real


def plain_number(expr: Expr) -> int | float | None:
    """The value of an expression that names nothing, and otherwise None."""
    if expr.is_Integer and abs(expr) < 2**53:
        return int(expr)
    if any(not atom.is_number for atom in expr.atoms()):
        return None
    return _finite(expr.replace(lambda part: isinstance(part, Special), _evaluated))


def _evaluated(call: Special) -> Expr:
    with np.errstate(all="ignore"):
        return checked(Float(float(getattr(special, call.runtime)(*map(_finite, call.args)))))
