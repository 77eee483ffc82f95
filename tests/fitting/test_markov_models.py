"""Chains that start in their stationary distribution, or run in continuous time, against brute force."""

import numpy as np
import pytest
from scipy import linalg, optimize, special, stats

import symem
from symem.backends.plain import plain_script
from symem.derive import derive
from symem.model import check_model

RNG = np.random.default_rng(0)
STATIONARY = """
dim T by id
dim K = 2
param A[K, K] : simplex
param rate[K] : positive
latent   z[t in T] ~ Categorical(stationary(A) if first(t) else A[z[t-1]])
observed y[t in T] ~ Poisson(rate[z[t]])
"""
PANEL = """
dim T by id
dim S = 2
input time[T] : real
param Q[S, S] : generator
observed y[t in T] ~ Categorical(stationary(Q) if first(t) else expm(Q * (time[t] - time[t-1]))[y[t-1]])
derived stay[s in S] = -1 / Q[s, s]
"""
ID = np.arange(240) // 4


def panel(unit):
    gaps, y = RNG.exponential(size=240), np.zeros(240, dtype=int)
    for t in range(1, 240):
        y[t] = RNG.random() < linalg.expm(gaps[t] * np.array([[-0.3, 0.3], [0.6, -0.6]]))[y[t - 1], 1]
    return {"id": ID, "time": unit * gaps.reshape(-1, 4).cumsum(axis=1).ravel(), "y": y}


def test_the_update_of_the_transitions_includes_the_first_rows():
    z = (RNG.random(240) < 0.2).cumsum() % 2
    y = RNG.poisson(1 + 6 * z).reshape(-1, 4)

    def loss(free):
        up, down = special.expit(free[:2])
        chances, alpha = stats.poisson.pmf(y[..., None], np.exp(free[2:])), np.array([down, up]) / (up + down)
        for t in range(4):
            alpha = (alpha * chances[:, t]) @ [[1 - up, up], [down, 1 - down]]
        return -np.log(alpha.sum(axis=1)).sum()

    fit = symem.parse(STATIONARY).fit({"id": ID, "y": y.ravel()}, starts=2, accelerate="none")
    assert fit.loglik == pytest.approx(-optimize.minimize(loss, [-1, -1, 0, 2]).fun, abs=1e-5)
    assert fit.n_params == 4


@pytest.mark.parametrize(("unit", "backend"), [(1, "native"), (86400, "numpy")])
def test_rates_are_found_in_any_unit_of_time(unit, backend):
    data = panel(unit)
    y, gaps = data["y"].reshape(-1, 4), np.diff(data["time"].reshape(-1, 4)) / unit

    def loss(free):
        pace, share = np.exp(free).sum(), special.expit(free[0] - free[1])
        ones = np.c_[np.full(60, share), share + (y[:, :-1] - share) * np.exp(-pace * gaps)]
        return -stats.bernoulli.logpmf(y, ones).sum()

    best, fit = optimize.minimize(loss, [0, 0]), symem.parse(PANEL).fit(data, stderr=True, backend=backend)
    assert fit.loglik == pytest.approx(-best.fun, abs=1e-6) and fit.n_params == 2
    np.testing.assert_allclose(fit.params["Q"] * unit, np.exp(best.x)[:, None] * [[-1, 1], [1, -1]], rtol=1e-3)
    np.testing.assert_allclose(fit.stderr["Q"][:, 0], fit.stderr["Q"][:, 1])
    np.testing.assert_allclose(fit.stderr["stay"], fit.stderr["Q"][:, 0] * fit.derived["stay"] ** 2)


def test_starts_do_not_lose_the_memory_of_a_hidden_chain():
    source = PANEL.replace("observed y", "latent z").replace("[y[t-1]]", "[z[t-1]]")
    model, data = symem.parse(source + "param m[S] : real\nobserved y[t in T] ~ Normal(m[z[t]], 1)"), panel(1)
    data["y"] = 2 * data["y"] + RNG.normal(size=240)
    options = {"identify": False, "backend": "numpy"}
    best = model.fit(data, init={"Q": [[-0.3, 0.3], [0.6, -0.6]], "m": [0, 2]}, **options)
    assert model.fit(data, starts=2, **options).loglik == pytest.approx(best.loglik, abs=1e-4)


def test_the_plain_fitter_reaches_the_same_rates():
    data, init, script = panel(1), {"Q": np.array([[-1.0, 1], [1, -1]])}, {}
    exec(plain_script(derive(check_model(PANEL)), {}), script)
    plain, fast = script["fit"](data, init), symem.parse(PANEL).fit(data, init=init, identify=False)
    np.testing.assert_allclose(plain["derived"]["stay"], fast.derived["stay"], rtol=1e-4)


def test_a_rate_may_have_a_prior():
    init = {"Q": [[-1, 1], [2, -2]]}
    fit = symem.parse(PANEL + "prior Q[1, 0] ~ Gamma(3, 1)").fit(panel(1), init=init, max_iter=0, identify=False)
    assert fit.trace[0] - fit.loglik == pytest.approx(stats.gamma.logpdf(2, 3))


def test_it_is_printed_and_passes_the_self_check():
    model = symem.parse(PANEL)
    assert all(words in str(model.derive()) for words in ("matrix exponential", "stationary distribution", "stay"))
    assert model.check().passed


@pytest.mark.parametrize(
    ("source", "options", "words"),
    [
        (STATIONARY, {"fix": ["A[0, 1] = 0", "A[1, 1] = 1"]}, "more than one solution"),
        (PANEL, {"fix": ["Q[0, 0] = -1"]}, "diagonal follows from its rates"),
        (PANEL, {"init": {"Q": [[-1, 2], [1, -1]]}}, "must sum to 0"),
        (PANEL.replace("time[t] - time[t-1]", "time[t-1] - time[t]"), {}, "gap in time"),
    ],
)
def test_refusals_name_their_cause(source, options, words):
    with pytest.raises(symem.SymemError, match=words):
        symem.parse(source).fit(panel(1), **options)
