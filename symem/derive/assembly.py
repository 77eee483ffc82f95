"""From a checked model to its derivation: plan the E-step, form Q, and maximise it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from functools import partial

from sympy import Add, Dummy, Expr, Mul, S

from ..algebra.calculus import gradient, tangent
from ..algebra.functions import IMPOSSIBLE
from ..algebra.logs import expand_logs
from ..algebra.nodes import Both, Not, Var, Within, addends, total, variables
from ..algebra.products import Product, contracted, monomials, summed
from ..algebra.tidy import tidy
from ..model.checked import CheckedModel, Draw, Family
from ..model.states import with_states_listed
from ..runtime.domains.registry import DOMAINS
from ..runtime.schema import Fix
from .derivation import Derivation, Gaps, Stack, Update
from .estep.collapse import collapse_sums
from .estep.methods.counts import log_prior_masses
from .estep.planner import Planner
from .estep.posterior import Posterior
from .joint.barrier import log_slack
from .joint.censoring import Intervals
from .joint.jumps import check_no_jumps
from .joint.log_joint import expressions_of
from .joint.stacking import find_stacks, stacked
from .joint.support_bounds import bounded_priors
from .joint.terms import is_binary_dim, split
from .mstep.maximisation import maximise
from .mstep.signs import Signs
from .mstep.systems import entry_of
from .stage import Acceleration


def derive(model: CheckedModel, fixes: Iterable[Fix] = (), gaps: Gaps | None = None) -> Derivation:
    """EM for a model, with `fixes` beside its own, for data that have these `gaps`."""
    gaps = gaps or Gaps()
    model = with_states_listed(model, gaps.labelled)
    fixes = (*model.schema.fixes, *fixes)
    held = tuple(dict.fromkeys(model.variables[fix.param] for fix in fixes if all(at is None for at in fix.at)))
    declared = [var for var in model.variables.values() if var.role == "param" and var not in held]
    check_no_jumps(model, declared)
    stacks = find_stacks((expand_logs(e) for draw in model.draws for e in expressions_of(draw)), declared)
    stack_of = {member: stack.var for stack in stacks for member in stack.members}
    estimated = list(dict.fromkeys(stack_of.get(var, var) for var in declared))

    posterior = Planner(model, gaps, stacks).plan(Posterior)
    joint, log_prior = posterior.joint, _log_prior(model, stacks, posterior.joint.families)
    terms = [term for term in joint.terms if not variables(term.body).isdisjoint(estimated)]
    sums = {id(term): posterior.over_data(term.expr, term.place) for term in terms if term.in_q or term.in_score}
    in_q, in_score = [t for t in terms if t.in_q], [t for t in terms if (t.in_q if t.in_score is None else t.in_score)]
    q, scored = (_holding(Add(log_prior, *(sums[id(term)] for term in own)), estimated) for own in (in_q, in_score))
    needs = Add(*(posterior.over_data(term.expr, term.place) for term in joint.needs))
    barrier = Add(
        *(total(posterior.plates.weight(t.place) * t.expr, *joint.states_in(t.expr), *t.place) for t in joint.barriers)
    )
    prior_bounded = set()
    for prior, branch in bounded_priors(model):
        barrier += total(stacked(branch.guard * log_slack(branch.support), stacks), *prior.plates)
        prior_bounded.add(stack_of.get(prior.var, prior.var))
    pinned = [var for var in estimated if any(term.constrains and var in variables(term.body) for term in terms)]
    _check_all_matter(model, q, [var for var in estimated if var not in pinned])

    normalised = {
        ref.var: tuple(axis for axis, index in enumerate(ref.positions) if index in joint.states)
        for stage in posterior.stages
        if (ref := stage.posterior) is not None
    }
    tidied = partial(tidy, normalised=normalised, is_binary=partial(is_binary_dim, schema=model.schema))
    partly_fixed = {stack_of.get(var, var) for var in (model.variables[fix.param] for fix in fixes)}
    movable = [var for var in estimated if var not in pinned]
    steps = maximise(q, needs, barrier, movable, partly_fixed, prior_bounded, tidied, Signs(model.schema))
    if entries := tuple(map(entry_of, pinned)):
        steps += (Update("likelihood", entries, tuple(gradient(scored, entry) for entry in entries)),)
    return Derivation(
        model=model,
        gaps=gaps,
        stages=posterior.stages,
        definitions=posterior.definitions(),
        states={state: latent.var for state, latent in joint.states.items()},
        evidence=posterior.evidence(),
        log_prior=log_prior,
        q=q,
        scored=None if scored == q else scored,
        stacks=stacks,
        steps=steps,
        fixes=fixes,
        held=held,
        acceleration=_acceleration(posterior, q, log_prior, steps, set(estimated) - partly_fixed),
        quadratic=joint.is_quadratic(),
        draws=tuple(joint.draws),
        local=joint.local,
        seeds=posterior.seeds(),
        summaries=tuple(map(posterior.summary, joint.latents)),
        collapse_sums=tuple(collapse_sums(posterior, estimated, {fix.param for fix in fixes})),
        families=joint.families,
        counts={one.var.name: log_prior_masses(joint, one) for one in joint.latents if one.is_count},
    )


def _holding(expr: Expr, params: Collection[Var]) -> Expr:
    return Add(*(term for term in addends(expr) if not variables(term).isdisjoint(params)))


def _acceleration(
    posterior: Posterior, q: Expr, log_prior: Expr, steps: Sequence[Update], free: Collection[Var]
) -> Acceleration | None:
    """The moves of the posterior that speed up EM, for parameters whose updates are sure to keep what a move gains."""
    plan, draws, with_prior = posterior.plan, posterior.joint.draws, variables(log_prior)
    if len(plan.steps) != 1 or plan.steps[0].accelerate is None or any(step.bound for step in steps):
        return None
    updates = (update for step in steps for update in (step, *step.profiled) if update.rule == "linear")
    blocks = [[entry.var for entry in update.entries] for update in updates]
    every = {var for block in blocks for var in block}
    first = (block for block in blocks if variables(_holding(q, block)) & every <= set(block))
    linear = [var for block in first for var in block if DOMAINS[var.domain].is_unconstrained and var not in with_prior]
    readers = Counter(var for draw in draws for var in frozenset().union(*map(variables, expressions_of(draw))))
    scales = {var for var in free if DOMAINS[var.domain].is_scale and readers[var] == 1 and var not in with_prior}
    return plan.steps[0].accelerate([p for p in plan.potentials if isinstance(p.origin, Draw)], linear, scales)


def _log_prior(model: CheckedModel, stacks: tuple[Stack, ...], families: dict[str, Family]) -> Expr:
    terms = []
    for prior in model.priors:
        for branch in prior.branches:
            valid = Both(branch.support, *(need for need, _ in branch.needs))
            pieces = [
                (Both(branch.guard, Within(valid)), S(branch.log_density)),
                (Both(branch.guard, Not(valid)), IMPOSSIBLE),
            ]
            if prior.truncation and branch.family is not None:
                families[branch.name], intervals = branch.family, Intervals(prior, branch)
                pieces += [(Both(branch.guard, where), -body) for where, body in intervals.log_terms(intervals.kept)]
            for guards, body in (term for piece in pieces for term in split(*piece, model.schema, stacks)):
                guarded = Mul(stacked(Mul(*guards), stacks), body)
                terms += [contracted(Product(over=prior.plates) * term) for term in monomials(guarded)]
    return summed(terms)


def _check_all_matter(model: CheckedModel, q: Expr, estimated: Iterable[Var]) -> None:
    for var in estimated:
        if all(tangent(term, [var], lambda _: Dummy()) == 0 for term in addends(q) if var in variables(term)):
            spans = [draw.span for draw in model.draws if any(var in variables(e) for e in expressions_of(draw))]
            raise model.source.error(
                f"'{var.name}' cannot be estimated: the likelihood's derivative in it is 0", *spans
            )
