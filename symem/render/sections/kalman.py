"""A Gaussian chain: what each row adds to the log joint, and the filter and smoother that integrate it out."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import combinations_with_replacement

from sympy import S

from ...algebra.nodes import First, Not, Previous, Ref
from ..document import Block, Line, display, line, names, say
from ..formulas.boxes import (
    EQUALS,
    HALF,
    MINUS,
    Box,
    Fenced,
    Glyph,
    added,
    inverted,
    listed,
    raised,
    row,
    times,
    transposed,
)
from .continuous import left_over
from .setting import Setting


def gaussian_chain(setting: Setting) -> Iterator[Block]:
    stage, count = setting.stage, len(setting.stage.latents)
    vector = count > 1 or len(stage.arrays["mean"][0].positions) > len(setting.outer)
    algebra = _ChainAlgebra(setting, vector, any(setting.value(ref) != 0 for ref in stage.arrays["shift"][:count]))
    moments = [setting.whole(meaning) for meaning in ("mean", "covariance", "cross")]
    yield say(
        "The log joint is quadratic in {}, and links only neighbouring rows, so the posterior is a Gaussian Markov "
        "chain. Up to a constant, row {} adds to the log joint",
        names(setting.symbols.user(var.name) for var in stage.latents),
        setting.letters[setting.plate],
    )
    yield display(line(None, algebra.quadratic()))
    yield say("where the blocks for each latent, or pair of latents, are" if count > 1 else "where")
    yield display(*_blocks(setting, algebra.has_shift_before))
    yield say("The Kalman filter, in information form, integrates the rows out from first to last:")
    yield display(*algebra.filter())
    yield say(
        "The smoother goes back from {} and {} on {} last row. It gives each row's mean {} and covariance {}, and the "
        "covariance {} of the row before with this one, which are all that {} needs:",
        *algebra.ending(),
        "each sequence's" if setting.writer.schema.by else "the",
        *moments,
        setting.theory.objective,
    )
    yield display(*algebra.smoother())
    yield from left_over(setting)
    setting.summary.append(say("Run the filter forwards and the smoother backwards, for {}.", names(moments)))


def _blocks(setting: Setting, has_shift_before: bool) -> Iterator[Line]:
    """The slots of the stage's arrays are the latents in the row before, and then in this one."""
    arrays, count = setting.stage.arrays, len(setting.stage.latents)
    pairs = combinations_with_replacement(range(2 * count), 2)
    for a, b in sorted(pairs, key=lambda pair: sum(slot < count for slot in pair)):
        yield from _by_row(setting, arrays["precision"][a * 2 * count + b], linking=a < count)
    for a in (*range(count, 2 * count), *range(count * has_shift_before)):
        yield from _by_row(setting, arrays["shift"][a], linking=a < count)


def _by_row(setting: Setting, ref: Ref, linking: bool) -> Iterator[Line]:
    """A block on a first row and on the others. A `linking` one involves the row before, so no first row has it."""
    first, value = First(setting.plate), setting.value(ref)
    start, later = value.xreplace({first: S.One}), value.xreplace({first: S.Zero})
    if start == later or linking:
        yield setting.define(ref, later)
        return
    for condition, part in ((first, start), (Not(first), later)):
        yield setting.define(ref, part, remark=setting.writer.remark("if", condition, setting.letters))


class _ChainAlgebra:
    """The recursions that solve a block-tridiagonal system, whatever its blocks are."""

    def __init__(self, setting: Setting, vector: bool, has_shift_before: bool) -> None:
        self._setting, self._vector, self.has_shift_before = setting, vector, has_shift_before

    def _now(self, meaning: str) -> Box:
        return self._setting.whole(meaning)

    def _before(self, meaning: str) -> Box:
        return self._setting.whole(meaning, Previous(self._setting.plate))

    def _flipped(self, box: Box) -> Box:
        return transposed(box) if self._vector else box

    def _state(self, previous: bool) -> Box:
        latents = [self._setting.latent(var, previous) for var in self._setting.stage.latents]
        return latents[0] if len(latents) == 1 else Fenced(listed(latents))

    def _form(self, left: Box, meaning: str, right: Box) -> Box:
        if self._vector:
            return times(transposed(left), self._now(meaning), right, tight=True)
        return times(self._now(meaning), *([raised(left, Glyph("2"))] if left == right else [left, right]))

    def quadratic(self) -> Box:
        before, now, half = self._state(True), self._state(False), HALF
        linear = [("shift", now), *[("shift_before", before)] * self.has_shift_before]
        return added(
            [
                *((False, times(self._flipped(self._now(m)), state, tight=self._vector)) for m, state in linear),
                (True, times(half, self._form(now, "precision", now))),
                (True, self._form(before, "coupling", now)),
                (True, times(half, self._form(before, "precision_before", before))),
            ]
        )

    def _pull(self) -> list[tuple[bool, Box]]:
        return [(False, self._before("filtered_shift")), *[(False, self._now("shift_before"))] * self.has_shift_before]

    def filter(self) -> Iterator[Line]:
        setting = self._setting
        first = First(setting.plate)
        start, later = (setting.writer.remark("if", c, setting.letters) for c in (first, Not(first)))
        gain, coupling = self._now("gain"), self._now("coupling")
        precision, shift = self._now("filtered_precision"), self._now("filtered_shift")
        inner = added([(False, self._before("filtered_precision")), (False, self._now("precision_before"))])
        through = [self._flipped(coupling), gain]
        yield line(precision, "=", self._now("precision"), remark=start)
        yield line(shift, "=", self._now("shift"), remark=start)
        yield line(gain, "=", inverted(inner), remark=later)
        yield line(precision, "=", self._now("precision"), MINUS, self._times(*through, coupling), remark=later)
        yield line(shift, "=", self._now("shift"), MINUS, self._times(*through, added(self._pull())), remark=later)

    def _times(self, *factors: Box) -> Box:
        return times(*factors, tight=self._vector)

    def ending(self) -> tuple[Box, Box]:
        covariance = self._now("covariance")
        mean = row(self._now("mean"), EQUALS, self._times(covariance, self._now("filtered_shift")))
        return row(covariance, EQUALS, inverted(self._now("filtered_precision"))), mean

    def smoother(self) -> Iterator[Line]:
        gain, coupling, cross = self._now("gain"), self._now("coupling"), self._now("cross")
        pull = added([*self._pull(), (True, self._times(coupling, self._now("mean")))])
        yield line(self._before("mean"), "=", self._times(gain, pull))
        yield line(cross, "=", added([(True, self._times(gain, coupling, self._now("covariance")))]))
        yield line(self._before("covariance"), "=", gain, MINUS, self._times(cross, self._flipped(coupling), gain))
