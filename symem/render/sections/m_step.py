"""The M-step: for each block of parameters, its derivative, set to zero, and what follows."""

from __future__ import annotations

from collections.abc import Iterator

from sympy import Expr, S

from ...algebra.markov import ExponentialSlope
from ...algebra.nodes import Ref, fresh, parts_of, total
from ...derive.derivation import Update
from ...runtime.domains.registry import DOMAINS
from ..document import Block, Line, Paragraph, display, heading, line, names, say
from ..formulas.boxes import (
    MINUS,
    ONE,
    PLUS,
    ZERO,
    Box,
    Fenced,
    Fraction,
    Glyph,
    added,
    inverted,
    row,
    times,
)
from ..formulas.symbols import Letters
from ..formulas.writer import finite
from .bounds import bound_blocks
from .newton import newton_blocks
from .notes import notes
from .theory import Theory

_MOST_NAMES = 6  # in a heading
_MOST_PARTS = 300  # nodes in the equations of a numeric update
_PARTIAL = Glyph("∂")


class UpdatePrinter:
    """The text of one update, which is one of the `steps` of the writer's equations."""

    def __init__(self, theory: Theory, update: Update) -> None:
        self.theory, self.update, self.writer = theory, update, theory.writer
        self.params = self.writer.equations.params(update)
        self._objective = theory.minorant if update.bound else theory.objective
        self._partly_fixed = self.writer.equations.is_partly_fixed(update)
        self._letters: Letters = self.writer.symbols.letters(update.batch)

    @property
    def subject(self) -> Paragraph:
        shown: list[Box | str] = [self.writer.entry(var) for var in self.params]
        return names(shown if len(shown) <= _MOST_NAMES else [*shown[:3], "the other coefficients"])

    def _sides(self, ref: Ref, *exprs: Expr) -> list[Box]:
        return self.writer.shaped(ref, [self.writer.readable(finite(expr)) for expr in (ref, *exprs)], self._letters)

    def _slope(self, by: Box) -> Box:
        return Fraction(row(_PARTIAL, self._objective), row(_PARTIAL, by))

    def _derivatives(self) -> list[Line]:
        sides = (self._sides(*pair) for pair in zip(self.update.entries, self.update.gradients, strict=False))
        lines = zip(sides, self.update.entries, strict=True)
        return [line(self._slope(name), "=", slope, "=", self._level(ref)) for (name, slope), ref in lines]

    def _level(self, ref: Ref) -> Box:
        """What a derivative equals at the maximum."""
        is_constrained = DOMAINS[ref.var.domain].has_fixed_sum and not self.update.rescaled
        return self.writer.symbols.general["multiplier"] if is_constrained else ZERO

    def result(self) -> list[Line]:
        """The update's formula, or the equations that it solves."""
        update = self.update
        if update.rule == "likelihood":
            scores = (self._sides(*pair) for pair in zip(update.entries, update.gradients, strict=True))
            loglik = row(_PARTIAL, self.writer.symbols.general["loglik"])
            return [line(Fraction(loglik, row(_PARTIAL, name)), "=", slope) for name, slope in scores]
        if update.rescaled or (update.bound and update.rule == "simplex"):
            name, formula = self._sides(update.entries[0], S(update.counts))
            return [line(name, "∝", formula)]
        if update.value is not None:
            name, formula = self._sides(update.entries[0], update.value)
            return [line(name, "←", formula)]
        if update.rule == "linear":
            pairs = zip(update.entries, self.writer.equations.normal_equations(update), strict=True)
            return [line(left, "=", right) for _, left, right in (self._sides(ref, *pair) for ref, pair in pairs)]
        equations = update.equations if self._shows_substituted else update.gradients
        sides = (self._sides(*pair) for pair in zip(update.entries, equations, strict=False))
        return [line(left, "=", self._level(ref)) for (_, left), ref in zip(sides, update.entries, strict=True)]

    @property
    def _shows_substituted(self) -> bool:
        """With the closed forms written into them, a numeric update's equations can be too long to read."""
        return self.update.rule != "newton" or sum(1 for e in self.update.equations for _ in parts_of(e)) <= _MOST_PARTS

    def blocks(self) -> Iterator[Block]:
        """The whole argument."""
        rules = {"simplex": self._simplex, "covariance": self._covariance, "newton": self._newton}
        rules["likelihood"] = self._likelihood
        yield from rules.get(self.update.rule, self._root)()
        if self._partly_fixed:
            sharing = (
                "share what they leave, in these proportions"
                if self.update.rule == "simplex"
                else "solve their own equations"
            )
            yield say("The fixed entries keep their values, and the others " + sharing + ".")
        yield from notes(self.writer)

    def _root(self) -> Iterator[Block]:
        update = self.update
        yield say("At the maximum,")
        yield display(*self._derivatives())
        yield from (explained := notes(self.writer))
        if update.value is not None:
            solved = update.rule == "linear" and len(update.batch) < len(update.entries[0].positions)
            gives = "This gives" if explained else "which gives"
            yield say("These normal equations are linear, and their solution is" if solved else gives)
        else:
            each = [self._letters[index] for index in update.batch if not self.writer.symbols.is_vector_axis(index)]
            systems = say(", one system for each {}", names(each)) if each else ""
            yield say("These are linear, so the update solves the normal equations{}:", systems)
        yield display(*self.result())

    def _simplex(self) -> Iterator[Block]:
        if self.update.rescaled:
            text = "Scaling {} does not change {}, so it needs no constraint: it is scaled to sum to 1 afterwards."
            yield say(text, self.writer.symbols.user(self.params[0].name), self.theory.objective)
            yield from self._root()
            return
        update, (ref,) = self.update, self.update.entries
        letters = self.writer.symbols.letters(ref.positions)
        multiplier, other = self.writer.symbols.general["multiplier"], fresh(ref.positions[-1].dim)
        sums = total(ref.xreplace({ref.positions[-1]: other}), other)
        name, whole, slope, normaliser = (
            self.writer.write(e, letters) for e in (ref, sums, update.gradients[0], update.normaliser)
        )
        penalised = Fenced(row(self._objective, PLUS, times(multiplier, added([(False, ONE), (True, whole)]))), "[]")
        each = (
            say(" for each {}", names(letters[index] for index in ref.positions[:-1]))
            if ref.positions[:-1]
            else say("")
        )
        yield say(
            "With a Lagrange multiplier {} for the constraint {}{},", multiplier, line(whole, "=", ONE).inline, each
        )
        yield display(
            line(
                times(Fraction(Glyph("∂"), row(Glyph("∂"), name)), penalised), "=", slope, MINUS, multiplier, "=", ZERO
            )
        )
        yield from notes(self.writer)
        if update.bound:  # its multiplier is as long again as the update
            yield say("The multiplier only makes the sum over {} equal 1, so", letters[ref.positions[-1]])
            yield display(*self.result())
            return
        yield say(
            "Multiplying by {} and summing over {} gives the multiplier, and so the update:",
            name,
            letters[ref.positions[-1]],
        )
        yield display(line(multiplier, "=", normaliser), *self.result())

    def _covariance(self) -> Iterator[Block]:
        name, slope = self._sides(self.update.entries[0], self.update.gradients[0])
        yield say("It is easiest to differentiate by the inverse:")
        yield display(line(self._slope(inverted(name)), "=", slope, "=", ZERO))
        yield say("which gives")
        yield display(*self.result())

    def _newton(self) -> Iterator[Block]:
        update = self.update
        yield say("At the maximum,")
        yield display(*self._derivatives())
        yield from notes(self.writer)
        if any(ref.var.domain == "simplex" for ref in update.entries):
            multiplier = self.writer.symbols.general["multiplier"]
            yield say("Each simplex has its own Lagrange multiplier {}, which keeps its sum at 1.", multiplier)
        if any(ref.var.domain == "generator" for ref in update.entries):
            multiplier = self.writer.symbols.general["multiplier"]
            yield say(
                "Each row of a generator has its own Lagrange multiplier {}, which keeps its sum at 0.", multiplier
            )
        if any(slope.has(ExponentialSlope) for slope in update.gradients):
            yield say("The Hessian below omits the exponential's second derivatives, as the method of scoring does.")
        if any(ref.var.domain == "generator" for ref in update.entries):
            yield say("An update takes at most three steps, which raise the objective but need not maximise it.")
        yield say("No closed form is found, so the update is numeric.{}", self._substitution())
        if self._shows_substituted and update.equations != update.gradients[: len(update.equations)]:
            yield say("The equation that it solves is then")
            yield display(*self.result())
        yield from newton_blocks(self.theory, update, self._letters)

    def _likelihood(self) -> Iterator[Block]:
        yield say(
            "A change in {} would change which values a Delta allows, so {} has its maximum where they are now. They "
            "are updated last, by raising the log-likelihood itself (ECME). By Fisher's identity, with the moments of "
            "the multipliers, its slope is",
            self.subject,
            self._objective,
        )
        yield display(*self.result())
        yield from notes(self.writer)
        yield say("The update is one Newton step, with the Hessian from differences, shortened until it goes uphill.")

    def _substitution(self) -> Paragraph:
        others = [UpdatePrinter(self.theory, update).subject for update in self.update.profiled]
        return (
            say(" At every trial value, the closed form for {} (below) is substituted.", names(others))
            if others
            else say("")
        )

    def summary(self) -> Iterator[Block]:
        """The update as it stands in the algorithm."""
        lines = self.result()
        if self.update.rule == "newton":
            yield say("Solve for {} by Newton's method:", self.subject)
        elif self.update.rule == "likelihood":
            yield say("Repeat the E-step, and take a Newton step in {} along the slope", self.subject)
        elif self.update.value is None:
            yield say("Solve for {}:", self.subject)
        yield display(*lines)


def update_printers(theory: Theory) -> list[UpdatePrinter]:
    return [
        UpdatePrinter(theory, update) for step in theory.writer.equations.steps for update in (step, *step.profiled)
    ]


def m_step_section(theory: Theory) -> Iterator[Block]:
    yield heading(1, "M-step" if theory.is_em else "The estimates")
    yield say(
        "Set each derivative of {} to zero. Each update uses the newest values of the other parameters.",
        theory.objective,
    )
    bound = None
    for printer in update_printers(theory):
        if printer.update.bound and printer.update.bound is not bound:
            bound = printer.update.bound
            yield from bound_blocks(theory, bound)
        yield heading(2, "Updating {}", printer.subject)
        yield from printer.blocks()
