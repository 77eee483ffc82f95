import pytest
from scipy import stats

import symem


def test_densities_with_greek_names_keep_their_own_tails():
    model = symem.parse("""
        dim N
        param s : positive
        density ρ(x : positive | s : positive) = x / s^2 * exp(-x^2 / (2 * s^2))
        density γ(x : positive | s : positive) = x^2 / (2 * s^3) * exp(-x / s)
        observed x[i in N] ~ ρ(s) censored right if x[i] > 2
        observed y[i in N] ~ γ(s) censored right if y[i] > 2
    """)
    fit = model.fit({"x": [1, 3], "y": [1, 3]}, init={"s": 1}, max_iter=0, identify=False)
    assert fit.loglik == pytest.approx(sum(law.logpdf(1) + law.logsf(3) for law in (stats.rayleigh(), stats.gamma(3))))
