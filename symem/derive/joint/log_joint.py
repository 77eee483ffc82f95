"""The terms of the log joint, with what missing cells, known labels and censoring add to it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from sympy import Expr, S, nan, pi, zoo

from ...algebra.calculus import degree
from ...algebra.functions import IMPOSSIBLE, log
from ...algebra.nodes import (
    Both,
    Index,
    Not,
    Ref,
    Same,
    Select,
    Var,
    Within,
    conjuncts,
    either,
    free_indices,
    fresh,
    has_role,
    parts_of,
    replace_entries,
    total,
    variables,
)
from ...model.checked import Branch, CheckedModel, Draw, Family, Interval
from ...model.constraints import is_constraint
from ...model.cuts import cut_draws
from ...model.intervals import gaps_in_support
from ...model.needs import for_all
from ...model.states import listed_variables, with_states_listed
from ..derivation import Gaps, Stack
from ..plates import Plates, array
from ..stage import Definition
from .barrier import log_slack
from .censoring import Imputed, Intervals, at_recorded, confined, moment_in
from .constraints import constraint_terms, multiplier_of
from .latents import Choices, Latent, latent_of
from .lists import among_lists
from .stacking import stacked
from .terms import Term, split


def expressions_of(draw: Draw) -> list[Expr]:
    """Everything that a draw reads."""
    parts = [part for branch in draw.branches for part in (branch.guard, branch.log_density, branch.support)]
    return [S(part) for part in (*parts, *(e for one in draw.intervals for e in (one.condition, one.low, one.high)))]


def _completed_cell(observed: Var, seen: Var, unknown: Var, *at: Expr) -> Expr:
    return observed.at(*at) + (1 - seen.at(*at)) * unknown.at(at[-1])


class Joint:
    """The log joint of a model, with each latent replaced by its stand-in."""

    def __init__(
        self, model: CheckedModel, plates: Plates, gaps: Gaps, stacks: tuple[Stack, ...], choices: Choices
    ) -> None:
        model = with_states_listed(model, gaps.labelled)
        self.model, self.plates, self.gaps, self.stacks = model, plates, gaps, stacks
        self.draws = [plates.standard(draw) for draw in cut_draws(model, gaps.missing)]
        uses = [part for d in self.draws for e in expressions_of(d) for part in parts_of(e) if isinstance(part, Ref)]
        self.latents = [latent_of(draw, uses, choices, plates) for draw in self.draws if draw.var.role == "latent"]
        self.latents = confined(self.latents, self.draws)
        self.latents, self._known_places = among_lists(self.latents, model)
        listed = listed_variables(model, gaps.labelled)
        recorded = {new for old, new in listed.items() if old.role == "observed"}
        self.latents = [replace(one, recorded=True) if one.var in recorded else one for one in self.latents]
        self._stand_ins = {latent.var: latent.read for latent in self.latents}
        self._stand_ins |= {old: self._stand_ins[new] for old, new in listed.items() if new in self._stand_ins}
        self.states = {state: latent for latent in self.latents for state in latent.states}
        self.multipliers: list[Latent] = []
        self.terms: list[Term] = []
        self.needs: list[Term] = []  # 0 where the arguments are valid, and not a number elsewhere
        self.barriers: list[Term] = []
        self.truncations: list[Imputed] = []
        self.families: dict[str, Family] = {}
        for draw in self.draws:
            self._add_draw(draw, choices)

    def local(self, expr: Expr) -> Expr:
        """An expression of the model, in the stand-ins."""
        return replace_entries(S(expr).xreplace(self._known_places), self._stand_ins)

    def states_in(self, *exprs: Expr) -> tuple[Index, ...]:
        """The indices of states that some expressions use, in the order of the latents."""
        used = frozenset().union(*map(free_indices, exprs))
        return tuple(state for state in self.states if state in used)

    def is_quadratic(self) -> bool:
        """Whether rows are independent, and each one's log joint is the same quadratic in its data and its latents.

        The posterior's mean is then linear in the data, so the log-likelihood and Q are quadratic in them.
        """
        schema = self.model.schema
        if schema.sequential or len(schema.plates) > 1 or self.states or self.gaps.missing or schema.lists:
            return False
        if any(draw.intervals for draw in self.draws):
            return False
        data = [var for var in self.model.variables.values() if var.role in ("observed", "input")]
        if any(var.domain == "level" or (var.role == "observed" and var.domain != "real") for var in data):
            return False
        unknowns = [latent.unknown() for latent in self.latents]
        return all(var.domain == "real" for var in unknowns) and all(
            degree(term.expr, data + unknowns) <= 2 for term in (*self.terms, *self.needs)
        )

    def _terms(self, draw: Draw, guard: Expr, body: Expr, mask: Expr = S.One) -> list[Term]:
        pieces = list(split(self.local(guard), self.local(body), self.model.schema, self.stacks))
        if any(part.has(zoo, nan) for _, part in pieces):
            message = f"in one of its branches, the density of '{draw.var.name}' divides by 0"
            raise self.model.source.error(message, draw.span, hint="for a value that is certain, use Delta")
        return [Term(draw.plates, guards if mask == 1 else (mask, *guards), part, draw) for guards, part in pieces]

    def _add_draw(self, draw: Draw, choices: Choices) -> None:
        name = draw.var.name
        seen = Var(name, "seen", draw.var.dims, "binary")
        mask, completed = S.One, {}
        if name in self.gaps.labelled:
            label = Var(name, "label", draw.var.dims).at(*draw.target.positions)
            self.terms += self._terms(draw, Not(Same(draw.target, label)), IMPOSSIBLE, seen.at(*draw.target.positions))
        elif name in self.gaps.missing:
            if draw.axes and all(degree(branch.log_density, [draw.var]) == 2 for branch in draw.branches):
                unknown = self._add_missing_cells(draw, seen, choices)
                completed[draw.var] = partial(_completed_cell, draw.var, seen, unknown)
            else:
                mask = seen.at(*draw.target.positions).xreplace(dict.fromkeys(draw.axes, S.Zero))
        constraints = [b for b in draw.branches if self.model.schema.sequential and is_constraint(draw, b)]
        if constraints:
            self._add_constraints(draw, multiplier_of(draw, choices, self.plates), mask)
        for branch in (branch for branch in draw.branches if branch not in constraints):
            log_density = replace_entries(S(branch.log_density), dict(completed))
            self._add_branch(draw, at_recorded(draw, replace(branch, log_density=log_density)), mask)
        for latent in (latent for latent in self.latents if latent.draw is draw and latent.intervals):
            somewhere = for_all(either(*(interval.condition for interval in latent.intervals)), *latent.axes)
            self.terms += self._terms(draw, Not(somewhere), IMPOSSIBLE)

    def _add_constraints(self, draw: Draw, multiplier: Latent, mask: Expr) -> None:
        self.multipliers.append(multiplier)
        self._stand_ins[multiplier.var] = multiplier.read
        terms = (term for piece in constraint_terms(draw, multiplier, mask) for term in self._terms(draw, *piece))
        self.terms += [replace(term, in_q=False, in_score=True, constrains=True) for term in terms]

    def _add_missing_cells(self, draw: Draw, seen: Var, choices: Choices) -> Var:
        """A Gaussian latent for how far each missing cell is from its filling.

        At a filled cell it is a standard normal that nothing reads, so that every row has the same shape.
        """
        d = fresh(draw.axes[0].dim)
        latent = Latent(draw.var, draw, draw.plates, (*draw.plates[:-1], d), False, choices)
        self.latents.append(latent)
        unused = total(seen.at(*draw.target.positions[:-1], d) * (latent.unknown().at(d) ** 2 + log(2 * pi)), d)
        self.terms.append(Term(draw.plates, (), -unused / 2, draw, in_q=False))
        return latent.unknown()

    def _supports_under(self, need: Expr) -> Iterator[Expr]:
        """Those of the observations that a need reads. In Binomial(m − a, p), a's own law has ruled out any m < a."""
        for draw in self.draws:
            (branch, *others), is_read = draw.branches, draw.var.role == "observed" and need.has(draw.target)
            is_plain = not (others or draw.intervals or draw.axes or draw.var.name in self.gaps.missing)
            if is_read and is_plain and has_role(S(branch.support), "latent") and branch.guard == 1:
                yield branch.support

    def _add_branch(self, draw: Draw, branch: Branch, mask: Expr) -> None:
        for need, _ in branch.needs:
            if has_role(need, "param", "latent"):
                guard = self.local(Both(branch.guard, *self._supports_under(need)))
                invalid = log(2 * stacked(self.local(need), self.stacks) - 1)
                self.needs.append(Term(draw.plates, (mask,), Select(guard, invalid, 0), draw, in_q=False))
                slack = Select(guard, log_slack(stacked(self.local(need), self.stacks)), 0)
                self.barriers += (
                    [] if has_role(slack, "unknown", "before") else [Term(draw.plates, (mask,), slack, draw)]
                )
        # A cut latent that others read keeps its whole density, and its stage keeps to the intervals.
        whole = any(latent.draw is draw and not latent.unread for latent in self.latents)
        exact = S.One if whole or draw.censored is None else S.Zero if draw.is_cut else Not(draw.censored)
        self.terms += self._terms(draw, Both(branch.guard, exact, Not(branch.support)), IMPOSSIBLE, mask)
        density = self._terms(draw, Both(branch.guard, Within(branch.support), exact), branch.log_density, mask)
        intervals = Intervals(draw, branch)
        if branch.family is not None and (draw.intervals or draw.truncation):
            self._use_family(draw, branch.family)
            self._add_truncation(intervals, mask)
        by_moments = bool(draw.intervals) and not whole and self._add_censoring(intervals, mask)
        self.terms += [replace(term, branch=branch, in_q=not by_moments) for term in density]

    def _use_family(self, draw: Draw, family: Family) -> None:
        self.families[family.name] = family
        if not family.is_discrete and gaps_in_support(family) != 1:
            message = f"{family.name} cannot be censored, truncated or cut: its ends are unknown"
            hint = "write its support as bounds on the value itself, as in 'if -1 < x and x < 1 else 0'"
            raise self.model.source.error(message, draw.span, hint=hint)

    def _add_censoring(self, intervals: Intervals, mask: Expr) -> bool:
        """Add the terms of the values that lie in an interval, and say whether Q is to use their moments."""
        draw, branch, guard = intervals.draw, intervals.branch, intervals.branch.guard
        terms = [t for where, body in intervals.likelihood() for t in self._terms(draw, Both(guard, where), body, mask)]
        # Moments that vary with another continuous latent would leave its posterior without a closed form.
        by_moments = intervals.has_moments() and not any(has_role(term.body, "unknown", "before") for term in terms)
        self.terms += [replace(term, in_q=not by_moments) for term in terms]
        if by_moments:
            recorded = S.One if draw.is_cut else draw.recorded
            values = {"mean": (intervals.moment(lambda _, mass: mass.mean, recorded), intervals.guesses(recorded))}
            if intervals.censored[0][1].variance is not None:
                values["variance"] = intervals.moment(lambda _, mass: mass.variance, S.Zero), intervals.spreads()
            arrays = self._imputed(intervals, values)
            self._add_to_q(draw, branch.guard, intervals.expected_log_density(*arrays), mask)
        return by_moments

    def _add_truncation(self, intervals: Intervals, mask: Expr) -> None:
        """Divide by the probability of the range. Q may instead take the draws that fell outside it."""
        draw, guard, restored = intervals.draw, intervals.branch.guard, intervals.is_restored()
        # A start's guess may give weight to a branch that cannot have drawn a value. There -log P alone has no maximum.
        support = S(intervals.branch.support)
        drawn = Within(support) if not draw.intervals and has_role(Both(guard, support), "latent") else S.One
        for where, body in intervals.log_terms(intervals.kept):
            terms = self._terms(draw, Both(guard, drawn, where), -body, mask)
            self.terms += [replace(term, in_q=not restored, in_score=True) for term in terms]
        for interval, mass, count in intervals.lost if restored else ():
            given = {"count": count, "mean": None if S(mass.mean).is_number else mass.mean, "variance": mass.variance}
            values = {
                key: (Select(interval.condition, one, 0), S.Zero) for key, one in given.items() if one is not None
            }
            count, *moments = self._imputed(intervals, values, interval)
            body = count * intervals.expected_log_density(*moments if moments else [S(mass.mean)])
            self._add_to_q(draw, guard, body, mask, in_score=False)

    def _imputed(
        self, intervals: Intervals, values: dict[str, tuple[Expr, Expr]], lost: Interval | None = None
    ) -> list[Ref]:
        """Define an array of the E-step for each value, which comes with a start's guess at it."""
        draw, arrays, seeds = intervals.draw, {}, {}
        read = frozenset().union(*(variables(S(value)) for value, _ in values.values()))
        # Outside its branch, a formula that reads what the branch tests may be infinite, as 1 / (k rate) is at k = 0.
        inside = Within(Both(*(one for one in conjuncts(S(intervals.branch.guard)) if variables(one) & read)))
        values = {meaning: (Select(inside, value, 0), guess) for meaning, (value, guess) in values.items()}
        given = self.states_in(*(self.local(value) for pair in values.values() for value in pair))
        for meaning, (value, guess) in values.items():
            name = f"{meaning}_{draw.var.name}{len(self.truncations) or ''}"
            ref = array(name, *given, *draw.plates, domain="real" if intervals.branch.continuous else "nonnegative")
            arrays[meaning], seeds[ref] = Definition(ref, stacked(self.local(value), self.stacks)), self.local(guess)
        self.truncations.append(Imputed(draw, intervals.branch, given, arrays, seeds, lost))
        return list(seeds)

    def _add_to_q(self, draw: Draw, guard: Expr, body: Expr, mask: Expr, in_score: bool | None = None) -> None:
        terms = self._terms(draw, guard, body, mask)
        self.terms += [replace(term, in_likelihood=False, in_score=in_score) for term in terms]

    def moments(self, latent: Latent, averaged: Callable[[Expr], Expr]) -> tuple[Expr, Expr]:
        """The mean and the variance of an `unread` latent given the states, `averaged` over its other parents."""
        draw, centre, spread = latent.draw, S.Zero, S.Zero
        for branch in draw.branches:
            exact = (S.Zero if draw.is_cut else draw.recorded) if branch.family else branch.arguments[0].value
            given = (
                Intervals(draw, branch).moment(partial(moment_in, branch, n, self.families), certain)
                for n, certain in enumerate((exact, S.Zero))
            )
            guard, mean, variance = (stacked(self.local(part), self.stacks) for part in (branch.guard, *given))
            middle = averaged(mean)
            centre = Select(guard, middle, centre)
            spread = Select(guard, averaged(variance + (mean - middle) ** 2), spread)
        return centre, spread
