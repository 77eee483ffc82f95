import numpy as np
import pytest

import symem

hmm = symem.parse("""
dim T
dim K = 3
param start[K], A[K, K] : simplex
param mu[K] : real
param s : positive
latent z[t in T] ~ Categorical(start if first(t) else A[z[t-1]])
observed x[t in T] ~ Normal(mu[z[t]], s)
""")
START = {"start": [0.2, 0.3, 0.5], "A": [[0.8, 0.1, 0.1], [0.2, 0.5, 0.3], [0.3, 0.1, 0.6]], "mu": [5, 9, 1], "s": 1}
DATA = {"x": [1.0, 5, 9, 9, 4, 2], "label": [None, 0, None, None, None, None]}


def test_every_axis_of_the_dim_is_relabelled():
    before, after = (hmm.fit(DATA, init=START, max_iter=0, order_by=name) for name in (None, "mu"))
    order = [2, 0, 1]
    assert after.params["mu"].tolist() == [1, 5, 9] and after.params["start"].tolist() == [0.5, 0.2, 0.3]
    np.testing.assert_array_equal(after.params["A"], before.params["A"][np.ix_(order, order)])
    np.testing.assert_allclose(after.posterior(DATA)["z"], before.posterior(DATA)["z"][:, order])


@pytest.mark.parametrize(("options", "cause"), [({"fix": {"mu[0]": 5}}, "fixed"), ({"bind": {"z": "label"}}, "labels")])
def test_components_that_differ_in_kind_stay_put(options, cause):
    fit = hmm.fit(DATA, init=START, max_iter=0, order_by="mu", **options)
    assert fit.params["mu"].tolist() == [5, 9, 1]
    assert any(warning["code"] == "not_ordered" and cause in warning["message"] for warning in fit.warnings)


@pytest.mark.parametrize(("mean", "p", "mu"), [("mu[z[i]]", 0.7, [1, 5]), ("mu[z[i]] + z[i]", 0.3, [5, 1])])
def test_a_bernoulli_latent_is_swapped_unless_it_is_a_number(mean, p, mu):
    model = symem.parse(f"""
        dim N
        dim K = 2
        param p : probability
        param mu[K] : real
        latent z[i in N] ~ Bernoulli(p)
        observed x[i in N] ~ Normal({mean}, 1)
    """)
    fit = model.fit(DATA, init={"p": 0.3, "mu": [5, 1]}, max_iter=0, order_by="mu")
    assert (fit.params["p"], fit.params["mu"].tolist()) == (pytest.approx(p), mu)


@pytest.mark.parametrize(("name", "words"), [("mus", "Did you mean 'mu'"), ("s", "single number")])
def test_a_parameter_that_cannot_order_is_refused(name, words):
    with pytest.raises(symem.OptionError, match=words):
        hmm.fit(DATA, order_by=name)
