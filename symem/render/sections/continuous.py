"""Stages that integrate exactly: Gaussian latents, conjugate latents and censored values."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import product as pairs_of

from sympy import Mul, exp

from ...algebra.nodes import Ref, Select, Var, variables
from ...derive.derivation import Solution
from ..document import Block, Line, Paragraph, display, line, names, say
from ..formulas.boxes import (
    HALF,
    Fenced,
    Glyph,
    Word,
    applied,
    call,
    inverted,
    row,
    times,
)
from .densities import uncensored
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


def left_over(setting: Setting) -> Iterator[Block]:
    """What a stage leaves for the later ones."""
    if not setting.passes_on:
        return
    (message,) = setting.stage.arrays["message"]
    value = line(setting.write(message), "=", setting.write(setting.value(message)))
    yield say("Integrating it out leaves the factor {}, where", setting.write(exp(message)))
    if setting.stage.kind == "conjugate":
        yield display(value)
        return
    solution = setting.derivation.definitions[setting.stage.arrays["mean"][0].var]
    assert isinstance(solution, Solution)
    volume, circle = setting.write(solution.results[0]), row(Glyph("2"), setting.writer.glossary.symbol("pi"))
    if setting.stage.kind == "gaussian":
        determinant = Fenced(times(circle, setting.whole("covariance")), "||")
        yield display(value, line(volume, "=", times(HALF, applied("log", determinant))))
    else:
        yield display(value)
        words = "Over a sequence, the terms {} add up to half the log-determinant of {} times its posterior covariance."
        yield say(words, volume, circle)


def gaussian(setting: Setting) -> Iterator[Block]:
    stage = setting.stage
    latents = names(_gaussian_name(setting, var) for var in stage.latents)
    mean, covariance, precision, shift = (setting.whole(m) for m in ("mean", "covariance", "precision", "shift"))
    if _has_bayes_rule(setting):
        yield say("By Bayes' rule,")
        yield display(_proportional(setting))
    yield say(
        "The log joint is quadratic in {}, so the posterior is Gaussian. Its precision {} is minus the Hessian, "
        "and {} is the gradient at 0:",
        latents,
        precision,
        shift,
    )
    information = _defined(setting, (*_upper(stage.arrays["precision"], len(stage.latents)), *stage.arrays["shift"]))
    yield display(*information)
    if any(var.role != "latent" for var in stage.latents):
        yield say("In these a missing cell counts as 0, and a filled one has a standard normal that nothing reads.")
    lead = "With these blocks put together, the" if len(stage.latents) > 1 else "The"
    yield say("{} posterior's covariance and mean, which are all that {} needs, are", lead, setting.theory.objective)
    moments = [line(covariance, "=", inverted(precision)), line(mean, "=", times(covariance, shift, tight=True))]
    yield display(*moments)
    filled = list(_filled(setting))
    if filled:
        yield say("So the row with its missing cells filled in has the mean and covariance")
        yield display(*filled)
    yield from left_over(setting)
    setting.summary.append(display(*information, *moments, *filled))


def _gaussian_name(setting: Setting, var: Var) -> Paragraph:
    return say("{}" if var.role == "latent" else "the missing cells of {}", setting.latent(var))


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
    yield from left_over(setting)
    setting.summary.append(display(*lines, *_defined(setting, needed)))


def _is_read(setting: Setting, var: Var) -> bool:
    return var in variables(setting.derivation.q)


def truncation(setting: Setting) -> Iterator[Block]:
    stage, (draw,) = setting.stage, setting.stage.draws
    moments = [refs[0] for refs in stage.arrays.values()]
    true = setting.write(uncensored(draw))
    meanings = zip(moments, ("mean", "variance"), strict=False)
    yield say(
        "Where it is censored, the posterior of {} is {}, truncated at {}. All that {} needs of it is {}:",
        *(true, Word(stage.family), setting.write(draw.target), setting.theory.objective),
        names(say("its {} {}", meaning, setting.write(ref)) for ref, meaning in meanings),
    )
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
