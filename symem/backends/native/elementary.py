"""Elementary functions of float64 scalars or vectors, written out in line, with no branch and no table."""

from __future__ import annotations

import math
import struct
import sys
from collections.abc import Sequence

from llvmlite import ir

from ...runtime.arrays.special import EXP_CUTOFF
from ...runtime.schema import LOG_ZERO
from .jit import INT, Builder, constant, like

# log 2 in two parts. The first has 32 bits, so its product with any exponent is exact.
_LOG2_HIGH, _LOG2_LOW = 0.6931471803691238, 1.9082149292705877e-10

# Chebyshev fits, highest power first. exp r = 1 + r + r² P(r), for |r| ≤ ½ log 2.
_EXP_SERIES = (
    *(2.510038549551032e-08, 2.7620088445409746e-07, 2.7557268459997064e-06, 2.4801521295954376e-05),
    *(0.00019841269863053618, 0.0013888888917213717, 0.008333333333330062, 0.04166666666662413),
    *(0.16666666666666669, 0.5000000000000001, 1.0, 1.0),
)
# log m = 2s + s³ P(s²), for s = (m - 1) / (m + 1) and √½ ≤ m < √2.
_LOG_SERIES = (
    *(0.14616585424888623, 0.15331710618210773, 0.18182889455674947, 0.22222211130259878),
    *(0.2857142862600327, 0.39999999999899444, 0.666666666666667, 2.0),
)

_FRACTION_BITS, _BIAS = 52, 1023
_UNITS = 2.0**_FRACTION_BITS  # from here up, the last bit of a float is worth 1


def _bits(number: float) -> int:
    return int(struct.unpack("q", struct.pack("d", number))[0])


def _polynomial(builder: Builder, coefficients: Sequence[float], x: ir.Value) -> ir.Value:
    value = constant(x.type, coefficients[0])
    for coefficient in coefficients[1:]:
        value = builder.multiply_add(value, x, constant(x.type, coefficient))
    return value


def _replace(builder: Builder, x: ir.Value, relation: str, limit: float, by: float, value: ir.Value) -> ir.Value:
    """`by` where x has this relation to the limit, which NaN never has, and elsewhere `value`."""
    holds = builder.fcmp_ordered(relation, x, constant(x.type, limit))
    return builder.select(holds, constant(x.type, by), value)


def exp(builder: Builder, x: ir.Value) -> ir.Value:
    """exp x to about 1 ulp, but exactly 0 below `EXP_CUTOFF`, which keeps slow subnormal numbers away."""
    reals, ints = x.type, like(x.type, INT)
    capped = _replace(builder, x, ">", 710.0, 710.0, x)
    # Adding this rounds to an integer n, and leaves the exponent of 2^(n-1) in the low bits. 2^n might overflow early.
    rounder = constant(reals, 1.5 * _UNITS + _BIAS - 1)
    rounded = builder.multiply_add(capped, constant(reals, 1 / math.log(2)), rounder)
    n = builder.fsub(rounded, rounder)
    rest = builder.multiply_add(n, constant(reals, -_LOG2_HIGH), capped)
    rest = builder.multiply_add(n, constant(reals, -_LOG2_LOW), rest)
    power = builder.bitcast(builder.shl(builder.bitcast(rounded, ints), constant(ints, _FRACTION_BITS)), reals)
    value = builder.fmul(_polynomial(builder, [2 * c for c in _EXP_SERIES], rest), power)
    return _replace(builder, x, "<", EXP_CUTOFF, 0.0, value)


def log(builder: Builder, x: ir.Value) -> ir.Value:
    """log x to about 2 ulp, with log 0 = `LOG_ZERO`."""
    reals = x.type
    subnormal = builder.fcmp_ordered("<", x, constant(reals, sys.float_info.min))
    m, n = _split(builder, builder.select(subnormal, builder.fmul(x, constant(reals, _UNITS)), x))
    n = builder.fsub(n, builder.select(subnormal, constant(reals, _FRACTION_BITS), constant(reals, 0.0)))
    s = builder.fdiv(builder.fsub(m, constant(reals, 1.0)), builder.fadd(m, constant(reals, 1.0)))
    value = builder.fmul(s, _polynomial(builder, _LOG_SERIES, builder.fmul(s, s)))
    value = builder.multiply_add(n, constant(reals, math.log(2)), value)
    value = builder.select(builder.fcmp_ordered("<", x, constant(reals, math.inf)), value, x)
    return _replace(builder, x, "==", 0.0, LOG_ZERO, _replace(builder, x, "<", 0.0, math.nan, value))


def _split(builder: Builder, x: ir.Value) -> tuple[ir.Value, ir.Value]:
    """m and n, where x = m 2ⁿ and √½ ≤ m < √2."""
    reals, ints = x.type, like(x.type, INT)
    lowest = _bits(math.sqrt(0.5))
    shifted = builder.add(builder.bitcast(x, ints), constant(ints, _bits(1.0) - lowest))
    m = builder.add(builder.and_(shifted, constant(ints, 2**_FRACTION_BITS - 1)), constant(ints, lowest))
    n = builder.or_(builder.lshr(shifted, constant(ints, _FRACTION_BITS)), constant(ints, _bits(_UNITS)))
    return builder.bitcast(m, reals), builder.fsub(builder.bitcast(n, reals), constant(reals, _UNITS + _BIAS))


def logistic(builder: Builder, x: ir.Value) -> ir.Value:
    """1 / (1 + exp(-x))."""
    one = constant(x.type, 1.0)
    return builder.fdiv(one, builder.fadd(one, exp(builder, builder.fneg(x))))


def softplus(builder: Builder, x: ir.Value) -> ir.Value:
    """log(1 + exp(x)), with no overflow and no loss for very negative x."""
    one = constant(x.type, 1.0)
    small = exp(builder, builder.fneg(builder.intrinsic("fabs", x)))
    rounded = builder.fadd(one, small)
    lost = builder.fdiv(builder.fsub(small, builder.fsub(rounded, one)), rounded)
    return builder.fadd(_replace(builder, x, "<", 0.0, 0.0, x), builder.fadd(log(builder, rounded), lost))


def sign(builder: Builder, x: ir.Value) -> ir.Value:
    """-1, 0 or 1, and NaN for NaN."""
    return _replace(builder, x, ">", 0.0, 1.0, _replace(builder, x, "<", 0.0, -1.0, x))


def larger(builder: Builder, a: ir.Value, b: ir.Value) -> ir.Value:
    """The maximum, which is NaN if either is."""
    ints = like(a.type, INT)
    chosen = builder.select(builder.fcmp_ordered(">", b, a), b, a)
    # A float with every bit set is a NaN.
    spoiled = builder.sext(builder.fcmp_unordered("uno", b, b), ints)
    return builder.bitcast(builder.or_(builder.bitcast(chosen, ints), spoiled), a.type)
