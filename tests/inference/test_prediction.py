import csv
import itertools

import numpy as np
import pytest
from click.testing import CliRunner
from scipy import integrate, special, stats

import symem
from symem.cli import main

NAN = np.nan
CLASSES = """
dim N
dim K = 2
param w[K] : simplex
param a[K] : positive
latent z[i in N] ~ Categorical(w)
observed x[i in N] ~ Poisson(a[z[i]])
"""
GROUPS = """
dim N, G
input g[N] : G
param a : positive
"""


def fitted(text, data, **params):
    return symem.parse(text).fit(data, init=params, max_iter=0, identify=False)


def test_a_chain_matches_enumeration_in_the_order_given():
    text = """
        dim T by s
        dim K = 2
        param A[K, K] : simplex
        param mu[K] : real
        latent z[t in T] ~ Categorical([0.5, 0.5] if first(t) else A[z[t-1]])
        observed x[t in T] ~ Normal(mu[z[t]], 1)
    """
    data = {"s": np.array(list("babbaab")), "x": np.array([0.9, 2.0, NAN, 0.2, 0.8, 1.3, 1.4])}
    moves, mu = np.array([[0.6, 0.4], [0.7, 0.3]]), np.array([0.0, 2.0])
    fit = fitted(text, data, A=moves, mu=mu)
    table = fit.predict(data)
    for n, name in enumerate("ab"):
        rows = np.flatnonzero(data["s"] == name)
        paths = np.array(list(itertools.product(range(2), repeat=len(rows))))
        joint = (
            np.nanprod(stats.norm.pdf(data["x"][rows], mu[paths]), axis=1)
            * moves[paths[:, :-1], paths[:, 1:]].prod(1)
            / 2
        )
        assert table["z"][rows].tolist() == fit.paths(data)["z"][rows].tolist() == paths[joint.argmax()].tolist()
        np.testing.assert_allclose(table["z_prob_1"][rows], joint @ paths / joint.sum())
        np.testing.assert_allclose([fit.unit_logliks(data)[n], *table["sequence_loglik"][rows]], np.log(joint.sum()))
    np.testing.assert_allclose(table["x_imputed"], np.where(np.isnan(data["x"]), 2 * table["z_prob_1"], data["x"]))


@pytest.mark.parametrize(
    ("family", "mean"),
    [
        ("Normal(a[z[i]], 1)", lambda a: a),
        ("LogNormal(1, a[z[i]] / 4)", lambda a: stats.lognorm(a / 4, scale=np.e).mean()),
        ("Weibull(a[z[i]], 2)", lambda a: stats.weibull_min(a, scale=2).mean()),
        ("Exponential(a[z[i]])", lambda a: stats.expon(scale=1 / a).mean()),
        ("InverseGamma(a[z[i]], 3)", lambda a: stats.invgamma(a, scale=3).mean()),
        ("Geometric(1 / (1 + a[z[i]]))", lambda a: stats.geom(1 / (1 + a)).mean() - 1),
        ("Poisson(a[z[i]]) if z[i] == 1 else Delta(1)", lambda a: np.array([1, a[1]])),
        (
            "Own(a[z[i]])\ndensity Own(x : positive | s : positive) = x / s^2 * exp(-x^2 / (2 * s^2))",
            lambda a: stats.rayleigh(scale=a).mean(),
        ),
        (
            "Own(3 - a[z[i]])\ndensity Own(x : real | m : real) = exp(m - x - exp(m - x))",
            lambda a: stats.gumbel_r(3 - a).mean(),
        ),
        (
            "Own(100 * a[z[i]])\ndensity Own(x : count | m : positive) = m^x * exp(-m) / factorial(x)",
            lambda a: 100 * a,
        ),
    ],
)
def test_a_missing_cell_gets_its_posterior_mean(family, mean):
    data, a = {"x": [3, 1, 4], "y": [1, NAN, NAN]}, np.array([2.0, 5.0])
    table = fitted(f"{CLASSES}observed y[i in N] ~ {family}", data, w=[0.3, 0.7], a=a).predict(data)
    joint = stats.poisson.pmf([[1], [4]], a) * [0.3, 0.7]
    np.testing.assert_allclose(table["y_imputed"], [1, *(joint @ mean(a) / joint.sum(axis=1))], rtol=1e-7)


@pytest.mark.parametrize(
    ("latent", "prior", "family", "law"),
    [
        ("Normal(0, a)", stats.norm(0, 2), "Normal(1 + u[g[i]], 1)", lambda u: stats.norm(1 + u)),
        ("Normal(0, a)", stats.norm(0, 2), "LogNormal(u[g[i]], 1)", lambda u: stats.lognorm(1, scale=np.exp(u))),
        ("Normal(0, a)", stats.norm(0, 2), "Poisson(exp(u[g[i]]))", lambda u: stats.poisson(np.exp(u))),
        ("Gamma(a, 1)", stats.gamma(2), "Poisson(u[g[i]])", stats.poisson),
        ("Gamma(a, 1)", stats.gamma(2), "Exponential(u[g[i]])", lambda u: stats.expon(scale=1 / u)),
        ("Beta(a, 3)", stats.beta(2, 3), "Binomial(5, u[g[i]])", lambda u: stats.binom(5, u)),
    ],
)
def test_a_groups_continuous_latent_is_integrated_over(latent, prior, family, law):
    text = f"{GROUPS}latent u[j in G] ~ {latent}\nobserved y[i in N] ~ {family}"
    fit = fitted(text, {"g": ["old"], "y": [1]}, a=2)
    data = {"g": ["q", "p", "q", "q"], "y": [3, 1, NAN, 2]}
    u = np.linspace(*prior.ppf([1e-9, 1 - 1e-9]), 20001)
    density = getattr(law(u), "pdf", None) or law(u).pmf
    joint = prior.pdf(u) * density(3) * density(2)
    mass, mean, cell = (integrate.simpson(joint * f, x=u) for f in (1, u, law(u).mean()))
    groups, rows = fit.predict(data), fit.predict(data, by_row=True)
    assert list(groups) == ["g", "u_mean", "u_sd", "loglik"] and groups["g"].tolist() == ["p", "q"]
    assert rows["g"].tolist() == data["g"]
    found = groups["loglik"][1], groups["u_mean"][1], rows["u_mean"][0], rows["y_imputed"][2]
    np.testing.assert_allclose(found, [np.log(mass), mean / mass, mean / mass, cell / mass], rtol=1e-3)


def test_a_normal_vector_is_completed_by_regression():
    text = "dim N, D\nparam m[D] : real\nparam S[D, D] : covariance\nobserved x[i in N, D] ~ MultivariateNormal(m, S)"
    fit = fitted(text, {"x": np.eye(3, 2)}, m=[1, 2], S=[[4, 1], [1, 3]])
    table = fit.predict({"x": [[3, NAN], [NAN, NAN], [0, 7]]})
    np.testing.assert_allclose([table["x_0_imputed"], table["x_1_imputed"]], [[3, 1, 0], [2.5, 2, 7]])


def test_a_missing_level_is_the_likeliest_and_a_new_one_is_refused():
    text = f"{CLASSES}dim J, C\nparam p[K, J, C] : simplex\nobserved y[i in N, j in J] ~ Categorical(p[z[i], j])"
    data = {"x": [0, 9, 3], "y": [[None, "no"], [None, None], ["yes", "yes"]]}
    fit = fitted(text, data, w=[0.5, 0.5], a=[1, 8], p=[[[0.9, 0.1], [0.5, 0.5]], [[0.2, 0.8], [0.6, 0.4]]])
    table = fit.predict(data)
    assert [table[f"y_{j}_imputed"].tolist() for j in range(2)] == [["no", "yes", "yes"], ["no", "no", "yes"]]
    with pytest.raises(symem.DataError, match="'maybe' is a level of C that the fit never saw"):
        fit.predict({"x": [1], "y": [["no", "maybe"]]})


def test_angles_are_averaged_round_the_circle():
    data, a = {"x": [3, 3], "y": [1, NAN]}, np.array([3.0, 3.4])
    text = f"{CLASSES}observed y[i in N] ~ VonMises(a[z[i]] if z[i] == 0 else -3, a[z[i]])"
    table = fitted(text, data, w=[0.5, 0.5], a=a).predict(data)
    arrow = (stats.poisson.pmf(3, a) * special.i1(a) / special.i0(a)) @ np.exp([3j, -3j])
    assert table["y_imputed"][1] == pytest.approx(np.angle(arrow))


def test_an_impossible_row_does_not_cost_the_others_their_answers():
    fit = fitted(CLASSES, {"x": [0, 0]}, w=[0.3, 0.7], a=[0, 0])
    with pytest.warns(UserWarning, match="no probability to 1 of the 2"):
        table = fit.predict({"x": [4, 0]})
    assert table["z"].tolist() == [None, 1] and table["loglik"].tolist() == [-np.inf, pytest.approx(0)]


def test_the_command_predicts_unweighted_rows_and_needs_no_labels(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.em").write_text(CLASSES)
    (tmp_path / "train.csv").write_text("x,kind,n\n1,=low,5\n9,high,4\n2,,3\n30,,0\n")
    (tmp_path / "new.csv").write_text("x\n12\n0\n")

    def run(line):
        return CliRunner().invoke(main, line.split(), catch_exceptions=False)

    assert run("fit m.em train.csv --bind z=kind --weights n -o fit.json").exit_code == 0
    for name, classes in (("train", ["'=low", "high", "'=low", "high"]), ("new", ["high", "'=low"])):
        assert [row["z"] for row in csv.DictReader(run(f"predict fit.json {name}.csv").stdout.splitlines())] == classes
    refused = run("predict fit.json new.csv --latent q")
    assert refused.exit_code == 2 and "no such latent" in refused.stderr
