"""Stages that integrate exactly: Gaussian latents, Gaussian chains, conjugate latents and censored values."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import product as pairs_of

from sympy import Expr, Mul, S, exp

from ..algebra.nodes import First, Not, Previous, Ref, Select, Var, variables
from ..derive.derivation import Solution
from .boxes import (
    EQUALS,
    HALF,
    MINUS,
    THIN,
    Box,
    Fenced,
    Glyph,
    Word,
    added,
    call,
    indexed,
    inverted,
    listed,
    raised,
    row,
    times,
    transposed,
)
from .densities import uncensored
from .document import Block, Line, Paragraph, display, line, names, say
from .setting import Setting


def _proportional(setting: Setting) -> Line:
    """Bayes' rule for the stage's latents, in named densities."""
    stage = setting.stage
    latents = [setting.latent(var) for var in stage.latents]
    joint = Mul(*map(setting.density, setting.own_draws), setting.messages())
    return line(setting.posterior(*latents, given=setting.events(stage.given)), "∝", setting.write(joint))


def _has_bayes_rule(setting: Setting) -> bool:
    """Whether whole named densities are all that the stage's latents are in."""
    latents = setting.stage.latents
    return not setting.stage.messages and all(var.role == "latent" for var in latents)


def _defined(setting: Setting, refs: Iterable[Ref]) -> list[Line]:
    return [setting.define(ref, setting.value(ref)) for ref in refs]


def _stacked(setting: Setting, meaning: str, position: Expr | None = None) -> Box:
    """A vector or matrix of the stage, as a whole."""
    stage = setting.stage
    ref = stage.arrays.get(meaning, stage.arrays["mean"])[0]
    shown = [index for index in setting.outer if index in ref.positions]
    positions = [position if index == setting.plate and position is not None else index for index in shown]
    return indexed(setting.symbols.of(stage, meaning), *map(setting.write, positions))


def _message(setting: Setting) -> Iterator[Block]:
    """What is left for the later stages."""
    if not setting.passes_on:
        return
    (message,) = setting.stage.arrays["message"]
    yield say("Integrating it out leaves the factor {}, where", setting.write(exp(message)))
    lines = [line(setting.write(message), "=", setting.write(setting.value(message)))]
    solution = setting.derivation.definitions[setting.stage.arrays.get("mean", (message,))[0].var]
    volume = solution.results[0] if isinstance(solution, Solution) else None
    circle = row(Glyph("2"), setting.writer.glossary.symbol("pi")) if volume is not None else None
    if volume is not None and circle is not None and setting.stage.kind == "gaussian":
        size = Fenced(times(circle, _stacked(setting, "covariance")), "||")
        lines.append(line(setting.write(volume), "=", times(HALF, row(Word("log"), THIN, size))))
    yield display(*lines)
    if volume is not None and circle is not None and setting.stage.kind == "gaussian_chain":
        yield say("Over a sequence, the terms {} add up to half the log-determinant of {} times its whole posterior "
                  "covariance.", setting.write(volume), circle)  # fmt: skip


def gaussian(setting: Setting) -> Iterator[Block]:
    stage = setting.stage
    latents = names(_gaussian_name(setting, var) for var in stage.latents)
    mean, covariance, precision, shift = (_stacked(setting, m) for m in ("mean", "covariance", "precision", "shift"))
    if _has_bayes_rule(setting):
        yield say("By Bayes' rule,")
        yield display(_proportional(setting))
    yield say("The log joint is quadratic in {}, so the posterior is Gaussian. Its precision {} is minus the Hessian, "
              "and {} is the gradient at 0:", latents, precision, shift)  # fmt: skip
    information = _defined(setting, (*_upper(stage.arrays["precision"], len(stage.latents)), *stage.arrays["shift"]))
    yield display(*information)
    blocks = " With these blocks put together, the" if len(stage.latents) > 1 else "The"
    yield say(
        blocks.strip() + " posterior's covariance and mean, which are all that {} needs, are", setting.theory.objective
    )
    moments = [line(covariance, "=", inverted(precision)), line(mean, "=", times(covariance, shift, tight=True))]
    yield display(*moments)
    filled = list(_filled(setting))
    if filled:
        yield say("So the row with its missing cells filled in has the mean and covariance")
        yield display(*filled)
    yield from _message(setting)
    setting.summary.append(display(*information, *moments, *filled))


def _gaussian_name(setting: Setting, var: Var) -> Paragraph:
    if var.role == "latent":
        return say("{}", setting.latent(var))
    return say("the missing cells of {} (which count as 0 in it; a filled cell has a standard normal in its place, "
               "which nothing reads)", setting.latent(var))  # fmt: skip


def _upper(blocks: tuple[Ref, ...], count: int) -> list[Ref]:
    return [blocks[a * count + b] for a, b in pairs_of(range(count), repeat=2) if a <= b]


def _filled(setting: Setting) -> Iterator[Line]:
    for n, var in enumerate(setting.stage.latents):
        mean, spread = (
            setting.stage.arrays["mean"][n],
            setting.stage.arrays["covariance"][n * (len(setting.stage.latents) + 1)],
        )
        for ref in (mean, spread):
            if ref.var in setting.writer.glossary.filled:
                _, shown = setting.writer.glossary.filled[ref.var]
                axes = [index for index in ref.positions if index not in setting.outer]
                cells = [(*setting.stage.plates[::-1], axis) for axis in axes]
                missing = Mul(*(1 - Var(var.name, "seen", var.dims, "binary").at(*cell) for cell in cells))
                value = missing * ref + (var.at(*cells[0]) if ref is mean else 0)
                letters = setting.symbols.letters(axes, setting.letters)
                yield line(setting.writer.form(shown, letters), "=", setting.writer.form(value, letters))


def gaussian_chain(setting: Setting) -> Iterator[Block]:
    stage, t = setting.stage, setting.plate
    count = len(stage.latents)
    vector = count > 1 or len(stage.arrays["mean"][0].positions) > len(setting.outer)
    algebra = _ChainAlgebra(setting, vector, any(setting.value(ref) != 0 for ref in stage.arrays["shift"][:count]))
    yield say("The log joint is quadratic in {}, and links only neighbouring rows, so the posterior is a Gaussian Markov "
              "chain. Row {} adds to the log joint", names(setting.symbols.user(v.name) for v in stage.latents), setting.letters[t])  # fmt: skip
    yield display(line(None, algebra.quadratic()))
    yield say("up to a constant, where" + " the blocks are" * (count > 1))
    precisions = stage.arrays["precision"]
    blocks = [precisions[a * 2 * count + b] for a, b in pairs_of(range(2 * count), repeat=2) if a <= b]
    shifts = stage.arrays["shift"][0 if algebra.has_shift_before else count :]
    yield display(*(one for ref in (*blocks[::-1], *shifts[::-1]) for one in _by_row(setting, ref)))
    yield say("The Kalman filter, in information form, integrates the rows out from first to last:")
    yield display(*algebra.filter())
    last = "each sequence's" if setting.writer.schema.by else "the"
    yield say("The smoother goes back from {} and {} on " + last + " last row. It gives each row's mean {} and covariance {}, "
              "and the covariance {} between the row before and this one, which are all that {} needs:",
              *algebra.ending(), *(_stacked(setting, m) for m in ("mean", "covariance", "cross")), setting.theory.objective)  # fmt: skip
    yield display(*algebra.smoother())
    yield from _message(setting)
    results = names(_stacked(setting, meaning) for meaning in ("mean", "covariance", "cross"))
    setting.summary.append(say("Run the filter forwards and the smoother backwards, for {}.", results))


def _by_row(setting: Setting, ref: Ref) -> Iterator[Line]:
    """A block on a first row and on the others. One that involves the row before is not needed on a first row."""
    first, value = First(setting.plate), setting.value(ref)
    start, later = value.xreplace({first: S.One}), value.xreplace({first: S.Zero})
    if start == later or (start == 0 and "before" in ref.var.name):
        yield setting.define(ref, later)
        return
    for condition, part in ((first, start), (Not(first), later)):
        yield setting.define(ref, part, remark=setting.writer.remark("if", condition, setting.letters))


class _ChainAlgebra:
    """The recursions that solve a block-tridiagonal system, whatever its blocks are."""

    def __init__(self, setting: Setting, vector: bool, has_shift_before: bool) -> None:
        self._setting, self._vector, self.has_shift_before = setting, vector, has_shift_before

    def _now(self, meaning: str) -> Box:
        return _stacked(self._setting, meaning)

    def _before(self, meaning: str) -> Box:
        return _stacked(self._setting, meaning, Previous(self._setting.plate))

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


def conjugate(setting: Setting) -> Iterator[Block]:
    stage = setting.stage
    latent, parameters = setting.latent(stage.latents[0]), stage.arrays["parameters"]
    if _has_bayes_rule(setting):
        yield say("By Bayes' rule,")
        yield display(_proportional(setting))
    own = [index for index in parameters[0].positions if index not in setting.outer]
    letters = setting.symbols.letters(own, setting.letters)
    whole = tuple(own[-1:]) if stage.latents[0].domain == "simplex" else ()
    posterior = call(Word(stage.family), *(setting.writer.form(ref, letters, whole) for ref in parameters))
    statistics = names(setting.writer.write(statistic, letters) for statistic in stage.statistics)
    yield say("The log joint is linear in {}, so the posterior of {} is {}, with", statistics, latent, posterior)
    lines = _defined(setting, parameters)
    yield display(*lines)
    needed = [ref for ref in stage.arrays["moments"][::-1] if _is_read(setting, ref.var)]
    if needed:
        yield say("Angle brackets stand for means under it. Of these, {} needs", setting.theory.objective)
        yield display(*_defined(setting, needed))
    yield from _message(setting)
    setting.summary.append(display(*lines, *_defined(setting, needed)))


def _is_read(setting: Setting, var: Var) -> bool:
    return var in variables(setting.derivation.q)


def truncation(setting: Setting) -> Iterator[Block]:
    stage, (draw,) = setting.stage, setting.stage.draws
    moments = [refs[0] for refs in stage.arrays.values()]
    yield say("Where it is censored, the posterior of {} is {}, truncated at {}. Write {} of {}:",
              setting.write(uncensored(draw)), Word(stage.family), setting.write(draw.target),
              names(say("{} for " + word, setting.write(ref)) for ref, word in zip(moments, ("the mean", "the variance"), strict=False)),
              setting.write(uncensored(draw)))  # fmt: skip
    lines = []
    for ref in moments:
        value = setting.value(ref)
        if isinstance(value, Select):
            lines.append(
                setting.define(ref, value.args[1], remark=setting.writer.remark("if", value.args[0], setting.letters))
            )
            lines.append(setting.define(ref, value.args[2], remark=Word("otherwise")))
        else:
            lines.append(setting.define(ref, value))
    yield display(*lines)
    setting.summary.append(display(*lines))
