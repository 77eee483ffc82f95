"""One sweep over the factors of q, and the bound after it.

The best factor given the others is proportional to exp(φ), where φ is the log joint averaged over them. So any method
can find it, as if φ were the log joint. Its message log Z then gives its entropy, log Z − E φ, and the bound is the
mean of the log joint plus the entropies. A factor reads those before it as they now are, and those after it as they
were: through arrays of role `carried`, which are all that one sweep hands to the next.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from sympy import Expr, S

from ....algebra.nodes import Var, replace_entries, variables
from ....algebra.products import summed
from ...joint.log_joint import Joint
from ...plates import Place
from ...stage import MEAN_FIELD, Definition, Sentence, Solve, Stage, Step, carried
from ..averaging import Averaging, NoClosedForm
from ..buckets import Bucket, Declined, Elimination, Method, Potential
from .factors import factors_of, holds
from .log_sums import Split, split_sums
from .routes import in_turn, is_tied, rerouted, with_other_routes

# A method speaks of the exact posterior. Here the same equations give a factor of q.
_REWORDED = (
    ("By Bayes' rule, the responsibility", "The latent is discrete, so its factor is the table of"),
    ("} is given by", "}, with"),
    ("under it, {Q} needs", "under it, {Q} and the other factors need"),
    (", which are all that {Q} needs,", ""),
    (", which are all that {Q} needs", ""),
    ("log joint", "averaged log joint"),
    ("posterior of each", "probability of each"),
    ("posterior", "factor"),
)


@dataclass(frozen=True)
class Sweep:
    """The `steps` in the order of their updates, and `potentials` that hold no latent and add up to the bound."""

    steps: list[Elimination]
    potentials: list[Potential]


def mean_field(joint: Joint, methods: Sequence[Method]) -> Sweep | Declined:
    """A factor from one of `methods` for every latent. The joint's terms become those of the bound."""
    joint.terms, splits = split_sums(joint)
    terms = (term for term in (*joint.terms, *joint.needs) if term.in_likelihood)
    potentials = [Potential(t.place, t.expr, frozenset(joint.states_in(t.expr)), t.draw) for t in terms]
    buckets = factors_of(joint, [latent for latent in joint.latents if not latent.unread], potentials)
    found: dict[int, Elimination] = {}
    shapes = None
    try:
        # A factor's arrays may have more axes once those of the others are known, so go round until none changes.
        while shapes != (shapes := [set(step.stage.definitions) for step in found.values()]) or not found:
            for n, bucket in enumerate(buckets):
                step = _factor(joint, bucket, methods, {m: one for m, one in found.items() if m != n}, n)
                if isinstance(step, Declined):
                    return step
                found[n] = step
        factors = list(found.values())
        steps = [*(_shares(joint, split, factors) for split in splits), *factors]
        bound = list(_bound(joint, potentials, buckets, factors))
    except NoClosedForm as error:
        return Declined(f"a term has no mean in closed form over '{error.held[0].var.name}'")
    read = frozenset().union(*(_read_by(step.stage) for step in steps))
    return Sweep([replace(step, stage=_as_factor(step.stage, read)) for step in steps], bound)


def _as_they_were(steps: Sequence[Elimination]) -> dict[Var, Var]:
    return {ref.var: carried(ref).var for step in steps for ref in step.stage.arrays}


def _factor(
    joint: Joint, bucket: Bucket, methods: Sequence[Method], others: Mapping[int, Elimination], turn: int
) -> Elimination | Declined:
    """The update of one factor. Any latents that neither it nor the `others` have stand as constants."""
    averaging, older = Averaging(joint, list(others.values())), _as_they_were([others[m] for m in others if m > turn])
    own = frozenset(state for latent in bucket.latents for state in latent.states)
    potentials = (
        replace(p, expr=summed(averaging.expected(p.expr, p.place)).xreplace(older), states=p.states & own)
        for p in bucket.potentials
    )
    bucket = rerouted(replace(bucket, potentials=tuple(potentials)))
    for method in [in_turn] if is_tied(bucket) else methods:
        step = method(bucket)
        if not isinstance(step, Declined):
            return with_other_routes(step, bucket)
    return step if is_tied(bucket) else Declined(f"{bucket.names} is not conjugate even given the other latents")


def _shares(joint: Joint, split: Split, factors: Sequence[Elimination]) -> Elimination:
    averaging, older = Averaging(joint, factors), _as_they_were(factors)
    seeds = {ref.var: Definition(ref, guess).at for step in factors for ref, guess in step.seeds.items()}

    def mean(expr: Expr, place: Place) -> Expr:
        return averaging.integrated(expr, place).xreplace(older)

    return split.elimination(mean, lambda expr, place: replace_entries(averaging.integrated(expr, place), seeds))


def _bound(
    joint: Joint, potentials: Sequence[Potential], buckets: Sequence[Bucket], factors: Sequence[Elimination]
) -> Iterator[Potential]:
    """The terms of the bound, E log p + Σ H(q).

    A factor's message is its entropy plus the mean of its potentials, under q as it was at that factor's update. So
    those means are subtracted, and each potential's mean under the final q is added once.
    """
    averaging = Averaging(joint, factors)
    for bucket, step in zip(buckets, factors, strict=True):
        yield Potential(bucket.place, S(step.stage.message), frozenset(), S(step.stage.message))
    for potential in potentials:
        holders = [n for n, bucket in enumerate(buckets) if holds(potential, bucket.latents)]
        counted = [n for n in holders if not factors[n].entropy_only]
        if len(holders) == len(counted) == 1:
            continue
        mean = summed(averaging.expected(potential.expr, potential.place))
        at_turns = (mean.xreplace(_as_they_were(factors[n + 1 :])) for n in counted)
        yield replace(potential, expr=mean - sum(at_turns), states=frozenset())


def _read_by(stage: Stage) -> frozenset[Var]:
    items = stage.definitions.values()
    parts = (part for item in items for part in (item.arguments if isinstance(item, Solve) else [S(item.value)]))
    return frozenset().union(*map(variables, parts))


def _as_factor(stage: Stage, read: frozenset[Var]) -> Stage:
    def reworded(sentence: Sentence | None) -> Sentence | None:
        for exact, approximate in _REWORDED if sentence else ():
            sentence = sentence and replace(sentence, text=sentence.text.replace(exact, approximate))
        return sentence

    def changed(step: Step) -> Step:
        equations = tuple(replace(one, densities=None) for one in step.equations)
        return replace(step, sentence=reworded(step.sentence), equations=equations)

    steps = (
        replace(s, steps=tuple(map(changed, s.steps))) if isinstance(s, Solve) else changed(s) for s in stage.steps
    )
    kept = tuple(ref for ref in stage.arrays if carried(ref).var in read)
    return replace(stage, steps=tuple(steps), approximation=MEAN_FIELD, carried=kept)
