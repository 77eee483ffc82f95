"""Gaussian latents of one row or group: factors, random effects and missing cells."""

from __future__ import annotations

from ....algebra.nodes import total
from ...stage import Definition, Notation, Sentence, Step
from ..buckets import Bucket, Declined, Elimination
from .quadratic import Quadratic, is_quadratic

_QUADRATIC = (
    "The log joint is quadratic in {latents}, so the posterior is Gaussian. Its precision {0} is minus the Hessian, "
    "and {1} is the gradient at 0:"
)


def gaussian(bucket: Bucket) -> Elimination | Declined:
    """V = P⁻¹ and m = Vh."""
    if bucket.sequential or bucket.latents[0].enumerated:
        return Declined()
    if not is_quadratic(bucket):
        return Declined(f"the posterior of {bucket.names} is not Gaussian")
    form = Quadratic(bucket)
    a, b, mean, covariance = form.a, form.b, form.mean, form.covariance
    precision = form.given("precision", Notation("PΛJ", symmetric=True), form.now, form.now)
    shift = form.given("shift", Notation("hηg"), form.now)
    lead = "With these blocks put together, the" if len(form.now) > 1 else "The"
    moments = (
        Definition(covariance(a, b), form.inverse(precision(a, b))),
        Definition(mean(a), total(covariance(a, b) * shift(b), *b)),
    )
    steps = [
        *bucket.bayes_rule(),
        *form.coefficients(Sentence(_QUADRATIC, (precision.ref, shift.ref))),
        Step(Sentence(lead + " posterior's covariance and mean, which are all that {Q} needs, are"), moments),
    ]
    return form.elimination("gaussian", "gaussian_blocks", steps, form.log_volume(covariance(a, b)))
