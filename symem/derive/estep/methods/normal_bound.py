"""Real latents with terms that are not quadratic, by the best normal q (Opper and Archambeau, 2009).

Each such term f must read them through one linear predictor η. The best q is then the exact posterior of a log joint in
which bη − wη²/2 stands for f, with w = −E f″ and b = E f′ + w E η. So any Gaussian method finds q from b and w, and
the E-step repeats the two until they agree.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from sympy import Expr, Function, S

from ....algebra.calculus import degree
from ....algebra.nodes import Previous, Ref, Var, has_role, replace_entries, variables
from ...joint.latents import Latent
from ...plates import Place, array
from ...stage import NORMAL, Definition, Notation, Sentence, Solve, Step
from ..buckets import Bucket, Declined, Elimination, Potential
from .coupled import coupled_gaussian
from .gaussian import gaussian
from .kalman import kalman
from .predictors import (
    ABSCISSAE,
    ETA,
    NODE,
    WEIGHTS,
    Predictor,
    collected,
    mean_of_slope,
    normal_mean,
    slope_of,
    standard_rule,
)

NEEDS_PREDICTOR = "each term that is not quadratic were a smooth function of one linear predictor"
_PLAIN_NODES = 61  # for a script that cannot choose their number

_FAMILY = (
    "The posterior of {names} has no closed form. Take {q} to be the normal, with a full covariance, that gives the "
    "highest bound. The terms of the log joint that are not quadratic read the latents only through a linear predictor:"
)
_STATIONARY = (
    "Under {q} each {0} is normal, with a mean {1} and a variance {2}. The slope of the mean of {3} is the mean of its "
    "first derivative in the one, and half that of its second in the other. So where the bound is stationary, {q} is "
    "the exact posterior of a log joint in which each such term has been replaced by"
)
_REPLACED = "Make that replacement, for any {0} and {1}."
_VOLUME = "The entropy of {q} follows from its volume:"
_MOMENTS = "Each predictor then has the mean and variance"
_RULE = (
    "A mean that has no closed form is a sum over equally spaced nodes {0} between −7 and 7. By Stein's identity, that "
    "of a second derivative needs only the first. The nodes' weights are"
)
_SETTLED = "At the best {q}, {0} is minus the mean of the second derivative, and {1} follows from that of the first:"
_BOUND = (
    "The E-step repeats these equations until they settle. A step in {0} and {1} is a natural gradient step, and is "
    "shortened until it raises this part of the bound:"
)


@dataclass(frozen=True)
class Site:
    """The sum of some potentials, as a `function` of one predictor for each member of their place."""

    predictor: Predictor
    potentials: tuple[Potential, ...]
    function: Expr

    @property
    def place(self) -> Place:
        return self.potentials[0].place


class SiteArrays:
    """The arrays of a site, which have an entry for each member of its place."""

    def __init__(self, bucket: Bucket, site: Site, number: int) -> None:
        def named(meaning: str) -> Ref:
            name = f"{meaning}{number or ''}_{bucket.latents[0].var.name}"
            return array(name, *bucket.given, *bucket.plates.members(site.place))

        self.site = site
        self.predictor, self.term, self.steepness = named("predictor"), named("term"), named("steepness")
        self.mean, self.variance = named("predictor_mean"), named("predictor_variance")
        self.shift, self.weight = named("site_shift"), named("site_weight")
        self.slope, self.curvature = named("mean_slope"), named("mean_curvature")

    def surrogate(self, predictor: Expr) -> Expr:
        return self.shift * predictor - self.weight * predictor**2 / 2

    def averaged(self, order: int) -> Expr:
        """The mean of the site's function, or of its first or second derivative."""
        function = collected(slope_of(self.site.function)) if order else self.site.function
        return (mean_of_slope if order == 2 else normal_mean)(function, self.mean, self.variance)

    def notation(self, tag: str) -> dict[Ref, Notation]:
        letters = {self.predictor: "ηζχ", self.term: "fgF", self.mean: "μνχ", self.variance: "vsτ"}
        letters |= {self.weight: "wWc", self.shift: "bgc"}
        return {ref: Notation(stems, tag=tag) for ref, stems in letters.items()}


def normal_bound(bucket: Bucket) -> Elimination | Declined:
    """The stage of a Gaussian method, inside an iteration over each site's b and w."""
    if any(latent.enumerated or latent.unknown().domain != "real" for latent in bucket.latents):
        return Declined(f"{bucket.names} are not all real")
    sites = _sites(bucket)
    if not sites:
        return Declined(f"a normal q for {bucket.names} would serve only if {NEEDS_PREDICTOR}")
    arrays = [SiteArrays(bucket, site, n) for n, site in enumerate(sites)]
    exact = [p for p in bucket.potentials if all(p is not other for site in sites for other in site.potentials)]
    surrogates = [replace(one.site.potentials[0], expr=one.surrogate(one.site.predictor.value)) for one in arrays]
    quadratic = replace(bucket, potentials=(*exact, *surrogates), averaged=True)
    inner = (coupled_gaussian if bucket.is_coupled else kalman if bucket.sequential else gaussian)(quadratic)
    return inner if isinstance(inner, Declined) else _Bound(bucket, inner, arrays).elimination()


def _unknowns(bucket: Bucket) -> frozenset[Var]:
    return frozenset(var for latent in bucket.latents for var in latent.unknowns)


def _sites(bucket: Bucket) -> list[Site]:
    """One for each predictor of each statement, or none if some term has no predictor.

    A quadratic term joins its statement's site where it can, so that the site is a whole log-density.
    """
    unknowns, sites = _unknowns(bucket), list[Site]()
    for potential in sorted(bucket.potentials, key=lambda one: -degree(one.expr, unknowns)):
        for n, site in enumerate(sites):
            first = site.potentials[0]
            is_beside = first.origin is potential.origin and first.position == potential.position
            if is_beside and (function := site.predictor.function(potential.expr)) is not None:
                sites[n] = Site(site.predictor, (*site.potentials, potential), collected(site.function + function))
                break
        else:
            if degree(potential.expr, unknowns) > 2:
                predictor = Predictor.within(potential.expr, unknowns)
                if predictor is None or (function := predictor.function(potential.expr)) is None:
                    return []
                sites.append(Site(predictor, (potential,), function))
    return sites


def _steepness(function: Expr) -> Expr:
    """The largest c² among the exp(c η), logistic(c η) and so on in it. A scale that is a parameter gives 0."""
    slopes = (slope_of(argument) for call in function.atoms(Function) for argument in call.args if argument.has(ETA))
    return max((slope**2 for slope in slopes if slope.is_Number), default=S.Zero)


def _with_volume(step: Step | Solve) -> Step | Solve:
    """The bound reads the volume, which an exact method prints only where a later stage does."""
    if isinstance(step, Solve):
        parts = (replace(s, sentence=Sentence(_VOLUME), optional=False) if s.optional else s for s in step.steps)
        return replace(step, steps=tuple(parts))
    return step


class _Bound:
    """Completes the `inner` elimination, which finds q from the sites."""

    def __init__(self, bucket: Bucket, inner: Elimination, arrays: list[SiteArrays]) -> None:
        self._bucket, self._inner, self._arrays = bucket, inner, arrays
        self._means = [Definition(one.mean, self._mean(one.site.predictor.value, one.site.place)) for one in arrays]
        self._variances = [Definition(a.variance, self._variance(a.site.predictor, a.site.place)) for a in arrays]

    def _mean(self, quadratic: Expr, place: Place) -> Expr | None:
        assert self._inner.expectation is not None
        return self._inner.expectation(quadratic, place)

    def _variance(self, predictor: Predictor, place: Place) -> Expr | None:
        return self._mean((predictor.random - self._mean(predictor.random, place)) ** 2, place)

    def _expectation(self, expr: Expr, place: Place) -> Expr | None:
        unknowns = _unknowns(self._bucket)
        if degree(expr, unknowns) <= 2:
            return self._mean(expr, place)
        predictor = Predictor.within(expr, unknowns)
        if predictor is None or (function := predictor.function(expr)) is None:
            return None
        # A variance that holds a parameter, such as a loading, must follow it in the M-step.
        alike = (a for a in self._arrays if (a.site.place, a.site.predictor.random) == (place, predictor.random))
        known = None if has_role(predictor.random, "param") else next(alike, None)
        variance = known.variance if known else self._variance(predictor, place)
        return None if variance is None else normal_mean(function, self._mean(predictor.value, place), variance)

    def elimination(self) -> Elimination:
        stage, arrays, rule = self._inner.stage, self._arrays, standard_rule()
        notation = dict(stage.notation)
        for n, one in enumerate(arrays, 1):
            notation |= one.notation(str(n) * (len(arrays) > 1))
        notation |= {ABSCISSAE: Notation("ξζχ"), WEIGHTS: Notation("ωΩϖ"), self._bucket.message: Notation("BLM")}
        shifts, weights = tuple(one.shift for one in arrays), tuple(one.weight for one in arrays)
        has_nodes = any(WEIGHTS.var in variables(one.averaged(0)) for one in arrays)
        steps = (
            *self._opening(),
            Step(Sentence(_REPLACED, (weights, shifts))),
            *(_with_volume(step) for step in stage.steps if step is not self._message_step),
            Step(Sentence(_MOMENTS), (*self._means, *self._variances)),
            Step(None, rule[:1], silent=True),
            Step(Sentence(_RULE, (ABSCISSAE,)), rule[1:], silent=not has_nodes),
            *self._settling(Sentence(_SETTLED, (weights, shifts))),
            Step(Sentence(_BOUND, (weights, shifts)), (self._message(),)),
        )
        stage = replace(
            stage,
            method="normal_bound",
            steps=steps,
            notation=notation,
            densities=self._bucket.densities(),
            approximation=NORMAL,
            summary=Sentence(
                "Solve for {0}, {1} and the moments of {q}, by turns, until they settle.", (weights, shifts)
            ),
            sizes={**stage.sizes, NODE.dim: S(_PLAIN_NODES)},
        )
        guesses = {ref.var: Definition(ref, guess).at for ref, guess in self._inner.seeds.items()}
        seeds = {one.target: replace_entries(one.value, guesses) for one in self._variances}
        seeds |= {ABSCISSAE: rule[0].value, WEIGHTS: replace_entries(rule[1].value, {ABSCISSAE.var: rule[0].at})}
        return Elimination(stage, {**self._inner.seeds, **seeds}, self._expectation, self._inner.moments)

    def _opening(self) -> list[Step]:
        first, equations = self._arrays[0], []
        for one in self._arrays:
            equations.append(Definition(one.predictor, self._as_written(one.site.predictor.value, one.site.place)))
            equations.append(Definition(one.term, one.site.function.xreplace({ETA: one.predictor})))
        stationary = Sentence(_STATIONARY, (first.predictor, first.mean, first.variance, first.term))
        return [Step(Sentence(_FAMILY), tuple(equations)), Step(stationary, formula=first.surrogate(first.predictor))]

    def _as_written(self, expr: Expr, place: Place) -> Expr:
        """With the model's own latents for the unknowns."""

        def entry(latent: Latent, member: Expr, *at: Expr) -> Expr:
            return latent.own.xreplace({**dict(zip(latent.axes, at, strict=True)), latent.place[-1]: member})

        plates = self._bucket.plates
        entries: dict[Var, Callable[..., Expr]] = {}
        for latent in self._bucket.latents:
            entries |= {latent.unknown(via=via): partial(entry, latent, via) for via in latent.other_routes}
            entries[latent.unknown(previous=True)] = partial(entry, latent, Previous(place[-1]))
            if plates.lies_in(place, latent.place):
                entries[latent.unknown()] = partial(entry, latent, plates.position(place, latent.place))
        return replace_entries(expr, entries)

    def _settling(self, sentence: Sentence) -> list[Step | Solve]:
        arrays, bucket = self._arrays, self._bucket
        memory = Var(f"memory_{bucket.latents[0].var.name}", "posterior", (), "object").at()
        steepness = tuple(Definition(one.steepness, _steepness(one.site.function)) for one in arrays)
        means, settled = [], []
        for one in arrays:
            slope, curvature = one.averaged(1), -one.averaged(2)
            means += [Definition(one.slope, slope), Definition(one.curvature, curvature)]
            settled += [Definition(one.weight, curvature), Definition(one.shift, slope + one.weight * one.mean)]
        results = tuple(ref for one in arrays for ref in (one.shift, one.weight))
        found = (ref for one in arrays for ref in (one.mean, one.variance, one.slope, one.curvature))
        steps, options = (Step(sentence, tuple(settled)),), (len(bucket.message.positions),)
        return [
            Step(None, tuple(means), silent=True),
            Solve("site_memory", (memory,), tuple(one.target for one in steepness), prepared=steepness),
            Solve("settle_sites", results, (memory, bucket.message, *found), options, steps, settles=True),
        ]

    @property
    def _message_step(self) -> Step:
        steps = (step for step in self._inner.stage.steps if isinstance(step, Step))
        return next(step for step in steps if any(one.target == self._bucket.message for one in step.equations))

    def _message(self) -> Definition:
        """E[log joint] + entropy. The inner message has the surrogates, whose mean is wv/2 below their peak."""
        sites = {ref.var: lambda *_: S.Zero for one in self._arrays for ref in (one.shift, one.weight)}
        rest = replace_entries(self._message_step.equations[0].value, sites)
        terms = (replace(a.site.potentials[0], expr=a.averaged(0) + a.weight * a.variance / 2) for a in self._arrays)
        return Definition(
            self._bucket.message, rest + replace(self._bucket, potentials=tuple(terms)).gathered(lambda p: p.expr)
        )
