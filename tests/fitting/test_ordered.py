"""Ordered responses, against closed forms and an independent optimiser."""

import numpy as np
import pytest
from scipy import optimize, special, stats

import symem
from symem.runtime.domains.registry import DOMAINS

RNG = np.random.default_rng(0)
X = RNG.normal(size=300)
Y = ((X + RNG.logistic(size=300))[:, None] > [-1, 0.2, 1.5]).sum(axis=1)
HEAD = "dim N\ndim C = 3\ninput x[N] : real\nparam b : real\nparam cuts[C] : ordered\n"
LINE = HEAD + "observed y[i in N] ~ OrderedLogistic(b * x[i], cuts)"
LINKS = {"OrderedLogistic": special.expit, "OrderedProbit": special.ndtr}


def chances(cdf, eta, cuts):
    return np.diff(cdf(np.asarray(cuts) - eta[:, None]), prepend=0, append=1)


@pytest.mark.parametrize(("name", "backend"), [("OrderedLogistic", "numpy"), ("OrderedProbit", "native")])
def test_a_regression_has_the_optimisers_maximum_and_the_right_mean(name, backend):
    def loss(free):
        return -np.log(chances(LINKS[name], free[0] * X, free[1:])[np.arange(300), Y]).sum()

    best = optimize.minimize(loss, [1, -1, 0, 1], method="Nelder-Mead", tol=1e-8)
    fit = symem.parse(LINE.replace("OrderedLogistic", name)).fit({"x": X, "y": Y}, backend=backend)
    assert fit.loglik == pytest.approx(-best.fun, abs=1e-6) and fit.n_params == 4
    mean = chances(LINKS[name], best.x[0] * X[:3], best.x[1:]) @ np.arange(4)
    np.testing.assert_allclose(fit.predict({"x": X[:3]})["y_imputed"], mean, rtol=1e-4)
    drawn = fit.simulate(like={"x": np.zeros(20_000)}, seed=0)["y"].astype(int)
    np.testing.assert_allclose(
        np.bincount(drawn) / 20_000, chances(LINKS[name], np.zeros(1), best.x[1:])[0], atol=0.012
    )


def test_an_empty_category_closes_its_gap_and_holds_up_nothing():
    model = symem.parse(LINE)
    whole, gapped = model.fit({"x": X, "y": Y}), model.fit({"x": X, "y": Y + (Y > 1)}, set={"C": 4})
    assert gapped.loglik == pytest.approx(whole.loglik, abs=1e-4) and (np.diff(gapped.params["cuts"]) > 0).all()


@pytest.mark.parametrize("fixes", [["cuts[1] = 7"], ["cuts[0] = 0", "cuts[2] = 1"]])
def test_fixed_cuts_only_set_the_origin_and_the_unit(fixes):
    scale = "1" if len(fixes) == 1 else "s"
    source = HEAD + "param a : real\n" + "param s : positive\n" * (scale == "s")
    source += f"observed y[i in N] ~ OrderedLogistic((a + b * x[i]) / {scale}, cuts / {scale})"
    fit, free = symem.parse(source).fit({"x": X, "y": Y}, fix=fixes), symem.parse(LINE).fit({"x": X, "y": Y})
    assert fit.loglik == pytest.approx(free.loglik, abs=1e-5) and fit.n_params == 4


def test_a_latent_may_be_ordered():
    source = HEAD + "latent z[i in N] ~ OrderedProbit(b * x[i], cuts)\nobserved y[i in N] ~ Normal(z[i], 1)"
    fit = symem.parse(source).fit({"x": X, "y": Y}, init={"b": 1, "cuts": [-1, 0, 1]}, max_iter=0, identify=False)
    joint = chances(special.ndtr, X, [-1, 0, 1]) * np.exp(-((Y[:, None] - np.arange(4)) ** 2) / 2) / np.sqrt(2 * np.pi)
    assert fit.loglik == pytest.approx(np.log(joint.sum(axis=1)).sum())


def test_the_cuts_take_up_a_change_of_the_reference_class():
    source = HEAD + "dim K = 2\nparam w[K] : simplex\nparam m[K] : real\nfix m[0] = 0\n"
    source += "latent z[i in N] ~ Categorical(w)\nobserved y[i in N] ~ OrderedLogistic(m[z[i]] + b * x[i], cuts)"
    init = {"w": [0.6, 0.4], "m": [0, -3], "b": 1, "cuts": [-3, -1, 0]}
    fit = symem.parse(source).fit({"x": X, "y": Y}, init=init, max_iter=0, order_by="m", identify=False)
    assert [*fit.params["m"], *fit.params["cuts"]] == pytest.approx([0, 3, 0, 2, 3])


def test_a_density_of_the_same_name_is_still_the_models_own():
    source = "density OrderedProbit(x : count | r : positive) = r^x * exp(-r) / factorial(x)\n"
    source += "dim N\nparam r : positive\nobserved y[i in N] ~ OrderedProbit(r)"
    assert symem.parse(source).fit({"y": Y}).params["r"] == pytest.approx(Y.mean())


def test_a_step_follows_the_jacobian_whatever_is_fixed():
    domain, value, step = DOMAINS["ordered"], np.array([-1, 0.5, 0.7, 2, 5]), 1e-7 * RNG.normal(size=5)
    for free in np.array([[1, 1, 1, 1, 1], [1, 1, 0, 1, 1], [1, 0, 1, 0, 1]], dtype=bool):
        jacobian = domain.jacobian(value, free)
        moved = domain.stepped(value, step * jacobian.any(axis=0), free)
        np.testing.assert_allclose(moved - value, jacobian @ step, atol=1e-13)
        assert np.linalg.matrix_rank(jacobian) == free.sum()


def test_it_is_printed_and_passes_the_self_check():
    model = symem.parse(LINE)
    assert "Pr[y ≤ c]" in str(model.derive()) and model.check().passed


@pytest.mark.parametrize(
    ("source", "y", "options", "words"),
    [
        (LINE, Y + 1, {}, "row"),
        (LINE, Y, {"init": {"cuts": [0, 2, 1]}}, "must increase strictly"),
        (LINE.replace("ordered", "real"), Y, {}, "': ordered'"),
        (LINE.replace(", cuts)", ", [1, 0, cuts[0]])"), Y, {}, "cuts must increase"),
    ],
)
def test_refusals_name_their_cause(source, y, options, words):
    with pytest.raises(symem.SymemError, match=words):
        symem.parse(source).fit({"x": X, "y": y}, **options)


@pytest.mark.parametrize(("law", "cdf"), [("OrderedLogistic", special.expit), ("OrderedProbit", special.ndtr)])
def test_an_ordinal_latent_with_no_covariate(law, cdf):
    text = f"""
    dim N
    dim C = 2
    param c[C] : ordered
    latent a[i in N] ~ {law}(0, c)
    observed y[i in N] ~ Normal(a[i], 1)
    """
    model, y, init, script = symem.parse(text), np.array([-1.0, 1, 3]), {"c": np.array([-1.0, 0.5])}, {}
    truth = np.log(stats.norm.pdf(y[:, None], [0, 1, 2]) @ np.diff(cdf(init["c"]), prepend=0, append=1)).sum()
    assert model.fit({"y": y}, init=init, max_iter=0, identify=False).loglik == pytest.approx(truth)
    exec(model.compile(plain=True), script)
    assert script["loglik"]({"y": y}, init) == pytest.approx(truth)


def test_separation_names_the_cuts_and_keeps_their_count():
    fit = symem.parse(LINE).fit({"x": X, "y": np.digitize(X, [-0.7, 0.3, 1.1])})
    (warning,) = fit.warnings
    assert warning["code"] == "degenerate" and "cuts[2]" in warning["message"] and fit.n_params == 4
    assert fit.loglik > -1e-4  # on the way, exp(cuts[2] - cuts[0]) overflows in the rows that do not read it
