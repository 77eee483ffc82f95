"""The model's statements as expressions in named densities."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from sympy import Add, Expr, Mul, S, Symbol, Tuple, exp

from ...algebra.functions import log
from ...algebra.nodes import Both, Not, Ref, Same, Select, Var, conjuncts, replace_entries, total
from ...algebra.tails import LogTail
from ...derive.derivation import Derivation, Stack
from ...derive.joint.censoring import applied, tail_of, uncensored
from ...derive.joint.stacking import stacked
from ...derive.joint.terms import split
from ...model.checked import Argument, Branch, Draw
from ..formulas.rewriting import Density, Vector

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
        off_atoms = [part for part in conjuncts(S(self.branch.support)) if isinstance(part, Not) and part.has(Same)]
        named = Density(Symbol(self.branch.name), value, *self.shown_arguments)
        return Mul(named, *off_atoms) if self.branch.continuous else named

    def tail(self, draw: Draw) -> Expr:
        """The probability of what a censored value records."""
        name, upper = Symbol(self.branch.name), int(draw.side == "right")
        return exp(LogTail(name, upper, Tuple(), 0, 0, draw.target, *self.shown_arguments))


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
    mask, imputed = mask_of(derivation, draw), complete and derivation.is_imputed(draw)
    for case in cases_of(draw):
        applies = Mul(mask, *conjuncts(case.condition))
        if draw.censored is None or imputed:
            density = case.density(draw, uncensored(draw) if imputed else draw.target)
            yield applies, stacked(density, long_stacks(derivation))
        else:
            yield applies * Not(draw.censored), stacked(case.density(draw, draw.target), long_stacks(derivation))
            yield applies * draw.censored, stacked(case.tail(draw), long_stacks(derivation))


def named_log_density(derivation: Derivation, draws: Iterable[Draw]) -> list[Expr]:
    """The terms of the log joint, in the order of the statements."""
    return [
        total(applies * _log(density), *draw.plates)
        for draw in draws
        for applies, density in factors_of(derivation, draw, complete=True)
    ]


def _log(density: Expr) -> Expr:
    return density.args[0] if isinstance(density, exp) and isinstance(density.args[0], LogTail) else log(density)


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
    guard, body = S(branch.guard), S(branch.log_density)
    if branch.name == "Delta":
        yield guard if draw.censored is None else Both(guard, Not(draw.censored)), log(branch.support, evaluate=False)
    elif draw.censored is None:
        yield guard, body
    elif derivation.is_imputed(draw):
        entries: dict[Var, Callable[..., Expr]] = {draw.var: uncensored(draw).var.at}
        yield guard, replace_entries(body, entries)
    elif branch.family is not None:
        tail = tail_of(branch, draw.side == "right")
        yield Both(guard, Not(draw.censored)), body
        yield Both(guard, draw.censored), applied(tail.log_probability, branch, draw.target)
