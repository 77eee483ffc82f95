"""The model's statements as expressions in named densities."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from sympy import Add, Expr, Mul, S, Symbol, Tuple, exp, oo

from ...algebra.functions import log
from ...algebra.nodes import Both, Not, Ref, Same, Select, Var, Whole, conjuncts, either, fresh, has_role, total
from ...algebra.tails import LogMass
from ...derive.derivation import Derivation, Stack
from ...derive.joint.censoring import Intervals, at_recorded, lost_draws, uncensored
from ...derive.joint.stacking import stacked
from ...derive.joint.terms import split
from ...model.checked import Argument, Branch, Draw, Interval
from ...model.intervals import contains
from ..formulas.rewriting import Density, Each, Vector

LOST = "#lost"  # the dim of the draws that truncation lost
_LONGEST_WRITTEN_FORM = 4  # terms of a linear form; a longer one is shown as an inner product
_MOST_CASES = 8


@dataclass(frozen=True)
class Case:
    """A branch of a statement where a condition holds, with the arguments that it has there."""

    condition: Expr
    branch: Branch
    arguments: tuple[Argument, ...]

    @property
    def shown_arguments(self) -> list[Expr]:
        return [Vector.over(one.value, *one.axes) if one.axes else one.value for one in self.arguments]

    def density(self, draw: Draw, target: Ref) -> Expr:
        """By name, unless it is just an entry of a vector of probabilities, or a condition."""
        if self.branch.name == "Delta":
            return S(self.branch.support)
        if self.branch.name == "Categorical":
            (chances,) = self.arguments
            return chances.value.xreplace({chances.axes[0]: target})
        value = Vector.over(target, *draw.axes) if draw.axes else target
        negations = (part for part in conjuncts(S(self.branch.support)) if isinstance(part, Not))
        off_atoms = [part for part in negations if part.has(Same, Whole) and not has_role(part, "seen")]
        named = Density(Symbol(self.branch.name), value, *self.shown_arguments)
        return Mul(named, *off_atoms) if self.branch.continuous else named

    def mass(self, interval: Interval) -> Expr:
        """The probability of an interval."""
        if self.branch.family is None:
            return contains(interval, self.arguments[0].value)
        if (interval.low, interval.high) == (-oo, oo):
            return S.One
        return exp(LogMass(Symbol(self.branch.name), Tuple(), interval.low, interval.high, *self.shown_arguments))


def cases_of(draw: Draw) -> list[Case]:
    """A statement's branches, split further wherever a whole argument is an `if`."""

    def cases(case: Case) -> Iterator[Case]:
        tests = [one.value.args[0] for one in case.arguments if isinstance(one.value, Select)]
        tests = [test for test in tests if not test.has(*(axis for one in case.arguments for axis in one.axes))]
        if not tests:
            yield case
            return
        for condition, truth in ((tests[0], S.One), (Not(tests[0]), S.Zero)):
            arguments = tuple(Argument(one.value.xreplace({tests[0]: truth}), one.axes) for one in case.arguments)
            if (both := Both(case.condition, condition)) != 0:
                yield from cases(Case(both, case.branch, arguments))

    whole = [Case(S(branch.guard), branch, branch.arguments) for branch in draw.branches]
    parts = [part for _, part in zip(range(_MOST_CASES + 1), (p for one in whole for p in cases(one)), strict=False)]
    return parts if len(parts) <= _MOST_CASES else whole


def long_stacks(derivation: Derivation) -> tuple[Stack, ...]:
    return tuple(stack for stack in derivation.stacks if len(stack.members) > _LONGEST_WRITTEN_FORM)


def mask_of(derivation: Derivation, draw: Draw) -> Expr:
    """0 where a draw is missing and so is left out, and 1 elsewhere."""
    filled_in = draw.censored is None and derivation.is_hidden(draw.var)
    if draw.var.name not in derivation.gaps.missing or filled_in:
        return S.One
    seen = Var(draw.var.name, "seen", draw.var.dims[: len(draw.var.dims) - len(draw.axes)], "binary")
    return seen.at(*draw.target.positions[: len(seen.dims)])


def factors_of(derivation: Derivation, draw: Draw, complete: bool) -> Iterator[tuple[Expr, Expr]]:
    """The densities of a draw, each after the 0 or 1 that says whether it applies."""
    mask = mask_of(derivation, draw)
    for case in cases_of(draw):
        imputed = (complete and derivation.is_imputed(draw, case.branch)) or _on_nodes(derivation, draw)
        applies = Mul(mask, *conjuncts(case.condition))
        factors = [(S.One, case.density(draw, uncensored(draw) if imputed else draw.target))]
        if draw.intervals and not imputed:
            exact = [(Not(draw.censored), case.density(draw, draw.recorded))] * (not draw.is_cut)
            factors = exact + [(interval.condition, case.mass(interval)) for interval in draw.intervals]
        elif draw.is_cut:
            inside = (Both(one.condition, contains(replace(one, closed=False), draw.target)) for one in draw.intervals)
            factors += [(S.One, either(*inside))] * (not complete)
        if case.branch.family is not None and complete and derivation.is_hidden(lost_draws(draw).var, case.branch):
            factors.append((S.One, _over_lost(draw, case.density(draw, draw.target))))
        elif case.branch.family is not None:
            factors += [(kept.condition, 1 / case.mass(kept)) for kept in draw.truncation]
        for where, density in factors:
            if where != 0 and density != 1:
                yield applies * Mul(*conjuncts(where)), stacked(density, long_stacks(derivation))


def _on_nodes(derivation: Derivation, draw: Draw) -> bool:
    """Whether a cut latent has a stage of its own, as others read it."""
    return draw.is_cut and any(draw.var in stage.latents and stage.message is not None for stage in derivation.stages)


def _over_lost(draw: Draw, density: Expr) -> Expr:
    """The product of a density over the draws that were lost before one was kept."""
    each = fresh(LOST)
    value = Var(draw.var.name, "lost", (*draw.var.dims, LOST)).at(*draw.target.positions, each)
    return Each.over(density.xreplace({draw.target: value}), each)


def named_log_density(derivation: Derivation, draws: Iterable[Draw]) -> list[Expr]:
    """The terms of the log joint, in the order of the statements."""
    return [
        total(applies * _log(density), *draw.plates)
        for draw in draws
        for applies, density in factors_of(derivation, draw, complete=True)
    ]


def _log(density: Expr) -> Expr:
    if isinstance(density, Each):
        body, indices = density.opened()
        return total(log(body), *indices)
    return density.args[0] if isinstance(density, exp) and density.has(LogMass) else log(density)


def written_log_density(derivation: Derivation, draws: Iterable[Draw]) -> Expr:
    """The log joint with each density written out."""
    terms = []
    for draw in draws:
        # A weight prints as 1, but keeps each constant under the sum with the rest of its density.
        weight = Var("", "weight", tuple(plate.dim for plate in draw.plates)).at(*draw.plates)
        mask = weight * mask_of(derivation, draw)
        for branch in draw.branches:
            for guard, body in _pieces(derivation, draw, branch):
                parts = split(guard, body, derivation.model.schema, long_stacks(derivation))
                terms += [total(Mul(mask, *guards, part), *draw.plates) for guards, part in parts]
    return Add(*terms)


def _pieces(derivation: Derivation, draw: Draw, branch: Branch) -> Iterator[tuple[Expr, Expr]]:
    guard, intervals, imputed = S(branch.guard), Intervals(draw, branch), derivation.is_imputed(draw, branch)
    exact = S.One if draw.censored is None else S.Zero if draw.is_cut else Not(draw.censored)
    if branch.family is None and branch.name == "Delta":
        yield (
            Both(guard, exact),
            log(at_recorded(draw, branch).support, evaluate=False) if branch.support != 1 else S.Zero,
        )
        return
    if imputed:
        yield guard, S(branch.log_density).xreplace({draw.target: uncensored(draw)})
    else:
        yield Both(guard, exact), at_recorded(draw, branch).log_density
        yield from ((Both(guard, where), body) for where, body in intervals.log_terms(intervals.censored))
    if derivation.is_hidden(lost_draws(draw).var, branch):
        yield guard, _log(_over_lost(draw, Case(guard, branch, branch.arguments).density(draw, draw.target)))
    else:
        yield from ((Both(guard, where), -body) for where, body in intervals.log_terms(intervals.kept))
