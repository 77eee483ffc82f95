"""A domain that is defined here, and registered in one line, is checked, printed, fitted and given standard errors."""

import numpy as np
import pytest

import symem
from symem.runtime.domains.domain import Domain
from symem.runtime.domains.registry import DOMAINS


class Increasing(Domain):
    name = "increasing"
    words = ("increases with {}", "increase with {}")
    rank = 1

    def unconstrain(self, value):
        return np.concatenate([value[..., :1], np.log(np.diff(value))], axis=-1)

    def constrain(self, free):
        return np.concatenate([free[..., :1], np.exp(free[..., 1:])], axis=-1).cumsum(axis=-1)

    def room(self, value):
        return np.minimum(np.diff(value, prepend=-np.inf), np.diff(value, append=np.inf))


class Negative(Domain):
    name = "negative"
    words = ("is negative", "are negative")
    high = 0.0
    range_words = "negative"

    def unconstrain(self, value):
        return np.log(-value)

    def constrain(self, free):
        return -np.exp(free)

    def room(self, value):
        return -value


MIXTURE = """
dim N
dim K = 3
param w[K] : simplex
param mu[K] : DOMAIN
param s : positive
latent z[i in N] ~ Categorical(w)
observed y[i in N] ~ Normal(mu[z[i]], s)
"""
RNG = np.random.default_rng(0)
DATA = {"y": RNG.choice([-9.0, -5.0, -1.5], 300) + RNG.normal(0, 0.8, 300)}


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    for domain in (Increasing(), Negative()):
        monkeypatch.setitem(DOMAINS, domain.name, domain)


def mixture(domain):
    return symem.parse(MIXTURE.replace("DOMAIN", domain))


@pytest.mark.parametrize("domain", ["increasing", "negative"])
def test_an_inner_maximum_is_that_of_the_unconstrained_model(domain):
    free, fit = (mixture(name).fit(DATA, starts=20, stderr=True, backend="numpy") for name in ("real", domain))
    order, own = np.argsort(free.params["mu"]), np.argsort(fit.params["mu"])
    assert not DOMAINS[domain].is_outside(fit.params["mu"]).any()
    assert fit.loglik == pytest.approx(free.loglik, abs=1e-5)
    assert fit.bic == pytest.approx(free.bic, abs=1e-4)
    np.testing.assert_allclose(fit.params["mu"][own], free.params["mu"][order], atol=1e-3)
    np.testing.assert_allclose(fit.stderr["mu"][own], free.stderr["mu"][order], rtol=1e-2)


def test_the_constraint_binds():
    fit = mixture("negative").fit({"y": DATA["y"] + 3}, starts=4, backend="numpy")
    assert fit.params["mu"].max() == 0


def test_it_is_printed_and_passes_the_self_check():
    model = mixture("increasing")
    assert "increase with k" in str(model.derive())
    assert model.check().passed


def test_values_outside_it_are_refused():
    with pytest.raises(symem.OptionError, match="mu is outside the domain increasing"):
        mixture("increasing").fit(DATA, init={"mu": [0, 2, 1]})
    with pytest.raises(symem.ModelError, match="the increasing 'm' needs an axis"):
        symem.parse("dim N\nparam m : increasing\nobserved y[i in N] ~ Normal(m, 1)")
