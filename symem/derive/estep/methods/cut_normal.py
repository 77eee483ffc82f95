"""A scalar latent that is cut at data, and in which the log joint is quadratic, as in a model of selection."""

from __future__ import annotations

from sympy import Expr, S, pi, sqrt

from ....algebra.calculus import degree, gradient
from ....algebra.functions import Logistic, Softplus, log
from ....algebra.nodes import Select, replace_entries
from ...joint.masses import normal_mass
from ...plates import Place
from ...stage import Definition, Notation, Sentence, Step
from ..buckets import Bucket, Declined, Elimination
from .quadratic import is_quadratic

_QUADRATIC = (
    "The log joint is quadratic in {latents}, so the posterior is a normal that is truncated to the interval in which "
    "it lies. Before the truncation, its standard deviation {0} and mean {1} are"
)


def cut_normal(bucket: Bucket) -> Elimination | Declined:
    """The moments of a truncated normal, and its mass."""
    (latent, *others), place = bucket.latents, bucket.place
    if others or latent.axes or bucket.sequential or not is_quadratic(bucket):
        return Declined()
    u = latent.unknown().at()

    def at(expr: Expr, value: Expr, there: Place) -> Expr:
        return replace_entries(expr, {u.var: lambda: bucket.plates.seen_from(value, place, there)})

    scale, variance = (bucket.array(name, domain="positive") for name in ("scale", "variance"))
    centre, mean = bucket.array("centre"), bucket.array("mean")
    precision = bucket.gathered(lambda p: -gradient(gradient(p.expr, u), u))
    shift = bucket.gathered(lambda p: at(gradient(p.expr, u), S.Zero, p.place))
    values = [centre, scale**2, S.Zero]
    for interval in latent.intervals:
        mass = normal_mass(centre, scale, interval.low, interval.high)
        parts = zip((mass.mean, mass.variance, mass.log_probability), values, strict=True)
        values = [Select(interval.condition, *pair) for pair in parts]
    peak = bucket.gathered(lambda p: at(p.expr, centre, p.place))
    whole = (Definition(scale, 1 / sqrt(precision)), Definition(centre, shift / precision))
    moments = (Definition(mean, values[0]), Definition(variance, values[1]))
    steps = [
        Step(Sentence(_QUADRATIC, (scale, centre)), whole),
        Step(Sentence("Its mean {0} and variance {1}, which are all that {Q} needs, are", (mean, variance)), moments),
        bucket.left_over(Definition(bucket.message, peak + log(2 * pi) / 2 + log(scale) + values[2])),
    ]
    notation = {
        mean: Notation("mνη"),
        variance: Notation("vVS", spread=True),
        centre: Notation("cχγ"),
        scale: Notation("sςω"),
    }

    def expectation(expr: Expr, there: Place) -> Expr | None:
        if degree(expr, [u.var]) > 2:
            return None
        return (
            at(expr, mean, there) + bucket.plates.seen_from(variance, place, there) * gradient(gradient(expr, u), u) / 2
        )

    guess = seed = latent.seed()
    for interval in latent.intervals:
        guess = Select(interval.condition, _squeezed(seed, interval.low, interval.high), guess)
    stage = bucket.stage("cut_normal", steps, notation, family="truncated Normal")
    return Elimination(stage, {mean: guess, variance: S.Half}, expectation, {latent.var: (mean, variance)})


def _squeezed(value: Expr, low: Expr, high: Expr) -> Expr:
    """A value inside an interval that still rises with the given one, and so with the data."""
    if high.is_infinite:
        return value if low.is_infinite else low + Softplus(value - low)
    if low.is_infinite:
        return high - Softplus(high - value)
    return low + (high - low) * Logistic(value - (low + high) / 2)
