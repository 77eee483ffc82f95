"""A bound on the mean of the logarithm of a sum of latents: log Σ tⱼ ≥ Σ sⱼ (log tⱼ − log sⱼ), for any shares s.

The shares are one more factor of q, and the best are sⱼ ∝ exp E log tⱼ. For a Poisson rate, they split each count
among the terms of the sum. What is left is linear in each log tⱼ, and so is conjugate where a single term would be.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from sympy import Add, Expr, Mul, Tuple, exp

from ....algebra.functions import log
from ....algebra.logs import log_of
from ....algebra.nodes import (
    Index,
    LogSumExp,
    Ref,
    Total,
    addends,
    free_indices,
    has_role,
    map_arguments,
    total,
    variables,
)
from ....algebra.products import monomials, products
from ...joint.log_joint import Joint
from ...joint.terms import Term
from ...mstep.signs import Signs
from ...plates import Place, array
from ...stage import MEAN_FIELD, Definition, Densities, Notation, Sentence, Stage, Step
from ..buckets import Elimination

_BOUND = (
    "The mean of {0} has no closed form. But for any shares that add up to 1, by Jensen's inequality, it is at least "
    "the mean of"
)
_BEST = "which takes its place in the bound and in {Q}. The shares that make it largest are"


@dataclass(frozen=True)
class Part:
    """A term of the sum, for each value of the indices that it runs `over`; its share, and the mean of its log."""

    term: Expr
    over: tuple[Index, ...]
    share: Ref
    logit: Ref


@dataclass(frozen=True)
class Split:
    """One sum, at each member of a place and for each of the `given` states."""

    whole: Expr
    place: Place
    given: tuple[Index, ...]
    parts: tuple[Part, ...]

    @property
    def log_normaliser(self) -> Expr:
        """log Σ exp E log t."""
        if len(self.parts) == 1:
            return LogSumExp.over(self.parts[0].logit, *self.parts[0].over)
        return log(Add(*(total(exp(part.logit), *part.over) for part in self.parts)))

    def elimination(self, mean: Callable[[Expr, Place], Expr], guess: Callable[[Expr, Place], Expr]) -> Elimination:
        """The stage that finds the shares. `mean` averages an expression, and `guess` puts a start's latents in it."""
        logits = [Definition(part.logit, mean(log_of(part.term), self.place)) for part in self.parts]
        shares = [Definition(part.share, exp(part.logit - self.log_normaliser)) for part in self.parts]
        lower = Add(*(total(part.share * (log(part.term) - log(part.share)), *part.over) for part in self.parts))
        steps = (Step(Sentence(_BOUND, (log(self.whole),)), formula=lower), Step(Sentence(_BEST), (*logits, *shares)))
        notation = {part.share: Notation("sϖςω") for part in self.parts}
        notation |= {part.logit: Notation("fgφF", logged=True) for part in self.parts}
        stage = Stage("split", (), self.place, self.given, steps, notation, Densities((), ()), approximation=MEAN_FIELD)
        guessed = {
            part.logit: guess(
                Add(*(one for one in addends(log_of(part.term)) if not has_role(one, "param"))), self.place
            )
            for part in self.parts
        }
        sizes = Add(*(total(exp(guessed[part.logit]), *part.over) for part in self.parts))
        return Elimination(stage, {part.share: exp(guessed[part.logit]) / sizes for part in self.parts})


def split_sums(joint: Joint) -> tuple[list[Term], list[Split]]:
    """The terms of the log joint with each sum that can be split so, and those sums."""
    signs, splits, terms = Signs(joint.model.schema), dict[tuple[Expr, Place], Split](), []
    summands = (replace(term, body=_without_differences(term.body, signs)) for term in joint.terms)
    for term in (part for whole in summands for part in _with_unit_sums(whole, joint)):
        if not _has_logged_sum(term.body):
            terms.append(term)
            continue
        for product in products(term.body, _has_logged_sum):
            logs, weights = product.split(_has_logged_sum)
            whole = logs[0].args[0] if len(logs) == 1 and isinstance(logs[0], log) else None
            rises = signs.of(product.coefficient, (*term.guards, *weights)) > 0
            if whole is None or not rises or not signs.is_nonnegative(whole):
                terms.append(replace(term, body=product.expr))
                continue
            key, weight, over = (whole, term.place), product.having(weights, ()).expr, product.over
            split = splits[key] = splits.get(key) or _split(joint, whole, term.place, len(splits))
            for part in split.parts:
                for piece in monomials(log_of(part.term)):
                    terms.append(replace(term, body=total(weight * total(part.share * piece.expr, *part.over), *over)))
                entropy = -weight * total(part.share * (part.logit - split.log_normaliser), *part.over)
                terms.append(replace(term, body=total(entropy, *over), branch=None, in_q=False))
    return terms, list(splits.values())


def _without_differences(expr: Expr, signs: Signs) -> Expr:
    """With log(1 − Σ wₖ pₖ) as log Σ wₖ (1 − pₖ), for a simplex w, where that holds latents."""
    if isinstance(expr, log) and expr.has(Total) and has_role(expr, "unknown"):
        return log(signs.without_differences(expr.args[0], ()))
    return map_arguments(expr, partial(_without_differences, signs=signs))


def _with_unit_sums(term: Term, joint: Joint) -> Iterator[Term]:
    """Σ p[j] = 1 for a simplex p. So the total of some Poisson rates is free of how it is shared among them."""
    if not any(var.domain == "simplex" for var in variables(term.body)):
        yield term
        return
    held = variables(term.expr) | free_indices(term.expr)
    own = {i for latent in joint.latents if held & {*latent.states, *latent.unknowns} for i in latent.place}
    for product in monomials(term.body):
        place = term.place
        for p in (
            f
            for f in product.factors
            if isinstance(f, Ref) and f.var.domain == "simplex" and has_role(f, "param", "unknown")
        ):
            j, rest = p.positions[-1], [factor for factor in product.factors if factor is not p]
            if j in {*product.over, *place[:-1]} - own - free_indices(Tuple(*rest, *term.guards, *p.positions[:-1])):
                product = product.having(rest, tuple(index for index in product.over if index != j))
                place = tuple(index for index in place if index != j)
        yield replace(term, place=place, body=product.expr)


def _has_logged_sum(expr: Expr) -> bool:
    sums = (node.args[0] for node in expr.atoms(log) if node.args[0].is_Add or isinstance(node.args[0], Total))
    return any(has_role(one, "unknown", "before") and not _is_difference(one) for one in sums)


def _is_difference(expr: Expr) -> bool:
    """As 1 − p is, whose logarithm is a statistic of the Beta."""
    return any(term.as_coeff_Mul()[0] < 0 for term in addends(expr))


def _terms_of(whole: Expr) -> Iterator[tuple[Expr, tuple[Index, ...]]]:
    for product in products(whole, lambda part: has_role(part, "unknown", "before")):
        yield Mul(product.coefficient, *product.factors), product.over


def _split(joint: Joint, whole: Expr, place: Place, number: int) -> Split:
    given = joint.states_in(whole)
    further = tuple(sorted(free_indices(whole) - {*given, *place}, key=str))
    parts = []
    for n, (term, over) in enumerate(_terms_of(whole)):
        axes = (*given, *place[:-1], *further, *over, place[-1])
        share = array(f"share{number}_{n}", *axes, domain="probability")
        parts.append(Part(term, over, share, array(f"logit{number}_{n}", *axes)))
    return Split(whole, place, given, tuple(parts))
