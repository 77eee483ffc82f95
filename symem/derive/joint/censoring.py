"""Draws that are only known to lie in an interval, or that could only have been drawn in one.

A censored value, a latent that is cut at data and a truncated draw all add the log-probability of an interval to the
log joint. Where the log-density is linear or quadratic in the value, Q takes the moments in that interval instead.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

from sympy import Expr, Mul, S, exp, oo

from ...algebra.calculus import degree, gradient
from ...algebra.functions import IMPOSSIBLE
from ...algebra.logs import is_nonnegative
from ...algebra.nodes import (
    Both,
    Index,
    Not,
    Ref,
    Select,
    Var,
    Within,
    conjuncts,
    either,
    has_role,
    replace_entries,
    variables,
)
from ...model.checked import Branch, Draw, Family, Interval
from ...model.draws import inputs_of
from ...model.intervals import applied, at_most, holds_nothing, intersection, less, on_support, outside, support_of
from ...model.needs import alternatives
from ..stage import Definition
from .latents import Latent, ends_of
from .masses import Mass, mass_of, moments_of

Case = tuple[Interval, Mass]


@dataclass(frozen=True)
class Imputed:
    """What Q needs of the true value of a draw, or of the draws that were `lost` in an interval."""

    draw: Draw
    branch: Branch
    given: tuple[Index, ...]  # the states that it depends on
    arrays: dict[str, Definition]  # by meaning: the count of lost draws, the mean, and the variance
    seeds: dict[Ref, Expr]
    lost: Interval | None = None


def uncensored(draw: Draw) -> Ref:
    """The true value of a censored observation."""
    if draw.var.role == "latent":
        return draw.target
    return Var(draw.var.name, "uncensored", draw.var.dims).at(*draw.target.positions)


def lost_draws(draw: Draw) -> Ref:
    """The draws that fell outside the range of truncation before one fell inside."""
    return Var(draw.var.name, "lost", draw.var.dims).at(*draw.target.positions)


@dataclass(frozen=True)
class Intervals:
    """The intervals of one branch of a draw, in the model's own terms. Each case has its own condition."""

    draw: Draw
    branch: Branch

    @cached_property
    def _known(self) -> list[Interval]:
        draw = self.draw
        if self.branch.family is None or not draw.truncation or draw.is_cut:
            return list(draw.intervals)
        return [intersection(*pair) for pair in product(draw.intervals, draw.truncation)]

    @cached_property
    def impossible(self) -> Expr:
        """The indicator that the value is known to lie where the branch has no mass."""
        uncovered = [Not(S(self.draw.censored or 0))] * self.draw.is_cut
        return either(*uncovered, *(holds_nothing(interval, self.branch) for interval in self._known))

    @cached_property
    def censored(self) -> list[Case]:
        """Where the value is known to lie."""
        return self._cases(self._known)

    @cached_property
    def kept(self) -> list[Case]:
        """Where it could have been drawn."""
        return self._cases(self.draw.truncation)

    @cached_property
    def lost(self) -> list[tuple[Interval, Mass, Expr]]:
        """Where it could not, each with the expected number of draws there for each that is kept."""
        return [
            (interval, mass, exp(mass.log_probability - whole.log_probability))
            for kept, whole in self.kept
            for interval, mass in self._cases(list(outside(kept, self.branch)))
        ]

    def _cases(self, intervals: Sequence[Interval]) -> list[Case]:
        cases = (case for one in intervals if self.branch.family for case in on_support(one, self.branch))
        return [(case, mass_of(self.branch, case.low, case.high)) for case in cases]

    def log_terms(self, cases: list[Case]) -> Iterator[tuple[Expr, Expr]]:
        """The condition and the log-probability of each case. That a tail starts inside the support is not shown."""
        for interval, mass in cases:
            inside = less(self._first, interval.low)
            hidden = self.branch.continuous and interval.high == oo and at_most(self._first, interval.low) == 1
            parts = (Within(part) if hidden and part == inside else part for part in conjuncts(S(interval.condition)))
            yield Both(*parts), mass.log_probability

    def likelihood(self) -> Iterator[tuple[Expr, Expr]]:
        """The conditions and terms that censoring adds to the log joint."""
        yield self.impossible, IMPOSSIBLE
        yield from self.log_terms(self.censored)

    def has_moments(self) -> bool:
        """Whether Q is to take the censored value's moments. For counts, that is only where they give a closed form."""
        known = bool(self.censored) and all(mass.mean is not None for _, mass in self.censored)
        return known and (self.branch.continuous or self._has_plain_arguments())

    def is_restored(self) -> bool:
        """Whether Q is to take the lost draws: only if that gives a closed form, and log P does not by itself."""
        moments = bool(self.lost) and all(mass.mean is not None for _, mass, _ in self.lost)
        whole = [mass_of(self.branch, -oo, oo).mean] if moments else [None]
        linear = all(degree(mass.log_probability, self._params) <= 1 for _, mass in self.kept)
        return None not in whole and not linear and self._has_plain_arguments()

    @cached_property
    def _params(self) -> list[Var]:
        return [var for held in self.branch.arguments for var in variables(S(held.value)) if var.role == "param"]

    def _has_plain_arguments(self) -> bool:
        """Whether each is a product of powers of parameters, or is linear in them for a normal's mean.

        A count's rate may also be a sum of nonnegative products, which a bound splits.
        """
        for held, formal in zip(self.branch.arguments, self.branch.family.formals, strict=True):  # type: ignore[union-attr]
            if any(var.role == "latent" and var.of is None for var in variables(S(held.value))):
                return False
            for value in alternatives(S(held.value)):
                bases = [factor.as_base_exp() for factor in Mul.make_args(value) if has_role(factor, "param")]
                powers = all(isinstance(base, Ref) and power.is_number for base, power in bases)
                linear = formal.var.domain == "real" and degree(value, self._params) == 1
                is_rate = not self.branch.continuous and formal.var.domain != "probability"
                splits = is_rate and is_nonnegative(value) and degree(value, self._params) < math.inf
                if not (powers or linear or splits):
                    return False
        return True

    def moment(self, of: Callable[[Interval, Mass], Expr], exact: Expr) -> Expr:
        """A value that is given for each interval, and for where the draw is exact."""
        cases = sorted(self.censored, key=lambda case: (case[0].low == -oo) + (case[0].high == oo))
        values = [(interval.condition, of(interval, mass)) for interval, mass in cases]
        # A cut latent is never exact, and the formulas of a tail are finite where it does not apply.
        if self.draw.is_cut and cases and (cases[-1][0].low == -oo or cases[-1][0].high == oo):
            exact = values.pop()[1]
        for condition, value in reversed(values):
            exact = Select(condition, value, exact)
        return exact

    def guesses(self, exact: Expr) -> Expr:
        """A value in each interval, to start from. One that is recorded as a limit stays there."""

        def guess(interval: Interval, _: Mass) -> Expr:
            low, high, step = interval.low, interval.high, int(self.draw.is_cut)
            if high != oo and (low != -oo or (self.draw.var.role == "latent" and self._first == 0)):
                return (high + (0 if low == -oo else low)) / 2
            return low + step if low != -oo else high - step if high != oo else exact

        return self.moment(guess, exact)

    def spreads(self) -> Expr:
        """The variance of a uniform value in each interval that has two ends, to start from."""
        return self.moment(
            lambda one, _: S.Zero if oo in (-one.low, one.high) else (one.high - one.low) ** 2 / 12, S.Zero
        )

    @property
    def _first(self) -> Expr:
        assert self.branch.family is not None
        return applied(support_of(self.branch.family)[0], self.branch, S.Zero)

    def expected_log_density(self, mean: Expr, variance: Expr | None = None) -> Expr:
        """E[log f(X)], up to terms that hold no parameter."""
        family = self.branch.family
        assert family is not None
        value = applied(family.log_density, self.branch, mean)
        if variance is None:
            return value
        curvature = gradient(gradient(family.log_density, family.x), family.x)
        return value + variance * applied(curvature, self.branch, mean) / 2


def at_recorded(draw: Draw, branch: Branch) -> Branch:
    """A branch at the value that is recorded where a draw is exact."""
    at = {draw.target: draw.recorded}
    return replace(branch, log_density=S(branch.log_density).xreplace(at), support=S(branch.support).xreplace(at))


def moment_in(branch: Branch, n: int, families: dict[str, Family], interval: Interval, _: Mass) -> Expr:
    """The mean (n = 0) or the variance (n = 1) of a branch within an interval."""
    return moments_of(branch, interval.low, interval.high, families)[n]


def is_unread(draw: Draw, draws: Sequence[Draw]) -> bool:
    """Whether a latent lies in known intervals, has a scalar family, and is read by no statement."""
    scalar = not draw.axes and all(branch.family or branch.name == "Delta" for branch in draw.branches)
    read = (expr for other in draws for expr in inputs_of(other))
    return bool(draw.intervals) and scalar and all(draw.var not in variables(S(expr)) for expr in read)


def confined(latents: list[Latent], draws: Sequence[Draw]) -> list[Latent]:
    """The latents, with the intervals of each that is cut: within its domain, not empty, and in the stand-ins."""
    discrete: dict[Var, Callable[..., Expr]] = {latent.var: latent.read for latent in latents if latent.discrete}

    def intervals_of(latent: Latent) -> Iterator[Interval]:
        own = dict(zip(latent.draw.target.positions, latent.own.positions, strict=True))
        for known in latent.draw.intervals:
            one = intersection(known, Interval(S.One, *ends_of(latent.var)))
            parts = (Both(one.condition, less(one.low, one.high)), one.low, one.high)
            yield Interval(*(replace_entries(S(part).xreplace(own), discrete) for part in parts))

    latents = [replace(one, unread=True) if is_unread(one.draw, draws) and not one.numeric else one for one in latents]
    return [
        replace(one, intervals=tuple(intervals_of(one))) if one.draw.is_cut and not one.unread else one
        for one in latents
    ]
