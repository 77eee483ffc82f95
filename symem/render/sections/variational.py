"""Where there is no exact E-step: the factors of q, the bound that they give, and the proof that it rises."""

from __future__ import annotations

from collections.abc import Iterator

from ...derive.stage import NORMAL, Stage
from ...runtime.schema import TABLE
from ..document import Block, Paragraph, display, heading, line, names, say
from ..formulas.boxes import (
    MINUS,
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
    applied,
    binding_of,
    call,
    indexed,
    joined,
    raised,
    row,
    times,
)
from .setting import Setting
from .theory import Theory


class Variational:
    """The sections that take the place of `Theory`'s on the bound and on its rise."""

    def __init__(self, theory: Theory) -> None:
        self._theory, symbols = theory, theory.writer.symbols
        self._q, self._z, self._j = theory.factor, theory.hidden, symbols.invent("jmsn")
        self._stages = [stage for stage in theory.writer.derivation.stages if stage.is_factor and stage.latents]
        self._is_split = any(stage.is_factor and not stage.latents for stage in theory.writer.derivation.stages)
        self._is_normal = all(stage.approximation == NORMAL for stage in self._stages)
        self._own, self._zj = indexed(self._q, self._j), indexed(self._z, self._j)
        self._log_joint = applied("log", theory.joint(theory.now))

    def _mean(self, body: Box, under: Box | None = None) -> Box:
        return row(indexed(Glyph("𝔼"), under or self._q), Fenced(body, "[]"))

    def _divergence(self, a: Box, b: Box) -> Box:
        return row(Word("KL"), Fenced(row(a, THIN, Glyph("‖"), THIN, b)))

    def _factor(self, stage: Stage) -> Box:
        """Its part of q, as a product over the members that have one each."""
        setting, user = Setting(self._theory, stage), self._theory.writer.symbols.user
        whole = stage.sequential or stage.coupled
        members = [index for index in stage.plates[: -1 if whole else None] if index.dim != TABLE]
        latents = [user(var.name) if whole else setting.latent(var) for var in stage.latents]
        if not members:
            return call(self._q, *latents)
        products = (Series("Π", setting.letters[index]) for index in members[::-1])
        return Row(tuple(joined([*products, call(self._q, *latents)], THIN)), Binding.SERIES)

    def _kept_whole(self) -> Iterator[Paragraph]:
        user = self._theory.writer.symbols.user
        for stage in self._stages:
            latents = names(user(var.name) for var in stage.latents)
            if stage.sequential:
                yield say("The chain of {} stays whole.", latents)
            elif stage.coupled:
                yield say("All the entries of {} share one factor.", latents)

    def bound_section(self) -> Iterator[Block]:
        theory, q, z = self._theory, self._q, self._z
        now, of_z, prior = theory.now, call(q, z), theory.prior(theory.now)
        ratio = Fraction(theory.joint(now), of_z)
        yield heading(1, "A variational bound")
        aim = "the log-likelihood of the observed data" + " plus the log prior" * theory.has_prior
        yield say(
            "The aim is to maximise {}, {}, but neither it nor the posterior can be computed. For any distribution "
            "{} of the latents, by Jensen's inequality,",
            theory.loglik(now),
            aim,
            q,
        )
        yield display(
            line(theory.loglik(now), "=", row(Word("log"), THIN, theory.over_hidden(of_z, ratio)), *prior),
            line(None, "≥", self._mean(self._log_joint), MINUS, self._mean(applied("log", of_z)), *prior),
            line(None, "=", theory.height()),
        )
        gap = self._divergence(q, theory.density(z, given=(theory.data, now)))
        lead = say("This lower bound is what the fit maximises and reports. It falls short by {}.", gap)
        factors = [self._factor(stage) for stage in self._stages]
        if self._is_normal:
            yield from self._best_normal(lead, factors)
            return
        yield say("{} So that it can be computed, {} is confined to the product", lead, q)
        yield display(line(of_z, "=", times(*sorted(factors, key=lambda box: binding_of(box) == Binding.SERIES))))
        if remarks := list(self._kept_whole()):
            yield say(" ".join(["{}"] * len(remarks)), *remarks)
        yield from self._best_factor()

    def _best_normal(self, lead: Paragraph, factors: list[Box]) -> Iterator[Block]:
        theory = self._theory
        is_partial = len(theory.writer.derivation.stages) > len(self._stages)
        yield say(
            "{} So that it can be computed, {} is confined to normal distributions, with any mean and covariance.{} "
            "The E-step finds the {} that gives the highest bound. Only the bound's first term holds {}, so the "
            "M-step maximises",
            lead,
            names(factors),
            " That is given the other latents, whose distribution is left free." * is_partial,
            self._q,
            theory.now,
        )
        yield display(line(theory.q(), "=", self._mean(self._log_joint), *theory.prior(theory.now)))

    def _best_factor(self) -> Iterator[Block]:
        theory, own, zj = self._theory, self._own, self._zj
        best, averaged = raised(own, Glyph("*")), self._mean(self._log_joint, row(MINUS, self._j))
        yield say(
            "Take one factor {}, and write {} for the mean over all the others. As a function of that factor,",
            call(own, zj),
            indexed(Glyph("𝔼"), row(MINUS, self._j)),
        )
        normaliser = indexed(theory.writer.symbols.invent("CZM"), self._j)
        constant = (PLUS, Word("const"))
        yield display(
            line(theory.height(), "=", self._mean(row(averaged, MINUS, applied("log", call(own, zj))), own), *constant),
            line(None, "=", Word("const"), MINUS, self._divergence(own, best)),
            line(call(best, zj), "=", Fraction(applied("exp", averaged), normaliser)),
        )
        yield say(
            "So the best factor is {}: the posterior that {} would have if the log joint were its mean over the other "
            "latents. The E-step gives each factor that value in turn. Its entropy is then {}, and the entropies add "
            "up to the second term of the bound. Only the first term holds {}, so the M-step maximises",
            best,
            zj,
            row(applied("log", normaliser), MINUS, self._mean(averaged, best)),
            theory.now,
        )
        yield display(line(theory.q(), "=", self._mean(self._log_joint), *theory.prior(theory.now)))

    def proof_section(self) -> Iterator[Block]:
        theory, own = self._theory, self._own
        old_q, new_q = (raised(self._q, Fenced(mark)) for mark in theory.marks)
        before, between = theory.height(old_q, theory.old), theory.height(new_q, theory.old)
        after, best = theory.height(new_q, theory.new), raised(own, Glyph("*"))
        yield heading(1, "Why the bound rises")
        if self._is_normal:
            yield say(
                "The E-step maximises the bound over a family that holds {}. Where each term that is not quadratic "
                "is concave in its predictor, the bound is concave in the normal's mean and Cholesky factor, so the "
                "point at which the equations settle is that maximum. With other terms it may be a local one, and a "
                "start whose bound falls is stopped. So",
                old_q,
            )
        else:
            yield say(
                "To replace a factor {} by {}, with the others held, raises the bound by {}, which by Jensen's "
                "inequality is never below 0. Factors that share no term can be replaced together, as none changes "
                "another's best value.{} So over a whole E-step",
                own,
                best,
                self._divergence(own, best),
                " The shares of a sum count as one more factor." * self._is_split,
            )
        yield display(line(between, "≥", before))
        yield say("The entropy of {} is free of {}. {}. Therefore", self._q, theory.now, theory.ascent())
        gain = row(call(theory.objective, theory.new, new_q), MINUS, call(theory.objective, theory.old, new_q))
        yield display(line(row(after, MINUS, between), "=", gain, "≥", ZERO), line(after, "≥", before))
        yield say(
            "The bound never passes {}. That itself need not rise at each step, and its maximum may lie elsewhere.",
            theory.loglik(theory.new),
        )
