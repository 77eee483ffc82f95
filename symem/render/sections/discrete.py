"""Stages that sum over states: Bayes' rule in a row or group, at quadrature nodes, and along a chain."""

from __future__ import annotations

from collections.abc import Iterator

from sympy import Expr, Mul, S, exp

from ...algebra.nodes import First, Not, Previous, Ref, free_indices, map_arguments, parts_of, total
from ..document import Block, Paragraph, display, line, names, say
from ..formulas.boxes import EQUALS, ONE, Box, Fraction, added, row
from ..formulas.rewriting import Density, Each
from .setting import Setting

_LONGEST_RATIO = 40  # nodes


def enumeration(setting: Setting) -> Iterator[Block]:
    stage = setting.stage
    (posterior,), (message,) = stage.arrays["posterior"], stage.arrays["message"]
    joint, outer = _joint(setting), _outer(setting, posterior)
    binary = setting.symbols.array(posterior.var).binary
    if binary:
        posterior = posterior.xreplace({stage.states[0]: S.One})
        events = [row(setting.latent(stage.latents[0]), EQUALS, ONE)]
    else:
        events = setting.events(stage.given + stage.states)
    if stage.kind == "quadrature":
        yield from _nodes(setting)
    else:
        meaning = row(setting.write(posterior), EQUALS, setting.posterior(*events))
        yield say("By Bayes' rule, the responsibility {} is", meaning)
    if binary:
        on, off = (_evaluated(joint.xreplace({stage.states[0]: S(n)})) for n in (1, 0))
        terms = [setting.write(term) for term in (on, off)]
        lines = [line(setting.write(posterior), "=", Fraction(terms[0], added((False, term) for term in terms)))]
    elif _is_simple(joint) and outer == 1 and not setting.passes_on:
        lines = [setting.define(posterior, joint / total(joint, *stage.states))]
    else:
        weight = setting.made_up("joint", *stage.states)
        sums = [setting.define(exp(message), total(weight, *stage.states))] if setting.passes_on else []
        normaliser = exp(message) if sums else total(weight, *stage.states)
        lines = [setting.define(posterior, outer * weight / normaliser), setting.define(weight, joint), *sums]
    if binary and setting.passes_on:
        lines.append(setting.define(exp(message), on + off))
    yield display(*lines)
    setting.summary.append(display(*lines))
    if outer != 1:
        yield _given(setting, outer)


def _given(setting: Setting, outer: Expr) -> Paragraph:
    latents = dict.fromkeys(setting.derivation.states[state] for state in setting.stage.given)
    given = names(setting.symbols.user(var.name) for var in latents)
    return say("The factor {} is the posterior of {}, which is found below.", setting.write(outer), given)


def _is_simple(joint: Expr) -> bool:
    """Whether a product reads well above and below the line of a fraction."""
    tall = any(isinstance(f, Each) or (f.is_Pow and f.exp.is_negative) for f in Mul.make_args(joint))
    return not tall and sum(1 for _ in parts_of(joint)) <= _LONGEST_RATIO


def _nodes(setting: Setting) -> Iterator[Block]:
    stage = setting.stage
    latent, (event,) = setting.latent(stage.latents[0]), setting.events(stage.states)
    weights = setting.write(exp(stage.arrays["log_weights"][0]))
    jacobian = ", which include the change of scale" * (stage.latents[0].domain != "real" and setting.by_name)
    nodes, posterior = setting.name(stage.arrays["nodes"][0]), setting.write(stage.arrays["posterior"][0])
    yield say(
        "The posterior of {} has no closed form, so this E-step is approximate. Adaptive Gauss–Hermite quadrature puts "
        "nodes {} round its mode, with weights {}{}. They then act as the states of a discrete latent, and {} is the "
        "posterior probability that {}:",
        *(latent, nodes, weights, jacobian, posterior, names([*setting.events(stage.given), event])),
    )
    setting.summary.append(say("Place the nodes {} and weights {}.", nodes, weights))


def _joint(setting: Setting) -> Expr:
    """The joint density of the states and the data that bear on them, up to a factor that is free of the states."""
    stage = setting.stage
    weights = exp(stage.arrays["log_weights"][0]) if stage.kind == "quadrature" else S.One
    if setting.by_name:
        return Mul(weights, *map(setting.density, setting.own_draws), setting.messages())
    potential = setting.value(stage.arrays["potential"][0])
    if stage.kind == "quadrature":
        potential = setting.value(potential - stage.arrays["log_weights"][0])
    return weights * exp(potential)


def _outer(setting: Setting, posterior: Ref) -> Expr:
    """The posterior of the stage's given states, by which its own conditional one is multiplied."""
    if not setting.stage.given:
        return S.One
    own = set(setting.stage.states)
    return Mul(*(factor for factor in Mul.make_args(setting.value(posterior)) if own.isdisjoint(free_indices(factor))))


def _evaluated(expr: Expr) -> Expr:
    """With Bernoulli(1 | p) as p, and Bernoulli(0 | p) as 1 - p."""
    if isinstance(expr, Density) and expr.args[0].name == "Bernoulli" and expr.args[1].is_Integer:
        return expr.args[2] if expr.args[1] == 1 else 1 - expr.args[2]
    return map_arguments(expr, _evaluated)


def chain(setting: Setting) -> Iterator[Block]:
    stage, t = setting.stage, setting.plate
    (posterior,), (pairs,), (message,) = (stage.arrays[meaning] for meaning in ("posterior", "pairs", "message"))
    start, transition, emission = _chain_factors(setting)
    forward, backward, emitted = (
        setting.made_up(meaning, *stage.states) for meaning in ("forward", "backward", "emission")
    )
    before = {t: Previous(t), **dict(zip(stage.states, stage.previous, strict=True))}
    scale, outer = exp(message), _outer(setting, posterior)

    def when(condition: Expr) -> Box:
        return setting.writer.remark("if", condition, setting.letters)

    yield say(
        "The values of {} form a Markov chain. The evidence that row {} gives for each state is",
        names(setting.symbols.user(var.name) for var in stage.latents),
        setting.letters[t],
    )
    yield display(setting.define(emitted, emission))
    yield say("The forward recursion filters, where {} makes each row's values sum to 1:", setting.write(scale))
    arriving = total(forward.xreplace(before) * transition, *stage.previous)
    yield display(
        setting.define(forward, emitted * start / scale, remark=when(First(t))),
        setting.define(forward, emitted * arriving / scale, remark=when(Not(First(t)))),
    )
    last = "each sequence's" if setting.writer.schema.by else "the"
    yield say(
        "The backward recursion starts from {} on " + last + " last row:", row(setting.write(backward), EQUALS, ONE)
    )
    onward = transition * emitted * backward
    yield display(setting.define(backward.xreplace(before), total(onward, *stage.states) / scale))
    now, given = setting.events(stage.states), setting.events(stage.given)
    yield say("Together they give the posterior of each state, and of each pair of neighbouring states:")
    one, two = setting.posterior(*given, *now), setting.posterior(*given, *setting.events(stage.previous, True), *now)
    yield display(
        line(setting.write(posterior), "=", one, "=", setting.write(outer * forward * backward)),
        line(setting.write(pairs), "=", two, "=", setting.write(outer * forward.xreplace(before) * onward / scale)),
    )
    if outer != 1:
        yield _given(setting, outer)
    arrays = map(setting.write, (forward, backward, posterior, pairs))
    setting.summary.append(say("Run the recursions for {} forwards and {} backwards, and form {} and {}.", *arrays))


def _chain_factors(setting: Setting) -> tuple[Expr, Expr, Expr]:
    """The first row's own factor, the factor that links two rows, and the factor that every row has."""
    stage, first = setting.stage, First(setting.plate)
    if not setting.by_name:
        return (
            S.One,
            exp(setting.value(stage.arrays["transition"][0])),
            exp(setting.value(stage.arrays["potential"][0])),
        )
    densities = [setting.density(draw) for draw in setting.own_draws]
    linking = Mul(*(one for one in densities if not free_indices(one).isdisjoint(stage.previous)))
    emission = Mul(*(one for one in densities if free_indices(one).isdisjoint(stage.previous)), setting.messages())
    return linking.xreplace({first: S.One}), linking.xreplace({first: S.Zero}), emission
