"""The sections on the likelihood, its lower bound, and the proof that it rises."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

from sympy import Expr

from ...algebra.nodes import Choose, Var
from ...model.checked import Draw
from ..document import Block, Paragraph, display, heading, line, names, say
from ..formulas.boxes import (
    MINUS,
    ONE,
    PLUS,
    THIN,
    ZERO,
    Binding,
    Box,
    Fenced,
    Fraction,
    Glyph,
    Row,
    Series,
    Word,
    added,
    applied,
    call,
    joined,
    raised,
    row,
)
from ..formulas.rewriting import Density, gathered
from ..formulas.writer import Writer, finite
from .densities import named_log_density, written_log_density
from .notes import notes


class Theory:
    """The symbols in which the general argument is made: y, z, θ and Q, or what stands in for them in this model."""

    def __init__(self, writer: Writer) -> None:
        self.writer, derivation, symbols = writer, writer.derivation, writer.symbols
        model, general = derivation.model, symbols.general
        self.is_em, self.has_prior = bool(derivation.stages), bool(model.priors)
        self._hidden = list(dict.fromkeys(var for stage in derivation.stages for var in stage.latents))
        self._abbreviations: list[Paragraph] = []
        self.data = self._collective(
            [symbols.user(v.name) for v in writer.schema.having("observed")], "yYD", "the data"
        )
        if not writer.schema.having("observed"):
            self.data = symbols.invent("yYD")
            self._abbreviations.append(say("{} for what is known", self.data))
        self.hidden = self._collective([self.hidden_name(var) for var in self._hidden], "zZH", "all that is hidden")
        self.now = general["parameters"]
        step = general["iteration"]
        self.marks = step, row(step, PLUS, ONE)
        self.old, self.new = (raised(self.now, Fenced(mark)) for mark in self.marks)
        self.is_bound = derivation.objective == "elbo"
        self.factor: Box = symbols.invent("qgϱ") if self.is_bound else ZERO  # what stands in for the posterior
        self.objective: Box = general["objective" if self.is_em else "loglik"]

    @cached_property
    def newton_symbols(self) -> list[Box]:
        """The Hessian, the step length and the vector of unknowns."""
        return [self.writer.symbols.invent(stems) for stems in ("HJM", "sρτε", "ϑφω")]

    @cached_property
    def minorant(self) -> Box:
        """A lower bound on the objective."""
        return self.writer.symbols.invent("GBM")

    def hidden_name(self, var: Var) -> Box:
        name = self.writer.symbols.user(var.name)
        if var.role == "latent":
            return name
        if var.role == "lost":
            return raised(name, Word("lost"))
        censored = any(
            draw.var == var and self.writer.derivation.is_imputed(draw) for draw in self.writer.derivation.draws
        )
        return raised(name, Glyph("*") if censored else Word("missing"))

    def _collective(self, members: list[Box], stems: str, meaning: str) -> Box:
        if not members or (len(members) == 1 and len(getattr(members[0], "stem", "..")) == 1):
            return members[0] if members else ZERO
        symbol = self.writer.symbols.invent(stems)
        self._abbreviations.append(say("{} for " + meaning + " ({})", symbol, names(members)))
        return symbol

    def density(self, *of: Box, given: tuple[Box, ...] = ()) -> Box:
        return call(self.writer.symbols.general["density"], *of, given=given)

    def q(self, at: Box | None = None) -> Box:
        """Q(θ, θ⁽ᵗ⁾); for a bound Q(θ, q); or with no latents ℓ(θ)."""
        return call(self.objective, at or self.now, *[self.factor if self.is_bound else self.old] * self.is_em)

    def height(self, q: Box | None = None, at: Box | None = None) -> Box:
        """What each iteration raises: ℓ(θ), or the bound ℒ(q, θ)."""
        return call(self._elbo, q or self.factor, at or self.now) if self.is_bound else self.loglik(at or self.now)

    @cached_property
    def _elbo(self) -> Box:
        return self.writer.symbols.invent("ℒFB")

    def loglik(self, at: Box) -> Box:
        return call(self.writer.symbols.general["loglik"], at)

    def joint(self, at: Box) -> Box:
        return self.density(self.data, *[self.hidden] * self.is_em, given=(at,))

    def _posterior(self, at: Box) -> Box:
        return self.density(self.hidden, given=(self.data, at))

    def prior(self, at: Box) -> list[Box]:
        return [PLUS, applied("log", self.density(at))] if self.has_prior else []

    def over_hidden(self, *factors: Box) -> Box:
        """A sum over the hidden values, or an integral if any is continuous."""
        if all(var.of is not None and var.role == "latent" for var in self._hidden):
            return Row((*joined([Series("Σ", self.hidden), *factors], THIN),), Binding.SERIES)
        return Row((*joined([Glyph("∫"), *factors, row(Word("d"), self.hidden)], THIN),), Binding.SERIES)

    def likelihood_section(self) -> Iterator[Block]:
        writer, derivation = self.writer, self.writer.derivation
        yield heading(1, "The complete-data log-likelihood" if self.is_em else "The log-likelihood")
        meanings = names([say("{} for the parameters", self.now), *self._abbreviations])
        lead = "If nothing were hidden, the log-likelihood would be" if self.is_em else "The log-likelihood is"
        yield say("Write {}. " + lead, meanings)
        yield self._expansion(applied("log", self.joint(self.now)), derivation.draws)
        yield from notes(writer)
        if self.has_prior:
            yield say("The log-density of the prior is")
            yield self._expansion(applied("log", self.density(self.now)), derivation.model.priors)
            yield from notes(writer)
        yield say(
            "Where the data have frequency weights, each term of a sum over the data is multiplied by its weight."
        )

    def _expansion(self, name: Box, draws: tuple[Draw, ...]) -> Block:
        writer = self.writer
        terms = named_log_density(writer.derivation, draws)
        lines = [line(name, "=", added(_signed(writer, term) for term in terms))]
        if any(term.has(Density, Choose) for term in terms):
            written = written_log_density(writer.derivation, draws)
            lines.append(line(None, "=", writer.write(gathered(written, writer.symbols))))
        return display(*lines)

    def bound_section(self) -> Iterator[Block]:
        now, old = self.now, self.old
        posterior, ratio = self._posterior(old), Fraction(self.joint(now), self._posterior(old))
        log_ratio, entropy = _log_ratio(self.joint(now), posterior), applied("log", posterior)
        yield heading(1, "A lower bound")
        aim = "the log-likelihood of the observed data" + " plus the log prior" * self.has_prior
        yield say(
            "The aim is to maximise {}, {}. Let {} be the current estimate. The logarithm is concave, so by "
            "Jensen's inequality",
            self.loglik(now),
            aim,
            old,
        )
        yield display(
            line(self.loglik(now), "=", row(Word("log"), THIN, self.over_hidden(self.joint(now))), *self.prior(now)),
            line(None, "=", row(Word("log"), THIN, self.over_hidden(posterior, ratio)), *self.prior(now)),
            line(None, "≥", self.over_hidden(posterior, log_ratio), *self.prior(now)),
            line(None, "=", self.q(), MINUS, self.over_hidden(posterior, entropy)),
        )
        yield say(
            "with equality at {}. The last term does not depend on {}, so to raise the bound is to raise",
            line(now, "=", old).inline,
            now,
        )
        expected = self.over_hidden(posterior, applied("log", self.joint(now)))
        yield display(line(self.q(), "=", expected, *self.prior(now)))
        if len({var.of is None for var in self._hidden}) > 1:
            yield say("Over the discrete latents, the integral is a sum.")
        yield say("The E-step finds the posterior {}, and the M-step maximises {}.", posterior, self.objective)

    def objective_section(self) -> Iterator[Block]:
        writer = self.writer
        if self.is_em:
            yield heading(1, "The expected log-likelihood")
            lead = "Take the expectation under {}" + ", add the log prior" * self.has_prior
            under = self.factor if self.is_bound else "that posterior"
            yield say(lead + ", and drop the terms that are free of {}:", under, self.now)
        else:
            lead = "Nothing is hidden, so this is plain maximum " + ("a posteriori" if self.has_prior else "likelihood")
            yield say(lead + " estimation. Without the terms that are free of {}, the objective is", self.now)
        yield display(line(self.q(), "=", writer.write(gathered(finite(writer.equations.q), writer.symbols))))
        yield from notes(writer)

    def proof_section(self) -> Iterator[Block]:
        now, old, new = self.now, self.old, self.new
        gain = row(self.loglik(new), MINUS, self.loglik(old))
        yield heading(1, "Why the likelihood rises")
        if not self.is_em:
            yield say("{}, so {}.", self.ascent(), line(gain, "≥", ZERO).inline)
            return
        yield say("By Bayes' rule, for every value of {},", self.hidden)
        logs = [applied("log", self.joint(now)), MINUS, applied("log", self._posterior(now))]
        yield display(line(self.loglik(now), "=", *logs, *self.prior(now)))
        yield say("Average both sides under {}, which leaves the left side as it is:", self._posterior(old))
        h = self.writer.symbols.invent("HGK")
        yield display(
            line(self.loglik(now), "=", self.q(), MINUS, call(h, now, old)),
            line(call(h, now, old), "=", self.over_hidden(self._posterior(old), applied("log", self._posterior(now)))),
        )
        yield say("By Jensen's inequality, no {} makes {} larger than {} does:", now, h, old)
        ratio = _log_ratio(self._posterior(now), self._posterior(old))
        yield display(
            line(row(call(h, now, old), MINUS, call(h, old, old)), "=", self.over_hidden(self._posterior(old), ratio)),
            line(None, "≤", Word("log"), THIN, self.over_hidden(self._posterior(now)), "=", ZERO),
        )
        yield say("{}. Therefore", self.ascent())
        yield display(line(gain, "≥", self.q(new), MINUS, self.q(old), "≥", ZERO))
        for how in dict.fromkeys(filter(None, (stage.approximation for stage in self.writer.derivation.stages))):
            yield say("The integrals are taken by {}, so in practice this holds to within its error.", how)

    def ascent(self) -> Paragraph:
        user, updates = self.writer.symbols.user, self.writer.derivation.updates
        exact = [user(name) for name, update in updates.items() if update.method == "closed_form" and not update.bound]
        bounded = [user(name) for name, update in updates.items() if update.bound]
        numeric = [user(name) for name, update in updates.items() if update.method == "numeric"]
        clauses = [
            say("maximises {} over {}, each time with the other parameters held", self.objective, names(exact))
        ] * bool(exact)
        if bounded:
            clauses += [say("maximises over {} a lower bound that touches {}", names(bounded), self.objective)]
        clauses += [say("moves {} only where that does not lower {}", names(numeric), self.objective)] * bool(numeric)
        return say("Each iteration {}", say(", and ".join(["{}"] * len(clauses)) or "changes nothing", *clauses))


def _log_ratio(top: Box, bottom: Box) -> Box:
    return row(Word("log"), THIN, Fraction(top, bottom, leading=True))


def _signed(writer: Writer, term: Expr) -> tuple[bool, Box]:
    is_negative = bool(writer.readable(term).as_coeff_Mul()[0] < 0)
    return is_negative, writer.write(-term if is_negative else term)
