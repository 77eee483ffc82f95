"""Gaussian latents along a chain, by the Kalman filter in information form and the smoother that goes with it.

Row t adds hᵀuₜ + bᵀuₜ₋₁ − ½ uₜᵀPuₜ − uₜ₋₁ᵀCuₜ − ½ uₜ₋₁ᵀBuₜ₋₁ to the log joint. Once the rows before it are integrated
out, uₜ has the precision J and the shift g, and the covariance of uₜ₋₁ given uₜ is G.

The Lagrange multipliers of any `Delta`s are further entries of uₜ. The equations hold, though J is then indefinite.
"""

from __future__ import annotations

from dataclasses import replace

from sympy import Expr, S

from ....algebra.nodes import First, Last, LogAbsDet, LogDet, Next, Previous, Select, total
from ...stage import Definition, Notation, Sentence, Step
from ..buckets import Bucket, Declined, Elimination
from .quadratic import Axes, Quadratic, Whole, is_quadratic

_QUADRATIC = (
    "The log joint is quadratic in {names}, and links only neighbouring rows, so the posterior is a Gaussian Markov "
    "chain. Up to a constant, row {0} adds to the log joint"
)
_CONSTRAINED = (
    "Each Delta is a linear constraint on {names}, so it enters the log joint times a Lagrange multiplier. The sum is "
    "quadratic, and links only neighbouring rows. Its stationary point is the mean of the constrained Gaussian chain, "
    "and the inverse of minus its Hessian holds the covariances, so the multipliers are treated as further states. "
    "Determinants are taken without their sign. Up to a constant, row {0} adds"
)
_FILTER = "The Kalman filter, in information form, integrates the rows out from first to last:"
_SMOOTHER = (
    "The smoother goes back from {the} last row. It gives each row's mean {0} and covariance {1}, and the covariance "
    "{2} of the row before with this one, which are all that {Q} needs:"
)


def kalman(bucket: Bucket) -> Elimination | Declined:
    """Each row's mean m and covariance V, and the covariance X of the row before with it."""
    if not bucket.sequential or not is_quadratic(bucket):
        return Declined()
    states = [latent for latent in bucket.latents if not latent.is_multiplier]
    multipliers = [latent for latent in bucket.latents if latent.is_multiplier]
    form, t = Quadratic(replace(bucket, latents=(*states, *multipliers))), bucket.place[-1]
    a, b, c, d, now, before = form.a, form.b, form.c, form.d, form.now, form.before
    m, V = form.mean, form.covariance
    X = form.solved("cross", form.crosses, Notation("XUW", spread=True, links=True))
    P = form.given("precision", Notation("PΛΩ", symmetric=True), now, now)
    C = form.given("coupling", Notation("CDΓ", links=True), before, now)
    B = form.given("precision_before", Notation("BΔE", symmetric=True, links=True), before, before)
    h = form.given("shift", Notation("hηκ"), now)
    lagged = [] if form.is_zero(before) else [form.given("shift_before", Notation("bδε", links=True), before)]
    J = form.array("filtered_precision", 2, Notation("JΦΨ", symmetric=True))
    g = form.array("filtered_shift", 1, Notation("gφχ"))
    G = form.array("gain", 2, Notation("GKH", symmetric=True, links=True))

    def pull(axis: Axes, row: Expr) -> Expr:
        """gₜ₋₁ + bₜ for t = `row`: the coefficient of uₜ₋₁ in the filtered density and in row t's terms."""
        return g(axis, row=Previous(row)) + sum(shift(axis, row=row) for shift in lagged)

    first, last, after = First(t), Last(t), Next(t)
    filtering = (
        Definition(G(a, b), Select(first, 0, form.inverse(J(a, b, row=Previous(t)) + B(a, b)))),
        Definition(J(a, b), Select(first, P(a, b), P(a, b) - total(C(c, a) * G(c, d) * C(d, b), *c, *d))),
        Definition(g(a), Select(first, h(a), h(a) - total(C(c, a) * G(c, d) * pull(d, t), *c, *d))),
    )
    shift = pull(c, after) - total(C(c, d, row=after) * m(d, row=after), *d)
    lost = total(X(a, c, row=after) * C(d, c, row=after) * G(d, b, row=after), *c, *d)
    smoothing = (
        Definition(V(a, b), Select(last, form.inverse(J(a, b)), G(a, b, row=after) - lost)),
        Definition(m(a), Select(last, total(V(a, c) * g(c), *c), total(G(a, c, row=after) * shift, *c))),
        Definition(X(a, b), Select(first, 0, -total(G(a, c) * C(c, d) * V(d, b), *c, *d))),
    )

    if form.in_blocks:
        u = form.array("whole_state", 1, Notation("suxw"))
        held = "{latents}" + " and the multipliers" * bool(multipliers)
        where = Sentence(f"where {{0}} holds all of {held}, and the coefficients' blocks that are not 0 are", (u.ref,))
    else:
        u, where = Whole(bucket.latents[0].own, (a,)), Sentence("where")
    earlier = [u.ref.xreplace({t: Previous(t), **dict(zip(a, axis, strict=True))}) for axis in (a, b)]
    linear = total(h(a) * u(a), *a) + sum(total(one(a) * earlier[0], *a) for one in lagged)
    squares = (P(a, b) * u(a) * u(b) * S.Half, C(a, b) * earlier[0] * u(b), B(a, b) * earlier[0] * earlier[1] * S.Half)
    exponent = linear - sum(total(square, *a, *b) for square in squares)
    moments = (m.ref, V.ref, X.ref)
    steps = [
        Step(Sentence(_CONSTRAINED if multipliers else _QUADRATIC, (t,)), formula=exponent),
        *form.coefficients(where),
        Step(Sentence(_FILTER), filtering),
        Step(Sentence(_SMOOTHER, moments), smoothing),
    ]
    # The routine shares a sequence's log-volume among its rows in another way. Only the sum is used.
    log_det = LogAbsDet if multipliers else LogDet
    volume = Select(last, form.log_volume(V(a, b), log_det), form.log_volume(G(a, b, row=after), log_det))
    summary = Sentence("Run the filter forwards and the smoother backwards, for {0}.", (moments,))
    if not multipliers:
        return form.elimination("gaussian_chain", "gaussian_chain_blocks", steps, volume, summary=summary)
    options = len(states), int(any(one.draw.var.role == "observed" for one in multipliers))
    found = form.elimination("gaussian_chain", "constrained_chain_blocks", steps, volume, *options, summary=summary)
    return replace(found, stage=replace(found.stage, latents=tuple(latent.var for latent in states)))


def constrained_kalman(bucket: Bucket) -> Elimination | Declined:
    """The one method for a bucket that has multipliers."""
    found = kalman(bucket)
    return Declined("a Delta ties real latents only in a Gaussian chain") if isinstance(found, Declined) else found
