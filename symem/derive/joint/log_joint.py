"""The terms of the log joint, with what missing cells, known labels and censoring add to it."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from sympy import Expr, S, nan, pi, zoo

from ...algebra.calculus import degree, gradient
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
    free_indices,
    fresh,
    has_role,
    parts_of,
    replace_entries,
    total,
)
from ...model.checked import Branch, CheckedModel, Draw, Family
from ..derivation import Gaps, Stack
from ..plates import Plates, array
from ..stage import Definition
from .barrier import log_slack
from .censoring import Tail, Truncated, applied, is_an_interval, is_beyond, tail_of
from .latents import Choices, Latent, latent_of
from .stacking import stacked
from .terms import Term, split


def expressions_of(draw: Draw) -> list[Expr]:
    """Everything that a draw reads."""
    return [S(part) for branch in draw.branches for part in (branch.guard, branch.log_density, branch.support)]


def _completed_cell(observed: Var, seen: Var, unknown: Var, *at: Expr) -> Expr:
    return observed.at(*at) + (1 - seen.at(*at)) * unknown.at(at[-1])


class Joint:
    """The log joint of a model, with each latent replaced by its stand-in."""

    def __init__(
        self, model: CheckedModel, plates: Plates, gaps: Gaps, stacks: tuple[Stack, ...], choices: Choices
    ) -> None:
        self.model, self.plates, self.gaps, self.stacks = model, plates, gaps, stacks
        self.draws = [plates.standard(draw) for draw in model.draws]
        uses = [part for d in self.draws for e in expressions_of(d) for part in parts_of(e) if isinstance(part, Ref)]
        self.latents = [latent_of(draw, uses, choices) for draw in self.draws if draw.var.role == "latent"]
        self._stand_ins = {latent.var: latent.stand_in for latent in self.latents}
        self.states = {
            latent.state(previous): latent
            for latent in self.latents
            for previous in ([True, False] if latent.lagged else [False])
            if latent.enumerated
        }
        self.terms: list[Term] = []
        self.needs: list[Term] = []  # 0 where the arguments are valid, and not a number elsewhere
        self.barriers: list[Term] = []
        self.truncations: list[Truncated] = []
        self.families: dict[str, Family] = {}
        for draw in self.draws:
            self._add_draw(draw, choices)

    def local(self, expr: Expr) -> Expr:
        """An expression of the model, in the stand-ins."""
        return replace_entries(S(expr), self._stand_ins)

    def states_in(self, *exprs: Expr) -> tuple[Index, ...]:
        """The indices of states that some expressions use, in the order of the latents."""
        used = frozenset().union(*map(free_indices, exprs))
        return tuple(state for state in self.states if state in used)

    def is_quadratic(self) -> bool:
        """Whether rows are independent, and each one's log joint is the same quadratic in its data and its latents.

        The posterior's mean is then linear in the data, so the log-likelihood and Q are quadratic in them.
        """
        schema = self.model.schema
        if schema.sequential or schema.nesting or self.states or self.gaps.missing:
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
        for branch in draw.branches:
            log_density = replace_entries(S(branch.log_density), dict(completed))
            self._add_branch(draw, replace(branch, log_density=log_density), mask)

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

    def _add_branch(self, draw: Draw, branch: Branch, mask: Expr) -> None:
        for need, _ in branch.needs:
            if has_role(need, "param", "latent"):
                guard, invalid = self.local(branch.guard), log(2 * stacked(self.local(need), self.stacks) - 1)
                self.needs.append(Term(draw.plates, (mask,), Select(guard, invalid, 0), draw, in_q=False))
                slack = Select(guard, log_slack(stacked(self.local(need), self.stacks)), 0)
                self.barriers += (
                    [] if has_role(slack, "unknown", "before") else [Term(draw.plates, (mask,), slack, draw)]
                )
        recorded = S.One if draw.censored is None else Not(draw.censored)
        self.terms += self._terms(draw, Both(branch.guard, recorded, Not(branch.support)), IMPOSSIBLE, mask)
        inside = Both(branch.guard, Within(branch.support))
        density = self._terms(draw, Both(inside, recorded), branch.log_density, mask)
        by_moments = draw.censored is not None and self._add_tail(draw, branch, mask)
        self.terms += [replace(term, branch=branch, in_q=not by_moments) for term in density]

    def _add_tail(self, draw: Draw, branch: Branch, mask: Expr) -> bool:
        """Add the terms of the censored rows, and say whether Q is to use their moments."""
        if branch.family is None:
            short = Not(is_beyond(draw, branch.arguments[0].value))
            self.terms += self._terms(draw, Both(branch.guard, draw.censored, short), IMPOSSIBLE, mask)
            return False
        if not is_an_interval(branch.family):
            hint = "write its support as bounds on the value itself, as in 'if -1 < x and x < 1 else 0'"
            raise self.model.source.error(
                f"{branch.name} cannot be censored: its ends are unknown", draw.span, hint=hint
            )
        tail = tail_of(branch, draw.side == "right")
        self.families[branch.family.name] = branch.family
        log_probability = applied(tail.log_probability, branch, draw.target)
        # Moments that vary with another continuous latent would leave its posterior without a closed form.
        by_moments = tail.mean is not None and not has_role(self.local(log_probability), "unknown", "before")
        by_moments &= branch.support == 1
        terms = self._terms(draw, Both(branch.guard, draw.censored), log_probability, mask)
        self.terms += [replace(term, in_q=not by_moments) for term in terms]
        if by_moments:
            self._add_moments(draw, branch, tail, mask)
        return by_moments

    def _add_moments(self, draw: Draw, branch: Branch, tail: Tail, mask: Expr) -> None:
        assert branch.family is not None
        x = branch.family.x
        moments = []
        given = self.states_in(self.local(branch.log_density))
        for meaning, formula, recorded in (("mean", tail.mean, draw.target), ("covariance", tail.variance, S.Zero)):
            if formula is not None:
                moment = array(f"{meaning}_{draw.var.name}{len(self.truncations) or ''}", *given, *draw.plates)
                value = stacked(self.local(applied(formula, branch, draw.target)), self.stacks)
                moments.append(Definition(moment, Select(draw.censored, value, recorded)))
        expected = applied(branch.family.log_density, branch, moments[0].target)
        if tail.variance is not None:
            curvature = gradient(gradient(branch.family.log_density, x), x)
            expected += moments[1].target * applied(curvature, branch, draw.target) / 2
        self.terms += [replace(term, in_likelihood=False) for term in self._terms(draw, branch.guard, expected, mask)]
        self.truncations.append(Truncated(draw, given, tail.family, tuple(moments)))
