import numpy as np
import pytest

import symem
from symem.inference.ordering import relabelled
from symem.inference.symmetry import read_labelling
from tests.fitting.support import engine_for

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


RNG = np.random.default_rng(0)
X = RNG.normal(size=300)
RARE = RNG.random(300) < 0.25
THREE = RNG.choice(3, 300, p=[0.2, 0.5, 0.3])
APART = {"x": X, "y": 8 * RARE + RNG.normal(size=300)}
SPREAD = {"x": X, "y": np.array([0, 20, 10])[THREE] + RNG.normal(size=300)}
BITS = {"y": RNG.random((300, 4)) < np.where(RARE, 0.9, 0.1)[:, None]}
BERNOULLI = "dim N\ninput x[N] : real\nparam p : probability\nlatent z[i in N] ~ Bernoulli(p)\n"
CATEGORICAL = "dim N\ndim K = 3\nparam w[K] : simplex\nlatent z[i in N] ~ Categorical(w)\n"
SOFTMAX = """dim N\ndim K = 3\ninput x[N] : real\nparam a[K], b[K], mu[K] : real\nfix a[0] = 0\nfix b[0] = 0
latent z[i in N] ~ Categorical(softmax(a + b * x[i]))\nobserved y[i in N] ~ Normal(mu[z[i]], 1)"""
FACTORS = """dim N, D\ndim Q = 2\nparam W[D, Q] : real\nparam S[Q, Q] : covariance
fix W[0, 1] = 0\nfix W[1, 0] = 0\nfix S[0, 0] = 1\nfix S[1, 1] = 1
latent f[i in N, Q] ~ MultivariateNormal(0, S)\nobserved y[i in N, d in D] ~ Normal(W[d] @ f[i], 1)"""

# A model, its data, values in another labelling, and the same in the labelling that is to be chosen.
SYMMETRIES = {
    "two parameters": (
        "dim N, J\nparam p, m[J], u[J] : probability\nlatent z[i in N] ~ Bernoulli(p)\n"
        "observed y[i in N, j in J] ~ Bernoulli(m[j] if z[i] else 1 - u[j])",
        BITS,
        {"p": 0.75, "m": [0.1, 0.2, 0.1, 0.1], "u": [0.1, 0.1, 0.3, 0.1]},
        {"p": 0.25, "m": [0.9, 0.9, 0.7, 0.9], "u": [0.9, 0.8, 0.9, 0.9]},
    ),
    "two branches": (
        BERNOULLI + "param a, b : real\nparam s, t : positive\n"
        "observed y[i in N] ~ Normal(a, s) if z[i] == 1 else Normal(b, t)",
        APART,
        {"p": 0.75, "a": 0, "b": 8, "s": 1, "t": 2},
        {"p": 0.25, "a": 8, "b": 0, "s": 2, "t": 1},
    ),
    "a number and a ratio": (
        BERNOULLI + "param a, b, c : real\nparam s, k : positive\n"
        "observed y[i in N] ~ Normal(a + b * z[i] + c * x[i], s * k if z[i] else s)",
        APART,
        {"p": 0.75, "a": 8, "b": -8, "c": 0.1, "s": 2, "k": 0.5},
        {"p": 0.25, "a": 0, "b": 8, "c": 0.1, "s": 1, "k": 2},
    ),
    "log odds": (
        "dim N\ndim K = 2\ninput x[N] : real\nparam a, b, mu[K] : real\n"
        "latent z[i in N] ~ Bernoulli(logistic(a + b * x[i]))\nobserved y[i in N] ~ Normal(mu[z[i]], 1)",
        APART,
        {"a": 1, "b": 0.2, "mu": [8, 0]},
        {"a": -1, "b": -0.2, "mu": [0, 8]},
    ),
    "a chain of bits": (
        "dim T\nparam p, q, r : probability\nparam a, b : real\n"
        "latent z[t in T] ~ Bernoulli(p if first(t) else q if z[t-1] else r)\n"
        "observed y[t in T] ~ Normal(a if z[t] else b, 1)",
        {"y": APART["y"]},
        {"p": 0.6, "q": 0.7, "r": 0.8, "a": 0, "b": 8},
        {"p": 0.4, "q": 0.2, "r": 0.3, "a": 8, "b": 0},
    ),
    "a reference class": (
        SOFTMAX,
        SPREAD,
        {"a": [0, 1, 0.5], "b": [0, 0.2, -0.1], "mu": [0, 20, 10]},
        {"a": [0, -0.5, -1], "b": [0, -0.3, -0.2], "mu": [20, 10, 0]},
    ),
    "effects against a reference": (
        CATEGORICAL + "param m, e[K] : real\nfix e[0] = 0\nobserved y[i in N] ~ Normal(m + e[z[i]], 1)",
        SPREAD,
        {"w": [0.2, 0.5, 0.3], "m": 1, "e": [0, 19, 9]},
        {"w": [0.5, 0.3, 0.2], "m": 20, "e": [0, -10, -19]},
    ),
    "one level pinned": (
        CATEGORICAL + "param mu[K] : real\nfix mu[0] = 0\nobserved y[i in N] ~ Normal(mu[z[i]], 1)",
        SPREAD,
        {"w": [0.2, 0.3, 0.5], "mu": [0, 10, 20]},
        {"w": [0.2, 0.5, 0.3], "mu": [0, 20, 10]},
    ),
    "a prior that tells them apart": (
        CATEGORICAL + "const m[K] = [0, 20, 10]\nparam mu[K] : real\nprior mu[k in K] ~ Normal(m[k], 5)\n"
        "observed y[i in N] ~ Normal(mu[z[i]], 1)",
        SPREAD,
        *[{"w": [0.2, 0.5, 0.3], "mu": [0, 20, 10]}] * 2,
    ),
    "two latents of one dim": (
        "dim N\ndim K = 2\nparam v[K], w[K] : simplex\nparam mu[K, K] : real\nlatent r[i in N] ~ Categorical(v)\n"
        "latent c[i in N] ~ Categorical(w)\nobserved y[i in N] ~ Normal(mu[r[i], c[i]], 1)",
        APART,
        {"v": [0.7, 0.3], "w": [0.4, 0.6], "mu": [[0, 1], [7, 8]]},
        {"v": [0.7, 0.3], "w": [0.6, 0.4], "mu": [[1, 0], [8, 7]]},
    ),
    "the sign of an ability": (
        "dim N, J\nparam a[J], b[J] : real\nlatent u[i in N] ~ Normal(0, 1)\n"
        "observed y[i in N, j in J] ~ Bernoulli(logistic(a[j] * (u[i] - b[j])))",
        BITS,
        {"a": [-1, -2, 0.5, -1], "b": [1, 0, 2, -1]},
        {"a": [1, 2, -0.5, 1], "b": [-1, 0, -2, 1]},
    ),
    "the sign of one factor": (
        FACTORS,
        BITS,
        {"W": [[1, 0], [0, -1], [1, -2], [2, 1]], "S": [[1, 0.3], [0.3, 1]]},
        {"W": [[1, 0], [0, 1], [1, 2], [2, -1]], "S": [[1, -0.3], [-0.3, 1]]},
    ),
}


@pytest.mark.parametrize("name", SYMMETRIES)
def test_the_chosen_labelling_is_the_one_worked_out_by_hand(name):
    source, data, given, wanted = SYMMETRIES[name]
    engine = engine_for(source, data)
    (theta,), notes = relabelled(symem.parse(source)._checked, engine, [engine.layout.check_init(given)])
    assert not notes
    for param, value in wanted.items():
        np.testing.assert_allclose(theta[param][0], value, atol=1e-12, err_msg=param)


def test_a_reference_class_does_not_stop_an_order():
    start = SYMMETRIES["a reference class"][2] | {"mu": [20, 0, 10]}
    fit = symem.parse(SOFTMAX).fit(SPREAD, init=start, max_iter=0, order_by="mu", identify=False)
    assert fit.params["mu"].tolist() == [0, 10, 20] and fit.params["a"].tolist() == [0, -0.5, -1]


def test_labels_do_not_depend_on_the_seed_but_follow_a_start():
    model = symem.parse(SYMMETRIES["two branches"][0])
    assert all(model.fit(APART, seed=seed, starts=1).params["p"] < 0.4 for seed in range(4))
    assert model.fit(APART, init={"a": 0, "b": 8}).params["p"] > 0.6


@pytest.mark.parametrize(("dims", "truth"), [("dim Said", "Said"), ('dim Said\ndim Is = ["dog", "cat", "bird"]', "Is")])
def test_a_latent_takes_the_levels_that_agree_with_the_ratings(dims, truth):
    model = symem.parse(f"""dim N, Task, Rater\n{dims}\ninput task[N] : Task\ninput rater[N] : Rater
        param w[{truth}], confusion[Rater, {truth}, Said] : simplex
        latent z[s in Task] ~ Categorical(w)
        observed said[i in N] ~ Categorical(confusion[rater[i], z[task[i]]])""")
    names, (task, rater) = np.array(["bird", "cat", "dog"]), np.divmod(np.arange(1500), 5)
    said = np.where(RNG.random(1500) < 0.75, THREE[task], RNG.integers(3, size=1500))
    data = {"task": task, "rater": rater, "said": names[said]}
    for seed in range(3):
        fit = model.fit(data, seed=seed, identify=False)
        assert (fit.predict(data)["z"] == names[THREE]).mean() > 0.9


@pytest.mark.parametrize(
    ("old", "new", "is_symmetric"),
    [
        ("s)\n", "s)\nprior mu[k in K] ~ Normal(0, 3)\nprior start ~ Dirichlet(2)", True),
        ("s)\n", "s)\nprior start ~ Dirichlet([1, 2, 3])", False),
        ("s)\n", "s)\nprior mu[0] ~ Normal(0, 3)", False),
        ("s)\n", "s)\nprior mu[k in K] ~ Normal(k, 3)", False),
        ("mu[z[t]], s)", "mu[z[t]] + c[z[t]], s)\nconst c[K] = [0, 0, 1]", False),
        ("mu[z[t]], s)", "mu[z[t]] + mu[0], s)", False),
        ("mu[z[t]], s)", "mu[z[t]], s if z[t] == 2 else 2)", False),
    ],
)
def test_a_symmetry_is_taken_on_trust_only_where_the_formulas_prove_it(old, new, is_symmetric):
    model = symem.parse(hmm.source.replace(old, new))
    (components,) = read_labelling(model._checked).components
    moved = {name: np.flip(value) for name, value in START.items()}
    before, after = (model.fit(DATA, init=init, max_iter=0, identify=False).trace[0] for init in (START, moved))
    assert components.is_symmetric == is_symmetric == (before == pytest.approx(after))
