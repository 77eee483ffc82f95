"""Discrete latents along a chain, summed out by the scaled forward and backward recursions, in logarithms.

A latent that is read n rows back has its last n values in each row's joint state. A step drops the earliest of them.
"""

from __future__ import annotations

from dataclasses import replace

from sympy import Add, Expr, S, exp

from ....algebra.functions import IMPOSSIBLE, log
from ....algebra.nodes import (
    Both,
    First,
    Index,
    Last,
    LogSumExp,
    Next,
    Previous,
    Ref,
    Same,
    Select,
    Size,
    Var,
    free_indices,
    fresh,
)
from ...plates import array
from ...stage import Definition, Factors, Notation, Sentence, Solve, Step
from ..buckets import OUTER, Bucket, Declined, Elimination, Potential
from .enumeration import about_given, guesses

States = tuple[Index, ...]


def forward_backward(bucket: Bucket) -> Elimination | Declined:
    """The posterior of each row's joint state, γ, and of each pair of neighbouring ones, ξ."""
    if not bucket.latents[0].discrete or not bucket.sequential:
        return Declined()
    lags = [(latent, lag) for latent in bucket.latents for lag in reversed(range(latent.lagged or 1))]
    now, shifted = (tuple(latent.state(lag + back) for latent, lag in lags) for back in (0, 1))
    before = tuple(state for state in shifted if state not in now)
    newest = tuple(latent.state() for latent in bucket.latents)
    t, scale = bucket.place[-1], bucket.message

    def posteriors(suffix: str) -> tuple[Ref, Ref]:
        one = bucket.array(f"gamma{suffix}", *now, domain="probability")
        return one, bucket.array(f"xi{suffix}", *before, *now, domain="probability")

    joint = posteriors("")
    own = posteriors("_given") if bucket.given else joint
    factors = _factors(bucket, before, now)
    emission, start, move = (factor.target for factor in factors)
    ahead, forward, backward = (bucket.array(f"log_{name}", *now) for name in ("predicted", "alpha", "beta"))

    earlier = forward.xreplace({t: Previous(t), **dict(zip(now, shifted, strict=True))})
    onward = move + emission + backward
    swapped = {t: Next(t), **dict(zip(shifted + newest, now + before, strict=True))}
    filtering = (
        Definition(ahead, Select(First(t), start, LogSumExp.over(earlier + move, *before))),
        Definition(scale, LogSumExp.over(ahead + emission, *now)),
        Definition(forward, ahead + emission - scale),
    )
    smoothing = LogSumExp.over(onward.xreplace(swapped), *before) - scale.xreplace(swapped)
    has_evidence = factors[0].value != 0
    recursions = (
        Step(Sentence((_CHAIN if now == newest else _WITH_LAGS) + _EVIDENCE * has_evidence, (t,)), factors),
        Step(Sentence("The forward recursion predicts each row's state, and then filters it:"), filtering),
        Step(
            Sentence("The backward recursion starts from {the} last row:"),
            (Definition(backward, Select(Last(t), 0, smoothing)),),
        ),
        Step(Sentence(_TOGETHER, joint), (Definition(own[0], exp(forward + backward)),)),
    )
    pairs = Step(None, (Definition(own[1], Select(First(t), 0, exp(earlier + onward - scale))),))

    step, transition = _routine_arguments(bucket, before, now)
    kept = Var(f"recursions_{bucket.latents[0].var.name}", "posterior", (), "object").at()
    pairing = Solve("whole_of", (own[1],), (kept,), steps=(pairs,))
    if now != newest:
        transition, pairing = _between_joint_states(bucket, transition, pairing, shifted, now)
    else:
        pairing = replace(pairing, factors=Factors(kept, len(now), _guessed_pairs(bucket, before, now)))
    arguments = (step.target, transition.target, Var("first", "first", (t.dim,), "binary").at(t))
    options = (len(now), int(t in transition.target.positions))
    steps: list[Step | Solve] = [
        Solve("chain_states", (scale, own[0], kept), arguments, options, recursions, (step, transition)),
        pairing,
        Step(None, tuple(Definition(a, b * OUTER) for a, b in zip(joint, own, strict=True) if a != b)),
        *about_given(bucket),
    ]
    logged = {forward: "αaf", backward: "βBg", emission: "beε", scale: "cκC", ahead: "aϱf"}
    notation = {joint[0]: Notation("γΓρ"), joint[1]: Notation("ξΞζ", links=True)}
    notation |= {ref: Notation(letters, logged=True) for ref, letters in logged.items()}
    if not has_evidence:
        del notation[emission]
    path = tuple(map(bucket.array, ("steps", *(f"state{n}" for n in range(len(now))))))
    stage = bucket.stage(
        "chain",
        steps,
        notation,
        states=now,
        previous=before,
        posterior=joint[0],
        pairs=joint[1],
        path=Solve("chain_path", path, (*arguments, scale), options),
        summary=Sentence(_SUMMARY, (exp(forward), exp(backward), joint)),
    )
    return Elimination(stage, guesses(bucket, *joint))


_CHAIN = "The values of {names} form a Markov chain."
_EVIDENCE = " The evidence that row {0} gives for each state is"
_WITH_LAGS = (
    "Taken together with the earlier values that a row reads, the values of {names} form a Markov chain. Values from "
    "before a first row are never read, and are all as likely."
)
_TOGETHER = "Together they give the posterior of each state, {0:meaning}, and of each pair of neighbours, {1:meaning}:"
_SUMMARY = "Run the recursions for {0} forwards and {1} backwards, and form {2}."


def _guessed_pairs(bucket: Bucket, before: States, now: States) -> Solve:
    """A start takes a row's state and the one before to be independent."""
    sides = {"guess_before": before, "guess_now": now}
    guessed = (
        Definition(bucket.array(name, *states), *guesses(bucket, array(name, *states)).values())
        for name, states in sides.items()
    )
    return Solve.of("outer_products", f"guess_pairs_{bucket.latents[0].var.name}", guessed, len(now))


def _links(potential: Potential, before: States) -> bool:
    return not free_indices(potential.expr).isdisjoint(before)


def _on_first_row(row: Index, before: States) -> dict[Expr, Expr]:
    """The substitution for a sequence's first row. The state before it is never read, and is set to 0."""
    return {First(row): S.One, **dict.fromkeys(before, S.Zero)}


def _log_share(bucket: Bucket, now: States) -> Expr:
    """−Σ log K over the lagged states: on a first row they stand for no rows, and are taken as uniform."""
    return -Add(*(log(Size(state.dim)) for state in now if bucket.owners[state].lag_of(state)))


def _factors(bucket: Bucket, before: States, now: States) -> tuple[Definition, ...]:
    """The logs of the statements that read one row alone, and of the others on a first row and on a later one."""
    unread = tuple(state for state in now if bucket.owners[state].lag_of(state))
    row, linking = bucket.place[-1], {id(p.origin) for p in bucket.potentials if _links(p, before + unread)}

    def factor(name: str, states: States, links: bool, at: dict[Expr, Expr], rest: Expr = S.Zero) -> Definition:
        part = replace(bucket, potentials=tuple(p for p in bucket.potentials if (id(p.origin) in linking) == links))
        value = part.gathered(lambda p: p.expr.xreplace(at)) + rest
        target = bucket.array(name, *states, each=not links or row in free_indices(value))
        return Definition(target, value, replace(part.densities(), rest=rest, at=tuple(at.items())))

    return (
        factor("log_emission", now, False, {}),
        factor("log_start", now, True, _on_first_row(row, before), _log_share(bucket, now)),
        factor("log_move", before + now, True, {First(row): S.Zero}),
    )


def _routine_arguments(bucket: Bucket, before: States, now: States) -> tuple[Definition, Definition]:
    """The log potentials node[k, t] of one row's state, and pair[j, k, t] of two neighbouring ones.

    As few terms as possible go in the second, so that it often needs no axis of rows.
    """
    row = bucket.place[-1]
    first, start = First(row), _on_first_row(row, before)
    one = bucket.gathered(lambda p: first * p.expr.xreplace(start) if _links(p, before) else p.expr)
    one += first * _log_share(bucket, now)
    two = bucket.gathered(lambda p: p.expr.xreplace({first: S.Zero}) if _links(p, before) else S.Zero)
    transition = bucket.array("log_transition", *before, *now, each=row in free_indices(two))
    return Definition(bucket.array("log_step", *now), one), Definition(transition, two)


def _between_joint_states(
    bucket: Bucket, transition: Definition, pairing: Solve, shifted: States, now: States
) -> tuple[Definition, Solve]:
    """The routines take a move between any two joint states. It is impossible unless they agree where they overlap."""
    whole = tuple(fresh(state.dim) if state in now else state for state in shifted)
    agree = Both(*(Same(a, b) for a, b in zip(whole, shifted, strict=True)))
    moves = bucket.array("log_transition", *whole, *now, each=bucket.place[-1] in transition.target.positions)
    every = bucket.array("xi_joint", *whole, *now, domain="probability")
    possible = Definition(pairing.results[0], every.xreplace(dict(zip(whole, shifted, strict=True))))
    return (
        Definition(moves, Select(agree, transition.value, IMPOSSIBLE)),
        replace(pairing, results=(every,), prepared=(possible,)),
    )
